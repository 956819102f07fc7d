"""A team's jobs together: the sentences, tables and charts of a review."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import pandas as pd
import plotly.graph_objects as go

from ..catalog.review_rows import ReviewRow
from ..catalog.standings import Change, Review
from ..quantities import UNKNOWN, counted, duration, number, percent
from .drawing import COLORS, as_text, new_figure

_MOST_TICKS = 6
_MOST_NAMED_JOBS = 3
_LONGEST_TICK = 20
_SHORT_COMMIT = 8
_TOTAL_NAMES = {"compute": "Compute, host work and saving"}

FINDING = "Top finding"
PROJECTION = (
    "Device-hours a day are a projection: the share lost in a capture × the job's devices × 24 h, "
    "as if the job ran like that all day."
)
JOB_RULE = (
    "Each job counts once, by its latest run in the period. Runs in one folder, or of one command, "
    "are one job, unless run.json names another. Settings that tune only tried are left out."
)
EARLIER_RUNS = "They are in no total: a later run stands for their job."


def review_sentence(review: Review) -> str:
    stopped = [row.job for row in review.latest if row.verdict == "stopped"]
    opening = f"A hang or a killed worker stopped {_listed(stopped)}. " if stopped else ""
    return opening + _losses_sentence(review)


def _losses_sentence(review: Review) -> str:
    losing, jobs = review.losing, len(review.latest)
    uncosted = sum(row.device_hours_per_day is None for row in review.latest)
    if not jobs:
        matched = "Only earlier runs match" if review.earlier else "No run matches"
        return f"{matched} these filters."
    if not losing:
        found = f"No loss was found in {counted(jobs - uncosted, 'job')}. " * (jobs > uncosted)
        return (found + f"{counted(uncosted, 'job')} could not be costed." * bool(uncosted)).strip()
    text = f"Fix {losing[0].job} first: it loses {_daily_loss(review, losing[:1])}."
    if len(losing) > 1:
        text += f" Together, {len(losing):,} of {jobs:,} jobs lose {_daily_loss(review, losing)}."
    return text + f" Another {counted(uncosted, 'job')} could not be costed." * bool(uncosted)


def loss_title(review: Review, row: ReviewRow) -> str:
    return f"{row.job}: {_daily_loss(review, [row])}"


def gains_sentence(review: Review) -> str:
    """Empty where no job has two runs to compare."""
    if not review.jobs_with_history:
        return ""
    day = review.last_review
    since = "Since each job's first run" if day is None else f"Since {day}"
    fixed, better, worse = (
        [change for change in review.changes if change.kind == kind]
        for kind in ("fixed", "better", "worse")
    )
    gains = [f"{_jobs(fixed)} {'was' if len(fixed) == 1 else 'were'} fixed"] if fixed else []
    gains += [f"{_jobs(better)} got better"] if better else []
    text = f"{since}, no job was fixed."
    if gains:
        text = f"{since}, {' and '.join(gains)}, which saves {_daily_gain(review, fixed + better)}."
    if worse:
        text += f" Meanwhile {_jobs(worse)} got worse, by {_daily_gain(review, worse)}."
    return text


def file_stem(review: Review) -> str:
    return "{} to {}".format(*review.period)


def choices_text(review: Review) -> str:
    """The filters in words, for a reader who does not see the page."""
    choices = review.choices
    price = choices.price_per_device_hour
    words = [
        "Runs from {} to {}".format(*review.period),
        choices.search and f"search: {choices.search}",
        choices.verdicts and f"verdict: {', '.join(choices.verdicts)}",
        choices.frameworks and f"framework: {', '.join(choices.frameworks)}",
        choices.jobs and f"job: {', '.join(choices.jobs)}",
        choices.latest_only and "only the latest run of each job",
        price and f"{_money(review, price)} a device-hour",
    ]
    return " · ".join(word for word in words if isinstance(word, str) and word)


def notes_faults(review: Review) -> list[str]:
    """Once each: all starts in an output folder share its run.json."""
    runs = {(row.job, fault): row.run for row in review.rows for fault in row.notes_faults}
    return [f"{run}: {fault}" for (_, fault), run in runs.items()]


def review_values(review: Review, rows: Sequence[ReviewRow]) -> pd.DataFrame:
    """Unrounded, for sorting and for a CSV."""

    def numbers(value_of: Callable[[ReviewRow], float | None], factor: float = 1) -> pd.Series:
        return pd.Series([value_of(row) for row in rows], dtype="Float64") * factor

    return pd.DataFrame(
        {
            "Run": [row.run for row in rows],
            "Verdict": [row.verdict + " (tentative)" * row.tentative for row in rows],
            "Device-h/day": numbers(lambda row: row.device_hours_per_day),
            "Loss (%)": numbers(lambda row: row.loss_share, 100),
            "Wait (%)": numbers(lambda row: row.wait_share, 100),
            "Step (ms)": numbers(lambda row: row.step_ms),
            FINDING: [row.finding.replace("`", "") for row in rows],
            "Devices": pd.array([row.devices for row in rows], dtype="Int64"),
            "Captured": [row.captured for row in rows],
            "Date": [str(row.day) for row in rows],
            "Framework": [row.framework for row in rows],
            "Job": [row.job for row in rows],
            "Owner": [row.owner for row in rows],
            "Commit": [row.commit for row in rows],
            "Samples/s": numbers(lambda row: row.samples_per_second),
            "Cost/day": numbers(review.cost_per_day),
            "Upper bound": [row.upper_bound for row in rows],
        }
    )


def review_table(review: Review, rows: Sequence[ReviewRow]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The columns in sight, as values and as text. A newline starts a cell's lesser line."""

    def costs(row: ReviewRow, value: float | None, show: Callable[[float], str]) -> str:
        return UNKNOWN if value is None else "up to " * row.upper_bound + show(value)

    values = review_values(review, rows).rename(columns={"Loss (%)": "Lost", "Step (ms)": "Step"})
    values["Date"] = [row.date for row in rows]
    cells: dict[str, Callable[[ReviewRow], str]] = {
        "Job": lambda row: f"{row.job}\n{row.run.removeprefix(f'{row.job}/')}",
        "Owner": lambda row: row.owner or "",
        "Verdict": lambda row: row.verdict + "\ntentative" * row.tentative,
        "Cost/day": lambda row: costs(row, review.cost_per_day(row), lambda v: _money(review, v)),
        "Device-h/day": lambda row: costs(row, row.device_hours_per_day, number),
        "Lost": lambda row: costs(row, row.loss_share, percent),
        "Step": lambda row: duration(row.step_ms),
        "Samples/s": lambda row: number(row.samples_per_second),
        "Devices": lambda row: (row.captured or UNKNOWN).replace(", ", "\n"),
        "Date": lambda row: f"{row.day}\n{row.framework}",
        "Commit": lambda row: _short(row.commit),
        FINDING: lambda row: row.finding,
    }
    optional = ("Owner", "Cost/day", "Samples/s", "Commit")
    names = [name for name in cells if name not in optional or values[name].notna().any()]
    return values[names], pd.DataFrame({name: list(map(cells[name], rows)) for name in names})


