"""A speed-up with its range, and the smallest worker count that ends the stall."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from ...errors import ProfileError
from ...model import Device, Floats, Run
from ...wording import counted
from .ceilings import Ceiling, ceilings
from .current import Setup, current_setup
from .loads import load_times, starved_batches
from .observed import HAND_OVER_MS, is_pipeline
from .peers import gather
from .replay import Rank, replay

MAX_WORKERS = 1024
MAX_PREFETCH = 1024
_MOST_RECOMMENDED_WORKERS = 64
# A stall has ended once steps are this close to the fastest that any count would give.
_ENDED_WITHIN = 0.03

_LOW, _ESTIMATE, _HIGH = range(3)
# How busy workers that keep up are taken to be, for each of the three.
_UNSEEN_USE = (0.85, 0.5, 0.15)
# What the replay leaves out: a floor, plus a share of the change in step time.
_ERROR_FLOOR = 0.025
_ERROR_OF_CHANGE = 0.07
_FEW_STEPS = 20
_MOSTLY = 0.75


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Speed-ups are today's mean step time ÷ the predicted one."""

    speedup: float
    low: float
    high: float
    step_ms_before: float
    step_ms_after: float
    workers: int | None  # None where only a pipeline's queue changes and no count is known
    prefetch: int
    current: Setup
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]


def predict(
    run: Run,
    device: Device,
    *,
    workers: int | None = None,
    prefetch: int | None = None,
    current_workers: int | None = None,
) -> Prediction:
    """What is left out stays as it is. Raises ProfileError, with the reason, if it cannot tell."""
    fewest = int(is_pipeline(device))
    _check("The worker count", workers, fewest, MAX_WORKERS)
    _check("The prefetch depth", prefetch, 1, MAX_PREFETCH)
    return _Job(run, device, current_workers, workers is not None).predict(workers, prefetch)


def recommend(run: Run, device: Device, *, current_workers: int | None = None) -> Prediction | None:
    """The fewest workers that end the stall, within the rank's cores.

    None if more do not help, and for lone slow batches, whose cure is a deeper queue.
    """
    try:
        job = _Job(run, device, current_workers, changes_workers=True)
    except ProfileError:
        return None
    counts = range(job.workers + 1, _MOST_RECOMMENDED_WORKERS + 1)
    if not counts or not job.starved_share:
        return None
    enough_ms = job.batch_ms(counts[-1]) * (1 + _ENDED_WITHIN)
    if job.batch_ms(job.workers) <= enough_ms:
        return None
    # No count below the one that matches the mean demand can do, so the search starts there.
    counts = range(min(max(counts[0], job.workers_for(enough_ms)), counts[-1]), counts.stop)
    near = counts[:4] if job.batch_ms(counts[:4][-1]) <= enough_ms else counts
    needed = near[bisect_left(near[:-1], True, key=lambda n: job.batch_ms(n) <= enough_ms)]
    workers = min(needed, job.setup.cores or needed)
    if workers <= job.workers:
        return None
    prediction = job.predict(workers, None)
    if workers < needed:
        short = f"Ending the stall takes {needed} workers, but this rank has "
        short += f"{counted(workers, 'core')}."
        prediction = replace(prediction, warnings=(*prediction.warnings, short))
    return prediction if prediction.speedup > 1 + _ENDED_WITHIN else None


