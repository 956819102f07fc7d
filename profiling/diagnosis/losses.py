"""Lost time as numbers, before it is put into words."""

from dataclasses import dataclass, field
from typing import Literal

from ..analysis.steps import Cause
from ..model import Device, Flags, Floats, Ints

Pattern = Literal[
    "steady",
    "periodic",
    "epoch_start",
    "spikes",
    "drift",
    "shift",
    "warm_up",
    "cold_start",
    "rotating",
    "stage_imbalance",
]


@dataclass(frozen=True, kw_only=True)
class Series:
    """One cause's time in each step after warm-up, and what else is known of those steps."""

    cause: Cause
    time_ms: Floats
    numbers: Ints
    step_ms: float  # the median step
    wall_ms: float
    device: Device  # whose facts apply
    epoch_starts: Flags | None = None
    evaluation_ms: Floats | None = None  # the part of `time_ms` spent on evaluation batches
    after_warm_up: bool = False
    all_lost: bool = False  # nothing of it is work: there is no baseline to subtract


@dataclass(frozen=True, kw_only=True)
class Shape:
    """One pattern in a series, and the time that it accounts for."""

    pattern: Pattern | None  # None with too few steps to tell
    lost_ms: float
    steps: Ints = field(repr=False)  # iteration numbers
    period: int | None = None
    from_step: int | None = None
    to_step: int | None = None
    usual_ms: float = 0.0  # the cause's time outside the pattern, or where a change begins
    affected_ms: float = 0.0  # its time in an affected step, or where a change ends
    marked: Literal["epoch", "evaluation"] | None = None  # the profile says so; it is no guess


@dataclass(frozen=True, kw_only=True)
class Loss:
    cause: Cause
    shape: Shape
    devices: tuple[Device, ...]  # at fault; for uneven stages, the heaviest stage
    model: int | None
    step_count: int
    cost_share: float  # of all wall time
    running_share: float  # of wall time after warm-up
    devices_slowed: int
    holds_up_others: bool = False
    lightest: tuple[Device, ...] = ()  # for uneven stages
