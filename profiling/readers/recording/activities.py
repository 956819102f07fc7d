"""A recording's calls, with training told from evaluation, and the steps they make."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ...model import Flags, Ints
from ...recorder.files import FAILED, GRADIENTS_OFF, IN_BACKGROUND
from ..intervals import Intervals
from . import batches, bursts, places
from .calls import FETCH, ITER, SAVE, STOP, UPDATE, Calls
from .events import LoaderFacts
from .log import Log, Table
from .roles import takes_turns, training_loaders

_SAVES = re.compile(r"^_*(save|write|dump|store|upload)(_|$)|^_*(checkpoint|snapshot)$")
_FEWEST_UNUSED = 8  # batches without an update; fewer, of an unfinished epoch, are a look at it


@dataclass(frozen=True)
class Loop:
    """`first` and `last` are the rows in `calls` of each step's first and last one."""

    calls: Calls
    first: Ints
    last: Ints
    thrown_away: Ints
    usual_fetches: int
    has_updates: bool


@dataclass(frozen=True)
class Marks:
    """The stretches that are not training."""

    evaluation: Intervals
    saves: Intervals
    compiles: Intervals


def marks_of(log: Log, calls: Calls) -> Marks:
    return Marks(calls.evaluation_spans([]), checkpoints(log), spans_of(log["compile"]))


def spans_of(events: Table) -> Intervals:
    return Intervals(events.ns("start_us"), events.ns("end_us"))


