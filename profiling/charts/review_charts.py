"""A team's runs together: the sentence, the table and the charts of a review."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from ..catalog.review_rows import ReviewRow
from ..quantities import counted, number
from .drawing import COLORS, as_text, new_figure
from .listings import percent_of

_MOST_TICKS = 6
_LONGEST_TICK = 20

PROJECTION = (
    "Device-hours per day are a projection: the share lost in a capture of seconds × the job's "
    "devices × 24 h, as if the job ran like that all day."
)


def review_sentence(rows: Sequence[ReviewRow]) -> str:
    """`rows` are ranked."""
    losing = [row for row in rows if row.device_hours_per_day]
    unjudged = sum(row.device_hours_per_day is None for row in rows)
    if not losing:
        judged = len(rows) - unjudged
        found = f"No loss was found in {counted(judged, 'run')}. " * bool(judged)
        return (found + f"{counted(unjudged, 'run')} could not be costed." * bool(unjudged)).strip()
    text = (
        f"Fix {losing[0].run} first: it loses a projected "
        f"{number(losing[0].device_hours_per_day)} device-hours a day."
    )
    if len(losing) > 1:
        total = sum(row.device_hours_per_day or 0 for row in losing)
        text += f" Together, {len(losing):,} of {len(rows):,} runs lose {number(total)} a day."
    return text + f" Another {counted(unjudged, 'run')} could not be costed." * bool(unjudged)


def review_table(rows: Sequence[ReviewRow]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "Run": [row.run for row in rows],
            "Verdict": [row.verdict + " (tentative)" * row.tentative for row in rows],
            "Device-h/day": pd.array([row.device_hours_per_day for row in rows], dtype="Float64"),
            "Loss (%)": pd.array([percent_of(row.loss_share) for row in rows], dtype="Float64"),
            "Wait (%)": pd.array([percent_of(row.wait_share) for row in rows], dtype="Float64"),
            "Step (ms)": pd.array([row.step_ms for row in rows], dtype="Float64"),
            "Top finding": [row.finding for row in rows],
            "Devices": pd.array([row.devices for row in rows], dtype="Int64"),
            "Captured": [row.captured for row in rows],
            "Date": [row.date[:10] for row in rows],
            "Framework": [row.framework for row in rows],
            "Job": [row.job for row in rows],
            "Owner": [row.owner for row in rows],
            "Commit": [row.commit for row in rows],
        }
    )
    return table.drop(columns=[name for name in ("Owner", "Commit") if table[name].isna().all()])


def totals_chart(rows: Sequence[ReviewRow]) -> go.Figure | None:
    totals: Counter[str] = Counter()
    for row in rows:
        totals.update(row.hours_by_cause)
    if not totals:
        return None
    causes, hours = zip(*reversed(totals.most_common()), strict=True)
    figure = new_figure("Device-hours lost per day (projected)", height=90 + 40 * len(causes))
    figure.add_bar(
        x=hours,
        y=[cause.capitalize() for cause in causes],
        text=[number(value) for value in hours],
        textposition="outside",
        cliponaxis=False,
        orientation="h",
        marker_color=[COLORS[cause] for cause in causes],
        hoverinfo="skip",
    )
    figure.update_yaxes(showgrid=False)
    return figure.update_layout(margin={"t": 10, "r": 50}, bargap=0.35)


def jobs_with_history(rows: Sequence[ReviewRow]) -> list[str]:
    """Those with several runs, the ones that span most days first."""
    timed = [row for row in rows if row.step_ms is not None]
    days = Counter(job for job, _ in {(row.job, row.date[:10]) for row in timed})
    jobs = [job for job, count in Counter(row.job for row in timed).items() if count > 1]
    return sorted(jobs, key=lambda job: -days[job])


def trend_chart(rows: Sequence[ReviewRow], job: str) -> go.Figure:
    """A job's step time from run to run, with the wait in it.

    Runs are evenly spaced: copied files share a date, and would lie on top of each other.
    """
    runs = [row for row in rows if row.job == job and row.step_ms is not None]
    runs.sort(key=lambda row: (row.date, row.run))
    names = [as_text(", ".join(filter(None, (row.run, row.commit, row.date[:10])))) for row in runs]
    waits_ms = [
        None if row.wait_share is None else row.wait_share * (row.step_ms or 0) for row in runs
    ]
    figure = new_figure("Runs by date", "Time per step (ms)", height=320)
    for name, color, symbol, times_ms in (
        ("Step time", COLORS["guide"], "circle", [row.step_ms for row in runs]),
        ("Wait", COLORS["input"], "diamond", waits_ms),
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
        ticktext=[_tick(runs[tick]) for tick in ticks],
        range=[-0.5, len(runs) - 0.5],
        showgrid=False,
    )
    return figure.update_yaxes(rangemode="tozero")


def _tick(row: ReviewRow) -> str:
    name = row.run.rpartition("/")[2]
    name = name if len(name) <= _LONGEST_TICK else f"…{name[1 - _LONGEST_TICK :]}"
    return f"{row.date[:10]}<br>{as_text(name)}"
