"""Where one device's time went, by activity and cause: along the run, and step by step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import plotly.graph_objects as go

from ..analysis.steps import Rows, StepRange, Steps, by_part, rows_in
from ..diagnosis import Diagnosis, Finding
from ..model import Floats, Ints
from ..quantities import duration, whole_percent
from .drawing import COLORS, add_note, part_name, peak_rows, point_at, step_figure

MOST_BARS = 240
PARTS = (
    *("compute", "communication", "receiving", "other communication", "waiting for peers"),
    *("transfer", "input", "idle", "evaluation", "evaluation input", "checkpoint", "compile"),
    "unmeasured",
)
# Beyond this many, a part is one filled outline: a browser is slow over hundreds of bars.
_MOST_SEPARATE_BARS = 40
_MOST_STRETCHES = 80
_VISIBLE_SHARE = 0.0005
_MOST_MARKS = 120
_NEARLY_ALL = 0.9
_CLEAR = "rgba(0,0,0,0)"


@dataclass(frozen=True)
class Split:
    """Steps, and their time by part. In each step the parts sum to its span."""

    numbers: Ints
    parts: dict[str, Floats]
    span_ms: Floats
    sees_accelerator: bool

    def rows(self, rows: Rows) -> "Split":
        parts = {part: time_ms[rows] for part, time_ms in self.parts.items()}
        return Split(self.numbers[rows], parts, self.span_ms[rows], self.sees_accelerator)

    def between(self, step_range: StepRange | None) -> "Split":
        return self if step_range is None else self.rows(rows_in(self.numbers, step_range))

    def name(self, part: str) -> str:
        return part_name(part, self.sees_accelerator)


def own_split(steps: Steps) -> Split:
    """As the device itself measured it: waiting for a late rank is communication."""
    return Split(
        steps.numbers, by_part(steps.activity_parts), steps.span_ms, steps.sees_accelerator
    )


def split_of(diagnosis: Diagnosis, device_id: int, steps: Steps) -> Split:
    """As the diagnosis attributes it: waiting for a late rank has that rank's cause."""
    numbers, by_activity = diagnosis.attribution.parts(device_id, steps.model)
    if steps.overlay or not np.array_equal(numbers, steps.numbers):
        return own_split(steps)
    return Split(numbers, by_part(by_activity), steps.span_ms, steps.sees_accelerator)


