"""One colour per concept, from Okabe and Ito's palette for colour-blind readers."""

from html import escape

import plotly.graph_objects as go

COLORS = {
    "input": "#E69F00",
    "transfer": "#CC79A7",
    "compute": "#0072B2",
    "communication": "#009E73",
    "idle": "#8A8F98",
    "unmeasured": "rgba(138,143,152,0.3)",
    "rest": "#8A8F98",
    "queue": "#56B4E9",
    "empty": "#D55E00",
    "partial": "rgba(86,180,233,0.45)",
    "full": "#56B4E9",
    "marked": "#D55E00",
    "guide": "#8A8F98",
    "before": "#8A8F98",
    "after": "#7B61C4",
}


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


def step_figure(y_title: str, first: int, last: int, height: int = 300) -> go.Figure:
    figure = new_figure("Step", y_title, height)
    figure.update_xaxes(tickformat=",d", dtick=1 if last - first < 12 else None, showgrid=False)
    figure.update_yaxes(rangemode="tozero", fixedrange=True)
    return figure


def as_text(name: str) -> str:
    """Plotly reads tags and its own %{templates} in labels; names from profiles stay text."""
    return escape(name, quote=False).replace("%{", "%&#123;")
