"""A long recording from its first step to its last, by its minutes."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from ..diagnosis import Incident
from ..model import Outline
from .clock import add_time_axis, clock_of_outline
from .drawing import COLORS, add_note, extreme_rows, step_figure

_MOST_POINTS = 1000


def outline_chart(outline: Outline, incidents: Sequence[Incident]) -> go.Figure:
    minutes = outline.minutes
    figure = step_figure("Mean step (ms)", 1, outline.last_step, 250, hovermode="x unified")
    waiting = "In fetches" + ", on the rank that waits longest" * (len(outline.ranks) > 1)
    lines = {
        "With evaluating and saving": ("span_ms", "guide"),
        "Training": ("training_ms", "training"),
        waiting: ("longest_wait_ms", "input"),
    }
    if np.allclose(minutes["span_ms"], minutes["training_ms"], rtol=0.01):
        del lines["With evaluating and saving"]
    middles = (minutes["last_step"] - minutes["steps"] // 2).to_numpy()
    for name, (column, color) in lines.items():
        step_ms = (minutes[column] / minutes["steps"]).to_numpy()
        rows = extreme_rows(step_ms, _MOST_POINTS)
        figure.add_scatter(
            x=middles[rows],
            y=step_ms[rows].astype(np.float32),
            name=name,
            mode="lines",
            line={"color": COLORS[color], "width": 1.5},
            hovertemplate="%{y:,.3~r} ms",
        )
    if incidents:
        figure.add_scatter(
            x=[sum(incident.step_range) // 2 for incident in incidents],
            y=np.zeros(len(incidents)),
            name="Incident",
            mode="markers",
            marker={"color": COLORS["marked"], "symbol": "triangle-up", "size": 10},
            cliponaxis=False,
            hoverinfo="skip",
        )
    first, last = outline.steps_read
    figure.add_vrect(first, last, fillcolor="rgba(138,143,152,0.25)", line_width=0, layer="below")
    add_note(figure, "Grey shading: the steps that the pages show")
    return add_time_axis(figure, clock_of_outline(outline))
