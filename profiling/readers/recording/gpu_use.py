"""From the driver's readings to the time that a rank's GPU idled.

A reading is the mean of a period that is often longer than a step, and it comes late. So the
readings tell how much the GPU idled in each second or so, and the host's clock must tell when.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...model import Floats, Ints
from ..intervals import Intervals

_LONGEST_PERIOD_NS = 10**9  # NVML's
_CHANGES_LOOKED_AT = 100
_REACHES_IN_A_BLOCK = 4
# A job that holds Python's lock delays a reading. Beyond this, the driver has not answered.
_LONGEST_GAP_NS = 10 * 10**9


@dataclass(frozen=True)
class IdleCurve:
    """The idle time up to each moment. It may be shown up to `reach_ns` from where it was."""

    at_ns: Floats
    idle_ns: Floats
    reach_ns: int

    def until(self, stamps: Ints | Floats) -> Floats:
        return np.asarray(np.interp(stamps, self.at_ns, self.idle_ns))

    def within(self, spans: Intervals) -> Floats:
        return self.until(spans.end_ns) - self.until(spans.start_ns)

    def shared_out(self, spans: Intervals, room_ns: Floats) -> Floats:
        """Evenly among neighbouring spans, as far as each has room. No reading is any finer."""
        block_ns = max(_REACHES_IN_A_BLOCK * self.reach_ns, 1)
        blocks = np.unique((spans.start_ns - spans.start_ns[0]) // block_ns, return_inverse=True)[1]
        idle_ns, free_ns = np.bincount(blocks, self.within(spans)), np.bincount(blocks, room_ns)
        return np.asarray(room_ns * (idle_ns / np.maximum(free_ns, 1)).clip(0, 1)[blocks])

    def claimed_by(self, spans: Intervals, wanted_ns: Floats) -> tuple[Floats, "IdleCurve"]:
        """What each span, in time order, gets of the idle time near it, and what is left."""
        # Close by first, or what is left over would all be pushed to the end of the run.
        close_ns, left = self._claimed(spans, wanted_ns, self.reach_ns // 4)
        further_ns, left = left._claimed(spans, wanted_ns - close_ns, self.reach_ns)
        return close_ns + further_ns, left

    def _claimed(
        self, spans: Intervals, wanted_ns: Floats, reach_ns: int
    ) -> tuple[Floats, "IdleCurve"]:
        rows = np.flatnonzero(wanted_ns >= 1)
        granted_ns = np.zeros(len(spans))
        if len(rows) == 0:
            return granted_ns, self
        firsts = self.until(spans.start_ns[rows] - reach_ns).tolist()
        lasts = self.until(spans.end_ns[rows] + reach_ns).tolist()
        edges, taken_until = [], 0.0
        for first, last, wanted in zip(firsts, lasts, wanted_ns[rows].tolist(), strict=True):
            begin = max(taken_until, first)
            taken_until = max(begin, min(begin + wanted, last))
            edges += [begin, taken_until]
        granted_ns[rows] = np.diff(edges)[::2]
        totals_ns = np.append(0, np.cumsum(granted_ns[rows])).repeat(2)[1:-1]
        left_ns = self.idle_ns - np.interp(self.idle_ns, edges, totals_ns)
        return granted_ns, replace(self, idle_ns=left_ns)


def idle_curve(at_ns: Ints, busy: Floats, whole: Intervals) -> IdleCurve:
    """Each reading, from 0 to 1, stands for the time since the one before it.

    What the GPU idled before the single span `whole` began is left out.
    """
    period_ns, gap_ns = _period_ns(at_ns, busy), float(np.median(np.diff(at_ns)))
    start_ns, end_ns = int(whole.start_ns[0]), int(whole.end_ns[0])
    reach_ns = int(period_ns + gap_ns)
    # On average, the middle of a reading's period lies one period back.
    edges_ns = at_ns - period_ns + gap_ns / 2
    first_ns = min(edges_ns[0], start_ns - reach_ns)
    edges_ns = np.concatenate([[first_ns], edges_ns, [max(edges_ns[-1], end_ns)]])
    idle = 1 - np.append(busy, busy[at_ns >= at_ns[-1] - 2 * reach_ns].mean())
    idle_ns = np.append(0, np.cumsum(idle * np.diff(edges_ns)))
    curve = IdleCurve(edges_ns, idle_ns, reach_ns)

    earlier = min(int(np.searchsorted(at_ns, start_ns)), len(at_ns) - 1)
    before_ns = curve.until(np.array([start_ns - reach_ns]))[0] + idle[earlier] * reach_ns
    return replace(curve, idle_ns=np.maximum(idle_ns - before_ns, 0))


def covered_share(at_ns: Ints, whole: Intervals) -> float:
    """How much of the single span `whole` has readings."""
    gaps = Intervals(np.append(whole.start_ns, at_ns), np.append(at_ns, whole.end_ns))
    length_ns = int(whole.end_ns[0] - whole.start_ns[0])
    longest_ns = min(_LONGEST_GAP_NS, max(length_ns // 4, _LONGEST_PERIOD_NS))
    missing = gaps[gaps.end_ns - gaps.start_ns > longest_ns]
    return 1 - float(missing.within(whole)[0]) / length_ns


def _period_ns(at_ns: Ints, busy: Floats) -> float:
    """No call tells the driver's period, but its figure cannot change more often."""
    changes_ns = at_ns[1:][np.diff(busy) != 0][:_CHANGES_LOOKED_AT]
    if len(changes_ns) == 0:
        return 0.0
    between_ns = np.diff(changes_ns) if len(changes_ns) > 1 else changes_ns - at_ns[0]
    return min(float(np.quantile(between_ns, 0.4, method="lower")), _LONGEST_PERIOD_NS)
