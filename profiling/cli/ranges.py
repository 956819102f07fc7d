"""The options `--steps` and `--device`, which also choose the excerpt of a long recording."""

import re
import sys

from ..analysis.steps import StepRange, Steps
from ..catalog import open_run
from ..errors import ProfileError
from ..model import Run

STEPS_HELP = "Such as 10-30, or 10- for the rest."
_NO_END = sys.maxsize // 2


def open_range(path: str, steps: str | None, device: int | None, fetch_label: str | None) -> Run:
    ends = None if steps is None else _ends_of(steps)
    return open_run(path, fetch_label=fetch_label, steps=ends, device=device)


def step_range(run: Run, text: str | None, steps: Steps | None) -> StepRange | None:
    """The first and last of these steps that the text names."""
    if text is None:
        return None
    (first, last), numbers = _ends_of(text), [] if steps is None else steps.numbers.tolist()
    if not (inside := [number for number in numbers if first <= number <= last]):
        known = numbers if run.outline is None else [1, run.outline.last_step]
        recorded = f"steps {min(known):,}–{max(known):,}" if known else "no steps"
        raise ProfileError(f"--steps {text}: this device has {recorded}.")
    return min(inside), max(inside)


def _ends_of(text: str) -> StepRange:
    found = re.fullmatch(r"(\d{0,18})\s*([-–]?)\s*(\d{0,18})", text.strip().replace(",", ""))
    if found is None or not (found[1] or found[3]) or (found[3] and not found[2]):
        raise ProfileError(f"--steps {text}: give a range such as 10-30, or 10- for the rest.")
    first = int(found[1] or 0)
    return first, int(found[3]) if found[3] else _NO_END if found[2] else first
