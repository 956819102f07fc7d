"""Finds a timeline's steps, marked or inferred, and the fetches of their thread."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...errors import ProfileError
from ...model import Ints
from ...quantities import counted, duration
from ..intervals import NS_PER_MS, Intervals, merged, union
from .names import STEP_PREFIX, Role
from .timeline import Timeline

_LIGHTNING_FETCHES = (Role.LIGHTNING_FETCH, Role.LIGHTNING_EVALUATION_FETCH)
_FETCHES = (Role.FETCH, Role.USER_FETCH, *_LIGHTNING_FETCHES)
# Shares of the usual step under which the last one is a stub.
_STUB_WITHOUT_OPERATORS = 0.1
_STUB_WITHOUT_TRAINING = 0.01
# A last step that fetches, and then takes about as long as the others, is whole.
_USUAL_SHARES = (0.5, 2)


class NoStepsError(ProfileError):
    """A timeline holds nothing that steps could be cut at."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    number: Ints
    start_ns: Ints
    end_ns: Ints
    inferred: bool
    marks: pd.DataFrame  # those of the steps' thread
    fetches: Intervals
    operators: Intervals  # of the steps' thread
    training: Intervals  # backward passes and optimizer steps, on any thread

    def __len__(self) -> int:
        return len(self.number)


def marked(marks: pd.DataFrame, *roles: Role) -> Intervals:
    """The union of the marks with these roles, so that nested labels count once."""
    return merged(*_times(marks[marks["role"].isin(roles)]))


def find_steps(timeline: Timeline, label: str, notices: list[str]) -> Steps:
    marks = timeline.marks.drop_duplicates().sort_values("start_ns", kind="stable")
    training = union(timeline.backward, marked(marks, Role.OPTIMIZER))
    thread = _loop_thread(marks, timeline, label)
    marks = marks[marks["thread"] == thread]
    fetches = _fetches(marks)
    operators = timeline.operators.get(thread, Intervals())
    step_marks = marks[marks["role"] == Role.STEP]
    if len(step_marks):
        number, start_ns, end_ns = _from_marks(step_marks, label, notices)
    else:
        if fetches:
            source = "from one fetch to the next"
            sees_work = bool(training) and not (timeline.cut or timeline.sampled)
            starts_ns = _after_work_ns(fetches, operators) if sees_work else fetches.start_ns
            edges_ns = np.append(starts_ns, timeline.host_span_ns[1])
        else:
            source = "from one optimizer step to the next"
            edges_ns = np.append(timeline.host_span_ns[0], _optimizer_ends_ns(marks))
        number, start_ns, end_ns = np.arange(len(edges_ns) - 1), edges_ns[:-1], edges_ns[1:]
        notices.append(
            f"{label}: it marks no steps, so they were inferred {source}. To mark them, give "
            "the profiler a schedule and call prof.step() after each one."
        )
    steps = Steps(
        number=number,
        start_ns=start_ns,
        end_ns=end_ns,
        inferred=step_marks.empty,
        marks=marks,
        fetches=fetches,
        operators=operators,
        training=training,
    )
    if not _ends_in_stub(steps, timeline):
        return steps
    notices.append(
        f"{label}: step {number[-1]} is a stub of {duration((end_ns - start_ns)[-1] / NS_PER_MS)} "
        "between the last step and the profiler's stop, and was left out."
    )
    return replace(steps, number=number[:-1], start_ns=start_ns[:-1], end_ns=end_ns[:-1])


def _times(marks: pd.DataFrame) -> tuple[Ints, Ints]:
    return marks["start_ns"].to_numpy(np.int64), marks["end_ns"].to_numpy(np.int64)


def _loop_thread(marks: pd.DataFrame, timeline: Timeline, label: str) -> int:
    """The training loop's thread. Fetches on any other are prefetching, and are no wait."""
    for roles in ((Role.STEP,), (Role.OPTIMIZER,), _FETCHES):
        threads = marks.loc[marks["role"].isin(roles), "thread"]
        if len(threads):
            return int(threads.mode()[0])
    damage = "it is cut off, and " if timeline.cut else ""
    raise NoStepsError(
        f"{label}: {damage}it has no step marks, DataLoader fetches or optimizer steps. Record "
        "CPU activity, give the profiler a schedule and call prof.step() after each step."
    )


def _fetches(marks: pd.DataFrame) -> Intervals:
    """Lightning's label stands in only where it holds no fetch that is timed more exactly."""
    exact = marked(marks, Role.FETCH, Role.USER_FETCH)
    labels = marked(marks, *_LIGHTNING_FETCHES)
    alone = exact.overlap_ns(labels.start_ns, labels.end_ns) == 0
    return union(exact, Intervals(labels.start_ns[alone], labels.end_ns[alone]))


def _from_marks(marks: pd.DataFrame, label: str, notices: list[str]) -> tuple[Ints, Ints, Ints]:
    number = marks["name"].str.removeprefix(STEP_PREFIX).astype(np.int64)
    first = ~number.duplicated().to_numpy()
    if repeats := int((~first).sum()):
        notices.append(f"{label}: skipped {counted(repeats, 'repeated step mark')}.")
    return np.asarray(number[first], dtype=np.int64), *_times(marks[first])


def _after_work_ns(fetches: Intervals, operators: Intervals) -> Ints:
    """Fetches with no operator between them begin one step: an epoch's edge, or two loaders."""
    worked = operators.overlap_ns(fetches.end_ns[:-1], fetches.start_ns[1:]) > 0
    return np.compress(np.append(True, worked), fetches.start_ns)


def _optimizer_ends_ns(marks: pd.DataFrame) -> Ints:
    """Of several optimizers, the one that runs most often, and last, ends the step."""
    calls = marks[marks["role"] == Role.OPTIMIZER]
    ranking = calls.groupby("name")["end_ns"].agg(["size", "max"]).sort_values(["size", "max"])
    return marked(calls[calls["name"] == ranking.index[-1]], Role.OPTIMIZER).end_ns


def _ends_in_stub(steps: Steps, timeline: Timeline) -> bool:
    """After the last step the profiler sees at most the fetch that ends the loop."""
    if len(steps) < 2:
        return False
    edges = steps.start_ns, steps.end_ns
    length_ns, fetching_ns = steps.end_ns - steps.start_ns, steps.fetches.overlap_ns(*edges)
    share, share_outside_fetches = _last_share(length_ns), _last_share(length_ns - fetching_ns)
    worked = union(steps.operators, steps.fetches).overlap_ns(*edges) > fetching_ns
    if worked[-1]:
        return share < _STUB_WITHOUT_TRAINING and not steps.training.overlap_ns(*edges)[-1]
    if min(share, share_outside_fetches) < _STUB_WITHOUT_OPERATORS:
        return True
    all_others_worked = worked[:-1].all() and not (timeline.cut or timeline.sampled)
    as_usual = _USUAL_SHARES[0] < share_outside_fetches < _USUAL_SHARES[1]
    return bool(all_others_worked and not (as_usual and fetching_ns[-1]))


def _last_share(times_ns: Ints) -> float:
    """The last time as a share of the usual one, and 1 if both are 0."""
    return float(max(times_ns[-1], 1) / max(np.median(times_ns[:-1]), 1))
