"""What else the profile says about a loss: the clues that evidence and advice draw on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..analysis.operators import bottleneck_operator
from ..analysis.steps import Steps, timed_steps
from ..model import Device, Run
from . import thresholds
from .losses import Loss, Pattern
from .starvation import queue_fill


@dataclass(frozen=True, eq=False)
class Context:
    run: Run
    loss: Loss

    @property
    def device(self) -> Device:
        return self.loss.devices[0]

    @cached_property
    def steps(self) -> Steps:
        return next(steps for steps in timed_steps(self.device) if steps.model == self.loss.model)

    @property
    def tentative(self) -> bool:
        return len(self.steps) < thresholds.STEPS_FOR_A_VERDICT

    @property
    def pattern(self) -> Pattern | None:
        return None if self.tentative else self.loss.shape.pattern

    @property
    def is_mindspore(self) -> bool:
        """Graph-mode msprof jobs do not name their framework; MindSpore is the likely one."""
        return self.device.facts.framework != "PyTorch"

    @cached_property
    def operator(self) -> int | None:
        if self.loss.cause != "input" or self.pattern in ("warm_up", "rotating"):
            return None
        return bottleneck_operator(self.device.operators)

    @cached_property
    def operator_row(self) -> "pd.Series | None":
        operators = self.device.operators
        if operators is None or self.operator is None:
            return None
        return operators[operators["id"] == self.operator].iloc[0]

    @cached_property
    def is_hand_over(self) -> bool:
        """The loader had batches ready, and most steps waited all the same."""
        if self.pattern != "steady" or not self.device.facts.uses_worker_processes:
            return False
        fills = (
            queue_fill(device, steps)
            for device in self.loss.devices
            for steps in timed_steps(device)
            if steps.model == self.loss.model
        )
        return all(fill is not None and (fill >= 0.5).mean() > 0.8 for fill in fills)

    @property
    def is_between_epochs(self) -> bool:
        """Most of the affected steps open a recorded epoch."""
        return (self.mean_of("epoch_start") or 0) > 0.5

    @cached_property
    def is_garbage_collection(self) -> bool:
        """Recorded collections cover much of the loss."""
        if self.pattern not in ("spikes", "periodic", "rotating"):
            return False
        collected_ms = sum(
            float(np.nansum(gc_ms[np.isin(steps.numbers, self.loss.shape.steps)]))
            for device in self.loss.devices
            for steps in timed_steps(device)
            if (gc_ms := steps.column("gc_ms")) is not None
        )
        # Devices that pause together lose the time once.
        together = 1 if self.loss.holds_up_others else len(self.loss.devices)
        return collected_ms / together >= thresholds.GC_EXPLAINS * self.loss.shape.lost_ms

    @property
    def begins_at_once(self) -> bool:
        earlier = self.steps.numbers < self.loss.shape.steps[0]
        return int(earlier.sum()) < thresholds.LEVEL_LEAST_STEPS

    @property
    def is_every_step(self) -> bool:
        affected = len(self.loss.shape.steps) / max(self.loss.step_count, 1)
        return affected >= thresholds.LENGTH_EFFECT_STEPS

    def mean_of(self, name: str) -> float | None:
        """A column's mean over the affected steps of the first device at fault."""
        values = self.steps.column(name)
        if values is None:
            return None
        values = values[np.isin(self.steps.numbers, self.loss.shape.steps) & ~np.isnan(values)]
        return float(values.mean()) if len(values) else None
