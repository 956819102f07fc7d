"""The time budget of one device, and of all devices side by side."""

from collections.abc import Mapping

import plotly.graph_objects as go

from ..analysis.figures import Timing
from ..analysis.steps import CAUSES, BudgetPart
from ..quantities import whole_percent
from ..wording import capitalized, cause_name
from .drawing import COLORS, new_figure

_PARTS: tuple[BudgetPart, ...] = (*CAUSES, "unmeasured")
_VISIBLE_SHARE = 0.0005
_MOST_DEVICES = 1024
_MOST_TICKS = 32


def budget_chart(timing: Timing) -> go.Figure:
    figure = new_figure(height=120)
    for part in _PARTS:
        share = timing.budget[part]
        if share is not None and share >= _VISIBLE_SHARE:
            name = capitalized(cause_name(part, timing.sees_accelerator))
            figure.add_bar(
                x=[share],
                y=[""],
                orientation="h",
                name=f"{name} {whole_percent(share)}",
                marker_color=COLORS[part],
                hoverinfo="name",
            )
    figure.update_xaxes(range=[0, 1], tickformat=".0%", fixedrange=True, showgrid=False)
    figure.update_yaxes(fixedrange=True)
    return figure.update_layout(showlegend=True)


def devices_chart(timings: Mapping[int, Timing], noun: str, selected: int) -> go.Figure:
    """Of more than a thousand devices, those that lose most to input."""
    timed = [device for device, timing in timings.items() if timing.wall_ms]
    worst_first = sorted(timed, key=lambda device: -(timings[device].budget["input"] or 0))
    ids = sorted(worst_first[:_MOST_DEVICES])
    sees_accelerator = any(timing.sees_accelerator for timing in timings.values())
    figure = new_figure(noun.capitalize(), "Share of wall time")
    for part in _PARTS:
        shares = [round(timings[device].budget[part] or 0.0, 4) for device in ids]
        if max(shares, default=0) >= _VISIBLE_SHARE:
            figure.add_bar(
                x=ids,
                y=shares,
                name=capitalized(cause_name(part, sees_accelerator)),
                marker={"color": COLORS[part], "line": {"width": 0}},
                hovertemplate=f"{noun.capitalize()} %{{x}}: %{{y:.1%}}",
            )
    figure.update_yaxes(range=[0, 1], tickformat=".0%", fixedrange=True)
    return with_device_axis(figure, ids, selected)


def with_device_axis(figure: go.Figure, ids: list[int], selected: int) -> go.Figure:
    """Where bars are too thin for a tick each, an arrow finds the selected device."""
    figure.update_xaxes(type="category", nticks=_MOST_TICKS, tickangle=0, showgrid=False)
    if len(ids) > _MOST_TICKS and selected in ids:
        label = f"{figure.layout.xaxis.title.text} {selected}"
        figure.add_annotation(x=ids.index(selected), y=1, yref="paper", text=label, ax=0, ay=-20)
        figure.update_layout(margin={"t": 60}, legend={"y": 1.14})
    gap = 0.6 if len(ids) <= 4 else 0.2 if len(ids) <= 128 else 0
    return figure.update_layout(bargap=gap, showlegend=True)
