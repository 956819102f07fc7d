"""A team's runs together: the sentence, the table and the charts of a review."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from ..catalog.review import ReviewRow
from ..wording import counted, number
from .style import COLORS, as_text, new_figure

PROJECTION = (
    "Device-hours per day are a projection: the share lost in a capture of seconds × the job's "
    "devices × 24 h, as if the job ran like that all day."
)


def review_sentence(rows: Sequence[ReviewRow]) -> str:
    """`rows` are ranked."""
    losing = [row for row in rows if row.device_hours_per_day]
    unjudged = sum(row.device_hours_per_day is None for row in rows)
    left = f" {counted(unjudged, 'run')} could not be costed." if unjudged else ""
    if not losing:
        judged = len(rows) - unjudged
        return (f"No loss was found in {counted(judged, 'run')}." * bool(judged) + left).strip()
    total = sum(row.device_hours_per_day or 0 for row in losing)
    return (
        f"Fix {losing[0].run} first: it loses a projected "
        f"{number(losing[0].device_hours_per_day)} device-hours a day. With losses in "
        f"{len(losing):,} of {counted(len(rows), 'run')}, the total is {number(total)}.{left}"
    )


def review_table(rows: Sequence[ReviewRow]) -> pd.DataFrame:
    def percent(share: float | None) -> float | None:
        return None if share is None else 100 * share

    return pd.DataFrame(
        {
            "Run": [row.run for row in rows],
            "Verdict": [row.verdict + " (tentative)" * row.tentative for row in rows],
            "Device-h/day": pd.array([row.device_hours_per_day for row in rows], dtype="Float64"),
            "Loss (%)": pd.array([percent(row.loss_share) for row in rows], dtype="Float64"),
            "Wait (%)": pd.array([percent(row.wait_share) for row in rows], dtype="Float64"),
            "Step (ms)": pd.array([row.step_ms for row in rows], dtype="Float64"),
            "Devices": pd.array([row.devices for row in rows], dtype="Int64"),
            "Top finding": [row.finding for row in rows],
            "Captured": [row.captured for row in rows],
            "Date": [row.date[:10] for row in rows],
            "Framework": [row.framework for row in rows],
            "Job": [row.job for row in rows],
            "Owner": [row.owner for row in rows],
            "Commit": [row.commit for row in rows],
        }
    ).pipe(
        lambda table: table.drop(columns=[c for c in ("Owner", "Commit") if table[c].isna().all()])
    )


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
    return figure.update_layout(margin={"t": 10, "r": 50}, bargap=0.35)


def jobs_with_history(rows: Sequence[ReviewRow]) -> list[str]:
    """Those with several runs, the ones that span most days first."""
    timed = [row for row in rows if row.step_ms is not None]
    days = Counter(job for job, _ in {(row.job, row.date[:10]) for row in timed})
    jobs = [job for job, count in Counter(row.job for row in timed).items() if count > 1]
    return sorted(jobs, key=lambda job: -days[job])


def trend_chart(rows: Sequence[ReviewRow], job: str) -> go.Figure:
    """A job's step time from run to run, with the wait in it."""
    runs = sorted((row for row in rows if row.job == job and row.step_ms), key=lambda r: r.date)
    names = [as_text(" @ ".join(filter(None, (row.run, row.commit)))) for row in runs]
    waits_ms = [
        None if row.wait_share is None else row.wait_share * (row.step_ms or 0) for row in runs
    ]
    figure = new_figure("Date", "Time per step (ms)", height=290)
    for name, color, symbol, times_ms in (
        ("Step time", COLORS["guide"], "circle", [row.step_ms for row in runs]),
        ("Wait", COLORS["input"], "diamond", waits_ms),
    ):
        figure.add_scatter(
            x=[row.date for row in runs],
            y=times_ms,
            text=names,
            name=name,
            mode="lines+markers",
            line={"color": color, "width": 1.5},
            marker={"symbol": symbol, "size": 8},
            hovertemplate="%{text}: %{y:.3~r} ms",
        )
    first, last = pd.Timestamp(runs[0].date), pd.Timestamp(runs[-1].date)
    margin = max((last - first) / 20, pd.Timedelta(minutes=5))
    figure.update_xaxes(range=[(first - margin).isoformat(), (last + margin).isoformat()], nticks=6)
    return figure.update_yaxes(rangemode="tozero")
