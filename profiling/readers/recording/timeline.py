"""A recording's fetches and events as steps.

A step runs from one `next()` to the following one. At an epoch's edge, the first step begins at
`iter()` and the last ends where the `next()` that finds no batch begins. What lies between them
is the first step's gap, and the time in that final `next()` counts as its loader start.
"""

import numpy as np
import pandas as pd

from ...model import Floats, Ints
from ...quantities import counted
from ..fetch_steps import infer_steps
from ..tree import File
from .side_file import Kind

# It names no file, so that a run has it once and not once per rank.
_EVALUATION_NOTICE = (
    "This looks like an evaluation loader, so the time between its epochs is left out: shares "
    "and costs are of the evaluation, not of the whole job."
)


def build_tables(
    file: File, start_ns: Ints, end_ns: Ints, events: pd.DataFrame, notices: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The `fetches` and `iterations` of at least one row."""
    drops = _placed(events, Kind.DROPPED_STEPS, start_ns)
    epochs = _placed(events, Kind.EPOCH_START, start_ns).drop_duplicates("row", keep="last")
    # An epoch that began among dropped steps did not begin at the row that follows them.
    epochs = epochs[
        ~(epochs["start_ns"] < epochs["row"].map(drops.groupby("row")["start_ns"].max()))
    ]
    epochs = epochs[epochs["row"] < len(start_ns)]
    origin_ns = int(epochs["start_ns"].to_numpy().min(initial=start_ns[0]))
    notices += _loss_notices(file, drops, events)

    skipped = np.bincount(drops["row"], drops["count"], len(start_ns) + 1)[:-1].astype(np.int64)
    fetches = pd.DataFrame(
        {
            "iteration": np.cumsum(skipped + 1),
            "start_ms": (start_ns - origin_ns) / 1e6,
            "wait_ms": (end_ns - start_ns) / 1e6,
        },
        copy=False,
    )
    inferred = infer_steps(fetches)
    if inferred is None:
        return fetches, None
    steps = _Steps(inferred, origin_ns)
    steps.begin_epochs(epochs)
    steps.end_epochs(_placed(events, Kind.EPOCH_END, start_ns))
    steps.leave_out_before(np.flatnonzero(skipped[1:]) + 1)
    if steps.leave_out_idle_time(epochs):
        notices.append(_EVALUATION_NOTICE)
    return fetches, steps.table(events[events["kind"] == Kind.GC])


def _placed(events: pd.DataFrame, kind: Kind, start_ns: Ints) -> pd.DataFrame:
    """The events of one kind, each with its length and the `row` of the fetch that follows it."""
    found = events[events["kind"] == kind]
    return found.assign(
        row=np.searchsorted(
            start_ns, found["start_ns"], "left" if kind is Kind.EPOCH_START else "right"
        ),
        length_ms=(found["end_ns"] - found["start_ns"]).clip(lower=0) / 1e6,
    )


def _loss_notices(file: File, drops: pd.DataFrame, events: pd.DataFrame) -> list[str]:
    losses = {
        "step": int(drops["count"].sum()),
        "epoch or garbage-collection event": int(
            events.loc[events["kind"] == Kind.DROPPED_EVENTS, "count"].sum()
        ),
    }
    return [
        f"{file.label}: the disk fell behind, so the recorder dropped {counted(count, noun)}. "
        "The figures cover the rest."
        for noun, count in losses.items()
        if count
    ]


class _Steps:
    """The edges of inferred steps, which events then move."""

    def __init__(self, inferred: pd.DataFrame, origin_ns: int) -> None:
        self._inferred, self._origin_ns = inferred, origin_ns
        self._begin_ms: Floats = inferred["start_ms"].to_numpy(copy=True)
        self._fetched_ms: Floats = self._begin_ms + inferred["wait_ms"].to_numpy()
        self._end_ms: Floats = self._begin_ms + inferred["duration_ms"].to_numpy()
        self._gap_ms, self._iter_ms, self._shutdown_ms = np.zeros((3, len(inferred)))
        self._opens_epoch, self._end_is_known = np.zeros((2, len(inferred)), dtype=bool)

    def begin_epochs(self, epochs: pd.DataFrame) -> None:
        rows = epochs["row"].to_numpy()
        self._opens_epoch[rows] = True
        self._begin_ms[rows] = self._time_ms(epochs)
        self._iter_ms[rows] = epochs["length_ms"]
        self._end_steps(rows[rows > 0] - 1, self._begin_ms[rows[rows > 0]])

    def end_epochs(self, ends: pd.DataFrame) -> None:
        ends = ends[ends["row"] > 0].drop_duplicates("row")
        # The end of a second iterator, amid the steps of the first, is no end of an epoch.
        ends = ends[np.append(self._opens_epoch, True)[ends["row"]]]
        rows = ends["row"].to_numpy()
        self._end_is_known[rows - 1] = True
        self._end_steps(rows - 1, self._time_ms(ends))
        followed = rows < len(self._begin_ms)
        rows = rows[followed]
        self._gap_ms[rows] = np.maximum(self._begin_ms[rows] - self._end_ms[rows - 1], 0)
        self._shutdown_ms[rows] = np.minimum(ends["length_ms"][followed], self._gap_ms[rows])

    def leave_out_before(self, rows: Ints) -> None:
        """For steps that follow dropped ones: nothing is known of the time before them."""
        self._gap_ms[rows] = self._shutdown_ms[rows] = 0
        self._end_ms[rows - 1] = self._usual_end_ms(rows - 1)

    def leave_out_idle_time(self, epochs: pd.DataFrame) -> bool:
        """If this loader idles while another one trains, drops its pauses. True if it had any."""
        rows = np.flatnonzero(self._opens_epoch[1:]) + 1
        cut_short = rows[~self._end_is_known[rows - 1]] - 1  # the loop was left by `break`
        usual_end_ms = self._usual_end_ms(cut_short)
        idle_ms = (self._gap_ms - self._shutdown_ms).sum()
        idle_ms += (self._end_ms[cut_short] - usual_end_ms).sum()
        wall_ms = (self._end_ms - self._begin_ms + self._gap_ms).sum()
        without_gradients = 2 * epochs["without_gradients"].sum() > len(epochs)
        outrun = epochs["count"].sum() > len(self._begin_ms) and 2 * idle_ms > wall_ms
        if not (without_gradients or outrun):
            return False
        self._gap_ms = self._shutdown_ms
        self._end_ms[cut_short] = usual_end_ms
        return bool(idle_ms)

    def table(self, pauses: pd.DataFrame) -> pd.DataFrame:
        table = self._inferred.assign(
            start_ms=self._begin_ms, duration_ms=self._end_ms - self._begin_ms
        )
        if not self._opens_epoch.any():  # the events are lost, which is not to say there were none
            return table
        return table.assign(
            gap_ms=self._gap_ms,
            loader_start_ms=self._iter_ms + self._shutdown_ms,
            gc_ms=self._per_step_ms(pauses),
            epoch_start=self._opens_epoch,
        )

    def _time_ms(self, events: pd.DataFrame) -> Floats:
        return np.asarray((events["start_ns"].to_numpy() - self._origin_ns) / 1e6)

    def _end_steps(self, rows: Ints, end_ms: Floats) -> None:
        self._end_ms[rows] = np.maximum(end_ms, self._fetched_ms[rows])

    def _usual_end_ms(self, rows: Ints) -> Floats:
        """Where these steps would end, had they taken the usual time outside their wait."""
        if len(rows) == 0:
            return np.empty(0)
        outside_ms = np.delete((self._end_ms - self._fetched_ms)[:-1], rows)
        usual_ms = np.median(outside_ms) if len(outside_ms) else 0.0
        return np.minimum(self._end_ms[rows], self._fetched_ms[rows] + usual_ms)

    def _per_step_ms(self, pauses: pd.DataFrame) -> Floats:
        at_ms = self._time_ms(pauses)
        rows = np.searchsorted(self._end_ms, at_ms).clip(max=len(self._end_ms) - 1)
        inside = (at_ms >= self._begin_ms[rows] - self._gap_ms[rows]) & (
            at_ms <= self._end_ms[rows]
        )
        length_ms = (pauses["end_ns"] - pauses["start_ns"]).clip(lower=0).to_numpy() / 1e6
        return np.bincount(rows, length_ms * inside, len(self._end_ms)).astype(np.float64)
