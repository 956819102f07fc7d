"""The stages of the benchmark for one configuration. Each leaves finished work alone."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .configurations import Configuration, NotApplied
from .gains import kept_gain, time_gain
from .laps import Pace, read_pace
from .marking import Json, Marked, Trial, first_action
from .starting import ROOT, DriverFailed, Launcher
from .truth import Stages, read_stages, sample_stacks

# Drivers run in folders of their own, and a PYTHONPATH would reach into their environment.
STALLSCOPE = [
    sys.executable,
    "-c",
    f"import runpy, sys; sys.path[0] = {str(ROOT)!r}; "
    "runpy.run_module('profiling', run_name='__main__')",
]
_SETTINGS_FILE = "settings.json"  # written last, so it also says that the start is finished


@dataclass(frozen=True)
class Case:
    """A configuration, with the folder that keeps its truth, its recording and its timings."""

    configuration: Configuration
    folder: Path

    def measure_truth(self, launcher: Launcher, again: bool = False) -> None:
        if again or not self._has("truth"):
            sample_stacks(launcher, self.configuration, self.folder / "truth")
            self._finish("truth")

    def record(self, launcher: Launcher, again: bool = False) -> None:
        if again or not self._has("recorded"):
            recorder = [*STALLSCOPE, "record", "--output", "recording", "--"]
            launcher.run(self.configuration, self.folder / "recorded", under=recorder)
            self._finish("recorded")

    def apply(self, launcher: Launcher, rounds: int) -> None:
        if action := first_action(self.summary()):
            changes = self.configuration.changes(action)
            time_gain(launcher, self.folder / "timings", self.configuration, changes, rounds)

    def truth(self) -> tuple[Pace, Stages]:
        folder = self._finished("truth")
        return read_pace(folder), read_stages(folder)

    def recorded_pace(self) -> Pace:
        return read_pace(self._finished("recorded"))

    def summary(self) -> Json:
        command = [*STALLSCOPE, "summary", self._finished("recorded") / "recording", "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise DriverFailed(f"summary failed: {' '.join(done.stderr.split())[-200:]}")
        return json.loads(done.stdout)

    def mark(self) -> Marked:
        summary, (_, stages) = self.summary(), self.truth()
        shares = self.recorded_pace().shares
        return Marked(self.configuration.name, summary, shares, stages, self._trial(summary))

    def _trial(self, summary: Json) -> Trial:
        if (action := first_action(summary)) is None:
            return Trial()
        try:
            changes = self.configuration.changes(action)
        except NotApplied as reason:
            return Trial(why_not=f"not applied, as {reason}")
        return Trial(kept_gain(self.folder / "timings", self.configuration, changes))

    def _has(self, start: str) -> bool:
        file = self.folder / start / _SETTINGS_FILE
        return file.exists() and json.loads(file.read_text()) == self.configuration.settings

    def _finish(self, start: str) -> None:
        (self.folder / start / _SETTINGS_FILE).write_text(json.dumps(self.configuration.settings))

    def _finished(self, start: str) -> Path:
        if not self._has(start):
            raise DriverFailed(f"{self.folder / start} holds no finished start")
        return self.folder / start
