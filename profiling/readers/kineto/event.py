"""One trace event, and how a broken one is mended."""

import math
import re
from typing import Any

import msgspec


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: float | str | None = math.nan
    dur: float | str | None = math.nan
    args: msgspec.Raw = msgspec.Raw()  # most of a trace's bytes, and seldom needed

    def argument(self, key: str) -> Any:
        try:
            arguments = msgspec.json.decode(self.args)
        except (ValueError, RecursionError):
            return None
        return arguments.get(key) if isinstance(arguments, dict) else None


_ONE = msgspec.json.Decoder(Event)
_MANY = msgspec.json.Decoder(list[Event])

_PLAIN_FIELD = re.compile(
    rb'"(?:ph|cat|pid|tid|ts|dur)"\s*:\s*(?:"[^"\\\x00-\x1f]*"|[-+.\deE]+)(?=\s*[,}])'
)
_NAME_START = re.compile(rb'"name"\s*:\s*"')
_NAME_END = re.compile(rb'"\s*(?:,\s*"\w+"\s*:|\}\s*\Z)')


def decode_one(text: bytes) -> Event | None:
    try:
        return _ONE.decode(text)
    except ValueError:
        return None


def decode_many(text: bytes) -> list[Event] | None:
    try:
        return _MANY.decode(text)
    except ValueError:
        return None


def mend(text: bytes) -> Event | None:
    """The event rebuilt from its plain fields, if only its name or its arguments are broken."""
    fields = _PLAIN_FIELD.findall(text)
    keys = {field.split(b'"')[1] for field in fields}
    name_start = _NAME_START.search(text)
    name_end = name_start and _NAME_END.search(text, name_start.end())
    # A key that comes twice means that two events have run together.
    if len(keys) < len(fields) or not name_start or not name_end:
        return None
    event = decode_one(b"{" + b",".join(fields) + b"}")
    if event is None or not event.ph or (event.ph == "X" and not keys >= {b"ts", b"dur"}):
        return None
    event.name = text[name_start.end() : name_end.start()].decode(errors="replace")
    return event