def checkpoints(log: Log) -> Intervals:
    """Those on the loop's thread, each with the rest of the function that does the saving.

    Many such functions save into memory, and then write or upload that themselves.
    """
    saves = spans_of(log["checkpoint_end"].where(log["checkpoint_end"]["background"] != 1))
    samples = log["samples"].where(_is_in_saver(log)[log["samples"].ints("frame")])
    if not len(saves) or not len(samples):
        return saves
    order = np.argsort(saves.start_ns)
    saves, at_ns = saves[order], samples.ns("at_us")
    others_ns = [log[name].ns("start_us") for name in ("fetches", "epoch_start", "epoch_end")]
    calls_ns = np.sort(np.concatenate([*others_ns, log["updates"].ns("at_us"), saves.start_ns]))
    next_call_ns = np.append(calls_ns, 2**62)[np.searchsorted(calls_ns, saves.end_ns)]
    rows = (np.searchsorted(saves.start_ns, at_ns) - 1).clip(0)
    follows = (at_ns > saves.end_ns[rows]) & (at_ns < next_call_ns[rows])
    end_ns = saves.end_ns.copy()
    np.maximum.at(end_ns, rows[follows], (at_ns + samples.ns("weight_us") // 2)[follows])
    return Intervals(saves.start_ns, np.maximum(np.minimum(end_ns, next_call_ns), saves.end_ns))


def _is_in_saver(log: Log) -> Flags:
    """For each frame, and False for -1: whether it is in a function that was seen to save."""
    if not (saving := set(log["checkpoint_start"].ints("frame").tolist())) - {-1}:
        return np.zeros(len(log.frames) + 1, bool)
    frames = list(log.frames)
    callers = {code for frame in saving for code in places.stack_of(frames, frame)}
    savers = {code for code in callers if _SAVES.search(places.bare_name(code[1]))}
    inside: list[bool] = []
    for parent, code, _ in frames:
        inside.append(code in savers or (parent >= 0 and inside[parent]))
    return np.array([*inside, False])


def loop_fetches(log: Log) -> tuple[Table, Ints]:
    """In time order, with the loaders that a background thread reads for the loop.

    Without an update, such a thread's fetches still count the steps.
    """
    fetches = log["fetches"]
    fetches = fetches.where(np.argsort(fetches["start_us"], kind="stable"))
    fetches = fetches.where((fetches["loader"] >= 0) & (fetches.ints("flags") & FAILED == 0))
    own = (fetches.ints("flags") & IN_BACKGROUND) == 0
    # A script may first look at one batch by itself.
    if own.sum() > 1 or own.all():
        return fetches.where(own), np.empty(0, np.int64)
    in_background = np.unique(fetches.ints("loader")[~own])
    return fetches.where(~own & (len(log["updates"]) == 0)), in_background


def step_starts_us(log: Log) -> Ints:
    loop = read_loop(log, loop_fetches(log)[0])
    return loop.calls.start_ns[loop.first] // 1000


def read_loop(log: Log, fetches: Table) -> Loop:
    """`fetches` are those that the loop waited for, in time order."""
    updates = log["updates"]
    if not len(updates) and not len(fetches):  # a loop that changes its weights by hand
        ends_us = log["backwards"]["end_us"]
        updates = updates.plus(np.column_stack([ends_us, np.zeros(len(ends_us))]))
    updates = updates.where(np.argsort(updates["at_us"], kind="stable"))
    spans = Intervals(fetches.ns("start_us"), fetches.ns("start_us") + fetches.ns("wait_us"))
    # An update before any fetch only sets an optimizer up, as wrappers of it do.
    if len(fetches) and len(updates) and updates.ns("at_us")[-1] < spans.start_ns[0]:
        updates = updates.where(slice(0))
    updates = _with_unseen_updates(log, fetches, updates)
    evaluation = _is_evaluation(log, fetches, spans, updates.ns("at_us"))
    calls = _calls(log, fetches, spans, evaluation, updates)
    training = calls.training_fetches()
    update_rows = np.flatnonzero(calls.kind == UPDATE)
    if len(update_rows) and not (training < update_rows[-1]).any():
        return _by_updates_alone(calls, updates, update_rows)

    count = 0
    # The steps of a loop that runs ahead follow back to back too.
    if log.since_us is None and (len(update_rows) or not log.facts.runs_ahead):
        work_ms = calls.work_after_ms(spans_of(log["gc"]))
        count = bursts.thrown_away_count(work_ms[training])
    if len(update_rows):
        per_step = np.diff(np.searchsorted(training, update_rows), prepend=0)
        per_step = per_step[per_step > 0]
        usual = int(np.median(per_step[1:])) if len(per_step) > 1 else int(per_step[0])
        count = int(per_step[0]) - usual if count and per_step[0] > 2 * usual else 0
    thrown_away, training = np.split(training, [count])
    # A library's skipping lies inside the fetch that also gives the first batch.
    skipping = training[np.isin(calls.start_ns[training], log["skipped"].ns("start_us"))][:1]
    thrown_away = np.append(thrown_away, skipping)
    if not len(update_rows):
        return Loop(calls, training, training, thrown_away, 1, has_updates=False)

    # A batch that was read ahead is trained on after the loader has run out.
    openers = np.union1d(training, np.flatnonzero((calls.kind == STOP) & ~calls.evaluation))
    before = np.searchsorted(openers, update_rows)
    last = update_rows[(np.diff(before, append=len(openers) + 1) > 0) & (before > 0)]
    previous = np.append(-1, last[:-1])
    first = np.append(training, len(calls))[np.searchsorted(training, previous)]
    first = np.where(first < last, first, openers[np.searchsorted(openers, previous)])
    return Loop(calls, first, last, thrown_away, usual, has_updates=True)


def _with_unseen_updates(log: Log, fetches: Table, updates: Table) -> Table:
    """A step that was captured in a graph calls no optimizer, so each of its batches counts as one.

    That shows as updates that end early and for good, while batches come with gradients on.
    """
    if not len(updates) or not log.facts.runs_ahead:
        return updates
    is_later = fetches["start_us"] > updates["at_us"][-1]
    later = fetches.where(is_later & (fetches.ints("flags") & GRADIENTS_OFF == 0))
    epochs = log["epoch_start"]
    epochs = epochs.where(epochs["start_us"] > updates["at_us"][-1])
    is_evaluation = (epochs["evaluation"] == 1).any() or (epochs["named_evaluation"] == 1).any()
    same_loader = np.isin(later["loader"], fetches["loader"][~is_later]).all()
    earlier = max(int((~is_later).sum()), len(updates))
    if is_evaluation or not same_loader or len(later) < max(_FEWEST_UNUSED, 2 * earlier):
        return updates
    rows = np.column_stack([later["start_us"] + later["wait_us"] + 1, np.zeros(len(later))])
    return updates.plus(rows)


def _by_updates_alone(calls: Calls, updates: Table, rows: Ints) -> Loop:
    """The batches come from something that was not recorded. A step runs from update to update."""
    optimizers = updates.ints("optimizer")
    rows = rows[optimizers == np.bincount(optimizers + 1).argmax() - 1]
    return Loop(calls, rows[:-1], rows[:-1], rows[:0], 1, has_updates=True)


def _epoch_of(epochs: Table, loader: Ints, start_ns: Ints) -> Ints:
    """The row of the last `iter()` of each call's loader before it, or -1."""
    found = np.full(len(loader), -1)
    owners, begun_ns = epochs.ints("loader"), epochs.ns("start_us")
    for id_ in np.unique(owners):
        rows, own = np.flatnonzero(owners == id_), loader == id_
        rows = rows[np.argsort(begun_ns[rows], kind="stable")]
        found[own] = np.append(-1, rows)[np.searchsorted(begun_ns[rows], start_ns[own], "right")]
    return found


def _is_evaluation(log: Log, fetches: Table, spans: Intervals, updates_ns: Ints) -> Flags:
    if len(fetches) == 0:
        return np.zeros(0, bool)
    epochs, loader = log["epoch_start"], fetches.ints("loader")
    epoch = _epoch_of(epochs, loader, spans.start_ns)
    told = np.append(epochs["evaluation"], np.nan)[epoch]  # by the trainer's loop on the stack
    hinted = (fetches.ints("flags") & GRADIENTS_OFF) > 0
    if not len(updates_ns):
        hinted |= np.append(epochs["named_evaluation"], 0)[epoch] == 1
    # One loader may serve both, so what is judged is each loader in each of its uses.
    site = sites(log, loader)[loader] if not len(updates_ns) else loader
    uses, use = np.unique(site * 2 + (hinted | (told == 1)), return_inverse=True)
    if len(updates_ns):
        ends = log["epoch_end"]
        ended = _epoch_of(epochs, ends.ints("loader"), ends.ns("start_us"))
        evaluation = _without_updates(use, uses % 2 == 1, epoch, ended, spans, updates_ns)
    else:
        sizes = [int(fetches["samples"][use == index].max()) for index in range(len(uses))]
        training = training_loaders(
            [spans[use == index] for index in range(len(uses))],
            [size if size > 0 else None for size in sizes],
            np.flatnonzero(uses % 2 == 0).tolist(),
            runs_ahead=bool(log.facts.runs_ahead),
        )
        evaluation = ~np.isin(use, training)
    evaluation = np.where(np.isnan(told), evaluation, told == 1)
    # A job that only evaluates has those batches for steps.
    return evaluation & (bool(len(updates_ns)) or not evaluation.all())


def _without_updates(
    use: Ints, hinted: Flags, epoch: Ints, ended: Ints, spans: Intervals, updates_ns: Ints
) -> Flags:
    """The fetches that no update follows. `ended` are the epochs that were read to their end."""
    step = np.searchsorted(updates_ns, spans.start_ns, "right")
    ends_step = np.append(step[1:] > step[:-1], step[-1] < len(updates_ns))
    ends_visit = ends_step | np.append(use[1:] != use[:-1], False)
    followed, visits = np.bincount(use, ends_step), np.bincount(use, ends_visit)
    trains = (followed > 0) & (2 * followed >= visits)
    usual = (
        float(np.median(np.unique(step[trains[use]], return_counts=True)[1])) if trains.any() else 1
    )
    turn = np.cumsum(ends_step) - ends_step
    for index in np.flatnonzero(~trains & ~hinted):
        turns = turn[use == index]
        trains[index] = takes_turns(turns) and len(turns) <= 2 * usual * len(np.unique(turns))
    # The training loader, too, may be gone through for a score or for statistics.
    sizes = np.bincount(epoch + 1)
    is_pass = (sizes >= _FEWEST_UNUSED) | np.isin(np.arange(len(sizes)), ended + 1)
    unused = (np.bincount(epoch + 1, ends_step) == 0) & is_pass & (sizes >= 2 * usual)
    is_main = np.bincount(use, ends_step)[use] > 0
    evaluation: Flags = ~trains[use] | (unused[epoch + 1] & is_main & (epoch >= 0) & (step > 0))
    return evaluation


def sites(log: Log, used: Ints) -> Ints:
    """For each loader's id, that of the first one made alike on its line, as for every epoch."""
    first: dict[tuple[object, ...], int] = {}
    ids = np.arange(max(int(used.max(initial=0)), *log.loaders, 0) + 2)
    for id_, loader in log.loaders.items():
        if loader.line is not None and loader.kind != "function":
            ids[id_] = first.setdefault(_making(loader), id_)
    return ids


def _making(loader: LoaderFacts) -> tuple[object, ...]:
    return loader.file, loader.line, loader.kind, loader.workers, loader.batch_size


def _calls(log: Log, fetches: Table, spans: Intervals, evaluation: Flags, updates: Table) -> Calls:
    loader, epochs, ends = fetches.ints("loader"), log["epoch_start"], log["epoch_end"]
    ends = ends.where(np.isin(ends["loader"], loader))
    # An `iter()` and its end do what their batches do. Without any, the loader's other ones tell.
    evaluates = np.bincount(loader + 1, 2 * evaluation - 1, 2**10 + int(loader.max(initial=0))) > 0
    epochs = epochs.where(np.isin(epochs["loader"], loader))
    by_epoch = np.append(evaluates[epochs.ints("loader") + 1], False)
    by_epoch[_epoch_of(epochs, loader, spans.start_ns)] = evaluation
    end_epoch = _epoch_of(epochs, ends.ints("loader"), ends.ns("start_us"))
    updated = Intervals(updates.ns("at_us"), updates.ns("at_us"))
    updated = updated[updated.start_ns >= spans.start_ns[0]] if (~evaluation).any() else updated
    saves = checkpoints(log)
    current = epochs["start_us"] >= (log.since_us or -np.inf)
    began_ns = np.concatenate([spans.start_ns[:1], updated.start_ns[:1]]).min(initial=2**62)
    samples = batches.sample_counts(log, fetches)
    calls = Calls.merged(
        [
            Calls.of(updated, UPDATE),
            Calls.of(
                spans_of(epochs)[current],
                ITER,
                epochs.ints("loader")[current],
                by_epoch[:-1][current],
            ),
            Calls.of(spans, FETCH, loader, evaluation, fetches.ints("ready"), 0, samples),
            Calls.of(spans_of(ends), STOP, ends.ints("loader"), by_epoch[end_epoch]),
            Calls.of(saves[saves.start_ns > began_ns], SAVE),
        ]
    )
    # Rows of several kinds were dropped, so the number of steps among them is unknown.
    rows = np.searchsorted(calls.start_ns, log["dropped"].ns("at_us"))
    dropped = np.bincount(rows, minlength=len(calls) + 1)[:-1] > 0
    return replace(calls, dropped=dropped.astype(np.int64))
