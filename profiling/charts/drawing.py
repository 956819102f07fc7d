"""What all charts share: colours, axes, and few enough points for a browser."""

from html import escape
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from ..model import Floats, Ints
from ..wording import capitalized, cause_name

MOST_POINTS = 2000
NOTE_SHIFT_PX = -26

# One colour per concept, from Okabe and Ito's palette for colour-blind readers.
COLORS = {
    "input": "#E69F00",
    "transfer": "#CC79A7",
    "compute": "#0072B2",
    "communication": "#009E73",
    "receiving": "#8AD1BC",
    "other communication": "#009E73",
    "waiting for peers": "#009E73",
    "idle": "#8A8F98",
    "evaluation": "#9E8FD8",
    "evaluation input": "#F3D58A",
    "checkpoint": "#A6611A",
    "compile": "#B5B342",
    "start_up": "#8A8F98",
    "training": "#3F8F9B",
    "paused": "rgba(138,143,152,0.3)",
    "shut_down": "#5B6672",
    "unmeasured": "rgba(138,143,152,0.3)",
    "rest": "#8A8F98",
    "queue": "#56B4E9",
    "empty": "#D55E00",
    "partial": "rgba(86,180,233,0.45)",
    "full": "#56B4E9",
    "marked": "#D55E00",
    "guide": "#8A8F98",
    "running": "#E69F00",
    "queued": "#D55E00",
    "blocked": "#CC79A7",
    "before": "#8A8F98",
    "after": "#7B61C4",
}


class Share(NamedTuple):
    """A part of one bar."""

    label: str
    share: float
    color: str


def new_figure(
    x_title: str | None = None, y_title: str | None = None, height: int = 300
) -> go.Figure:
    # No template: the page or the report brings its own, and the default one is 7 kB a chart.
    return go.Figure(
        layout={
            "template": "none",
            "height": height,
            "margin": {"l": 10, "r": 10, "t": 30, "b": 10},
            "legend": {"orientation": "h", "y": 1.0, "yanchor": "bottom", "traceorder": "normal"},
            "xaxis": {"title": {"text": x_title}, "automargin": True, "zeroline": False},
            "yaxis": {"title": {"text": y_title}, "automargin": True, "zeroline": False},
            "hoverlabel": {"namelength": -1},
            "barmode": "stack",
        }
    )


def plain_figure(
    x_axis: dict[str, Any], y_axis: dict[str, Any], height: int, **layout: Any
) -> go.Figure:
    """With margins that are known to fit. Plotly draws a chart twice to find its own."""
    axis = {"automargin": False, "zeroline": False, "fixedrange": True, "ticklabelstandoff": 4}
    axes = {
        name: axis | own | {"title": {"text": own.get("title"), "standoff": 6}}
        for name, own in (("xaxis", x_axis), ("yaxis", y_axis))
    }
    own_layout = {
        "template": {},
        "height": height,
        "margin": {"l": 62, "r": 16, "t": 42, "b": 48, "pad": 0},
        "legend": {"orientation": "h", "x": 0, "y": 1.03, "yanchor": "bottom"}
        | {"traceorder": "normal", "itemclick": False, "itemdoubleclick": False},
        "showlegend": True,
        "hoverlabel": {"namelength": -1},
        "barmode": "stack",
    }
    return go.Figure(layout=own_layout | axes | layout)


def step_figure(
    y_title: str, first: float, last: float, height: int = 300, **layout: Any
) -> go.Figure:
    x_axis = {"title": "Step", "tickformat": ",d", "showgrid": False, "fixedrange": False}
    x_axis |= {"dtick": 1 if last - first < 12 else None, "range": [first - 0.5, last + 0.5]}
    return plain_figure(x_axis, {"title": y_title, "rangemode": "tozero"}, height, **layout)


def point_at(figure: go.Figure, x: float, y: float, text: str, **offset_px: float) -> None:
    """Plotly's own arrow is nearly black, and vanishes on a dark page."""
    figure.add_annotation(x=x, y=y, text=text, arrowcolor=COLORS["guide"], **offset_px)


def add_note(figure: go.Figure, text: str) -> None:
    """Under the axis, at its right end."""
    place = {"xref": "paper", "yref": "paper", "x": 1, "y": 0, "yanchor": "top"}
    figure.add_annotation(text=text, **place, yshift=NOTE_SHIFT_PX, showarrow=False)


def part_name(part: str, sees_accelerator: bool) -> str:
    """The one name of a cause or an activity, in every legend, switch and column."""
    return capitalized(cause_name(part, sees_accelerator)).replace("_", "-")


def as_text(name: str) -> str:
    """Plotly reads tags and its own %{templates} in labels; names from profiles stay text."""
    return escape(name, quote=False).replace("%{", "%&#123;")


def extreme_rows(values: Floats, most: int = MOST_POINTS) -> Ints:
    """The rows of the minimum and the maximum of each bucket, in order."""
    if len(values) <= most:
        return np.arange(len(values))
    lowest = peak_rows(-values, most // 2)
    return np.union1d(lowest, peak_rows(values, most // 2))


def peak_rows(values: Floats, most: int) -> Ints:
    """The row of the maximum of each of at most `most` equal buckets."""
    size = max(-(-len(values) // most), 1)
    if np.isnan(values).any():
        values = np.where(np.isnan(values), -np.inf, values)
    whole = len(values) // size * size
    rows = values[:whole].reshape(-1, size).argmax(axis=1) + np.arange(0, whole, size)
    return rows if whole == len(values) else np.append(rows, whole + values[whole:].argmax())
