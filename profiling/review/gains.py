"""Whether a job does more work for a device-hour than it did, by `compare`'s own verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..catalog import Catalog, RunSource, source_key
from ..catalog.diagnoses import diagnosis_of
from ..diagnosis import Side, compare, side_of
from ..errors import ProfileError
from .rows import ReviewRow

# The second run's work for a device-hour ÷ the first's. None where no change is clear.
Speedups = Callable[[ReviewRow, ReviewRow], float | None]


@dataclass(frozen=True, kw_only=True)
class Change:
    """A job's current run against its run at the last review."""

    job: str
    before: ReviewRow
    after: ReviewRow
    speedup: float
    # What the period's work would have taken at the old pace, less what it took.
    saved_hours: float | None

    @property
    def is_gain(self) -> bool:
        return self.speedup > 1


def stored_speedups(catalog: Catalog) -> Speedups:
    """Each pair is compared once, until either run's files change."""
    sources = {source.name: source for source in catalog.sources()}

    def side(source: RunSource) -> Side:
        run = catalog.load(source)
        return side_of(run, diagnosis_of(catalog, source, run))

    def speedup_of(before: ReviewRow, after: ReviewRow) -> float | None:
        if before.run not in sources or after.run not in sources:  # removed meanwhile
            return None
        first, second = sources[before.run], sources[after.run]

        def compute() -> dict[str, Any]:
            return {"speedup": _speedup(side(first), side(second))}

        try:
            stored = catalog.stored(second, f"speed-up over {source_key(first)}", compute)
        except ProfileError:
            return None
        speedup: float | None = stored["speedup"]
        return speedup

    return speedup_of


def _speedup(before: Side, after: Side) -> float | None:
    comparison = compare(before, after, per_device=True)
    if comparison.verdict not in ("faster", "slower"):
        return None
    return float(comparison.speedup.value)