def time_chart(
    split: Split, shares: Mapping[str, float], findings: Sequence[Finding] = (), height: int = 280
) -> go.Figure:
    """Of many steps, a bar is the mean of its stretch, and a marker shows a spike within it.

    `shares` go into the legend. A part that lies only in warm-up has none.
    """
    first, last = int(split.numbers.min()), int(split.numbers.max())
    width = _stretch_width(split, _MOST_STRETCHES)
    # Whole periods, or the stretches would beat against the stalls' rhythm.
    period = next((f.period for f in findings if f.period and f.period <= 2 * width), 1)
    width = width if width == 1 else -(-width // period) * period
    stretch = (split.numbers - first) // width
    counts = np.bincount(stretch)
    filled = np.flatnonzero(counts)
    means = {
        part: np.bincount(stretch, time_ms)[filled] / counts[filled]
        for part, time_ms in split.parts.items()
    }
    starts = first + filled * width
    mean_ms = np.sum(list(means.values()), axis=0)
    titles = [
        f"Step {start:,}" if width == 1 else f"Steps {start:,}–{min(start + width - 1, last):,}"
        for start in starts.tolist()
    ]
    names = {}
    for part, time_ms in split.parts.items():
        if shares.get(part, 0) >= _VISIBLE_SHARE:
            names[part] = f"{split.name(part)} {whole_percent(shares[part])}"
        elif time_ms.sum() > _VISIBLE_SHARE * split.span_ms.sum():
            names[part] = split.name(part)
    title = "Time (ms)" if width == 1 else "Mean step (ms)"
    figure = step_figure(title, first, last, height, hovermode="x")
    drawn = Split(starts, means, mean_ms, split.sees_accelerator)
    _add_stack(figure, drawn, width, names)
    figure.add_scatter(
        x=starts + (width - 1) / 2,
        y=mean_ms,
        hovertext=_breakdowns(drawn, titles),
        hoverinfo="text",
        mode="lines",
        line={"width": 0, "color": COLORS["guide"]},
        showlegend=False,
    )
    if width > 1:
        _add_spikes(figure, split, mean_ms, starts)
    local = [
        f for f in findings if np.isin(filled, (f.steps - first) // width).mean() < _NEARLY_ALL
    ]
    mark_findings(figure, split.numbers, local)
    return figure


def steps_chart(
    split: Split, findings: Sequence[Finding] = (), highlight: int | None = None, height: int = 300
) -> go.Figure:
    """Of many steps, a bar is the longest of its stretch. Its customdata is that step."""
    first, last = int(split.numbers.min()), int(split.numbers.max())
    width = _stretch_width(split, MOST_BARS)
    stretch = (split.numbers - first) // width
    longest_ms = np.full(stretch.max() + 1, -np.inf)
    np.maximum.at(longest_ms, stretch, split.span_ms)
    rows = np.flatnonzero(split.span_ms == longest_ms[stretch])
    filled, positions = np.unique(stretch[rows], return_index=True)
    shown, starts = split.rows(rows[positions]), first + filled * width

    spare = 2 * (last - first < 4)
    figure = step_figure("Time (ms)", first - spare, last + spare, height)
    if spare:
        figure.update_xaxes(tickvals=shown.numbers)
    least_ms = _VISIBLE_SHARE * shown.span_ms.max()
    names = {p: split.name(p) for p, time_ms in shown.parts.items() if time_ms.max() > least_ms}
    _add_stack(figure, Split(starts, shown.parts, shown.span_ms, True), width, names)
    # Clear bars of full height take the clicks, so that a short step is as easy to hit as a long.
    figure.add_bar(
        x=starts + (width - 1) / 2,
        y=np.full(len(starts), shown.span_ms.max()),
        base=0,
        width=width,
        customdata=[[number] for number in shown.numbers.tolist()],
        hovertext=_breakdowns(shown, [f"Step {number:,}" for number in shown.numbers.tolist()]),
        hoverinfo="text",
        hoverlabel={"bgcolor": COLORS["guide"]},
        marker={"color": _CLEAR, "line": {"width": 0}},
        showlegend=False,
    )
    mark_findings(figure, split.numbers, findings)
    if highlight is not None and (split.numbers == highlight).any():
        top_ms = float(split.span_ms[split.numbers == highlight][0])
        point_at(figure, highlight, top_ms, f"Step {highlight:,}", ax=0, ay=-20)
        figure.update_yaxes(range=[0, 1.2 * float(shown.span_ms.max())])
    return figure


def mark_findings(figure: go.Figure, numbers: Ints, findings: Sequence[Finding]) -> None:
    """In grey and outside the scale, so that it cannot pass for data. All steps need no mark."""
    bands, ticks = [], np.zeros(len(numbers), dtype=bool)
    for finding in findings:
        flags = np.isin(numbers, finding.steps)
        if not flags.any() or flags.mean() > _NEARLY_ALL:
            continue
        first, last = numbers[flags].min(), numbers[flags].max()
        if flags.sum() > max(_NEARLY_ALL * ((numbers >= first) & (numbers <= last)).sum(), 3):
            bands.append(f"M{first - 0.5},0V1H{last + 0.5}V0Z")
        else:
            ticks |= flags
    rows = peak_rows(ticks.astype(float), _MOST_MARKS) if ticks.sum() > _MOST_MARKS else ticks
    marks = [f"M{number},1V1.03" for number in numbers[rows][ticks[rows]].tolist()]
    shape = {"type": "path", "yref": "paper", "layer": "below"}
    if bands:
        figure.add_shape(
            **shape, path="".join(bands), fillcolor="rgba(138,143,152,0.18)", line={"width": 0}
        )
    if marks:
        figure.add_shape(**shape, path="".join(marks), line={"color": COLORS["guide"], "width": 2})
    if bands or marks:
        how = " and ".join(["shading"] * bool(bands) + ["ticks"] * bool(marks))
        add_note(figure, f"Grey {how}: a finding's steps")


def _stretch_width(split: Split, most: int) -> int:
    return 1 if len(split.numbers) <= most else -(-int(np.ptp(split.numbers) + 1) // most)


def _add_stack(figure: go.Figure, split: Split, width: int, names: dict[str, str]) -> None:
    """`split.numbers` are where the bars begin."""
    starts = split.numbers
    separate = len(starts) <= _MOST_SEPARATE_BARS
    # Each bar's four corners, so that steps which were not recorded stay blank.
    edges = np.column_stack([starts, starts, starts + width, starts + width]).ravel() - 0.5
    corners = np.tile([0.0, 1.0, 1.0, 0.0], len(starts))
    needed = np.ones(len(edges), dtype=bool)
    needed[3:-1:4] = needed[4::4] = np.diff(starts) != width
    top_ms = np.zeros(len(starts))
    for position, part in enumerate(part for part in PARTS if part in names):
        top_ms = top_ms + split.parts[part]
        if separate:
            figure.add_bar(
                x=starts + (width - 1) / 2,
                y=split.parts[part],
                width=0.85 * width,
                name=names[part],
                marker={"color": COLORS[part], "line": {"width": 0}},
                hoverinfo="skip",
            )
        else:
            figure.add_scatter(
                x=edges[needed],
                y=(np.repeat(top_ms, 4) * corners)[needed].astype(np.float32),
                name=names[part],
                mode="none",
                fill="tonexty" if position else "tozeroy",
                fillcolor=COLORS[part],
                line={"simplify": False},
                hoverinfo="skip",
            )


def _add_spikes(figure: go.Figure, split: Split, mean_ms: Floats, bars: Ints) -> None:
    """Steps that a mean hides: above every bar and other stretches' longest, yet in a usual bar."""
    highest_ms, rows = float(mean_ms.max()), peak_rows(split.span_ms, len(mean_ms))
    rows = rows[split.span_ms[rows] > max(highest_ms, 2 * float(np.median(split.span_ms[rows])))]
    own_bars = np.searchsorted(bars, split.numbers[rows], "right") - 1
    rows = rows[mean_ms[own_bars] < 2 * np.median(mean_ms)]
    if len(rows):
        spikes = split.rows(rows)
        figure.add_scatter(
            x=spikes.numbers,
            y=np.full(len(rows), 1.08 * highest_ms),
            name="One step above the scale",
            mode="markers",
            marker={"color": COLORS["guide"], "symbol": "triangle-up", "size": 8},
            cliponaxis=False,
            hovertext=_breakdowns(spikes, [f"Step {n:,}" for n in spikes.numbers.tolist()]),
            hoverinfo="text",
        )


def _breakdowns(split: Split, titles: Sequence[str]) -> list[str]:
    parts = [(split.name(p), split.parts[p].tolist()) for p in PARTS if p in split.parts]
    return [
        f"<b>{title}: {duration(span_ms)}</b>"
        + "".join(
            f"<br>{name} {duration(ms[row])}" for name, ms in parts if ms[row] > span_ms / 200
        )
        for row, (title, span_ms) in enumerate(zip(titles, split.span_ms.tolist(), strict=True))
    ]
