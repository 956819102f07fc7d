"""Each segment's totals, from which a reader learns the pace of a week without unpacking it.

They cover whole steps: what follows a segment's last step is carried over to the next.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean

from .files import FAILED, GRADIENTS_OFF, IN_BACKGROUND, UNKNOWN
from .segment import Segment

TOTALS = (
    *("updates", "fetches", "wait_us", "backward_us"),
    *("other_loaders_us", "save_us", "compile_us", "paused_us"),
)
COLUMNS = ("first_call_us", "last_step_us", *TOTALS, "gpu_percent")
_SPANS = {
    "checkpoint_end": "save_us",
    "compile": "compile_us",
    "suspended": "paused_us",
    "traced": "paused_us",
    "epoch_start": "iter",
    "epoch_end": "iter",
}
_FETCHES_OF_A_TURN = 2

_Use = tuple[int, int]  # a loader, and whether gradients were off: one loader may serve both
_Call = tuple[int, str, int, _Use]  # when it began, its kind, its length, its use or optimizer


class _Uses:
    """Which uses of the loaders feed the training, by all that has been seen of them."""

    def __init__(self) -> None:
        self.fetches: Counter[_Use] = Counter()
        self.last: _Use | None = None
        self._visits: Counter[_Use] = Counter()  # runs of fetches, which an update also ends
        self._before_updates: Counter[_Use] = Counter()
        self._is_visiting = False

    def note_fetch(self, use: _Use) -> None:
        self.fetches[use] += 1
        self._visits[use] += use != self.last or not self._is_visiting
        self.last, self._is_visiting = use, True

    def note_update(self) -> None:
        if self.last is not None and self._is_visiting:
            self._before_updates[self.last] += 1
        self._is_visiting = False

    def trains(self, use: _Use) -> bool:
        """An update follows it, or it takes short turns with one that does, as under `zip`."""
        visits = self._visits[use]
        if self._before_updates:
            if 2 * self._before_updates[use] >= visits > 0:
                return True
        elif self.fetches[use] == max(self.fetches.values(), default=0):
            return True
        return visits > 1 and self.fetches[use] <= _FETCHES_OF_A_TURN * visits and not use[1]


class Tally:
    def __init__(self) -> None:
        self._carried: Counter[str] = Counter()
        self._loading: dict[_Use, Counter[str]] = defaultdict(Counter)  # since the last step
        self._uses = _Uses()
        self._latest_load: tuple[_Use, int] | None = None  # and when it began
        self._first_call_us: int | None = None
        self._last_step_us = 0
        self._has_updates = self._is_fed = False

    def of(self, segment: Segment) -> dict[str, int]:
        calls, totals = sorted(_calls(segment)), Counter[str]()
        kinds = {kind for _, kind, _, _ in calls}
        self._has_updates |= "update" in kinds
        has_fetches = bool(self._uses.fetches) or "fetch" in kinds
        ending = "update" if "update" in kinds else "fetch" if has_fetches else "backward"
        for call in calls:
            if self._take(*call) and call[1] == ending:
                self._share_out_the_loading()
                totals.update(self._carried)
                self._carried.clear()
                self._last_step_us = call[0]
        percents = [percent for _, _, percent in segment.rows("gpu_busy")]
        return {
            "first_call_us": self._first_call_us or 0,
            "last_step_us": self._last_step_us,
            **{name: totals[name] for name in TOTALS},
            "gpu_percent": round(fmean(percents)) if percents else UNKNOWN,
        }

    def _take(self, at_us: int, kind: str, length_us: int, use: _Use) -> bool:
        """Whether it is a part of training, with which a step may end."""
        if kind in ("compile_us", "paused_us"):
            self._carried[kind] += length_us
            return False
        if self._first_call_us is None:
            self._first_call_us = at_us
        if self._latest_load is not None:
            (earlier_use, since_us), self._latest_load = self._latest_load, None
            self._loading[earlier_use]["until_next_us"] += at_us - since_us
        if kind == "update":
            return self._take_update(optimizer=use[0])
        if kind == "backward":
            self._carried["backward_us"] += length_us
            # A loop without a loader and an optimizer changes its weights by hand.
            self._carried["updates"] += not (self._has_updates or self._uses.fetches)
            return True
        if kind == "save_us":
            self._carried[kind] += length_us
            return False
        self._latest_load, self._is_fed = (use, at_us), True
        self._loading[use]["wait_us"] += length_us
        if kind == "fetch":
            self._loading[use]["fetches"] += 1
            self._uses.note_fetch(use)
        return self._uses.trains(use)

    def _take_update(self, optimizer: int) -> bool:
        """Updates with no fetch between them are one step. One look at a batch feeds none."""
        is_step = self._is_fed if sum(self._uses.fetches.values()) > 1 else optimizer == 0
        self._is_fed = False
        self._uses.note_update()
        self._carried["updates"] += is_step
        return is_step

    def _share_out_the_loading(self) -> None:
        for use, own in self._loading.items():
            if self._uses.trains(use):
                self._carried.update(fetches=own["fetches"], wait_us=own["wait_us"])
            else:
                self._carried["other_loaders_us"] += own["until_next_us"]
        self._loading.clear()


def _calls(segment: Segment) -> Iterator[_Call]:
    for start_us, wait_us, _, loader, _, _, flags, *_ in segment.rows("fetches"):
        if not flags & (IN_BACKGROUND | FAILED):
            yield start_us, "fetch", wait_us, (loader, flags & GRADIENTS_OFF)
    for at_us, optimizer in segment.rows("updates"):
        yield at_us, "update", 0, (optimizer, 0)
    for start_us, end_us in segment.rows("backwards"):
        yield start_us, "backward", end_us - start_us, (UNKNOWN, 0)
    for event in segment.events:
        if event["event"] in _SPANS and not event.get("background"):
            use = event.get("loader", UNKNOWN), int(event.get("gradients") is False)
            length_us = event["end_us"] - event["start_us"]
            yield event["start_us"], _SPANS[event["event"]], length_us, use
