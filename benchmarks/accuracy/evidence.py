"""Runs beside their truth, from a recorded folder or from the simulation."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from profiling import Run, open_run

from .plan import PROFILE_FOLDER, TRUTH_FILE, plan
from .simulated import simulated_run


@dataclass(frozen=True)
class Known:
    name: str  # as in the plan
    run: Run
    truth: dict[str, Any]


def recorded(folder: Path) -> Iterator[Known]:
    for file in sorted(folder.rglob(TRUTH_FILE)):
        name = file.parent.relative_to(folder).as_posix()
        yield Known(name, open_run(file.parent / PROFILE_FOLDER), json.loads(file.read_text()))


def simulated(first_seed: int, runs: int, pairs: int) -> Iterator[Known]:
    for planned in plan(first_seed, runs, pairs):
        run, readings = simulated_run(planned.name, planned.job)
        yield Known(planned.name, run, {**planned.truth, "stopwatch": readings})
