"""A long recording's pace minute by minute, from the totals of all its ranks."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...model import Floats, Ints
from ...recorder.segment import Segment
from ...recorder.tally import Tally
from ..contract import Part
from .events import DECODERS
from .json_lines import UNREADABLE
from .packed import ACTIVITY_COLUMNS, PackedRank

_TELLING_LINES = re.compile(rb'^\{"event":"(end|waiting|worker_killed|fetches)".*\}$', re.MULTILINE)
_TEXT_FILES_LOOKED_AT, _TAIL_BYTES = 3, 2**16
_ENDS_TOGETHER_S = 120
_LEAST_HANG_US = 3_000_000


class Totals(NamedTuple):
    minutes: pd.DataFrame  # as `Outline` has them
    # id; weight, of all its rows; troubled_unix_s, since when it hangs or is dead, or else null;
    # gives_pace, true for the one whose steps the minutes count
    ranks: pd.DataFrame
    # For each rank in turn, each minute: its wait_ms, and late_ms, how far it was behind
    rank_minutes: pd.DataFrame

    def grid(self, name: str) -> np.ndarray:
        """Ranks × minutes."""
        return self.rank_minutes[name].to_numpy().reshape(len(self.ranks), -1)


@dataclass(frozen=True)
class _Rank:
    """Only what is compared across ranks, since there may be thousands."""

    id: int
    weight: int = 0
    between_steps_us: int = 0
    troubled_unix_s: float = -np.inf  # one that cannot be read comes first, so that it is told
    step_unix_s: Floats | None = None
    time_ms: np.ndarray | None = None  # in fetches, in backward passes, and with an idle GPU

    @property
    def last_step_unix_s(self) -> float:
        return -np.inf if self.step_unix_s is None else float(self.step_unix_s[-1])


def has_minutes(part: Part) -> bool:
    return part.reader == "recording" and bool(PackedRank(part).numbered["minutes"])


def read_totals(parts: Sequence[Part]) -> Totals | None:
    """None if no rank has counted a step."""
    ranks = [_read_rank(part) for part in parts]
    counting = [place for place, rank in enumerate(ranks) if rank.time_ms is not None]
    if not counting:
        return None
    # Often only one rank saves or evaluates, and the others' steps hold their wait for it.
    latest_s = max(ranks[place].last_step_unix_s for place in counting)
    lasting = [p for p in counting if ranks[p].last_step_unix_s >= latest_s - _ENDS_TOGETHER_S]
    pace_from = max(lasting, key=lambda place: ranks[place].between_steps_us)
    minutes, edges_s = _minutes_of(PackedRank(parts[pace_from]))
    own_wait_ms = minutes.pop("wait_ms")
    grids = np.full((3, len(ranks), len(minutes)), np.nan, np.float32)
    for place in counting:
        rank = ranks[place]
        assert rank.step_unix_s is not None and rank.time_ms is not None
        for grid, time_ms in zip(grids, rank.time_ms, strict=True):
            totals_ms = np.append(0, np.cumsum(time_ms, dtype=np.float64))
            grid[place] = np.diff(np.interp(edges_s, rank.step_unix_s, totals_ms))
    minutes["wait_ms"] = grids[0, counting].mean(axis=0, dtype=np.float64)
    minutes["longest_wait_ms"] = grids[0, counting].max(axis=0).astype(np.float64)
    for name in ("wait_ms", "longest_wait_ms"):  # only one rank's last lines were tallied
        minutes.loc[len(minutes) - 1, name] = max(minutes[name].iloc[-1], own_wait_ms.iloc[-1])
    grids[0, pace_from] = own_wait_ms
    wait_ms = np.nan_to_num(grids[0]).ravel()
    grids[1] *= -1  # the others wait in their backward passes for a late rank
    grids -= np.median(grids[:, counting], axis=1, keepdims=True)
    table = pd.DataFrame(
        {
            "id": [rank.id for rank in ranks],
            "weight": [rank.weight for rank in ranks],
            "troubled_unix_s": [rank.troubled_unix_s for rank in ranks],
            "gives_pace": np.arange(len(ranks)) == pace_from,
        }
    )
    late_ms = np.nan_to_num(grids.max(axis=0)).ravel()
    rank_minutes = pd.DataFrame({"wait_ms": wait_ms, "late_ms": late_ms}, copy=False)
    return Totals(minutes, table, rank_minutes)


def _read_rank(part: Part) -> _Rank:
    assert part.device_id is not None
    packed = PackedRank(part)
    try:
        minutes, started_s = packed.minutes, (packed.header.started_ns or 0) / 1e9
        troubled_us = _troubled_since_us(packed)
    except (ProfileError, OSError):
        return _Rank(part.device_id)
    if not packed.last_steps.any() or not packed.has_every_minute:
        return _Rank(part.device_id)
    moments_us = packed.step_moments_us
    idle_us = (
        np.diff(moments_us) * (1 - minutes["gpu_percent"] / 100) * (minutes["gpu_percent"] >= 0)
    )
    return _Rank(
        id=part.device_id,
        weight=int(minutes["weight"].sum()),
        between_steps_us=int(minutes["save_us"].sum() + minutes["other_loaders_us"].sum()),
        troubled_unix_s=started_s + troubled_us / 1e6,
        step_unix_s=started_s + moments_us / 1e6,
        time_ms=np.array([minutes["wait_us"], minutes["backward_us"], idle_us], np.float32) / 1e3,
    )


def _troubled_since_us(packed: PackedRank) -> float:
    """The first rank to fail or to hang has the reason. The others follow it."""
    since_us: dict[str, int | None] = {}
    files = [packed.first, *(file for _, file in sorted(packed.numbered["lines"].items()))]
    for file in files[-_TEXT_FILES_LOOKED_AT:]:
        with suppress(FileNotFoundError), file.open() as stream:
            stream.seek(max(file.size - _TAIL_BYTES, 0))
            for line in _TELLING_LINES.finditer(stream.read(_TAIL_BYTES)):
                if (kind := line[1].decode()) == "fetches":  # so the wait has ended
                    since_us["waiting"] = None
                    continue
                with suppress(*UNREADABLE):
                    since_us[kind] = _moment_of_trouble_us(kind, DECODERS[kind].decode(line[0]))
    return min((us for us in since_us.values() if us is not None), default=np.nan)


def _moment_of_trouble_us(kind: str, event: Any) -> int | None:
    if kind == "waiting":
        return event.start_us if event.at_us - event.start_us >= _LEAST_HANG_US else None
    is_trouble = kind != "end" or event.reason == "killed" or event.error_type or event.exit_code
    return event.at_us if is_trouble else None


def _with_latest_lines(packed: PackedRank) -> dict[str, Ints]:
    """The text as one more minute, since a slowdown may be going on now."""
    segment = Segment(0)
    for file in packed.text_files:
        segment.add(file.fetched().read_bytes())
    row = Tally().of(segment) | {"weight": segment.weight, "has_stacks": 1, "first_call_us": 0}
    return {name: np.append(own, row.get(name, 0)) for name, own in packed.minutes.items()}


def _minutes_of(packed: PackedRank) -> tuple[pd.DataFrame, Floats]:
    """With the clock time between them. A segment in which no step ended counts with the next."""
    with suppress(*UNREADABLE, OSError, TypeError, OverflowError):
        packed.minutes = _with_latest_lines(packed)
    rows = np.flatnonzero(np.diff(packed.last_steps, prepend=0))
    moments_us = packed.step_moments_us[np.append(0, rows + 1)]
    edges_s = (packed.header.started_ns or 0) / 1e9 + moments_us / 1e6

    def summed(name: str) -> Floats:
        return np.diff(np.cumsum(packed.minutes[name], dtype=np.float64)[rows], prepend=0)

    table = pd.DataFrame(
        {
            "last_step": packed.last_steps[rows],
            "steps": np.diff(packed.last_steps[rows], prepend=0),
            "end_unix_s": edges_s[1:],
            "span_ms": np.diff(moments_us) / 1e3,
            **{f"{one}_ms": summed(name) / 1e3 for one, name in ACTIVITY_COLUMNS.items()},
            "wait_ms": summed("wait_us") / 1e3,
            "weight": summed("weight"),
            "has_stacks": packed.minutes["has_stacks"][rows] > 0,
        }
    )
    others_ms = table[["evaluation_ms", "checkpoint_ms", "paused_ms"]].sum(axis=1)
    return table.assign(training_ms=(table["span_ms"] - others_ms).clip(lower=0)), edges_s
