"""What a job folder's small files say: who it is, when it began and how its clocks relate."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from ...errors import ProfileError
from ..text import read_json
from ..text.decoding import opened
from ..tree import File
from .sources import Sources

INFO = r"info\.json(\.\d+)?"
_START_INFO = r"start_info(\.\d+)?"
_ZONE_STEP = timedelta(minutes=15)
_LOG_BYTES = 65536


@dataclass(frozen=True)
class Job:
    """info.json and start_info, either of which may be empty."""

    info: dict[str, Any]
    start: dict[str, Any]

    @property
    def job_info(self) -> str | None:
        return _text(self.info.get("jobInfo"))

    @property
    def host(self) -> str | None:
        return _text(self.info.get("hostname"))

    @property
    def devices(self) -> str | None:
        """The device's number as text; empty for the host folder."""
        devices = str(self.info.get("devices"))
        return devices if re.fullmatch(r"[0-9]{0,9}", devices) else None

    @property
    def rank(self) -> int | None:
        return _whole(self.info.get("rank_id"), digits=9)

    @property
    def megahertz(self) -> float | None:
        """Ticks per microsecond."""
        try:
            frequency = float(self.info["DeviceInfo"][0]["hwts_frequency"])
        except (LookupError, TypeError, ValueError, OverflowError):
            return None
        return frequency if math.isfinite(frequency) and frequency >= 0.001 else None

    @property
    def local_time(self) -> str | None:
        return _text(self.start.get("collectionDateBegin"))

    @property
    def collected_at(self) -> str | None:
        """ISO 8601. The zone is what the local time is ahead of the epoch clock."""
        epoch_us = _whole(self.start.get("collectionTimeBegin"), digits=17)
        utc = datetime(1970, 1, 1) + timedelta(microseconds=epoch_us) if epoch_us else None
        try:
            local = datetime.fromisoformat(self.local_time or "")
        except ValueError:
            return None if utc is None else utc.replace(tzinfo=UTC).isoformat()
        if utc is not None and local.tzinfo is None and abs(local - utc) < timedelta(hours=15):
            local = local.replace(tzinfo=timezone(round((local - utc) / _ZONE_STEP) * _ZONE_STEP))
        return local.isoformat()

    @property
    def epoch_shift_us(self) -> float:
        """Added to a monotonic time, it gives the epoch time."""
        epoch_us = _whole(self.start.get("collectionTimeBegin")) or 0
        return epoch_us - (_whole(self.start.get("clockMonotonicRaw")) or 0) / 1000


def read_job(sources: Sources) -> Job:
    return Job(sources.read(INFO, read_keys) or {}, sources.read(_START_INFO, read_keys) or {})


def read_keys(file: File) -> dict[str, Any]:
    document = read_json(file)
    if not isinstance(document, dict):
        raise ProfileError(f"{file.label}: expected a JSON object.")
    return document


def monotonic_shift_us(sources: Sources, job: Job) -> float:
    """Added to ticks ÷ MHz, it gives the host's monotonic time. A missing log counts as 0."""
    device = sources.read(r"dev_start\.log(\.\d+)?", _read_log) or {}
    host = sources.read(r"host_start\.log(\.\d+)?", _read_log) or {}
    ticks = host.get("cntvct_diff", 0) - device.get("cntvct", 0)
    return host.get("clock_monotonic_raw", 0) / 1000 + ticks / (job.megahertz or math.inf)


def _read_log(file: File) -> dict[str, int]:
    with opened(file) as (stream, encoding):
        text = stream.read(_LOG_BYTES).decode(encoding, errors="replace")
    lines = re.findall(r"^[ \t]*(\w+)[ \t]*:[ \t]*(-?[0-9]{1,19})\b", text, re.M)
    return {key.lower(): int(value) for key, value in lines}


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value and value.isprintable() else None


def _whole(value: object, digits: int = 19) -> int | None:
    """A number from 0 up, whether it was written as one or as text."""
    return int(str(value)) if re.fullmatch(rf"[0-9]{{1,{digits}}}", str(value)) else None
