"""Charts of one device's waits and queues."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..analysis.figures import Latency
from ..diagnosis import Finding
from ..model import Flags, Floats, column
from ..quantities import duration
from .drawing import (
    COLORS,
    MOST_POINTS,
    extreme_rows,
    peak_rows,
    plain_figure,
    step_figure,
)
from .time_charts import mark_findings

_MOST_MARKS = 80
_FEW_POINTS = 60
_FEW_BATCHES = 6  # Plotly would put ticks at halves of a batch


def wait_chart(fetches: pd.DataFrame, wait: Latency, findings: Sequence[Finding] = ()) -> go.Figure:
    numbers, wait_ms = _numbers(fetches), fetches["wait_ms"].to_numpy(dtype=np.float64)
    figure = step_figure("Wait (ms)", numbers[0], numbers[-1], height=320)
    _add_line(figure, numbers, wait_ms, "Wait", COLORS["input"], "%{y:.3~r} ms")
    guides = {"mean": wait.mean_ms, "p50": wait.p50_ms, "p95": wait.p95_ms, "p99": wait.p99_ms}
    for (name, time_ms), dash in zip(
        guides.items(), ("solid", "dot", "dash", "longdashdot"), strict=True
    ):
        figure.add_scatter(
            x=[numbers[0], numbers[-1]],
            y=[time_ms, time_ms],
            name=f"{name} {duration(time_ms)}",
            mode="lines",
            line={"color": COLORS["guide"], "dash": dash, "width": 1},
            hoverinfo="skip",
        )
    mark_findings(figure, numbers, [f for f in findings if f.cause in ("input", "transfer")])
    return figure


def level_chart(table: pd.DataFrame, level_column: str, height: int = 300) -> go.Figure:
    """A queue's level in each step, against its capacity where the table has one."""
    numbers, level = _numbers(table), table[level_column].to_numpy(np.float64, na_value=np.nan)
    figure = step_figure("Batches", numbers[0], numbers[-1], height)
    _add_line(figure, numbers, level, "Level", COLORS["queue"], "%{y}", shape="hvh", fill=True)
    if (capacity := column(table, "capacity")) is not None:
        rows = extreme_rows(capacity, 100)
        figure.add_scatter(
            x=np.append(numbers[rows], numbers[-1]),
            y=np.append(capacity[rows], capacity[-1]),
            name="Capacity",
            mode="lines",
            line={"color": COLORS["guide"], "dash": "dash", "width": 1, "shape": "hv"},
            hoverinfo="skip",
        )
    if np.nanmax(level if capacity is None else capacity, initial=0) <= _FEW_BATCHES:
        figure.update_yaxes(dtick=1)
    empty = _thinned(level == 0, level)
    figure.add_scatter(
        x=numbers[empty],
        y=level[empty],
        name="Empty",
        mode="markers",
        marker={"color": COLORS["empty"], "symbol": "x", "size": 6},
        cliponaxis=False,
        hovertemplate="Step %{x}",
    )
    return figure


def batch_times_chart(batches: pd.DataFrame) -> go.Figure:
    numbers = _numbers(batches)
    figure = step_figure("Time (ms)", numbers[0], numbers[-1])
    for name, color in (("total", "guide"), ("get", "input"), ("push", "transfer")):
        if (time_ms := column(batches, f"{name}_ms")) is not None:
            label, most = name.capitalize(), MOST_POINTS // 2
            _add_line(figure, numbers, time_ms, label, COLORS[color], "%{y:.3~r} ms", most=most)
    return figure


def _numbers(table: pd.DataFrame) -> np.ndarray:
    numbers = table["iteration"]
    if numbers.hasnans:
        # Fetches beyond the last recorded step carry on from it.
        numbers = numbers.ffill().fillna(0) + numbers.isna().cumsum()
    return numbers.to_numpy(dtype=np.int64)


def _add_line(
    figure: go.Figure,
    numbers: np.ndarray,
    values: Floats,
    name: str,
    color: str,
    hover: str,
    *,
    shape: str = "linear",
    fill: bool = False,
    most: int = MOST_POINTS,
) -> None:
    rows = extreme_rows(values, most)
    few = len(rows) <= _FEW_POINTS
    figure.add_scatter(
        x=numbers[rows],
        y=values[rows].astype(np.float32),
        name=name,
        mode="lines+markers" if few else "lines",
        line={"color": color, "width": 1.5, "shape": shape},
        fill="tozeroy" if fill else None,
        hovertemplate=f"Step %{{x}}: {hover}",
    )


def _thinned(flags: Flags, values: Floats) -> np.ndarray:
    """The flagged rows; of too many, the highest in each stretch."""
    if flags.sum() <= _MOST_MARKS:
        return np.flatnonzero(flags)
    rows = peak_rows(np.where(flags, values, -1.0), _MOST_MARKS)
    return rows[flags[rows]]


def wait_histogram(wait_ms: Floats) -> go.Figure:
    figure = plain_figure({"title": "Wait (ms)"}, {"title": "Fetches"}, 260)
    add_histograms(figure, [("Fetches", wait_ms, COLORS["input"])], as_share=False)
    return figure


def add_histograms(
    figure: go.Figure, series: Sequence[tuple[str, Floats, str]], as_share: bool
) -> None:
    """Binned here, on shared bins; logarithmic where the times span orders of magnitude."""
    known = [values[~np.isnan(values)] for _, values, _ in series]
    low, high = min(v.min() for v in known), max(v.max() for v in known)
    least = min(v.min(where=v > 0, initial=np.inf) for v in known)
    logarithmic = high > 100 * least
    if logarithmic:
        low, high = np.log10(least), np.log10(high)
        known = [np.log10(np.maximum(values, least)) for values in known]
        ticks = np.arange(np.floor(low), np.ceil(high) + 1)
        figure.update_xaxes(
            tickvals=ticks,
            ticktext=[f"{10**tick:,.10g}" for tick in ticks],
            title_text=figure.layout.xaxis.title.text.replace("(ms)", "(ms, log scale)"),
        )
    for (name, _, color), values in zip(series, known, strict=True):
        counts, edges = np.histogram(values, bins=40, range=(low, high))
        shown = 10**edges if logarithmic else edges
        figure.add_bar(
            x=(edges[1:] + edges[:-1]) / 2,
            y=counts / len(values) if as_share else counts,
            customdata=np.column_stack([shown[:-1], shown[1:], counts]),
            hovertemplate="%{customdata[0]:.3~r} to %{customdata[1]:.3~r} ms: %{customdata[2]:,}",
            name=name,
            marker_color=color,
            opacity=0.7 if len(series) > 1 else 1,
        )
    figure.update_layout(barmode="overlay", bargap=0.05, showlegend=len(series) > 1)
    figure.update_yaxes(tickformat=".0%" if as_share else None)
