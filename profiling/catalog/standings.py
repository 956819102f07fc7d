"""A team's runs as a review: which are one job, what each job loses, and what was gained."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Literal

from .review_rows import HOURS_PER_DAY, ReviewRow

# Two captures of an unchanged job differ by a few points of lost share.
_LEAST_CHANGE_SHARE = 0.05
_MOST_JOINED = 3  # folders in a job's name


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the reader asked for. The defaults keep every run."""

    search: str = ""
    verdicts: Sequence[str] = ()
    frameworks: Sequence[str] = ()
    jobs: Sequence[str] = ()
    first_day: date | None = None
    last_day: date | None = None
    latest_only: bool = False
    last_review: date | None = None
    price_per_device_hour: float | None = None  # for jobs whose run.json gives none
    currency: str = "$"


@dataclass(frozen=True, kw_only=True)
class Change:
    """A job's latest run against its run at the last review."""

    kind: Literal["fixed", "better", "worse"]
    before: ReviewRow
    after: ReviewRow
    saved_hours_per_day: float  # negative where it is worse
    upper_bound: bool


class Review:
    """Each job counts once, by its latest run within the dates. The other filters come after."""

    def __init__(self, rows: Iterable[ReviewRow], choices: Choices | None = None) -> None:
        self.choices = choices or Choices()
        rows = sorted(rows, key=lambda row: (row.date, row.run))
        # A trial's settings are not the job's until somebody applies them.
        self.all_rows = _with_jobs([row for row in rows if not row.is_trial] or rows)
        first, last = self.choices.first_day or date.min, self.choices.last_day or date.max
        self._histories: dict[str, list[ReviewRow]] = defaultdict(list)
        for row in self.all_rows:
            if row.day <= last:
                self._histories[row.job].append(row)

        within = [row for row in self.all_rows if first <= row.day <= last]
        latest = {row.job: row for row in within}
        kept = [row for row in within if self._keeps(row)]
        self.latest = sorted((row for row in kept if latest[row.job] is row), key=self._rank)
        self.earlier = [row for row in reversed(kept) if latest[row.job] is not row]
        if self.choices.latest_only:
            self.earlier = []

    @property
    def rows(self) -> list[ReviewRow]:
        return self.latest + self.earlier

    @property
    def losing(self) -> list[ReviewRow]:
        return [row for row in self.latest if row.device_hours_per_day]

    @property
    def period(self) -> tuple[date, date]:
        first_day = self.choices.first_day or self.all_rows[0].day
        return first_day, self.choices.last_day or date.today()

    def price_of(self, row: ReviewRow) -> float | None:
        """An earlier run without a price of its own is worth what the job's are."""
        own = row.price_per_device_hour or self._prices.get(row.job)
        return own or self.choices.price_per_device_hour

    def cost_per_day(self, row: ReviewRow) -> float | None:
        price, hours = self.price_of(row), row.device_hours_per_day
        return None if price is None or hours is None else price * hours

    def history(self, job: str) -> list[ReviewRow]:
        """Its timed runs up to the last day, whatever the other filters."""
        return [row for row in self._histories.get(job, ()) if row.step_ms is not None]

    @cached_property
    def jobs_with_history(self) -> list[str]:
        """In the order of the ranking."""
        return [job for job in dict.fromkeys(r.job for r in self.rows) if self.history(job)[1:]]

    @property
    def last_review(self) -> date | None:
        """The day that gains count from. Without one, they count from each job's first run."""
        first_day = self.choices.first_day
        day_before = first_day - timedelta(days=1) if first_day and first_day > date.min else None
        return self.choices.last_review or day_before

    @cached_property
    def changes(self) -> list[Change]:
        """The largest saving first."""
        changes = (self._change_of(row) for row in self.latest)
        return sorted(filter(None, changes), key=lambda change: -change.saved_hours_per_day)

    @cached_property
    def _prices(self) -> dict[str, float]:
        return {r.job: r.price_per_device_hour for r in self.all_rows if r.price_per_device_hour}

    def _keeps(self, row: ReviewRow) -> bool:
        choices = self.choices
        wanted = (choices.verdicts, choices.frameworks, choices.jobs)
        own = (row.verdict, row.framework, row.job)
        picked = all(not among or value in among for among, value in zip(wanted, own, strict=True))
        return picked and _matches(row, choices.search)

    def _rank(self, row: ReviewRow) -> tuple[int, float, str]:
        """Stopped jobs and known losses first, then what could not be judged, then the healthy."""
        if row.verdict == "stopped":
            return -1, 0, row.job
        if cost := self.cost_per_day(row):
            return 0, -cost, row.job
        if row.device_hours_per_day:
            return 1, -row.device_hours_per_day, row.job
        if row.device_hours_per_day is None:
            return 2, -(row.loss_share or 0) * (row.devices or 0), row.job
        return 3, 0, row.job

    def _change_of(self, after: ReviewRow) -> Change | None:
        costed = [r for r in self._histories[after.job] if r.device_hours_per_day is not None]
        if after.device_hours_per_day is None:
            return None
        reviewed = [row for row in costed if row.day <= (self.last_review or date.min)]
        before = reviewed[-1] if reviewed else costed[0]
        # A loss that only one of the two profiles can show has neither come nor gone.
        if after.steps < before.steps_to_show or before.steps < after.steps_to_show:
            return None
        causes = {*before.hours_by_cause, *after.hours_by_cause}
        shown = set(before.visible_causes) & set(after.visible_causes)
        gained_share = _lost_share(before, shown) - _lost_share(after, shown)
        kind: Literal["fixed", "better", "worse"]
        if gained_share > 0 and not after.device_hours_per_day and causes <= shown:
            kind = "fixed"
        elif abs(gained_share) >= _LEAST_CHANGE_SHARE:
            kind = "better" if gained_share > 0 else "worse"
        else:
            return None
        return Change(
            kind=kind,
            before=before,
            after=after,
            # At today's size, so that a job that merely shrank has saved nothing.
            saved_hours_per_day=gained_share * (after.devices or 1) * HOURS_PER_DAY,
            upper_bound=before.upper_bound or after.upper_bound,
        )


