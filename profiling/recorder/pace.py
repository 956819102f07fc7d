"""How often to sample and write: densely at first and after a change, and thinly otherwise."""

from __future__ import annotations

# A short job needs its thousand samples soon. A long one needs them cheap.
DENSE_PERIOD_US, THIN_PERIOD_US = 10_000, 100_000
SETTLED_BURST_PERIOD_US, SETTLED_PERIOD_US = 25_000, 200_000
# On a crowded core a sample costs twice as much, since the lock's holder is queueing too.
_SETTLED_WORKERS_PERIOD_US = 400_000
DENSE_AT_FIRST_US = 20_000_000
SETTLED_AFTER_US = 40_000_000  # from the end of the dense samples
BURST_US, BURSTS_APART_US, SETTLED_BURSTS_APART_US = 3_000_000, 15_000_000, 300_000_000
# A worker's lines wait for its own write and then for the rank's, so a kill loses two of these.
QUICK_WRITES_S, SETTLED_WRITES_S = 0.5, 4.0
_WINDOW_US, _WINDOW_BEATS = 2_000_000, 5
_CHANGE_FACTOR, _OVERDUE_BEATS = 1.5, 3


class Pace:
    """Follows a count of beats: the loop's fetches and updates, or a worker's batches."""

    def __init__(self, dense_until_us: int, may_be_dense: bool = True, workers: int = 1) -> None:
        self._workers = workers
        self._settled_period_us = _SETTLED_WORKERS_PERIOD_US if workers > 1 else SETTLED_PERIOD_US
        self._dense_until_us = self._next_burst_us = dense_until_us
        self._settled_from_us = dense_until_us + SETTLED_AFTER_US
        self._may_be_dense = may_be_dense
        self._window: tuple[int, int] | None = None  # since when, and the beats until then
        self._beat_us: float | None = None

    def is_settled(self, now_us: int) -> bool:
        return now_us >= self._settled_from_us

    def write_every_s(self, now_us: int) -> float:
        return SETTLED_WRITES_S if self.is_settled(now_us) else QUICK_WRITES_S

    def period_us(self, now_us: int, beats: int, fetching_since_us: int | None) -> int:
        is_overdue, is_settled = False, self.is_settled(now_us)
        if fetching_since_us is not None and self._beat_us is not None:
            is_overdue = now_us - fetching_since_us > _OVERDUE_BEATS * self._beat_us
        if (self._has_changed(now_us, beats) or is_overdue) and now_us >= self._next_burst_us:
            self._dense_until_us = now_us + BURST_US
            apart_us = SETTLED_BURSTS_APART_US if is_settled else BURSTS_APART_US
            self._next_burst_us = now_us + apart_us
        is_dense = now_us < self._dense_until_us and self._may_be_dense
        # Workers share their samples, so that more of them cost little more.
        if is_settled:
            period_us = SETTLED_BURST_PERIOD_US if is_dense else self._settled_period_us
            return self._workers * period_us
        return max(1, self._workers // 4) * (DENSE_PERIOD_US if is_dense else THIN_PERIOD_US)

    def _has_changed(self, now_us: int, beats: int) -> bool:
        since_us, earlier_beats = self._window = self._window or (now_us, beats)
        if now_us - since_us < _WINDOW_US or beats - earlier_beats < _WINDOW_BEATS:
            return False
        before_us, beat_us = self._beat_us, (now_us - since_us) / (beats - earlier_beats)
        self._window, self._beat_us = (now_us, beats), beat_us
        if before_us is None:
            return False
        return max(beat_us, before_us) > _CHANGE_FACTOR * min(beat_us, before_us)
