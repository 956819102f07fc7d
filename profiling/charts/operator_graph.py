"""The input pipeline as a graph, from its sources on the left to the training loop."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..analysis.operators import depths, inputs_by_id
from ..quantities import UNKNOWN, counted
from .drawing import COLORS, as_text, extreme_rows, new_figure

_HALF_WIDTH, _HALF_HEIGHT = 0.39, 0.42
_WIDEST_ROW = 7
_MOST_QUEUES = 24


def pipeline_chart(operators: pd.DataFrame, bottleneck: int | None) -> go.Figure:
    """Left to right, or top to bottom when the pipeline is too long for one row."""
    columns: dict[int, list[int]] = defaultdict(list)
    for operator, depth in sorted(depths(operators).items()):
        columns[depth].append(operator)
    length, breadth = max(columns) + 1, max(len(ids) for ids in columns.values())
    across = length <= _WIDEST_ROW
    places = {}
    for depth, ids in columns.items():
        for index, operator in enumerate(ids):
            along, aside = length - 1 - depth, index - (len(ids) - 1) / 2
            places[operator] = (along, aside) if across else (aside, -1.25 * along)

    figure = new_figure(height=int(130 * (breadth if across else 1.1 * length)) + 20)
    for row in operators.to_dict("records"):
        (x, y), guilty = places[row["id"]], row["id"] == bottleneck
        figure.add_shape(
            type="rect",
            x0=x - _HALF_WIDTH,
            x1=x + _HALF_WIDTH,
            y0=y - _HALF_HEIGHT,
            y1=y + _HALF_HEIGHT,
            line={"color": COLORS["marked" if guilty else "guide"], "width": 3 if guilty else 1},
            fillcolor="rgba(213,94,0,0.12)" if guilty else "rgba(138,143,152,0.08)",
            layer="below",
        )
        figure.add_annotation(x=x, y=y, text=_label(row, guilty), showarrow=False)
    step_x, step_y = (_HALF_WIDTH, 0.0) if across else (0.0, -_HALF_HEIGHT)
    for operator, sources in inputs_by_id(operators).items():
        for source in sources:
            (from_x, from_y), (to_x, to_y) = places[source], places[operator]
            figure.add_annotation(
                x=to_x - step_x,
                y=to_y - step_y,
                ax=from_x + step_x,
                ay=from_y + step_y,
                axref="x",
                ayref="y",
                arrowhead=2,
                arrowwidth=1.5,
                arrowcolor=COLORS["guide"],
                text="",
            )
    xs, ys = zip(*places.values(), strict=True)
    spare = 0.45 + max(0, 3 - (max(xs) - min(xs))) / 2
    figure.update_xaxes(visible=False, fixedrange=True, range=[min(xs) - spare, max(xs) + spare])
    figure.update_yaxes(visible=False, fixedrange=True, range=[min(ys) - 0.5, max(ys) + 0.5])
    return figure.update_layout(margin={"t": 10}, dragmode=False)


def own_time_chart(operators: pd.DataFrame, bottleneck: int | None) -> go.Figure:
    """Each stage's own time, in the order in which data passes them."""
    depth = depths(operators)
    rows = sorted(operators.to_dict("records"), key=lambda row: -depth[row["id"]])
    guilty = [row["id"] == bottleneck for row in rows]
    figure = new_figure("Own time while training waited (ms)", height=80 + 30 * len(rows))
    figure.add_bar(
        x=[row["own_ms"] for row in rows],
        y=[f"{as_text(row['name'])} (id {row['id']})" for row in rows],
        orientation="h",
        text=["▲ Bottleneck" * own for own in guilty],
        marker_color=[COLORS["input" if own else "guide"] for own in guilty],
        hovertemplate="%{y}: %{x:,.3~r} ms<extra></extra>",
    )
    figure.update_xaxes(fixedrange=True).update_yaxes(autorange="reversed", fixedrange=True)
    return figure.update_layout(margin={"t": 10})


def queue_history_chart(operators: pd.DataFrame) -> go.Figure | None:
    """How full each operator's output queue was, sample by sample. None without samples."""
    if "queue_levels" not in operators:
        return None
    depth = depths(operators)
    sampled = [
        row
        for row in sorted(operators.to_dict("records"), key=lambda row: depth[row["id"]])
        if len(row["queue_levels"]) and pd.notna(row["queue_capacity"]) and row["queue_capacity"]
    ][:_MOST_QUEUES]
    if not sampled:
        return None
    figure = new_figure("Sample", height=90 + 55 * len(sampled))
    for position, row in enumerate(sampled):
        use = np.clip(np.asarray(row["queue_levels"], dtype=float) / row["queue_capacity"], 0, 1)
        rows = extreme_rows(use, 3000 // len(sampled))
        figure.add_scatter(
            x=rows[[0, -1]] + 1,
            y=[position] * 2,
            mode="lines",
            line={"color": COLORS["guide"], "width": 0.5},
            hoverinfo="skip",
        )
        figure.add_scatter(
            x=rows + 1,
            y=position + 0.8 * use[rows],
            customdata=use[rows],
            mode="lines" if len(rows) > 1 else "markers",
            line={"color": COLORS["queue"], "width": 1.2, "shape": "hvh"},
            fill="tonexty",
            hovertemplate="Sample %{x}: %{customdata:.0%} full<extra></extra>",
        )
    figure.update_yaxes(
        tickvals=np.arange(len(sampled)) + 0.4,
        ticktext=[f"{as_text(row['name'])} (id {row['id']})" for row in sampled],
        range=[-0.1, len(sampled) - 0.1],
        showgrid=False,
        fixedrange=True,
    )
    return figure.update_layout(showlegend=False, margin={"t": 10})


def _label(row: Mapping[Any, Any], guilty: bool) -> str:
    workers, use, cores = (row.get(name, np.nan) for name in ("workers", "queue_use", "cpu_cores"))
    lines = [
        f"<b>{as_text(row['name'])}</b> (id {row['id']})",
        counted(int(workers), "worker") if pd.notna(workers) else f"workers {UNKNOWN}",
        f"queue {use:.0%} full" if pd.notna(use) else "no queue",
        f"CPU {cores:.2f} cores" if pd.notna(cores) else f"CPU {UNKNOWN}",
    ]
    return "<br>".join(["<b>▲ Bottleneck</b>"] * guilty + lines)
