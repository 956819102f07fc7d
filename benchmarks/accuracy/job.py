"""A training job with planted costs, and the answer that follows from them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# How a job is run and recorded.
TRACE, RECORDER, MINDSPORE = "trace", "recorder", "mindspore"
# A trace begins after this many steps, as it does under the profiler's usual schedule.
UNTRACED_STEPS = 5


@dataclass(frozen=True, kw_only=True)
class Label:
    """The right answer. `cause` is None where nothing is planted."""

    verdict: str
    cause: str | None = None
    patterns: tuple[str, ...] = ()  # any one of them is right
    devices: tuple[int, ...] = (0,)
    operator: int | None = None
    period: int | None = None
    from_step: int | None = None
    lesser: tuple[str, str] | None = None  # the cause and pattern of a second, smaller loss

    def as_json(self) -> dict[str, object]:
        if self.cause is None:
            return {"verdict": [self.verdict]}
        fields = {
            "verdict": [self.verdict],
            "cause": [self.cause],
            "pattern": list(self.patterns),
            "devices": list(self.devices),
            "operator": self.operator,
            "period": self.period,
            "from_step": self.from_step,
            "lesser": self.lesser and list(self.lesser),
        }
        return {key: value for key, value in fields.items() if value is not None}


HEALTHY = Label(verdict="healthy")


@dataclass(frozen=True, eq=False)
class Stage:
    """A DataLoader, or a MindSpore source or map."""

    load_ms: Floats  # one worker's time per batch, ranks × steps
    workers: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    capture: str
    stages: tuple[Stage, ...]  # source first; a PyTorch job has one
    compute_ms: Floats  # ranks × steps
    prefetch: int | None = None  # None leaves the framework's default
    epoch_steps: int | None = None
    worker_start_ms: float = 0.0
    persistent_workers: bool = False
    label: Label = field(default=HEALTHY)

    @property
    def ranks(self) -> int:
        return self.compute_ms.shape[0]

    @property
    def steps(self) -> int:
        return self.compute_ms.shape[1]

    @property
    def skipped_steps(self) -> int:
        """Warm-up can only be seen in a profile that begins with the job."""
        planted = (*self.label.patterns, *(self.label.lesser or ()))
        return UNTRACED_STEPS if self.capture == TRACE and "warm_up" not in planted else 0

    def operator_id(self, stage: int) -> int:
        """MindSpore numbers from the end: epoch control if there are epochs, then the batch."""
        return len(self.stages) - stage + (self.epoch_steps is not None)

    def settings(self) -> dict[str, object]:
        return {
            "capture": self.capture,
            "ranks": self.ranks,
            "steps": self.steps,
            "workers": [stage.workers for stage in self.stages],
            "median_load_ms": [round(float(np.median(s.load_ms)), 1) for s in self.stages],
            "median_compute_ms": round(float(np.median(self.compute_ms)), 1),
            "prefetch": self.prefetch,
            "epoch_steps": self.epoch_steps,
        }
