"""Charts of all ranks: the heat map, and their time side by side as bars and as a table."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from ..analysis.accelerator import accelerator_ms
from ..analysis.ranks import Cluster, Grid, align
from ..analysis.steps import CAUSES, Cause, by_part, median, rows_where
from ..diagnosis import Diagnosis, Finding
from ..model import Floats, Ints
from ..wording import device_noun
from .drawing import COLORS, as_text, part_name, plain_figure, point_at
from .export import without_unknown_columns
from .time_charts import PARTS, Split

MOST_ROWS = 32
_RANKS_IN_A_GROUP = 32
_MOST_CELLS = 2000
_MOST_COLUMNS = 120
_MOST_BARS = 96
_MOST_SINGLED_OUT = 8
_MOST_TICKS = 32
_LONGEST_HOST = 32
_CHARACTER_PX = 6.6

# The colours span at least this share of a step, so that jitter does not look like a straggler.
_LEAST_SCALE = 0.2

COLUMN_HELP = {
    "Busy (%)": "The time in which its accelerator had work, waiting in a collective included.",
    "Step (ms)": "The mean step, with the gap before it.",
    "Receiving (%)": "Waiting to receive from another stage, where compute does not hide it.",
    "Host work (ms)": "Per step, the loop's own work outside the model and the loader.",
    "In collectives (ms)": "Per step. A straggler spends least here, since it waits for nobody.",
    "Waiting for peers (%)": "Time beyond that of the rank which waited least in the step.",
    "Less communication (ms)": "A step less the communication that compute does not hide. msprof "
    "calls this stage time; MindSpore and msprof-analyze mean other times by that name.",
    "Total communication (ms)": "Per step, including what compute hides.",
    "Communication interval (ms)": "Per step, the time between one collective and the next.",
}


def cluster_of_run(whole: Diagnosis, lesser_model: int | None) -> Cluster | None:
    """Of all steps. Without the wait for peers taken out, a straggler would look like the rest."""
    cluster, team = align(whole.run.devices, lesser_model), whole.lockstep
    if cluster is None or lesser_model is not None or team is None or team.meeting is None:
        return cluster
    cause = team.meeting[1]
    if cause in ("communication", "unmeasured"):
        return cluster
    waited_ms = np.zeros(len(cluster.source))
    waited_ms[team.cluster.rows] = team.slack_ms
    return replace(cluster, hidden_wait=(cause, waited_ms))


def after_warm_up(cluster: Cluster, diagnosis: Diagnosis, lesser_model: int | None) -> Cluster:
    attribution = diagnosis.attribution
    is_warm_up = attribution.is_main & ~diagnosis.after_warm_up
    running = ~np.isin(cluster.numbers, attribution.steps.numbers[is_warm_up])
    if lesser_model is not None or running.all() or not running.any():
        return cluster
    return cluster.taking(columns=rows_where(running))


def heat_map(
    cluster: Cluster,
    cause: Cause,
    rows: Ints,
    show_hosts: bool = True,
    selected: int | None = None,
    at_fault: Collection[int] = (),
) -> go.Figure:
    """Rank × step. A cell that covers several shows the one furthest from its stage's median.

    Transparent markers lie over the cells, as a heat map itself reports no clicks. Their
    customdata is [device, step]. The row of the `selected` device is outlined. Among thousands,
    those `at_fault` still get a row each.
    """
    time_ms = cluster.part(cause)
    groups = _row_groups(cluster, rows, _singled_out(cluster, rows, at_fault, selected))
    width = -(-len(cluster.numbers) // min(_MOST_CELLS // len(groups), _MOST_COLUMNS))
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
    firsts = cluster.numbers[::width]
    lasts = np.append(cluster.numbers[width - 1 : -1 : width], cluster.numbers[-1])
    places = (firsts + lasts) / 2
    known = ~np.isnan(cell_ms)
    low_ms = float(cell_ms[known].min()) if known.any() else 0.0
    least_ms = low_ms + _LEAST_SCALE * _median_of_known(cluster.span_ms)

    noun = device_noun(cluster.devices).capitalize()
    labels = [_row_label(cluster, group, show_hosts, at_fault) for group in groups]
    figure = plain_figure(
        {
            "title": "Step",
            "range": [firsts[0] - 0.5, lasts[-1] + 0.5],
            "tickformat": ",d",
            "dtick": 1 if len(places) < 12 and width == 1 else None,
            "showgrid": False,
        },
        {
            "tickvals": np.arange(len(groups)),
            "ticktext": [as_text(label) for label in labels],
            "range": [len(groups) - 0.5, -0.5],
            "showgrid": False,
        },
        min(max(26 * len(groups), 100), 520) + 58,
        margin={
            "l": 16 + _CHARACTER_PX * max(map(len, labels)),
            "r": 90,
            "t": 10,
            "b": 48,
            "pad": 0,
        },
        showlegend=False,
        hoverdistance=-1,
    )
    red, green, blue = hex_to_rgb(COLORS[cause])
    # A cell lies over exactly the steps that it covers, and steps that are missing stay blank.
    edges = np.union1d(firsts - 0.5, lasts + 0.5)
    drawn_ms = np.full((len(groups), len(edges) - 1), np.nan, dtype=np.float32)
    drawn_ms[:, np.searchsorted(edges, firsts - 0.5)] = cell_ms
    figure.add_heatmap(
        x=edges,
        z=drawn_ms,
        zmin=low_ms,
        zmax=float(cell_ms[known].max(initial=least_ms)),
        colorscale=[[0, f"rgba({red},{green},{blue},0.06)"], [1, COLORS[cause]]],
        colorbar={"title": {"text": "ms"}, "thickness": 12, "outlinewidth": 0, "len": 1, "x": 1},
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
    for position, group in enumerate(groups):
        across = {"xref": "paper", "x0": 0, "x1": 1, "y0": position - 0.5}
        if position and stages[position] != stages[position - 1]:
            line = {"color": COLORS["guide"], "width": 3}
            figure.add_shape(type="line", **across, y1=position - 0.5, line=line)
        if selected in cluster.ids[group]:
            line = {"color": COLORS["guide"], "width": 2, "dash": "dot"}
            figure.add_shape(type="rect", **across, y1=position + 0.5, line=line)
    return figure


def own_parts(cluster: Cluster) -> dict[str, Grid]:
    """Each device's steps by part, as it measured them itself."""
    parts = {p: cluster.of(ms) for p, ms in by_part(cluster.source.activity_parts).items()}
    for cause in CAUSES:
        if cause in parts:
            parts[cause][~cluster.sees(cause)] = np.nan
    if cluster.hidden_wait is not None:
        cause, waited_ms = cluster.hidden_wait
        parts["waiting for peers"] = cluster.of(waited_ms)
        parts[cause] -= parts["waiting for peers"]
    receive_ms = cluster.known("receive_ms")
    if "communication" in parts and receive_ms.any():
        communication_ms = parts.pop("communication")
        parts["receiving"] = np.minimum(receive_ms, communication_ms)
        parts["other communication"] = communication_ms - parts["receiving"]
    if "unmeasured" in parts and np.nansum(parts["unmeasured"]) < 1e-3 * np.nansum(cluster.span_ms):
        del parts["unmeasured"]
    return {part: parts[part] for part in PARTS if part in parts}


