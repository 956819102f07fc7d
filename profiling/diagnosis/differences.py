"""What two runs say of their own set-up, where it differs."""

from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal

from ..analysis.workers import loader_row
from ..model import Run
from .findings import job_size

Kind = Literal["script", "loader", "threads", "version", "hardware", "commit"]
Value = str | int | bool

# By the names of the `loaders` table, DataLoader's own.
_LOADER_SETTINGS = {
    "workers": "num_workers",
    "prefetch_factor": "prefetch_factor",
    "persistent_workers": "persistent_workers",
    "pinned_memory": "pin_memory",
    "batch_size": "batch_size",
}


@dataclass(frozen=True)
class Difference:
    kind: Kind
    name: str
    before: Value
    after: Value


def differences(before: Run, after: Run) -> list[Difference]:
    """Only in what both record."""
    first, second = _set_up(before), _set_up(after)
    return [
        Difference(*key, value, second[key])
        for key, value in first.items()
        if second.get(key, value) != value
    ]


def are_starts_of_one_job(one: Run, other: Run) -> bool:
    """The same command, code and set-up, so that they should differ only by chance."""
    first, second = one.devices[0].facts, other.devices[0].facts
    names = ("script", "command", "code")
    is_same_command = all(getattr(first, name) == getattr(second, name) for name in names)
    return first.script is not None and is_same_command and not differences(one, other)


def is_rerun(before: Run, after: Run) -> bool:
    """Nothing that was recorded differs. Its data, and the machine's state, still may."""
    first, second = before.devices[0].facts, after.devices[0].facts
    is_same = first.fingerprint is not None and first.fingerprint == second.fingerprint
    is_another_start = first.started_unix_s != second.started_unix_s
    return is_same and is_another_start and not differences(before, after)


def _set_up(run: Run) -> dict[tuple[Kind, str], Value]:
    device = run.devices[0]
    facts, found = device.facts, dict[tuple[Kind, str], Value | None]()
    found["script", "script"] = facts.script and PureWindowsPath(facts.script).name
    loaders = {"": {name: getattr(facts, name, None) for name in _LOADER_SETTINGS}}
    loaders[""] |= loader_row(device, None)
    if device.loaders is not None and "activity" in device.loaders:
        for id_ in device.loaders["id"][device.loaders["activity"] == "evaluation"][:1]:
            loaders["evaluation's "] = loader_row(device, id_)
    for whose, row in loaders.items():
        for column, name in _LOADER_SETTINGS.items():
            if (value := row.get(column)) is not None:
                is_switch = name in ("persistent_workers", "pin_memory")
                found["loader", whose + name] = bool(value) if is_switch else int(value)
    found["threads", "compute threads"] = facts.compute_threads
    found["threads", "OpenCV's threads"] = facts.opencv_threads
    found |= {("version", package): version for package, version in facts.versions}
    found["version", "Python"] = facts.python
    found["hardware", "devices"] = job_size(run)
    found["hardware", "accelerator"] = facts.accelerator_name
    found["hardware", "CPU"] = facts.cpu_model
    found["hardware", "usable cores"] = facts.cores
    found["commit", "commit"] = run.notes.commit or facts.commit
    return {key: value for key, value in found.items() if value is not None}