def _lost_share(row: ReviewRow, causes: set[str]) -> float:
    hours = sum(hours for cause, hours in row.hours_by_cause.items() if cause in causes)
    return hours / ((row.devices or 1) * HOURS_PER_DAY)


def _with_jobs(rows: list[ReviewRow]) -> list[ReviewRow]:
    """Two scripts in one output folder are two jobs, and one command in two folders is one.

    With other arguments, a script may train another model in each folder.
    """
    scripts = Counter(job for job, _ in {(row.job, row.script) for row in rows if row.script})
    rows = [
        replace(row, job=f"{row.job} ({row.script})", script=None)
        if row.script and scripts[row.job] > 1
        else row
        for row in rows
    ]
    jobs_of: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row.command:
            jobs_of[row.command][row.job] = None
    names = {
        command: " + ".join(jobs) if len(jobs) <= _MOST_JOINED else f"{next(iter(jobs))} and others"
        for command, jobs in jobs_of.items()
    }
    return [replace(row, job=names[row.command]) if row.command else row for row in rows]


def _matches(row: ReviewRow, search: str) -> bool:
    """Every word, or phrase in quotes. "rank 2" must not find a rank that waits 12% of the time."""
    names = "\n".join(filter(None, (row.job, row.run, row.owner, row.framework))).casefold()
    prose = f"{row.verdict}\n{row.finding}".casefold()
    for phrase, word in re.findall(r'["“]([^"“”]+)["”]|([^\s"“”]+)', search.casefold()):
        term = re.escape(phrase or word)
        if word.isdigit():
            term = rf"(?<!\d)(?<!\d[.,]){term}(?![\d%]|[.,]\d)"
        in_commit = (row.commit or "").casefold().startswith(word) and len(word) > 2
        if not (in_commit or re.search(term, names) or re.search(rf"(?<![^\W_]){term}", prose)):
            return False
    return True