def mean_parts(cluster: Cluster) -> dict[str, Floats]:
    """Each device's mean step by part. Unknown where a device has none of these steps."""
    return {part: mean_per_device(time_ms) for part, time_ms in own_parts(cluster).items()}


def split_of_device(cluster: Cluster, device_id: int) -> Split | None:
    """One row of the cluster, in the colours of the others."""
    alone = cluster.taking(rows_where(cluster.ids == device_id))
    if not alone.devices or (alone.rows < 0).all():
        return None
    alone = alone.taking(columns=rows_where(alone.rows[0] >= 0))
    parts = {
        p: np.where(np.isnan(ms[0]), np.float64(0), ms[0]) for p, ms in own_parts(alone).items()
    }
    return Split(alone.numbers, parts, alone.span_ms[0].astype(np.float64), sees_accelerator(alone))


def sees_accelerator(cluster: Cluster) -> bool:
    return cluster.source.sees_accelerator


def ranks_chart(
    cluster: Cluster, rows: Ints, selected: int, at_fault: Collection[int] = ()
) -> go.Figure:
    """Mean steps side by side, stage by stage. Of very many ranks, each stretch's most unusual."""
    noun, parts = device_noun(cluster.devices).capitalize(), mean_parts(cluster)
    apart = _singled_out(cluster, rows, at_fault, selected)
    oddness = sum(_oddness(cluster, time_ms[:, None])[:, 0] for time_ms in parts.values())
    stages, size = [], -(-len(rows) // _MOST_BARS)
    for stage in _by_stage(cluster, rows):
        stretches = np.split(stage, range(size, len(stage), size))
        oddest = [own[np.argmax(np.take(oddness, own))] for own in stretches]
        stages.append(np.union1d(oddest, np.intersect1d(stage, apart)))
    rows = np.concatenate(stages)
    ids = cluster.ids[rows].tolist()
    highest_ms = float(np.nansum([time_ms[rows] for time_ms in parts.values()], axis=0).max())
    figure = plain_figure(
        {
            "title": noun,
            "type": "category",
            "nticks": _MOST_TICKS // (1 + (size > 1)),
            "tickangle": 0,
            "showgrid": False,
        },
        {"title": "Time (ms)", "range": [0, 1.2 * highest_ms]},
        300,
        bargap=0.6 if len(ids) <= 4 else 0.2,
    )
    for part, time_ms in parts.items():
        if np.nansum(time_ms[rows]) > 1e-4 * highest_ms:
            figure.add_bar(
                x=ids,
                y=time_ms[rows],
                name=part_name(part, sees_accelerator(cluster)),
                marker={"color": COLORS[part], "line": {"width": 0}},
                hovertemplate=noun + " %{x}: %{y:.3~r} ms",
            )
    start = 0
    for stage in stages if len(stages) > 1 else ():
        name = f"Stage {cluster.devices[stage[0]].facts.stage}"
        middle = start + (len(stage) - 1) / 2
        figure.add_annotation(x=middle, y=1, yref="paper", text=name, showarrow=False)
        if start:
            line, x = {"color": COLORS["guide"], "width": 1}, start - 0.5
            figure.add_shape(type="line", x0=x, x1=x, yref="paper", y0=0, y1=1, line=line)
        start += len(stage)
    if len(ids) > _MOST_TICKS and selected in ids:
        label = f"{noun} {selected}"
        point_at(figure, ids.index(selected), highest_ms, label, ax=0, ay=-18)
    return figure


def ranks_table(
    cluster: Cluster, at_fault: Collection[int] = (), show_hosts: bool = True
) -> pd.DataFrame:
    """Over the cluster's steps, with msprof's columns where the run has them. Culprits go first."""
    facts, parts = [device.facts for device in cluster.devices], mean_parts(cluster)
    span_ms, seen = mean_per_device(cluster.span_ms), sees_accelerator(cluster)
    columns: dict[str, Any] = {
        device_noun(cluster.devices).capitalize(): cluster.ids,
        "Host": [own.host if show_hosts else None for own in facts],
        "Stage": [own.stage for own in facts],
        "Steps": (~np.isnan(cluster.span_ms)).sum(axis=1),
        "Step (ms)": span_ms,
    }
    if cluster.source.column("idle_ms") is not None:
        work_ms, idle_ms = map(mean_per_device, map(cluster.of, accelerator_ms(cluster.source)))
        measured_ms = np.where(work_ms + idle_ms > 0, work_ms + idle_ms, np.nan)
        columns["Busy (%)"] = 100 * work_ms / measured_ms
    shares = {part: 100 * ms / np.where(span_ms > 0, span_ms, np.nan) for part, ms in parts.items()}
    columns |= {f"{part_name(part, seen)} (%)": share for part, share in shares.items()}
    for name, label in (("host_ms", "Host work (ms)"), ("collective_ms", "In collectives (ms)")):
        if not seen and cluster.source.column(name) is not None:
            columns[label] = mean_per_device(cluster.column(name))
    modes = {own.parallel_mode for own in facts}
    if "pipeline" in modes or "receiving" in parts:
        busy_ms = cluster.column("duration_ms") - cluster.column("communication_ms")
        columns["Less communication (ms)"] = mean_per_device(busy_ms)
    elif "data" in modes:
        for name, label in (
            ("total", "Total communication"),
            ("interval", "Communication interval"),
        ):
            columns[f"{label} (ms)"] = mean_per_device(cluster.column(f"communication_{name}_ms"))
    order = np.argsort(~np.isin(cluster.ids, list(at_fault)), kind="stable")
    return without_unknown_columns(pd.DataFrame(columns).iloc[order])


def losses_in(diagnosis: Diagnosis, lesser_model: int | None) -> list[Finding]:
    """Of that model, or without one, of the training loop."""
    if lesser_model is None:
        return [finding for finding in diagnosis.losses if finding.is_main_model]
    return [finding for finding in diagnosis.losses if finding.model == lesser_model]


def culprits(diagnosis: Diagnosis, lesser_model: int | None = None) -> list[int]:
    """The devices that a finding blames, unless it blames them all."""
    findings = [] if diagnosis.tentative else losses_in(diagnosis, lesser_model)
    blamed = [f.devices for f in findings if len(f.devices) < len(diagnosis.timings)]
    return list(dict.fromkeys(id_ for devices in blamed for id_ in devices))


def telling_step(cluster: Cluster, diagnosis: Diagnosis) -> int:
    """The longest step of the top finding, or after warm-up: the first is often the longest."""
    telling = np.ones(len(cluster.numbers), dtype=bool)
    lockstep, top = diagnosis.lockstep, diagnosis.top
    for numbers in (lockstep.numbers if lockstep else None, top.steps if top else None):
        if numbers is not None and (among := telling & np.isin(cluster.numbers, numbers)).any():
            telling = among
    longest_ms = np.fmax.reduce(cluster.span_ms, axis=0)
    return int(cluster.numbers[np.where(telling, longest_ms, -np.inf).argmax()])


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


def mean_per_device(time_ms: Grid) -> Floats:
    total_ms: Floats = time_ms.sum(axis=1, dtype=np.float64)
    counts = np.full(len(time_ms), time_ms.shape[1])
    if np.isnan(total_ms).any():
        total_ms = np.nansum(time_ms, axis=1, dtype=np.float64)
        counts = (~np.isnan(time_ms)).sum(axis=1)
    return total_ms / np.where(counts > 0, counts, np.nan)


def _singled_out(
    cluster: Cluster, rows: Ints, at_fault: Collection[int], selected: int | None
) -> Ints:
    wanted = [*list(at_fault)[:_MOST_SINGLED_OUT], *([] if selected is None else [selected])]
    return rows[np.isin(cluster.ids[rows], wanted)]


def _row_groups(cluster: Cluster, rows: Ints, apart: Ints) -> list[Ints]:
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
        if size > 1:
            groups += [np.array([row]) for row in np.intersect1d(stage, apart)]
        for start in range(0, len(ordered), stride):
            group = ordered[start : start + stride]
            group = group[~np.isin(group, apart)] if size > 1 else group
            groups += [group] * bool(len(group))
    return groups


def _oddness(cluster: Cluster, time_ms: Any) -> Grid:
    """The distance from the stage's median, or -1 for an unknown time."""
    oddness: Grid = np.empty_like(time_ms)
    for rows in cluster.stage_rows.values():
        own_ms = time_ms[rows]
        own_ms -= _median_of_known(own_ms)
        oddness[rows] = np.fmax(np.abs(own_ms, out=own_ms), -1, out=own_ms)
    return oddness


def _median_of_known(time_ms: Grid) -> float:
    unknown = np.isnan(time_ms)
    return median(time_ms[~unknown] if unknown.any() else time_ms.ravel())


def _row_label(cluster: Cluster, group: Ints, show_hosts: bool, at_fault: Collection[int]) -> str:
    first, ids = cluster.devices[group[0]], cluster.ids[group]
    hosts = {cluster.devices[row].facts.host for row in group}
    several_hosts = cluster.devices[0].facts.host != cluster.devices[-1].facts.host
    noun = device_noun(cluster.devices)
    words = [f"{noun} {ids[0]}" if len(ids) == 1 else f"{noun}s {ids.min()}–{ids.max()}"]
    if show_hosts and several_hosts and len(hosts) == 1 and first.facts.host:
        words.insert(0, first.facts.host[-_LONGEST_HOST:])
    if len(cluster.stage_rows) > 1 and first.facts.stage is not None:
        words.insert(0, f"stage {first.facts.stage}")
    return "▲ " * (len(ids) == 1 and ids[0] in at_fault) + " · ".join(words)