def _check(what: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise ProfileError(f"{what} must be from {least} to {most:,}, not {value}.")


def _standard_error(times_ms: Floats) -> float:
    """Of their mean, as a share of it."""
    return float(times_ms.std() / max(times_ms.mean(), 1e-9)) / math.sqrt(len(times_ms))


class _Job:
    """A device and its peers, ready to be replayed with any setting."""

    def __init__(
        self, run: Run, device: Device, current_workers: int | None, changes_workers: bool
    ) -> None:
        self._device, self._pipeline = device, is_pipeline(device)
        has_workers = self._pipeline or bool(device.facts.uses_worker_processes)
        _check("The current worker count", current_workers, int(has_workers), MAX_WORKERS)
        self._team = gather(run, device)
        self._given_workers = current_workers
        self.setup = current_setup(device, current_workers)
        if self.setup.workers is None and (changes_workers or not self._pipeline):
            raise ProfileError(
                f"Cannot predict for device {device.id}: the profile does not hold the current "
                "worker count and its waits do not show it. Give the count (--current-workers)."
            )
        self.workers = 1 if self.setup.workers is None else self.setup.workers
        # An operator's workers share each batch, so together they act as one faster worker.
        self._lanes = 1 if self._pipeline else self.workers
        self.starved_share = float(starved_batches(self._team.observed[0], self._lanes).mean())
        self._ranks: dict[int, list[Rank]] = {}
        self._replayed_ms: dict[tuple[float, ...], float] = {}

    def workers_for(self, batch_ms: float) -> int:
        load_ms = float(self._measured(_ESTIMATE)[0].load_ms.mean())
        needed = load_ms / batch_ms * (self.workers if self._pipeline else 1)
        limits = ceilings(self._device, self.setup, self._team, _MOST_RECOMMENDED_WORKERS)
        most = min((limit.most_supply[_ESTIMATE] for limit in limits), default=math.inf)
        return int(min(needed, most * max(self.workers, 1)))

    def batch_ms(self, workers: int) -> float:
        limits = ceilings(self._device, self.setup, self._team, workers) if self._pipeline else []
        return self._replay(_ESTIMATE, workers, self.setup.prefetch, limits)

    def predict(self, workers: int | None, prefetch: int | None) -> Prediction:
        count = self.workers if workers is None else workers
        depth = prefetch or self.setup.prefetch
        limits = ceilings(self._device, self.setup, self._team, count)
        ratios = [self._time_ratio(end, count, depth, limits) for end in (_LOW, _ESTIMATE, _HIGH)]
        ratio = ratios[_ESTIMATE]
        unchanged = (count, depth) == (self.workers, self.setup.prefetch)
        error = 0.0 if unchanged else self._error(ratio)
        before_ms = self._team.observed[0].step_ms
        return Prediction(
            speedup=1 / ratio,
            low=1 / (max(ratios) * (1 + error)),
            high=max(1 / ratio, min((1 + error) / min(ratios), self._most_speedup())),
            step_ms_before=before_ms,
            step_ms_after=before_ms * ratio,
            workers=self.setup.workers if workers is None else workers,
            prefetch=depth,
            current=self.setup,
            assumptions=self._assumptions(),
            warnings=(*self._warnings(count, prefetch), *(limit.warning for limit in limits)),
        )

    def _time_ratio(self, end: int, workers: int, prefetch: int, limits: list[Ceiling]) -> float:
        before_ms = self._replay(end, self.workers, self.setup.prefetch, [])
        ratio = self._replay(end, workers, prefetch, limits) / before_ms
        kept = min((limit.kept_saving[end] for limit in limits), default=1.0)
        return ratio if ratio >= 1 else 1 - kept * (1 - ratio)

    def _replay(self, end: int, workers: int, prefetch: int, limits: list[Ceiling]) -> float:
        workers = int(min([workers, *(limit.most_workers[end] for limit in limits)]))
        supply = 1.0
        if self._pipeline:
            supply = min([workers / self.workers, *(limit.most_supply[end] for limit in limits)])
            workers = 1
        end = _ESTIMATE if self.starved_share > _MOSTLY or not self.workers else end
        key = (end, workers, prefetch, supply)
        if key not in self._replayed_ms:
            hand_over_ms = HAND_OVER_MS * ((workers > 0) - (self._lanes > 0))
            ranks = [
                Rank(rank.load_ms / supply, np.maximum(rank.busy_ms + hand_over_ms, 0))
                for rank in self._measured(end)
            ]
            batch_ms = replay(ranks, self._team.others_ms, workers, workers * prefetch)
            self._replayed_ms[key] = max(batch_ms, 1e-9)
        return self._replayed_ms[key]

    def _measured(self, end: int) -> list[Rank]:
        if end not in self._ranks:
            capacity = self._lanes * self.setup.prefetch
            self._ranks[end] = [
                Rank(
                    load_times(seen, self._lanes, capacity, _UNSEEN_USE[end]),
                    # The accelerator works through the hidden part whether the loop waits or not.
                    np.maximum(seen.rest_ms + seen.hidden_ms - held_up_ms, 0),
                )
                for seen, held_up_ms in zip(self._team.observed, self._team.held_up_ms, strict=True)
            ]
        return self._ranks[end]

    def _error(self, ratio: float) -> float:
        """Relative, on top of the spread between the three replays."""
        own = self._team.observed[0]
        change = 1 - min(ratio, 1 / ratio)
        error = _ERROR_FLOOR + change * (_ERROR_OF_CHANGE + _standard_error(own.rest_ms))
        if self.starved_share > _MOSTLY:
            # Which worker draws the slow batches is luck, and few batches do not even it out.
            load_ms = self._measured(_ESTIMATE)[0].load_ms
            error += _standard_error(load_ms) * math.sqrt(max(self._lanes, 1))
        return error

    def _most_speedup(self) -> float:
        """No setting saves more than all of the stalls."""
        own, held_up_ms = self._team.observed[0], self._team.held_up_ms[0]
        busy_ms = float((own.rest_ms + own.hidden_ms - held_up_ms).sum())
        return (1 + _ERROR_FLOOR) * own.step_ms * own.steps / max(busy_ms, 1e-9)

    def _assumptions(self) -> tuple[str, ...]:
        setup, team = self.setup, self._team
        now = counted(self.workers, "worker")
        stated = [
            {
                "profile": f"The loader has {now} now, as recorded.",
                "operator": f"Operator {setup.operator} is the bottleneck and has {now} now.",
                "period": f"The loader has {now} now, judging by the rhythm of its stalls.",
                "user": f"The loader has {now} now, as you said.",
                None: "The workers stay as they are.",
            }[setup.workers_from],
            "Each batch costs a worker as much as it does now, and batches arrive in order.",
            f"The {counted(team.observed[0].steps, 'step')} replayed are typical of the job.",
        ]
        if not setup.prefetch_recorded:
            stated.append(f"The prefetch depth is the default, {setup.prefetch}.")
        if team.observed[0].hidden_ms.any():
            stated.append("Only the part of the wait that idles the accelerator can be saved.")
        if team.peers:
            stated.append("Every rank gets the change, and all wait for the slowest.")
        return tuple(stated)

    def _warnings(self, workers: int, prefetch: int | None) -> list[str]:
        own, warnings = self._team.observed[0], []
        if self._given_workers not in (None, self.workers):
            warnings.append(
                f"The profile records {counted(self.workers, 'worker')}, so the "
                f"{self._given_workers} you gave is not used."
            )
        if own.steps < _FEW_STEPS:
            warnings.append(f"The profile has only {counted(own.steps, 'step')} to replay.")
        if self.workers and self.starved_share <= _MOSTLY:
            warnings.append(
                "The workers keep up much of the time, so the profile does not show how busy "
                "they are. The range covers lightly and heavily loaded ones."
            )
        if prefetch is not None and workers == 0:
            warnings.append("Without workers nothing is prefetched.")
        return warnings
