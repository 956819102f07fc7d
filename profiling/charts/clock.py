"""A time axis for charts that cover many minutes of steps."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import plotly.graph_objects as go

from ..analysis.steps import Steps
from ..diagnosis import thresholds
from ..diagnosis.incidents import first_step_time
from ..model import Device, Floats, Outline
from .drawing import NOTE_SHIFT_PX

_MOST_TICKS = 7
_TICKS_APART_MINUTES = (2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080, 43_200)
_LINE_PX = 14


@dataclass(frozen=True)
class Clock:
    numbers: Floats  # of steps
    ends_s: Floats  # Unix time if `is_dated`, and else since the first step
    is_dated: bool


def clock_of(device: Device, steps: Steps) -> Clock | None:
    """None for a short run."""
    paused_ms = steps.known("paused_ms")
    ends_s = np.cumsum(steps.span_ms if paused_ms is None else steps.span_ms + paused_ms) / 1000
    if not len(steps) or 1000 * ends_s[-1] < thresholds.LONG_RUN_MS:
        return None
    began_at = first_step_time(device)
    ends_s += began_at.timestamp() if began_at else 0
    return Clock(steps.numbers.astype(np.float64), ends_s, is_dated=began_at is not None)


def clock_of_outline(outline: Outline) -> Clock:
    minutes = outline.minutes
    began_s = minutes["end_unix_s"].iloc[0] - minutes["span_ms"].iloc[0] / 1000
    ends_s = np.append(began_s, minutes["end_unix_s"])
    return Clock(np.append(0.0, minutes["last_step"]), ends_s, is_dated=True)


def add_time_axis(figure: go.Figure, clock: Clock | None) -> go.Figure:
    """The axis still counts steps, so that a drag picks them. Its ticks lie at round times."""
    axis = figure.layout.xaxis
    if clock is None or axis.title.text != "Step" or axis.range is None:
        return figure
    first_s, last_s = np.interp(axis.range, clock.numbers, clock.ends_s).tolist()
    if 1000 * (last_s - first_s) < thresholds.LONG_RUN_MS:
        return figure
    fitting = (m for m in _TICKS_APART_MINUTES if last_s - first_s <= 60 * m * _MOST_TICKS)
    apart_s = 60 * next(fitting, _TICKS_APART_MINUTES[-1])
    times_s = np.arange(-(-first_s // apart_s) * apart_s, last_s, apart_s)
    numbers = np.interp(times_s, clock.ends_s, clock.numbers).round().astype(np.int64).tolist()
    labels = _dates(times_s) if clock.is_dated else list(map(_elapsed, times_s))
    figure.update_xaxes(
        title_text="Time (UTC) and step" if clock.is_dated else "Time and step",
        tickvals=numbers,
        ticktext=[f"{label}<br>{n:,}" for label, n in zip(labels, numbers, strict=True)],
    )
    figure.update_annotations(yshift=NOTE_SHIFT_PX - _LINE_PX, selector={"yshift": NOTE_SHIFT_PX})
    figure.layout.margin.b += _LINE_PX
    return figure


def _dates(times_s: Floats) -> list[str]:
    """The day stands where it changes."""
    labels, day = [], None
    for time in (datetime.fromtimestamp(time_s, UTC) for time_s in times_s):
        labels.append(f"{time:%H:%M}" if time.date() == day else f"{time.day} {time:%b %H:%M}")
        day = time.date()
    return labels


def _elapsed(time_s: float) -> str:
    return "{}:{:02d} h".format(*divmod(round(time_s / 60), 60))
