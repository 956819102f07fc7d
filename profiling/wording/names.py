"""What sentences call devices, operators, lines and causes."""

from collections.abc import Sequence
from pathlib import PureWindowsPath

from ..analysis.steps import Cause
from ..model import Device
from ..quantities import id_ranges

ACTIVITY_NAMES = {"evaluation": "evaluating", "checkpoint": "saving", "compile": "compiling"}


def device_noun(devices: Sequence[Device]) -> str:
    return "rank" if any(device.facts.rank is not None for device in devices) else "device"


def device_names(devices: Sequence[Device]) -> str:
    """As in "rank 2" or "devices 0–3"."""
    plural = "s" if len(devices) > 1 else ""
    return f"{device_noun(devices)}{plural} {id_ranges(device.id for device in devices)}"


def accelerator_name(device: Device) -> str:
    return device.facts.accelerator or "device"


def operator_name(device: Device, operator: int) -> str:
    assert device.operators is not None
    name = device.operators.loc[device.operators["id"] == operator, "name"].iloc[0]
    shows_ids = "queue_use" in device.operators or (device.operators["name"] == name).sum() > 1
    return f"{as_text(name)} (id {operator})" if shows_ids else as_text(name)


def line_name(file: str, line: int | None) -> str:
    """As in `train.py:42`."""
    name = PureWindowsPath(file).name  # it knows both separators
    return f"`{as_text(name)}{'' if line is None else f':{line}'}`"


def as_text(name: object) -> str:
    """Sentences mark code with backticks, so a user's name must not hold any."""
    return str(name).replace("`", "'")


def cause_name(cause: Cause | str, sees_accelerator: bool = True) -> str:
    """Where a profile cannot see the accelerator, "compute" is only the rest of the step."""
    if cause == "compute" and not sees_accelerator:
        return "outside the input pipeline"
    return cause


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def lowered(text: str) -> str:
    return text[:1].lower() + text[1:]
