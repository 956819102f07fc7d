"""Distributions of times."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from ..model import Floats
from .style import COLORS, new_figure


def wait_histogram(wait_ms: Floats) -> go.Figure:
    figure = new_figure("Wait (ms)", "Fetches", height=260)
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
