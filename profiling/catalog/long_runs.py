"""Reads a run whole, or of a recording that is too large for that, an outline and an excerpt."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..analysis.steps import StepRange
from ..diagnosis import thresholds
from ..diagnosis.incidents import is_incident
from ..diagnosis.long_runs import minutes_with, slow_stretches, steps_of, typical_minutes
from ..errors import ProfileError
from ..model import Outline, Run, SlowStretch
from ..notices import Notice
from ..readers.contract import Part, ReadOptions
from ..readers.discovery import RunSource
from ..readers.recording import excerpts, outline
from ..readers.recording.excerpts import Wanted
from ..readers.recording.outline import Totals
from .cache import digest
from .loading import Failures, load_run, run_key
from .parquet import Entry, read_entry, write_entry

# In rows. A million take about a second and 150 MB to read and diagnose.
WHOLE_UP_TO_WEIGHT = 3_000_000
EXCERPT_WEIGHT, INCIDENT_WEIGHT = 1_000_000, 150_000
MOST_RANKS, RANKS_OF_AN_INCIDENT = 8, 3
_FOLLOWED_MINUTES, _MOST_STRETCHES_READ = 20, 30
_STEPS_AROUND = 20  # of a chosen range, so that a step can be seen among its neighbours
_NEAREST_TO_USUAL = "those whose pace and shares are nearest to the usual"


class _Choice(NamedTuple):
    """What an excerpt is to hold."""

    ranks: list[int]
    minutes: pd.DataFrame
    wanted: Wanted
    why: str
    slow: tuple[SlowStretch, ...] = ()
    is_typical: bool = False


def load(
    source: RunSource,
    options: ReadOptions,
    *,
    cached: bool = True,
    failures: Failures | None = None,
    steps: StepRange | None = None,
    device: int | None = None,
) -> Run:
    """Raises ProfileError. An excerpt holds this device, and these steps or some like them."""
    totals = _totals_if_long(source, options.follow, cached and not options.follow)
    if totals is None:
        return load_run(source, options, cached=cached, failures=failures)
    if steps is not None:
        choice = _in_range(totals, device, steps)
    elif options.follow:
        choice = _latest(totals, device, _incidents(source, totals, cached=False))
    else:
        choice = _usual(totals, device, _incidents(source, totals, cached))
    run = _excerpt(source, choice.ranks, choice.wanted, options, cached)
    steps_read = steps_of(choice.minutes)
    if "iterations" in run.tables:
        numbers = run.tables["iterations"]["iteration"]
        steps_read = int(numbers.min()), int(numbers.max())
    ranks = totals.ranks["id"].tolist()
    waits_ms = {rank: totals.grid("wait_ms")[ranks.index(rank)] for rank in choice.ranks}
    whole = Outline(
        minutes=totals.minutes,
        waits_ms=pd.DataFrame(waits_ms, dtype=np.float64),
        ranks=tuple(ranks),
        steps_read=steps_read,
        slow_stretches=choice.slow,
        is_typical=choice.is_typical,
    )
    notices = [notice for notice in run.notices if notice.code != "ranks_absent"]
    notices.append(_notice(whole, len(run.devices), choice.why))
    return replace(run, outline=whole, notices=tuple(notices))


def _usual(totals: Totals, device: int | None, slow: list[SlowStretch]) -> _Choice:
    ranks = _telling_ranks(totals, totals.minutes, MOST_RANKS, device, with_troubled=True)
    read = typical_minutes(totals.minutes, EXCERPT_WEIGHT / len(ranks), slow)
    wanted = _whole_minutes(totals, read, with_end=True)
    return _Choice(ranks, read, wanted, _NEAREST_TO_USUAL, tuple(slow), is_typical=True)


def _latest(totals: Totals, device: int | None, slow: list[SlowStretch]) -> _Choice:
    followed = totals.minutes.iloc[-_FOLLOWED_MINUTES:]
    ranks = _telling_ranks(totals, followed, MOST_RANKS, device, with_troubled=True)
    read = followed.iloc[-len(typical_minutes(followed, EXCERPT_WEIGHT / len(ranks), ())) :]
    wanted = _whole_minutes(totals, read, with_end=True)
    return _Choice(ranks, read, wanted, "the latest", tuple(slow))


def _in_range(totals: Totals, device: int | None, steps: StepRange) -> _Choice:
    chosen = minutes_with(totals.minutes, steps)
    ranks = _telling_ranks(totals, chosen, MOST_RANKS, device, with_troubled=False)
    read = typical_minutes(chosen, EXCERPT_WEIGHT / len(ranks), ())
    if len(read) < len(chosen):
        return _Choice(ranks, read, _whole_minutes(totals, read, with_end=False), _NEAREST_TO_USUAL)
    first, last = max(steps[0] - _STEPS_AROUND, 1), steps[1] + _STEPS_AROUND
    wanted = Wanted(first_step=first, last_step=last, with_end=False)
    return _Choice(ranks, read, wanted, "the chosen ones")


def in_pieces(source: RunSource, rank: int) -> Iterator[Run]:
    """All steps of one rank, in excerpts that follow each other. Raises ProfileError."""
    parts = [part for part in source.parts if part.device_id == rank]
    totals = outline.read_totals([part for part in parts if outline.has_minutes(part)])
    if totals is None:
        yield load_run(replace(source, parts=tuple(parts)), ReadOptions(), cached=False)
        return
    for _, minutes in totals.minutes.groupby(totals.minutes["weight"].cumsum() // EXCERPT_WEIGHT):
        wanted = _whole_minutes(totals, minutes, with_end=False)
        yield _excerpt(source, [rank], wanted, ReadOptions(), cached=False)


def is_long(source: RunSource) -> bool:
    return _totals_if_long(source, follow=False, cached=True) is not None


def _totals_if_long(source: RunSource, follow: bool, cached: bool) -> Totals | None:
    parts = [part for part in source.parts if part.reader == "recording"]
    if not any(map(outline.has_minutes, parts)):
        return None
    totals = _totals(parts, digest("totals", run_key(source, None)) if cached else None)
    if totals is None:
        return None
    is_large = totals.ranks["weight"].sum() > WHOLE_UP_TO_WEIGHT
    return totals if is_large or (follow and len(totals.minutes) > _FOLLOWED_MINUTES) else None


def _totals(parts: list[Part], key: str | None) -> Totals | None:
    if key is not None and (entry := read_entry(key)) is not None:
        return Totals(**entry.tables)
    totals = outline.read_totals(parts)
    if key is not None and totals is not None:
        write_entry(key, Entry({}, totals._asdict(), (), {}))
    return totals


def _telling_ranks(
    totals: Totals, minutes: pd.DataFrame, most: int, wanted: int | None, with_troubled: bool
) -> list[int]:
    """Those in trouble and those that are furthest behind, and as many again that are ordinary."""
    ranks = totals.ranks
    late_ms = totals.grid("late_ms")[:, minutes.index[0] : minutes.index[-1] + 1].sum(axis=1)
    by_lateness = ranks["id"].to_numpy()[np.argsort(-late_ms, kind="stable")].tolist()
    troubled = ranks.dropna().nsmallest(2 * with_troubled, "troubled_unix_s")["id"].tolist()
    telling = list(dict.fromkeys([*troubled, *by_lateness]))[: most // 2]
    telling += ranks.loc[ranks["gives_pace"], "id"].tolist()
    others = [rank for rank in by_lateness if rank not in telling]
    places = np.linspace(0, len(others), most - len(set(telling)) + 2)[1:-1].astype(int)
    ordinary = others if len(ranks) <= most else [others[place] for place in places]
    return sorted({*telling, *ordinary, *(rank for rank in by_lateness if rank == wanted)})


def _whole_minutes(totals: Totals, read: pd.DataFrame, with_end: bool) -> Wanted:
    first, last = steps_of(read)
    is_latest = read.index[-1] == totals.minutes.index[-1]
    return Wanted(first_step=first, last_step=None if is_latest else last, with_end=with_end)


def _excerpt(
    source: RunSource, ranks: list[int], wanted: Wanted, options: ReadOptions, cached: bool
) -> Run:
    parts = [part for part in source.parts if part.device_id in ranks]
    parts = [_narrowed(part, wanted) if outline.has_minutes(part) else part for part in parts]
    return load_run(replace(source, parts=tuple(parts)), options, cached=cached)


def _narrowed(part: Part, wanted: Wanted) -> Part:
    try:
        return excerpts.narrowed(part, wanted)
    except ProfileError:
        return part  # reading it gives the notice


def _incidents(source: RunSource, totals: Totals, cached: bool) -> list[SlowStretch]:
    """The costliest, in time order."""
    costliest = slow_stretches(totals.minutes)[:_MOST_STRETCHES_READ]
    read = (_with_its_steps(source, totals, stretch, cached) for stretch in costliest)
    found = islice(filter(is_incident, read), thresholds.MOST_INCIDENTS)
    return sorted(found, key=lambda stretch: stretch.steps)


def _with_its_steps(
    source: RunSource, totals: Totals, slow: SlowStretch, cached: bool
) -> SlowStretch:
    own = minutes_with(totals.minutes, slow.steps)
    ranks = _telling_ranks(totals, own, RANKS_OF_AN_INCIDENT, None, with_troubled=False)
    around = minutes_with(totals.minutes, slow.steps, around=1)
    count = max(int(INCIDENT_WEIGHT / len(ranks) / around["weight"].mean()), 3)
    first, last = steps_of(around.iloc[:count])
    wanted = Wanted(first_step=first, last_step=last, with_end=False)
    place = _place_of_excerpt(source.path, totals.minutes["end_unix_s"].iloc[0], *ranks, wanted)
    try:
        place[:] = place or [_excerpt(source, ranks, wanted, ReadOptions(), cached)]
    except ProfileError:
        return slow
    return replace(slow, run=place[0])


@lru_cache(2 * _MOST_STRETCHES_READ)
def _place_of_excerpt(*_key: object) -> list[Run]:
    """Packed steps never change, so Follow need not read an incident's again."""
    return []


def _notice(whole: Outline, ranks_read: int, why: str) -> Notice:
    first, last = whole.steps_read
    text = f"This recording is too large to read at once. Steps {first:,}–{last:,} were read"
    if ranks_read < len(whole.ranks):
        text += f", on {ranks_read} of its {len(whole.ranks):,} ranks with those furthest behind"
    rest = "The incidents and the total times cover all of it, and any range of steps can be opened"
    return Notice("excerpt", f"{text}. They are {why}. {rest}.")
