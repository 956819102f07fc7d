"""The optional run.json, in which a team names a run's job, owner, commit, batch size and price."""

import math
from typing import Any

from ..errors import ProfileError
from ..model import Notes
from ..notices import Notice
from .text import read_json
from .tree import File

_TEXTS = ("job", "owner", "commit")
_POSITIVE_NUMBERS = ("samples_per_step", "price_per_device_hour")


def read_notes(file: File | None, notices: list[Notice]) -> Notes:
    if file is None:
        return Notes()
    try:
        file.fetched()
        content = read_json(file)
        if not isinstance(content, dict):
            raise ProfileError(f"{file.label}: ignored, as it is no JSON object.")
    except ProfileError as error:
        notices.append(Notice("bad_notes", str(error)))
        return Notes()
    except OSError as error:
        notices.append(Notice("bad_notes", f"{file.label}: cannot be read ({error.strerror})."))
        return Notes()

    known: dict[str, Any] = {name: str(content[name]) for name in _TEXTS if content.get(name)}
    for name in _POSITIVE_NUMBERS:
        value = content.get(name)
        if type(value) in (int, float) and 0 < content[name] < math.inf:
            known[name] = value
        elif value is not None:
            text = f"{file.label}: {name} is ignored, as it is no positive number."
            notices.append(Notice("bad_notes", text))
    return Notes(**known)
