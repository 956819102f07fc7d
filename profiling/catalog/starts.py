"""Which runs belong together: a job's starts, and the two sides of a comparison."""

import re
from collections.abc import Iterable
from pathlib import PureWindowsPath

from ..errors import ProfileError
from ..readers.discovery import RunSource
from ..readers.notes import read_notes
from ..tuning import is_listed_in_a_tuning
from .runs import Catalog

MOST_STARTS = 10
_MOST_CANDIDATES = 12  # that are read to find a run of the same job


def starts_beside(source: RunSource, sources: Iterable[RunSource]) -> list[RunSource]:
    """This run first, and then the newest other starts in its folder."""
    if _number(source) is None:
        return [source]
    others = [
        other
        for other in sources
        if other.path.parent == source.path.parent and other.path != source.path
        if _number(other) is not None
    ]
    return [source, *sorted(others, key=lambda other: -(_number(other) or 0))][:MOST_STARTS]


def later_start(source: RunSource, sources: Iterable[RunSource]) -> RunSource | None:
    """The newest in its folder, unless it is this one."""
    newest = starts_beside(source, sources)[1:2]
    return newest[0] if newest and (_number(newest[0]) or 0) > (_number(source) or 0) else None


def likely_pair(catalog: Catalog, chosen: RunSource) -> tuple[RunSource, RunSource]:
    """This run and the nearest one of the same job, the earlier first."""
    in_time = sorted(catalog.sources(), key=written_s)
    place = [source.name for source in in_time].index(chosen.name)
    earlier = in_time[:place][::-1]

    def is_beside(other: RunSource) -> bool:
        return other.path.parent == chosen.path.parent

    others = [
        s
        for s in (*earlier, *in_time[place + 1 :])
        if is_beside(s) or not is_listed_in_a_tuning(s.path)
    ]
    others.sort(key=lambda other: (other.formats != chosen.formats, not is_beside(other)))
    job = _job_of(catalog, chosen) if others else None
    same_job = (s for s in others[:_MOST_CANDIDATES] if job and _job_of(catalog, s) == job)
    other = next(same_job, others[0] if others else chosen)
    return (other, chosen) if any(other is source for source in earlier) else (chosen, other)


def _job_of(catalog: Catalog, source: RunSource) -> str | None:
    """Its name in run.json, or else a recording's script."""
    named = read_notes(source.notes_files, []).job
    if named is not None or _number(source) is None:
        return named
    try:
        script = catalog.load(source).devices[0].facts.script
    except ProfileError:
        return None
    return script and PureWindowsPath(script).name  # which knows both kinds of slash


def written_s(source: RunSource) -> int:
    return max(file.mtime_ns for part in source.parts for file in part.files) // 10**9


def _number(source: RunSource) -> int | None:
    match = re.fullmatch(r"start-(\d+)", source.path.name)
    return int(match[1]) if match else None
