"""Single bars of where time went: by activity, by stage, and in a loader's workers."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ..analysis import stacks
from ..analysis.stacks import Stage
from ..analysis.workers import loader_row, timed_workers, worker_time
from ..diagnosis import Diagnosis
from ..model import Device, Ints
from ..quantities import counted, duration, whole_percent
from .drawing import COLORS, Share, part_name

_LEAST_SHARE = 0.01
# Shades of the input's colour and of compute's. The last is for all smaller stages together.
_LOADING_SHADES = ("#E69F00", "#B97500", "#F3C860", "#8A5A00", "#F8E3AE")
_STEP_SHADES = ("#0072B2", "#56B4E9", "#2A5A80", "#A6D6F2", "#8FA9BD")
_WORKER_STATES = {
    "running": "Running",
    "queued": "Queued for a core",
    "blocked": "Blocked",
    "idle": "Idle",
}


class Bar(NamedTuple):
    title: str
    total: str  # what the whole bar stands for
    shares: list[Share]


def time_bars(diagnosis: Diagnosis, device: Device) -> list[Bar]:
    """Those that this profile has the data for."""
    rows = diagnosis.attribution.model_rows(device.id)
    steps = diagnosis.attribution.steps.numbers[rows][diagnosis.after_warm_up[rows]]
    bars = (
        _process_bar(diagnosis, device),
        _loading_bar(diagnosis, device, steps),
        _step_bar(device, steps),
    )
    return [bar for bar in bars if bar is not None]


def worker_bar(device: Device, loader: int | None, steps: Ints | None) -> Bar | None:
    """None where the system does not tell."""
    workers, time = timed_workers(device, loader, steps), worker_time(device, loader, steps)
    if workers is None or time is None:
        return None
    in_loop = workers["worker"].max() < 0
    who = "the loop's own loading" if in_loop else counted(len(workers), "worker")
    if steps is not None:
        has_time_axis = device.worker_spans is not None
        who += f", in {counted(len(steps), 'step')}" if has_time_axis else ", over the whole run"
    shares = [
        Share(f"{name} {whole_percent(share)}", share, COLORS[state])
        for state, name in _WORKER_STATES.items()
        if (share := getattr(time, state)) >= _LEAST_SHARE / 2
    ]
    return Bar("Worker time", f"of {who}", shares)


def stages_table(stages: Sequence[Stage], total_ms: float) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "Stage": [stage.name for stage in stages],
            "Share (%)": [100 * stage.share for stage in stages],
            "A sample (ms)": [stage.ms_per_sample for stage in stages],
            "Time (ms)": [total_ms * stage.share for stage in stages],
        }
    )
    return table.dropna(axis="columns", how="all")


def step_stages_table(device: Device, step: int) -> pd.DataFrame | None:
    """One step's stages against their mean, those that grew most first. None without samples."""
    sampled = stacks.samples(device)
    if sampled is None or "stage" not in sampled:
        return None
    sampled = stacks.with_waits_named(device, sampled)
    in_workers, stage = sampled["worker"] >= 0, sampled["stage"]
    place = sampled["activity"].astype(object).mask(in_workers, "workers")
    time_ms, is_own = sampled["time_ms"], sampled["iteration"] == step
    if not is_own.any():
        return None
    own_ms = time_ms[is_own].groupby([place[is_own], stage[is_own]]).sum()
    mean_ms = time_ms.groupby([place, stage]).sum() / sampled["iteration"].nunique()
    columns = {"This step (ms)": own_ms, "Mean step (ms)": mean_ms[own_ms.index]}
    table = pd.DataFrame(columns)
    table = table.rename_axis(["In", "Stage"]).reset_index()
    table = table[table["This step (ms)"] >= _LEAST_SHARE * table["This step (ms)"].max()]
    table = table.assign(growth_ms=table["This step (ms)"] - table["Mean step (ms)"])
    ordered: pd.DataFrame = table.sort_values("growth_ms", ascending=False)
    return ordered.drop(columns=["growth_ms"])


def _process_bar(diagnosis: Diagnosis, device: Device) -> Bar | None:
    """In seconds, since a share is always of the steps' time."""
    if device.outside_steps is None or diagnosis.attribution.step_range is not None:
        return None
    time_ms = diagnosis.attribution.activity_ms(device.id)
    total_ms = sum(time_ms.values())
    shares = [
        Share(f"{part_name(activity, True)} {duration(ms)}", ms / total_ms, COLORS[activity])
        for activity, ms in time_ms.items()
        if ms > 0
    ]
    if not time_ms["start_up"]:
        end = "as far as it was recorded"
    else:
        end = "so far" if device.facts.ended == "running" else "from start to end"
    return Bar("The process", f"{duration(total_ms)} {end}", shares) if shares else None


def _loading_bar(diagnosis: Diagnosis, device: Device, steps: Ints) -> Bar | None:
    """A finding's own stages where there is one, so that its sentence and the bar agree."""
    waits = (f for f in diagnosis.losses if f.cause == "input" and f.device.id == device.id)
    if (finding := next(waits, None)) is not None and finding.stages:
        title = "Loading" if finding.activity == "training" else "Loading for evaluation"
        if finding.own_steps is not None and finding.step_range is None:
            title += " in the steps that wait"
        return _stage_bar(title, finding.stages, _LOADING_SHADES)
    loader = loader_row(device, None).get("id")
    sampled = stacks.loading_samples(device, loader, steps)
    stages = stacks.stages(sampled, stacks.samples_loaded(device, loader, steps))
    return _stage_bar("Loading", stages, _LOADING_SHADES)


def _step_bar(device: Device, steps: Ints) -> Bar | None:
    sampled = stacks.samples(device, steps, "training", in_workers=False)
    if sampled is None:
        return None
    sampled = sampled[sampled["place"] != "loader"]
    stages = stacks.stages(sampled, stacks.samples_trained(device, steps))
    title = "The host outside fetches" if device.facts.runs_ahead else "A step outside its fetches"
    return _stage_bar(title, stages, _STEP_SHADES)


def _stage_bar(title: str, stages: Sequence[Stage], shades: Sequence[str]) -> Bar | None:
    if not stages:
        return None
    first = stages[0]
    sample_ms = None if first.ms_per_sample is None else first.ms_per_sample / first.share
    named = [(s.name, s.share) for s in stages[: len(shades) - 1] if s.share >= _LEAST_SHARE]
    colors = list(shades[: len(named)])
    if (rest := 1 - sum(share for _, share in named)) >= _LEAST_SHARE:
        named.append(("all others", rest))
        colors.append(shades[-1])
    shares = []
    for (name, share), color in zip(named, colors, strict=True):
        amount = whole_percent(share) if sample_ms is None else duration(share * sample_ms)
        shares.append(Share(f"{name} {amount}", share, color))
    total = "by its sampled time" if sample_ms is None else f"{duration(sample_ms)} a sample"
    return Bar(title, total, shares)
