"""A review in words, and the names and units that its tables and charts share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..quantities import UNKNOWN, counted, duration, number, whole_percent
from ..review import Change, Hours, Reason, Review, ReviewedJob, is_goodput_an_upper_bound
from .drawing import COLORS

_MOST_NAMED_JOBS = 3

ONLY_TRIALS = "These runs are all trials of `stallscope tune`, which are no jobs."
PROJECTION = (
    "A short profile holds no real hours, so these jobs are in no total. Each figure is the share "
    "lost in the profile × the job's devices × 24 h. To count a job, record it, or give "
    "`run_hours` in its run.json."
)
SUMS = (
    "Before rounding, Used is the sum of the columns to the right of Goodput, and Goodput is "
    "Trained ÷ Used. Runs are one job if they share a name, an output folder or a command."
)
GAINS = "Work for a device-hour, by the verdict of Compare. Only clear changes are listed."


class Group(NamedTuple):
    """Reasons that share a colour and a column."""

    name: str
    phrase: str  # as in "lost to …"
    color: str
    reasons: dict[Reason, str]


GROUPS = (
    Group("Trained", "training", COLORS["compute"], {"trained": "steps that were kept"}),
    Group(
        "Restarts",
        "restarts",
        COLORS["marked"],
        {"redone": "steps done again", "between_starts": "between starts"},
    ),
    Group("Hangs", "hangs", COLORS["blocked"], {"hung": "standing still, with no restart"}),
    Group(
        "Data",
        "waiting for data",
        COLORS["input"],
        {"input": "waiting for input", "transfer": "copying it to the device"},
    ),
    Group(
        "Slow steps",
        "slow steps",
        COLORS["communication"],
        {"communication": "communication", "idle": "idle", "compute": "host work or a slow rank"},
    ),
    Group(
        "Start-up",
        "starting up",
        COLORS["start_up"],
        {
            "start_up": "before the first step",
            "compile": "compiling",
            "shut_down": "after the last",
        },
    ),
    Group("Evaluation", "evaluation", COLORS["evaluation"], {"evaluation": "evaluating"}),
    Group("Saving", "saving", COLORS["checkpoint"], {"checkpoint": "writing checkpoints"}),
    Group("Paused", "pauses", COLORS["paused"], {"paused": "at a prompt, or suspended"}),
)


def group_of(reason: Reason) -> Group:
    return next(group for group in GROUPS if reason in group.reasons)


def groups_in(hours: Hours) -> list[Group]:
    return [group for group in GROUPS if group is GROUPS[0] or hours.of(*group.reasons)]


@dataclass(frozen=True)
class Unit:
    """One unit and one precision for a whole review, so that its figures add up by hand."""

    name: str
    per_hour: float
    decimals: int

    @classmethod
    def of(cls, review: Review) -> "Unit":
        used = review.hours.used
        name, per_hour = "device-hours", 1
        if 0 < used < 10:
            name, per_hour = ("device-minutes", 60) if used * 60 >= 10 else ("device-seconds", 3600)
        largest = max((job.hours.used * per_hour for job in review.jobs), default=0)
        # Many small jobs make a large total, and their rows must not all read 0.
        if 0 < largest < 5:
            return cls(name, per_hour, 2)
        return cls(name, per_hour, 0 if used * per_hour >= 1000 and largest >= 50 else 1)

    def figure(self, hours: float | None) -> str:
        if hours is None:
            return UNKNOWN
        rounded = round(hours * self.per_hour, self.decimals) + 0.0  # never "-0"
        return f"{rounded:,.{self.decimals}f}".replace("-", "−")

    def amount(self, hours: float) -> str:
        return f"{self.figure(hours)} {self.name}"


def used_sentence(review: Review) -> str:
    """What did we use, and how much of it trained?"""
    if not review.runs_by_job:
        return ONLY_TRIALS
    if not review.all_jobs:
        return "No run matches these filters."
    if review.hours.goodput is None:
        return _projected_sentence(review)
    used = Unit.of(review).amount(review.hours.used)
    cost = _cost(review, [(job, job.hours.used) for job in review.jobs])
    share = whole_percent(review.hours.goodput)
    if is_goodput_an_upper_bound(review.jobs):
        share = f"up to {share}"
    return f"{counted(len(review.jobs), 'job')} used {used}{cost}, and {share} of them trained."


def fix_sentence(review: Review) -> str:
    """Who should act first? Empty where no job has real hours."""
    if not review.to_fix:
        return "No action is known that would win any back." if review.jobs else ""
    job, unit = review.to_fix[0], Unit.of(review)
    remedy = job.remedies[0]
    group = group_of(remedy.reason)
    lost, to_group = unit.figure(job.hours.lost), unit.figure(job.hours.of(*group.reasons))
    part = "all" if to_group == lost else to_group
    noun = unit.name.removeprefix("device-")
    text = f"Fix {job.name} first: it lost {lost} {noun}, {part} of them to {group.phrase}"
    if remedy.won_hours is None:
        return f"{text}."
    won = up_to(unit.figure(remedy.won_hours), remedy.upper_bound)
    return f"{text}, and one change could win back {won}{_cost(review, [(job, remedy.won_hours)])}."


def review_sentence(review: Review) -> str:
    return f"{used_sentence(review)} {fix_sentence(review)}".strip()


def _projected_sentence(review: Review) -> str:
    opening = "These runs hold no real hours."
    job = review.projected[0]
    if not (hours := job.current.lost_hours_per_day):
        unjudged = sum(own.current.lost_hours_per_day is None for own in review.projected)
        if unjudged:
            return f"{opening} {counted(unjudged, 'job')} could not be judged."
        return f"{opening} No loss was found in {counted(len(review.projected), 'job')}."
    lost = up_to(number(hours), job.current.upper_bound)
    return (
        f"{opening} If it ran all day as in its profile, {job.name} would lose most: "
        f"{lost} device-hours{_cost(review, [(job, hours)])} a day."
    )


def news(review: Review) -> str:
    """What has changed, and what has stopped."""
    day = review.last_review
    since = "Since each job's first run" if day is None else f"Since {day}"
    gains = [change for change in review.changes if change.is_gain]
    losses = [change for change in review.changes if not change.is_gain]
    clauses = [_changed(review, own) for own in (gains, losses) if own]
    sentences = []
    if review.jobs_with_history:
        sentences.append(f"{since}, {'; '.join(clauses) or 'no job has clearly changed'}.")
    if stopped := [job.name for job in review.all_jobs if job.is_stopped]:
        sentences.append(f"The last start of {_listed(stopped)} failed or hangs.")
    return " ".join(sentences)


def _changed(review: Review, changes: Sequence[Change]) -> str:
    is_gain = changes[0].is_gain
    text = f"{_listed([change.job for change in changes])} got {'faster' if is_gain else 'slower'}"
    jobs = {job.name: job for job in review.jobs}
    saved = [(jobs[own.job], own.saved_hours) for own in changes if own.saved_hours]
    amounts = [(job, hours if is_gain else -hours) for job, hours in saved]
    # Runs in between may have gone the other way.
    if (total := sum(hours for _, hours in amounts)) <= 0:
        return text
    amount = Unit.of(review).amount(total) + _cost(review, amounts)
    return f"{text}, which {'saved' if is_gain else 'cost'} {amount}"


def job_remark(job: ReviewedJob) -> str:
    """Its verdict, and what its figures leave out."""
    sentences = [job.current.finding]
    if job.restarts:
        restarts = "once" if len(job.restarts) == 1 else f"{len(job.restarts):,} times"
        sentences = [f"It failed and was restarted {restarts}. While it runs: {sentences[0]}"]
    if (latest := job.history[-1]) is not job.current:
        sentences.append(f"Its newest run, {latest.run.rpartition('/')[2]}: {latest.finding}")
    if (interval := job.save_interval) is not None:
        sentences.append(f"Saving every {duration(1000 * interval.best_s)} would lose least.")
    if job.misses_saves:
        sentences.append("No save was seen, so the steps that its restarts did again are unknown.")
    if job.misses_start_up:
        sentences.append("An older recorder began at the first loader, and missed the start-up.")
    if job.misses_waits:
        sentences.append("Its waits for data are unknown, and count as trained.")
    return " ".join(sentences)


def file_stem(review: Review) -> str:
    return "{} to {}".format(*review.period)


def choices_text(review: Review) -> str:
    """The filters in words, for a reader who does not see the page."""
    choices = review.choices
    price, (first_day, last_day) = choices.price_per_device_hour, review.period
    words = [
        f"On {first_day}" if first_day == last_day else f"From {first_day} to {last_day}",
        choices.search and f"search: {choices.search}",
        choices.owners and f"owner: {', '.join(choices.owners)}",
        choices.jobs and f"job: {', '.join(choices.jobs)}",
        choices.verdicts and f"verdict: {', '.join(choices.verdicts)}",
        choices.frameworks and f"framework: {', '.join(choices.frameworks)}",
        price and f"{money(review, price)} a device-hour",
    ]
    return " · ".join(word for word in words if isinstance(word, str) and word)


def notes_faults(review: Review) -> list[str]:
    """Once each: all starts in an output folder share its run.json."""
    runs = {
        (job.name, fault): row.run
        for job in review.all_jobs
        for row in job.rows
        for fault in row.notes_faults
    }
    return [f"{run}: {fault}" for (_, fault), run in runs.items()]


def up_to(figure: str, is_upper_bound: bool) -> str:
    return f"up to {figure}" if is_upper_bound and figure != UNKNOWN else figure


def money(review: Review, amount: float) -> str:
    size = abs(amount)
    digits = f"{size:,.0f}" if size >= 99.995 else f"{size:.2f}"
    sign, currency = "−" if amount < 0 else "", review.choices.currency
    return f"{sign}{digits} {currency}" if currency.isalpha() else f"{sign}{currency}{digits}"


def _cost(review: Review, amounts: Sequence[tuple[ReviewedJob, float]]) -> str:
    costs = [job.price * hours for job, hours in amounts if job.price]
    if not costs:
        return ""
    priced = "" if len(costs) == len(amounts) else f" for the {len(costs):,} with a price"
    return f" ({money(review, sum(costs))}{priced})"


def _listed(jobs: Sequence[str]) -> str:
    if len(jobs) > _MOST_NAMED_JOBS:
        return counted(len(jobs), "job")
    *others, last = jobs
    return f"{', '.join(others)} and {last}" if others else last
