"""What a tuning found, and the file beside its recordings that keeps it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..analysis.estimates import Estimate
from ..analysis.workers import loader_row
from ..diagnosis import Diagnosis
from ..model import Device, Run
from .pace import Pace
from .trial import Ending, Settings, Status

Outcome = Literal["gain", "no_gain", "healthy", "cannot_help", "unfinished"]

RESULT_NAME = "tuning-{number}.json"


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    number: int  # 1 is the baseline
    settings: Settings  # what differs from the script's own
    status: Status
    ending: Ending = field(repr=False)
    log: Path
    recording: Path | None
    run: Run | None = field(repr=False)
    diagnosis: Diagnosis | None = field(repr=False)
    pace: Pace | None
    speedup: Estimate | None  # against the baseline, over all trials of the same settings
    predicted: float | None

    @property
    def device(self) -> Device | None:
        if self.run is None or self.diagnosis is None:
            return None
        return self.run.device(self.diagnosis.worst_device)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    outcome: Outcome
    trials: tuple[Trial, ...]
    chosen: Trial  # the baseline, if nothing should change
    cut_short_by: Literal["interrupt", "budget"] | None
    seconds: float

    @property
    def loaders(self) -> list[dict[str, Any]]:
        """As the script makes them, the training loader first."""
        device = self.trials[0].device
        return [] if device is None else loaders_of(device)


@dataclass(frozen=True)
class TrialPoint:
    """A trial on the what-if curve. Its speed-ups are against the run that is shown."""

    workers: int
    predicted: float | None
    measured: float
    low: float
    high: float
    label: str
    has_other_changes: bool  # than this loader's workers, which is all that the curve varies

    @property
    def is_gain(self) -> bool:
        return self.low > 1


def loaders_of(device: Device) -> list[dict[str, Any]]:
    if device.loaders is None:
        return []
    main = loader_row(device, None).get("id")
    rows = [loader_row(device, loader) for loader in device.loaders["id"].tolist()]
    return sorted(rows, key=lambda row: row["id"] != main)


def as_json(tuning: Tuning) -> dict[str, Any]:
    top = tuning.chosen.diagnosis and tuning.chosen.diagnosis.top
    hot = top.hot_lines[0] if top and top.hot_lines else None
    chosen = _trial_json(tuning, tuning.chosen)
    return {
        "schema": 1,
        "outcome": tuning.outcome,
        **{key: chosen[key] for key in ("settings", "speedup", "low", "high", "loaders")},
        "hot_line": hot and {"file": hot.file, "line": hot.line, "function": hot.function},
        "cut_short_by": tuning.cut_short_by,
        "seconds": tuning.seconds,
        "trials": [_trial_json(tuning, trial) for trial in tuning.trials],
    }


def trials_beside(run_path: str | Path, loader: str | None = None) -> list[TrialPoint]:
    """The measured trials of the tuning that this run is one of, by the named loader's workers."""
    folder = Path(run_path)
    for path in sorted(folder.parent.glob(RESULT_NAME.format(number="*"))):
        try:
            trials = [t for t in json.loads(path.read_bytes())["trials"] if t["speedup"]]
            for own in trials:
                if Path(own["recording"] or "").name == folder.name:
                    return [_point(trial, own, loader) for trial in trials]
        except (OSError, ValueError, LookupError, TypeError):
            continue  # a broken result must not hide the recording beside it
    return []


def _point(trial: dict[str, Any], shown: dict[str, Any], loader: str | None) -> TrialPoint:
    rows = [row for row in trial["loaders"] if loader in (None, row["name"])]
    predicted, scale = trial["predicted"], shown["speedup"]

    def other_changes(of: dict[str, Any]) -> set[tuple[str, str, Any]]:
        return {
            (row["name"], key, value)
            for row in of["loaders"]
            for key, value in (
                *row.get("settings", {}).items(),
                ("worker_threads", row.get("worker_threads")),
            )
            if (row["name"], key) != (rows[0]["name"], "num_workers")
        }

    return TrialPoint(
        workers=int(rows[0]["workers"]),
        predicted=None if predicted is None else predicted / scale,
        measured=trial["speedup"] / scale,
        low=trial["low"] / scale,
        high=trial["high"] / scale,
        label=f"Trial {int(trial['number'])}",
        has_other_changes=other_changes(trial) != other_changes(shown),
    )


def _trial_json(tuning: Tuning, trial: Trial) -> dict[str, Any]:
    loaders = []
    for row in tuning.loaders:
        settings = dict(trial.settings.get(row["name"], {}))
        loaders.append(
            {
                **{key: row.get(key) for key in ("name", "activity", "file")},
                "line": None if row.get("line") is None else int(row["line"]),
                "workers": settings.get("num_workers", int(row.get("workers", 0))),
                "worker_threads": settings.pop("worker_threads", None),
                "settings": settings,
            }
        )
    speedup, pace = trial.speedup, trial.pace
    return {
        "number": trial.number,
        "status": trial.status,
        "settings": loaders[0]["settings"] if loaders else {},
        "loaders": loaders,
        "predicted": trial.predicted,
        "speedup": speedup and speedup.value,
        "low": speedup and speedup.low,
        "high": speedup and speedup.high,
        "batches_per_second": pace and 1000 / pace.batch_ms.value,
        "batches": pace and pace.batches,
        "seconds": trial.ending.seconds,
        "recording": trial.recording and str(trial.recording),
        "log": str(trial.log),
    }
