"""The whole steps over which trials are timed. Those that are compared hold the same work.

A job goes in cycles: a pass over the data, an evaluation, a save. Where the first trial reaches the
end of one, whole cycles are timed. Otherwise only training is.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..analysis import estimates
from ..analysis.estimates import Estimate
from ..analysis.steps import Steps, main_steps, median
from ..analysis.workers import loader_row
from ..model import Device, Flags, Floats

FEWEST_STEPS = 5

_WARM_UP_STEPS, _WARM_UP_MS = 3, 3000.0  # whichever is less, but at least one step
_ENOUGH_BATCHES, _ENOUGH_QUEUES = 24, 4
_SHORTEST_MS, _LONGEST_MS = 4000.0, 15_000.0
_PRECISION = 0.02
_NEAR_CYCLE_END_MS = 20_000.0
_MOST_ADDED_MS = 45_000.0  # to the baseline's time, for a trial with a deep queue


@dataclass(frozen=True)
class Stretch:
    first: int  # positions among the steps
    end: int
    is_whole: bool  # whole cycles or the whole job, with all that happens between steps

    def __len__(self) -> int:
        return self.end - self.first

    @property
    def rows(self) -> slice:
        return slice(self.first, self.end)


class Progress:
    """One device's finished steps so far. Ranks keep in step, so any one tells the job's pace."""

    def __init__(self, device: Device) -> None:
        steps = main_steps(device)
        # The last one may still be going on.
        self._steps = None if steps is None else Steps(None, steps.table.iloc[:-1])
        self._loader = loader_row(device, None)

    def __len__(self) -> int:
        return 0 if self._steps is None else len(self._steps)

    def column(self, name: str) -> Floats:
        known = None if self._steps is None else self._steps.known(name)
        return np.zeros(len(self)) if known is None else known

    @cached_property
    def span_ms(self) -> Floats:
        """Without compiling, which a later start may find in a cache."""
        return self.column("duration_ms") + self.column("gap_ms") - self.column("compile_ms")

    @cached_property
    def training_ms(self) -> Floats:
        return (self.span_ms - self.column("evaluation_ms") - self.column("checkpoint_ms")).clip(0)

    @cached_property
    def batches_per_step(self) -> int:
        return max(int(median(self.column("fetch_count"))), 1) if len(self) else 1

    @property
    def warm_up(self) -> int:
        elapsed_ms = np.cumsum(self.span_ms[: _WARM_UP_STEPS - 1])
        return 1 + int((elapsed_ms < _WARM_UP_MS).sum())

    @property
    def steps_prefetched(self) -> int:
        """These come for free, from what the workers made during start-up."""
        batches = int(self._loader.get("workers", 0) * self._loader.get("prefetch_factor", 2))
        return math.ceil(batches / self.batches_per_step)

    @property
    def steps_per_round(self) -> int:
        """Workers that fall short deliver in bursts, one batch each."""
        workers = max(int(self._loader.get("workers", 0)), 1)
        return workers // math.gcd(workers, self.batches_per_step)

    @property
    def steps_per_pass(self) -> float:
        return float(self._loader.get("length", math.inf)) / self.batches_per_step

    @cached_property
    def cycle(self) -> int | None:
        """In steps, of the rarest thing that has come between them."""
        periods = []
        for marks in self._marks():
            places = np.flatnonzero(marks[1:]) + 1
            if len(places) > 1:
                periods.append(round(np.diff(places).mean()))
            elif len(places) and places[0] >= self.warm_up:
                periods.append(int(places[0]))
        return max(periods, default=None)

    @property
    def empties_its_queue(self) -> bool:
        """An epoch's end does. A save or an evaluation does not."""
        return bool(self.column("epoch_start")[1:].any())

    @property
    def steps_before_a_cycle(self) -> int:
        """The queue that filled during warm-up must pass, unless each cycle empties it."""
        return 0 if self.empties_its_queue else self.steps_prefetched

    def step_ms(self, stretch: Stretch) -> Estimate:
        """Its interval covers the usual steps alone: equal work holds equal interruptions."""
        time_ms = (self.span_ms if stretch.is_whole else self.training_ms)[stretch.rows]
        usual_ms = time_ms[~np.logical_or.reduce(self._marks())[stretch.rows]]
        if len(usual_ms) < FEWEST_STEPS:
            return estimates.mean(time_ms)
        mean_ms, usual = float(time_ms.mean()), estimates.mean(usual_ms)
        margin_ms = (usual.high or usual.value) - usual.value
        return Estimate(mean_ms, mean_ms - margin_ms, mean_ms + margin_ms)

    def ms_until(self, end: float) -> float:
        """The time that it will take to finish so many steps."""
        if end <= len(self):
            return 0.0
        later_ms = self.span_ms[len(self) // 2 :] if len(self) > 1 else np.ones(1)
        return (end - len(self)) * float(np.median(later_ms))

    def _marks(self) -> list[Flags]:
        return [self.column(name) > 0 for name in ("epoch_start", "evaluation_ms", "checkpoint_ms")]


def stretch_so_far(baseline: Progress, has_run_out: bool) -> Stretch | None:
    """The longest that the first trial allows. None with too few steps."""
    count, first, cycle = len(baseline), baseline.warm_up, baseline.cycle
    first_timed = first + baseline.steps_before_a_cycle
    if cycle is not None and count >= first_timed + cycle:
        # The first evaluation starts workers that may then be kept.
        first = max(first_timed, cycle + 1) if count > 3 * cycle else first_timed
        stretch = Stretch(first, count - (count - first) % cycle, is_whole=True)
    elif has_run_out:
        stretch = Stretch(first, count, is_whole=True)
    else:
        first += baseline.steps_prefetched
        stretch = Stretch(first, count - (count - first) % baseline.steps_per_round, is_whole=False)
    return stretch if stretch.end - stretch.first >= FEWEST_STEPS else None


def is_long_enough(baseline: Progress, stretch: Stretch) -> bool:
    step = baseline.step_ms(stretch)
    timed_ms = step.value * len(stretch)
    # Evaluation and the workers' restart show only once a pass has ended.
    if not stretch.is_whole:
        end = (baseline.cycle or baseline.steps_per_pass) + baseline.warm_up + 1
        if baseline.cycle is not None:
            end += baseline.steps_before_a_cycle
        if end > len(baseline) and timed_ms + baseline.ms_until(end) < _NEAR_CYCLE_END_MS:
            return False
    batches = len(stretch) * baseline.batches_per_step
    is_precise = (step.high or math.inf) <= (1 + _PRECISION) * step.value
    has_evened_out = batches >= _ENOUGH_BATCHES and len(stretch) >= (
        _ENOUGH_QUEUES * baseline.steps_prefetched
    )
    return timed_ms >= (_SHORTEST_MS if is_precise and has_evened_out else _LONGEST_MS)


def stretch_for(changed: Progress, baseline: Progress, stretch: Stretch) -> Stretch:
    """The baseline's stretch, moved past another setting's queue and fitted to its workers."""
    if stretch.is_whole and (baseline.cycle is None or baseline.empties_its_queue):
        return stretch
    first = max(stretch.first, baseline.warm_up + changed.steps_prefetched)
    affordable = int(_MOST_ADDED_MS / baseline.step_ms(stretch).value)
    length = max(len(stretch), min(_ENOUGH_QUEUES * changed.steps_prefetched, affordable))
    unit = math.lcm(changed.steps_per_round, baseline.steps_per_round)
    unit = unit if unit <= length else baseline.steps_per_round
    if stretch.is_whole and baseline.cycle is not None:
        unit = baseline.cycle
    return replace(stretch, first=first, end=first + math.ceil(length / unit) * unit)