def gains_table(review: Review) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As values and as text, like `review_table`."""
    values, texts = [], []
    for change in review.changes:
        before, after, hours = change.before, change.after, change.saved_hours_per_day
        price, bound = review.price_of(after), "up to " * change.upper_bound
        sign = "−" * (hours < 0)
        values.append(
            {
                "Job": after.job,
                "Change": change.kind,
                "Lost before": before.loss_share,
                "Lost now": after.loss_share,
                "Device-h/day saved": hours,
                "Saved/day": price and price * hours,
            }
        )
        texts.append(
            values[-1]
            | {
                "Lost before": _lost_on(before),
                "Lost now": _lost_on(after),
                "Device-h/day saved": f"{bound}{sign}{number(abs(hours))}",
                "Saved/day": (
                    f"{bound}{sign}{_money(review, abs(price * hours))}" if price else UNKNOWN
                ),
            }
        )
    table = pd.DataFrame(values).dropna(axis="columns", how="all")
    return table, pd.DataFrame(texts)[list(table.columns)]


def totals_chart(review: Review) -> go.Figure | None:
    totals: Counter[str] = Counter()
    for row in review.losing:
        totals.update(row.hours_by_cause)
    if len(totals) < 2:  # one bar would only repeat the sentence
        return None
    bounds = {cause for row in review.losing for cause in row.bound_causes}
    causes, hours = zip(*reversed(totals.most_common()), strict=True)
    figure = new_figure("Device-hours lost a day (projected)", height=90 + 36 * len(causes))
    figure.add_bar(
        x=hours,
        y=[_TOTAL_NAMES.get(cause, cause.capitalize()) for cause in causes],
        text=["up to " * (cause in bounds) + number(totals[cause]) for cause in causes],
        textposition="outside",
        cliponaxis=False,
        orientation="h",
        marker_color=[COLORS[cause] for cause in causes],
        hoverinfo="skip",
    )
    figure.update_yaxes(showgrid=False)
    return figure.update_layout(margin={"t": 10, "r": 80}, bargap=0.35)


def trend_chart(runs: Sequence[ReviewRow], redact: Callable[[str], str] = str) -> go.Figure:
    """A job's step time from run to run, with the wait in it.

    Runs are evenly spaced: copied files share a date, and would lie on top of each other.
    """
    names = [
        as_text(", ".join(map(redact, filter(None, (row.run, _short(row.commit), str(row.day))))))
        for row in runs
    ]
    waits_ms = [
        None if row.wait_share is None else row.wait_share * (row.step_ms or 0) for row in runs
    ]
    figure = new_figure(None, "Time per step (ms)", height=280)
    for name, color, symbol, times_ms in (
        ("Step time", COLORS["guide"], "circle", [row.step_ms for row in runs]),
        ("Input", COLORS["input"], "diamond", waits_ms),
    ):
        figure.add_scatter(
            x=list(range(len(runs))),
            y=times_ms,
            text=names,
            name=name,
            mode="lines+markers",
            line={"color": color, "width": 1.5},
            marker={"symbol": symbol, "size": 8},
            cliponaxis=False,
            hovertemplate="%{text}: %{y:.3~r} ms",
        )
    ticks = range(0, len(runs), -(-len(runs) // _MOST_TICKS))
    figure.update_xaxes(
        tickvals=list(ticks),
        ticktext=[f"{runs[tick].day}<br>{_tick(redact(runs[tick].run))}" for tick in ticks],
        range=[-0.5, len(runs) - 0.5],
        showgrid=False,
    )
    return figure.update_yaxes(rangemode="tozero")


def _daily_loss(review: Review, rows: Sequence[ReviewRow]) -> str:
    hours = [(row, row.device_hours_per_day or 0) for row in rows]
    return _daily(review, hours, any(row.upper_bound for row in rows))


def _daily_gain(review: Review, changes: Sequence[Change]) -> str:
    hours = [(change.after, abs(change.saved_hours_per_day)) for change in changes]
    return _daily(review, hours, any(change.upper_bound for change in changes))


def _daily(review: Review, hours: Sequence[tuple[ReviewRow, float]], upper_bound: bool) -> str:
    text = f"{'up to ' * upper_bound}{number(sum(own for _, own in hours))} device-hours"
    costs = [price * own for row, own in hours if (price := review.price_of(row))]
    if not costs:
        return f"{text} a day"
    if len(costs) == len(hours):
        return f"{text} ({_money(review, sum(costs))}) a day"
    return f"{text} a day ({_money(review, sum(costs))} for the {len(costs):,} with a price)"


def _money(review: Review, amount: float) -> str:
    digits = f"{amount:.2f}" if 0.1 <= amount < 99.995 else number(amount)
    currency = review.choices.currency
    return f"{digits} {currency}" if currency.isalpha() else f"{currency}{digits}"


def _jobs(changes: Sequence[Change]) -> str:
    return _listed([change.after.job for change in changes])


def _listed(jobs: Sequence[str]) -> str:
    if len(jobs) > _MOST_NAMED_JOBS:
        return counted(len(jobs), "job")
    *others, last = jobs
    return f"{', '.join(others)} and {last}" if others else last


def _lost_on(row: ReviewRow) -> str:
    return f"{'up to ' * row.upper_bound}{percent(row.loss_share)}\n{row.day}"


def _short(commit: str | None) -> str:
    is_hash = re.fullmatch(r"[0-9a-f]{13,}", commit or "")
    return (commit or "")[: _SHORT_COMMIT if is_hash else None]


def _tick(run: str) -> str:
    name = run.rpartition("/")[2]
    return as_text(name if len(name) <= _LONGEST_TICK else f"…{name[1 - _LONGEST_TICK :]}")
