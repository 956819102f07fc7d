"""A running job's time per training batch, from its pulse, and whether that is known well enough.

A job goes in cycles: a pass over the training data, then perhaps an evaluation. Where a trial
reaches the end of one, whole cycles are measured, so that every trial holds the same mix of work.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..analysis.estimates import Estimate, mean
from ..model import Floats

_WARM_UP_BATCHES = 3
_FEWEST_BATCHES = 6
_ENOUGH_BATCHES = 24
_ENOUGH_ROUNDS = 3
_ENOUGH_QUEUES = 12
_ROUNDS_FOR_AN_INTERVAL = 5
_PRECISION = 0.02
# A time that was seen too rarely for an interval is taken to vary by this much.
_UNREPEATED_ERROR = 0.15


@dataclass(frozen=True)
class Pace:
    batch_ms: Estimate  # with what evaluation and new passes add to it
    batches: int
    seconds: float
    page_faults: int  # of the loop's process, in that time
    cycle: int | None  # in training batches; None if no whole one was measured
    is_precise: bool
    outlasts_queue: bool  # the swings of a deep queue have evened out
    is_complete: bool = False  # a longer trial would hold other work than the baseline


@dataclass
class Pulse:
    """One process's fetches."""

    times_s: list[float] = field(default_factory=list)
    loaders: list[str] = field(default_factory=list)
    page_faults: list[int] = field(default_factory=list)  # so far
    begins: set[int] = field(default_factory=set)  # positions in the above
    counts: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # by kind and loader
    _training: Counter[str] = field(default_factory=Counter)
    _beginning: set[str] = field(default_factory=set)

    def add(self, line: str) -> None:
        time_s, kind, count, quoted = line.split(" ", 3)
        name = json.loads(quoted)
        if kind not in ("train", "evaluate"):
            self.counts[kind, name] = int(count)
            self._beginning.add(name)
            return
        if name in self._beginning:
            self._beginning.remove(name)
            self.begins.add(len(self.times_s))
        self.times_s.append(float(time_s))
        self.loaders.append(name)
        self.page_faults.append(int(count))
        self._training[name] += kind == "train"

    @property
    def training_loader(self) -> str | None:
        return max(self._training, key=self._training.__getitem__, default=None)

    @property
    def longest_gap_s(self) -> float:
        return float(np.diff(self.times_s).max(initial=0))

    def seconds_to_next_pass(self) -> float:
        """Until the training loader's first pass ends. Infinite if its length is unknown."""
        name = self.training_loader or ""
        own = [time_s for time_s, n in zip(self.times_s, self.loaders, strict=True) if n == name]
        if len(own) < 2 or not (length := self.counts["begin", name]):
            return math.inf
        later = own[len(own) // 2 - 1 :]
        return (length - len(own)) * (later[-1] - later[0]) / (len(later) - 1)


def pace_of(pulse: Pulse, *, in_cycles: bool | None, has_ended: bool = False) -> Pace | None:
    """None while it is too early to say. The baseline finds out `in_cycles` for the others."""
    name = pulse.training_loader
    workers, prefetched = pulse.counts["workers", name], pulse.counts["prefetched", name]
    is_own = np.array(pulse.loaders) == name
    if not is_own.any():
        return None
    begins = np.isin(np.arange(len(is_own)), list(pulse.begins))
    own = np.flatnonzero(is_own)
    # A look at the first batches, before training, is no pass.
    own = own[np.flatnonzero(begins[own[:_WARM_UP_BATCHES]]).max(initial=0) :]
    # A loader that is read beside the training loader, at every step, ends no cycle.
    if len(own) <= _WARM_UP_BATCHES:
        return None
    ends = np.flatnonzero(begins[own[1:]] | (np.diff(own) > np.median(np.diff(own)))) + 1
    cycle = int(ends[0]) if len(ends) and in_cycles is not False else None
    usable = int(ends[0]) - 1 if len(ends) and in_cycles is False else len(own) - 1
    is_complete = has_ended or usable < len(own) - 1

    first = _WARM_UP_BATCHES + prefetched
    unit = max(workers, 1)  # workers deliver in rounds
    if cycle is not None:
        first, unit = min(_WARM_UP_BATCHES, cycle - 1), cycle
        if usable - first < cycle and has_ended:
            first = 0
    elif in_cycles and not has_ended:
        return None
    elif is_complete:
        first = min(first, usable // 2)
    batches = (usable - first) // unit * unit
    if batches < (1 if cycle else _FEWEST_BATCHES):
        return None

    window = slice(own[first], own[first + batches])
    gaps_ms = np.diff(pulse.times_s)[window] * 1000
    # The usual batch, an evaluation batch and a change of pass each vary in their own way.
    changes = (begins[:-1] | begins[1:])[window]
    kinds = (changes, ~changes & is_own[window], ~changes & ~is_own[window])
    margin_ms = math.hypot(*(_margin_of_sum(gaps_ms[kind]) for kind in kinds)) / batches
    if cycle is None and batches >= _ROUNDS_FOR_AN_INTERVAL * unit:
        # Batches of one round come in a burst, which is no noise.
        rounds_s = np.diff(np.array(pulse.times_s)[own[first : first + batches + 1 : unit]])
        margin_ms = min(margin_ms, _margin_of_sum(1000 * rounds_s) / batches)
    batch_ms = float(gaps_ms.sum()) / batches
    enough = batches >= max(_ENOUGH_BATCHES, _ENOUGH_ROUNDS * workers)
    return Pace(
        batch_ms=Estimate(batch_ms, batch_ms - margin_ms, batch_ms + margin_ms),
        batches=batches,
        seconds=float(gaps_ms.sum()) / 1000,
        page_faults=pulse.page_faults[window.stop] - pulse.page_faults[window.start],
        cycle=cycle,
        is_precise=enough and margin_ms <= _PRECISION * batch_ms,
        outlasts_queue=batches >= _ENOUGH_QUEUES * prefetched,
        is_complete=is_complete,
    )


def _margin_of_sum(gaps_ms: Floats) -> float:
    if not len(gaps_ms):
        return 0.0
    estimate = mean(gaps_ms)
    unrepeated = _UNREPEATED_ERROR * float(np.sqrt(gaps_ms @ gaps_ms))
    return unrepeated if estimate.high is None else (estimate.high - estimate.value) * len(gaps_ms)
