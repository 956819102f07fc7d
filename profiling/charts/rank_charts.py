"""Charts of all ranks: the heat map, and msprof's two views as stacked bars."""

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from ..analysis.ranks import Cluster, Grid
from ..analysis.steps import CAUSES, Cause
from ..diagnosis import Diagnosis
from ..model import Ints
from ..wording import capitalized, cause_name, device_noun
from .budget import with_device_axis
from .drawing import COLORS, as_text, new_figure

MOST_ROWS = 48
_RANKS_IN_A_GROUP = 32
_MOST_CELLS = 3600
# The colours span at least this share of a step, so that jitter does not look like a straggler.
_LEAST_SCALE = 0.2


def heat_map(
    cluster: Cluster, cause: Cause, rows: Ints, show_hosts: bool = True, selected: int | None = None
) -> go.Figure:
    """Rank × step. A cell that covers several shows the one furthest from its stage's median.

    Transparent markers lie over the cells, as a heat map itself reports no clicks. Their
    customdata is [device, step]. The row of the `selected` device is outlined.
    """
    time_ms = cluster.part(cause)
    groups = _row_groups(cluster, rows)
    width = -(-len(cluster.numbers) // min(_MOST_CELLS // len(groups), 200))
    oddness = _oddness(cluster, time_ms)
    padding = -len(cluster.numbers) % width
    oddness = np.pad(oddness, ((0, 0), (0, padding)), constant_values=-2)
    picked_rows, picked_columns = [], []
    for group in groups:
        cells = oddness[group].reshape(len(group), -1, width).transpose(1, 0, 2)
        best = cells.reshape(len(cells), -1).argmax(axis=1)
        picked_rows.append(group[best // width])
        picked_columns.append(np.arange(len(cells)) * width + best % width)
    device_rows, columns = np.array(picked_rows), np.array(picked_columns)
    cell_ms = time_ms[device_rows, columns]
    places = cluster.numbers[::width]
    known = ~np.isnan(cell_ms)
    low_ms = float(cell_ms[known].min()) if known.any() else 0.0
    least_ms = low_ms + _LEAST_SCALE * float(np.nanmedian(cluster.span_ms))

    noun = device_noun(cluster.devices).capitalize()
    figure = new_figure("Step", height=min(max(26 * len(groups), 120), 620) + 80)
    red, green, blue = hex_to_rgb(COLORS[cause])
    figure.add_heatmap(
        x=places,
        z=cell_ms,
        zmin=low_ms,
        zmax=float(cell_ms[known].max(initial=least_ms)),
        colorscale=[[0, f"rgba({red},{green},{blue},0.06)"], [1, COLORS[cause]]],
        colorbar={"title": {"text": "ms"}, "thickness": 12, "outlinewidth": 0},
        ygap=1,
        xgap=int(len(places) <= 60),
        hoverinfo="skip",
    )
    figure.add_scatter(
        x=np.broadcast_to(places, known.shape)[known],
        y=np.nonzero(known)[0],
        customdata=np.column_stack(
            [cluster.ids[device_rows[known]], cluster.numbers[columns[known]]]
        ).tolist(),
        text=[f"{value:.3g}" if value < 1000 else f"{value:,.0f}" for value in cell_ms[known]],
        mode="markers",
        marker={"color": "rgba(0,0,0,0)", "size": 2},
        hovertemplate=noun + " %{customdata[0]}, step %{customdata[1]}: %{text} ms<extra></extra>",
    )
    stages = [cluster.devices[group[0]].facts.stage for group in groups]
    for position in range(1, len(groups)):
        if stages[position] != stages[position - 1]:
            figure.add_hline(y=position - 0.5, line={"color": COLORS["guide"], "width": 3})
    for position, group in enumerate(groups):
        if selected in cluster.ids[group]:
            outline = {"color": COLORS["guide"], "width": 2, "dash": "dot"}
            figure.add_hrect(y0=position - 0.5, y1=position + 0.5, line=outline)
    figure.update_yaxes(
        tickvals=np.arange(len(groups)),
        ticktext=[_row_label(cluster, group, show_hosts) for group in groups],
        range=[len(groups) - 0.5, -0.5],
        showgrid=False,
        fixedrange=True,
    )
    half = max(float(np.diff(places).min()) if len(places) > 1 else 1, 1) / 2
    figure.update_xaxes(
        range=[places[0] - half, places[-1] + half],
        tickformat=",d",
        dtick=1 if len(places) < 12 and width == 1 else None,
        showgrid=False,
    )
    return figure.update_layout(showlegend=False, margin={"t": 10}, hoverdistance=-1)


def one_step_chart(cluster: Cluster, number: int, rows: Ints, selected: int) -> go.Figure:
    """All ranks in one step, stage by stage."""
    noun = device_noun(cluster.devices).capitalize()
    rows = np.concatenate(_by_stage(cluster, rows))
    single = cluster.taking(rows, cluster.numbers == number)
    sees_accelerator = any(steps.sees_accelerator for steps in single.steps)
    parts: dict[str, Grid] = {
        cause: np.nan_to_num(single.part(cause)[:, 0]) for cause in CAUSES if cause in single.causes
    }
    parts["unmeasured"] = np.nan_to_num(single.span_ms[:, 0]) - sum(parts.values())
    figure = new_figure(noun, "Time (ms)", height=320)
    for cause, time_ms in parts.items():
        if time_ms.max() > 1e-4 * np.nanmax(single.span_ms, initial=0):
            figure.add_bar(
                x=single.ids.tolist(),
                y=time_ms,
                name=capitalized(cause_name(cause, sees_accelerator)),
                marker={"color": COLORS[cause], "line": {"width": 0}},
                hovertemplate=noun + " %{x}: %{y:.3~r} ms",
            )
    if len(single.stage_rows) > 1:
        for stage, own in single.stage_rows.items():
            figure.add_vline(x=own[0] - 0.5, line={"color": COLORS["guide"], "width": 1})
            figure.add_annotation(
                x=own.mean(), y=1, yref="paper", text=f"Stage {stage}", showarrow=False
            )
        figure.update_yaxes(range=[0, 1.12 * float(np.nanmax(single.span_ms, initial=0))])
    return with_device_axis(figure, single.ids.tolist(), selected)


def telling_step(cluster: Cluster, diagnosis: Diagnosis) -> int:
    """The longest step of the top finding, or after warm-up: the first is often the longest."""
    telling = np.ones(len(cluster.numbers), dtype=bool)
    lockstep, top = diagnosis.lockstep, diagnosis.top
    for numbers in (lockstep.numbers if lockstep else None, top.steps if top else None):
        if numbers is not None and (among := telling & np.isin(cluster.numbers, numbers)).any():
            telling = among
    return int(cluster.numbers[telling][np.nanmax(cluster.span_ms[:, telling], axis=0).argmax()])


def rank_groups(cluster: Cluster) -> dict[str, Ints]:
    """Sets of rows to look at closely: all, each stage, and stretches that fit the heat map."""
    everyone, noun = np.arange(len(cluster.devices)), device_noun(cluster.devices)
    groups = {"all": everyone}
    if len(cluster.stage_rows) > 1:
        groups |= {f"stage {stage}": rows for stage, rows in cluster.stage_rows.items()}
    for rows in np.split(everyone, range(_RANKS_IN_A_GROUP, len(everyone), _RANKS_IN_A_GROUP)):
        groups[f"{noun}s {cluster.ids[rows[0]]}–{cluster.ids[rows[-1]]}"] = rows
    return groups


def _by_stage(cluster: Cluster, rows: Ints) -> list[Ints]:
    stages = (np.intersect1d(own, rows) for own in cluster.stage_rows.values())
    return [stage for stage in stages if len(stage)]


def _row_groups(cluster: Cluster, rows: Ints) -> list[Ints]:
    """A row per rank, or of too many, per host or few hosts. No row spans two stages."""
    size = -(-len(rows) // MOST_ROWS)
    groups: list[Ints] = []
    for stage in _by_stage(cluster, rows):
        by_host: dict[str | None, list[int]] = {}
        for row in stage.tolist():
            by_host.setdefault(cluster.devices[row].facts.host, []).append(row)
        ordered = np.concatenate(list(by_host.values()))
        per_host = max(len(own) for own in by_host.values())
        stride = -(-size // per_host) * per_host if size > 1 and per_host <= 4 * size else size
        groups += [ordered[start : start + stride] for start in range(0, len(ordered), stride)]
    return groups


def _oddness(cluster: Cluster, time_ms: Grid) -> Grid:
    oddness = np.full_like(time_ms, -1)
    for rows in cluster.stage_rows.values():
        known = time_ms[rows][~np.isnan(time_ms[rows])]
        if len(known):
            oddness[rows] = np.nan_to_num(np.abs(time_ms[rows] - np.median(known)), nan=-1)
    return oddness


def _row_label(cluster: Cluster, group: Ints, show_hosts: bool) -> str:
    first, ids = cluster.devices[group[0]], cluster.ids[group]
    hosts = {cluster.devices[row].facts.host for row in group}
    several_hosts = len({device.facts.host for device in cluster.devices}) > 1
    noun = device_noun(cluster.devices)
    words = [f"{noun} {ids[0]}" if len(ids) == 1 else f"{noun}s {ids.min()}–{ids.max()}"]
    if show_hosts and several_hosts and len(hosts) == 1 and first.facts.host:
        words.insert(0, as_text(first.facts.host))
    if len(cluster.stage_rows) > 1 and first.facts.stage is not None:
        words.insert(0, f"stage {first.facts.stage}")
    return " · ".join(words)
