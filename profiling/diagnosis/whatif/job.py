"""A device and its peers, ready to be replayed with any loader setting."""

import math
from collections.abc import Sequence

import numpy as np

from ...model import Floats
from .ceilings import Ceiling
from .loads import load_times, starved_batches, without_hand_over, without_hiccups
from .observed import HAND_OVER_MS
from .peers import Team
from .replay import Rank, replay, unstalled

# What a profile hides is guessed three times: for the low end, the estimate and the high end.
LOW, ESTIMATE, HIGH = range(3)
# How busy workers that keep up are.
_UNSEEN_USE = (0.85, 0.5, 0.15)
# A pipeline's earlier queues count rows, so the batches they add depend on the batch size.
_ALL_QUEUES_OVER_LAST = (1.1, 1.8, 3.5)
# With this share of the batches made without rest, little is hidden and one guess does.
_MOSTLY = 0.75
_NEGLIGIBLE_STALL_SHARE = 0.01


class Job:
    def __init__(self, team: Team, workers: int, prefetch: int, is_pipeline: bool) -> None:
        self.team, self.workers, self._prefetch = team, workers, prefetch
        self._is_pipeline = is_pipeline
        # An operator's workers share each batch, so together they act as one faster worker.
        self._lanes = 1 if is_pipeline else workers
        self._observed = [
            without_hiccups(without_hand_over(seen, self._lanes), self._lanes)
            for seen in team.observed
        ]
        self._starved = [starved_batches(seen, self._lanes) for seen in self._observed]
        self.starved_share = max(float(starved.mean()) for starved in self._starved)
        self._busy_ms = [
            # The accelerator works through the hidden part whether the loop waits or not.
            np.maximum(seen.rest_ms + seen.hidden_ms - held_up_ms, 0)
            for seen, held_up_ms in zip(self._observed, team.held_up_ms, strict=True)
        ]
        self._loads_ms: dict[int, list[Floats]] = {}
        self._stalls_ms: dict[tuple[float, ...], float] = {}

    @property
    def shows_its_loads(self) -> bool:
        return self.workers == 0 or self.starved_share > _MOSTLY

    @property
    def batch_ms_now(self) -> float:
        own = self.team.observed[0]
        return own.step_ms * own.steps / len(own.stall_ms)

    @property
    def stalls(self) -> bool:
        lost_ms = self.batch_ms_now - self.unstalled_ms(self.workers)
        return lost_ms > _NEGLIGIBLE_STALL_SHARE * self.batch_ms_now

    def unstalled_ms(self, workers: int) -> float:
        """The time per batch if no batch were ever late."""
        return unstalled(self._busy_with(workers), self.team.others_ms)

    def batch_ms(
        self, workers: int, prefetch: int, limits: Sequence[Ceiling] = (), guess: int = ESTIMATE
    ) -> float:
        """The time per batch. Replayed stalls are scaled so that today's match those measured."""
        workers = int(min([workers, *(limit.most_workers[guess] for limit in limits)]))
        most_supply = min((limit.most_supply[guess] for limit in limits), default=math.inf)
        if not self._is_pipeline and self.workers:
            workers = int(min(workers, self.workers * most_supply))
        stall_ms = self._stall_ms(guess, workers, prefetch, most_supply)
        replayed_ms = self._stall_ms(guess, self.workers, self._prefetch, math.inf)
        measured_ms = self.batch_ms_now - self.unstalled_ms(self.workers)
        if replayed_ms > _NEGLIGIBLE_STALL_SHARE * self.batch_ms_now:
            # Only today's stall was measured: any beyond it stays as replayed.
            stall_ms += min(stall_ms / replayed_ms, 1.0) * (measured_ms - replayed_ms)
        else:
            stall_ms += measured_ms - replayed_ms
        return max(self.unstalled_ms(workers) + stall_ms, 1e-9)

    def fewest_workers_for(self, batch_ms: float) -> float:
        """Those whose mean supply matches this pace. With jitter it takes more."""
        load_ms = max(float(loads_ms.mean()) for loads_ms in self._loads(ESTIMATE))
        return load_ms / batch_ms * (self.workers if self._is_pipeline else 1)

    def luck(self) -> float:
        """A relative error: in a short profile, it is luck which worker gets the slow batches."""
        if not self.shows_its_loads:
            return 0.0
        return max(map(standard_error, self._loads(ESTIMATE))) * math.sqrt(max(self._lanes, 1))

    def _stall_ms(self, guess: int, workers: int, prefetch: int, most_supply: float) -> float:
        guess = ESTIMATE if self.shows_its_loads else guess
        supply = min(workers / self.workers, most_supply) if self._is_pipeline else 1.0
        lanes = 1 if self._is_pipeline else workers
        key = (guess, lanes, prefetch, supply)
        if key not in self._stalls_ms:
            loads_ms = self._sped_up(guess, supply)
            ranks = [Rank(*times) for times in zip(loads_ms, self._busy_with(workers), strict=True)]
            capacity = self._capacity(guess, lanes, prefetch)
            batch_ms = replay(ranks, self.team.others_ms, lanes, capacity)
            self._stalls_ms[key] = max(batch_ms - self.unstalled_ms(workers), 0.0)
        return self._stalls_ms[key]

    def _sped_up(self, guess: int, supply: float) -> list[Floats]:
        """A lone stall may be one slow row or a reopened source, which workers cannot share."""
        return [
            np.where(starved | (seen.stall_ms == 0) | (guess == HIGH), loads_ms / supply, loads_ms)
            for loads_ms, starved, seen in zip(
                self._loads(guess), self._starved, self._observed, strict=True
            )
        ]

    def _loads(self, guess: int) -> list[Floats]:
        if guess not in self._loads_ms:
            capacity = self._capacity(guess, self._lanes, self._prefetch)
            self._loads_ms[guess] = [
                load_times(seen, self._lanes, capacity, _UNSEEN_USE[guess])
                for seen in self._observed
            ]
        return self._loads_ms[guess]

    def _capacity(self, guess: int, lanes: int, prefetch: int) -> int:
        return round(prefetch * (_ALL_QUEUES_OVER_LAST[guess] if self._is_pipeline else lanes))

    def _busy_with(self, workers: int) -> list[Floats]:
        hand_over_ms = HAND_OVER_MS * ((workers > 0) - (self.workers > 0))
        return [np.maximum(busy_ms + hand_over_ms, 0) for busy_ms in self._busy_ms]


def standard_error(times_ms: Floats) -> float:
    """Of their mean, as a share of it."""
    return float(times_ms.std() / max(times_ms.mean(), 1e-9)) / math.sqrt(len(times_ms))
