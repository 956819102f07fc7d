"""The optional run.json, in which a team names a run's job, owner, commit and batch size."""

import math

from ..errors import ProfileError
from ..model import Notes
from .text import read_json
from .tree import File


def read_notes(file: File | None, notices: list[str]) -> Notes:
    if file is None:
        return Notes()
    try:
        content = read_json(file)
    except ProfileError as error:
        notices.append(str(error))
        return Notes()
    except OSError as error:
        notices.append(f"{file.label}: cannot be read ({error.strerror}).")
        return Notes()
    if not isinstance(content, dict):
        notices.append(f"{file.label}: ignored, as it is no JSON object.")
        return Notes()

    samples = content.get("samples_per_step")
    if samples is not None and not (type(samples) in (int, float) and 0 < samples < math.inf):
        notices.append(f"{file.label}: samples_per_step is ignored, as it is no positive number.")
        samples = None
    texts = {name: str(content[name]) for name in ("job", "owner", "commit") if content.get(name)}
    return Notes(samples_per_step=samples, **texts)
