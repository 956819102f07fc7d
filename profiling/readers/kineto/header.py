"""The keys that stand before and after a trace's events."""

import json
import re
from dataclasses import dataclass
from typing import Any

# Long enough for the process groups of a very large job, which come before the events.
MAX_HEADER_BYTES = 16 * 2**20

_BARE_LIST = re.compile(rb"\s*\[")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')


@dataclass(frozen=True)
class Header:
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    base_ns: int = 0


def events_start(head: bytes) -> int | None:
    """The offset just after the bracket that opens the list of events."""
    found = _BARE_LIST.match(head) or _EVENTS_KEY.search(head)
    return found.end() if found else None


def read_header(outside_events: bytes) -> Header:
    """Each key is read alone, so that damage to one costs no other."""
    text = outside_events.decode(errors="replace")
    distributed, host = _value(text, "distributedInfo"), _value(text, "host_name")
    if not isinstance(distributed, dict):
        distributed = {}
    return Header(
        rank=whole_number(distributed.get("rank")),
        world_size=whole_number(distributed.get("world_size")),
        host=host.encode(errors="replace").decode() if isinstance(host, str) and host else None,
        base_ns=whole_number(_value(text, "baseTimeNanoseconds"), below=2**63) or 0,
    )


def whole_number(value: object, below: int = 2**31) -> int | None:
    """The value if it is a count or an id, written as a number or as digits."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,19}", value):
        value = int(value)
    return value if type(value) is int and 0 <= value < below else None


def _value(text: str, key: str) -> Any:
    found = re.search(rf'"{key}"\s*:\s*', text)
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, found.end())[0] if found else None
    except (ValueError, RecursionError):
        return None
