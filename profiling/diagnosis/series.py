"""Builds the series that patterns are looked for in."""

import numpy as np

from ..analysis.steps import Cause, Steps
from ..model import Device, Floats, Ints
from .losses import Series
from .starvation import starved_ms


def loss_part(device: Device, steps: Steps, cause: Cause) -> Floats | None:
    return starved_ms(device, steps) if cause == "input" else steps.parts.get(cause)


def make_series(
    cause: Cause, time_ms: Floats, span_ms: Floats, numbers: Ints, device: Device, steps: Steps
) -> Series:
    """`numbers` names the steps of `time_ms`; the marks come from this device's `steps`."""

    def marks(name: str) -> Floats | None:
        values = steps.column(name) if cause == "input" else None
        if values is None:
            return None
        order = np.argsort(steps.numbers, kind="stable")
        return np.nan_to_num(values[order[np.searchsorted(steps.numbers[order], numbers)]])

    epoch_starts = marks("epoch_start")
    return Series(
        cause=cause,
        time_ms=time_ms,
        numbers=numbers,
        step_ms=float(np.median(span_ms)),
        wall_ms=float(span_ms.sum()),
        device=device,
        epoch_starts=None if epoch_starts is None else epoch_starts > 0,
        evaluation_ms=marks("evaluation_wait_ms"),
        after_warm_up=bool(numbers[0] > steps.numbers[0]),
        all_lost=cause in ("input", "transfer"),
    )
