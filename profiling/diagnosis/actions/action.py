"""One change that a user can make, with its target and what it is expected to gain."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from ..replay import Prediction

Kind = Literal[
    # The loading
    "loader_settings",
    "iterator_once",
    "resize_offline",
    "cache_data",
    "local_copy",
    "load_in_background",
    "load_in_process",
    "dispatch_batches",
    "split_dataset",
    "more_shards",
    "more_cores",
    "smaller_batches",
    "cheaper_epoch_start",
    # Any code
    "cheaper_stage",
    "cheaper_line",
    # Other activities
    "cache_start_up",
    "compile_cache",
    "fixed_shapes",
    "rarer_evaluation",
    "spread_evaluation",
    "rarer_checkpoints",
    # The rest of a step
    "group_by_length",
    "manage_garbage",
    "smaller_transfers",
    "overlap_transfers",
    "overlap_communication",
    "more_micro_batches",
    "rebalance_stages",
    "steady_allocator",
    "cheaper_call",
    # What keeps a GPU idle
    "launch_less",
    "less_cpu_work",
    "fewer_collections",
    "keep_cache",
    "no_anomaly_detection",
    "fewer_device_waits",
    "use_the_gpu",
    # Where the profile does not hold the reason, the way to find it
    "find_change",
    "find_growth",
    "find_extra_work",
    "find_pause",
    "find_long_gaps",
    "find_recompile",
    "check_device",
    "check_network",
    "check_streams",
    "swap_device",
    "record_waits",
    "name_fetch",
]


class SourceLine(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Action:
    """A speed-up is today's time ÷ the time after it: of the steps, or for start-up of the job.

    The settings are a DataLoader's, by its names, and `compute_threads`, `worker_threads` and
    `opencv_threads`. None stands for more of it, where the profile cannot tell how much.
    """

    kind: Kind
    target: str | None = None  # a loader, a stage, a call, or `file:line`
    source_line: SourceLine | None = None  # where the target is one
    settings: Mapping[str, int | None] = field(default_factory=dict)
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    measured: bool = False  # by a trial
    upper_bound: bool = False  # an unseen accelerator may hide what it saves
    prediction: Prediction | None = field(default=None, repr=False, compare=False)

    def at_line(self, file: str, line: int) -> Self:
        return replace(self, target=f"{file}:{line}", source_line=SourceLine(file, line))

    def gaining(self, low: Prediction, likely: Prediction, high: Prediction) -> Self:
        return replace(
            self,
            speedup=likely.speedup,
            low=low.low,
            high=high.high,
            upper_bound=likely.upper_bound,
            prediction=likely,
        )

    def at_most(self, speedup: float) -> Self:
        if self.speedup is None or self.low is None or self.high is None or self.measured:
            return self
        low, likely, high = (min(one, speedup) for one in (self.low, self.speedup, self.high))
        return replace(self, low=low, speedup=likely, high=high)

    def saving(self, low: float, likely: float, high: float, upper_bound: bool) -> Self:
        """From the shares of the time that it saves."""
        least, speedup, most = (1 / max(1 - share, 0.01) for share in (low, likely, high))
        least = 1.0 if upper_bound else least
        return replace(self, speedup=speedup, low=least, high=most, upper_bound=upper_bound)
