"""What shows only when the timelines of a run are seen together."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from ...model import Device, Floats, Ints
from ...notices import Notice
from ...quantities import counted, id_ranges
from ..contract import Reading
from ..intervals import NS_PER_MS, Intervals
from .loop import Timeline

# A collective's ends lie this much closer together than its starts.
_END_SPREAD_SHARE, _END_SPREAD_SHARE_IN_FEW_STEPS = 0.1, 0.01
# A kernel that hides less waiting than this share of a step may as well be compute.
_LEAST_WAIT_SHARE = 0.02
_FEWEST_STEPS_TO_ALIGN_CLOCKS = 3
_KERNEL_NAME_CHARACTERS = 200


def kernel_evidence(
    timeline: Timeline, kernels: Ints, number: Ints, step_start_ns: Ints, step_end_ns: Ints
) -> pd.DataFrame | None:
    """For each step and each kind of compute kernel: its time, and its first and last run."""
    name, start_ns, end_ns = kernels[:, np.argsort(kernels[1], kind="stable")]
    ends_ns = np.sort(end_ns)
    shared = start_ns[1:] < ends_ns[:-1]
    from_ns, until_ns = start_ns[1:][shared], ends_ns[:-1][shared]
    beside_others = Intervals(np.maximum(from_ns, np.append(from_ns[:1], until_ns[:-1])), until_ns)
    row = np.searchsorted(step_start_ns, start_ns, side="right") - 1
    runs = np.flatnonzero((row >= 0) & (start_ns < step_end_ns[row]))
    if not len(runs):
        return None
    runs = runs[np.lexsort((name[runs], row[runs]))]
    borders = np.flatnonzero((np.diff(row[runs]) != 0) | (np.diff(name[runs]) != 0)) + 1
    first, last = runs[np.append(0, borders)], runs[np.append(borders, 0) - 1]
    length_ns = end_ns - start_ns
    alone_ns = length_ns - beside_others.overlap_ns(start_ns, end_ns)
    kinds, kind = np.unique(name[first], return_inverse=True)
    texts = [timeline.host.names[at][:_KERNEL_NAME_CHARACTERS] for at in kinds]
    return pd.DataFrame(
        {
            "device": 0,
            "iteration": number[row[first]],
            "kernel": pd.Categorical(texts).take(kind),
            "step_end_ns": step_end_ns[row[first]] + timeline.base_ns,
            "alone_ns": np.add.reduceat(alone_ns[runs], np.append(0, borders)),
            "first_end_ns": end_ns[first] + timeline.base_ns,
            "first_length_ns": length_ns[first],
            "last_end_ns": end_ns[last] + timeline.base_ns,
            "last_length_ns": length_ns[last],
        }
    )


def reconcile(readings: list[Reading]) -> list[Reading]:
    """The evidence's `device` column must hold the ids of its reading's devices."""
    readings = _with_evaluation_traces_joined(readings)
    return _with_fetching_rank_named(_with_collectives_by_behaviour(readings))


def _with_collectives_by_behaviour(readings: list[Reading]) -> list[Reading]:
    """Names cannot all be listed. A kernel that begins apart and ends together waits for peers."""
    tables = {at: r.evidence for at, r in enumerate(readings) if r.evidence is not None}
    if len({device.id for at in tables for device in readings[at].devices}) < 2:
        return readings
    evidence = pd.concat(tables.values(), ignore_index=True)
    steps = [
        d.iterations for at in tables for d in readings[at].devices if d.iterations is not None
    ]
    step_ms = float(np.median(np.concatenate([own["duration_ms"] for own in steps])))
    names = _collective_kernels(evidence, step_ms * NS_PER_MS)
    if not names:
        return readings
    text = (
        f"{counted(len(names), 'kernel')} began at different times on the ranks and ended "
        "together, and so counted as communication: "
        f"{', '.join(name.removeprefix('void ').split('<')[0][:80] for name in names[:3])}."
    )
    readings = list(readings)
    for at, table in tables.items():
        waits = table[table["kernel"].isin(names)]
        devices = tuple(
            _as_communication(device, waits[waits["device"] == device.id])
            for device in readings[at].devices
        )
        notices = (*readings[at].notices, Notice("inferred", text))
        readings[at] = replace(readings[at], devices=devices, notices=notices)
    return readings


def _collective_kernels(evidence: pd.DataFrame, step_ns: float) -> list[str]:
    device, devices = pd.factorize(evidence["device"])
    step, steps = pd.factorize(evidence["iteration"])
    kernel, kernels = pd.factorize(evidence["kernel"])
    origin_ns = evidence["step_end_ns"].min()

    def grid(values: Ints, rows: Ints | slice = slice(None)) -> Floats:
        cells = np.full((len(steps), len(devices)), np.nan)
        cells[step[rows], device[rows]] = values[rows]
        return cells

    def spread(cells: Floats) -> Floats:
        """Among the ranks that run the kernel, in the steps that all of them have."""
        cells = cells[:, ~np.isnan(cells).all(axis=0)]
        spreads: Floats = np.ptp(cells[~np.isnan(cells).any(axis=1)], axis=1)
        return spreads

    # Hosts' clocks differ, but by a constant, and ranks in lockstep end their steps together.
    step_ends = grid((evidence["step_end_ns"] - origin_ns).to_numpy())
    step_ends = step_ends[~np.isnan(step_ends).any(axis=1)]
    clocks = [np.zeros(len(devices))]
    if len(step_ends) >= _FEWEST_STEPS_TO_ALIGN_CLOCKS:
        clocks.append(np.median(step_ends - step_ends[:, :1], axis=0))
    alone_ns = evidence["alone_ns"].to_numpy()
    compute_ns = np.bincount(device, alone_ns)
    runs = [
        (
            (evidence[f"{run}_end_ns"] - origin_ns).to_numpy(),
            evidence[f"{run}_length_ns"].to_numpy(),
        )
        for run in ("first", "last")
    ]

    def is_collective(rows: Ints) -> bool:
        ranks = np.unique(device[rows])
        own_ns = np.bincount(device[rows], alone_ns[rows], len(devices))[ranks]
        # The rank that comes last hardly waits, so the kernel cannot be most of its work.
        if (2 * own_ns > compute_ns[ranks]).all() or len(ranks) < 2:
            return False
        if not (spread(grid(alone_ns, rows)) > _LEAST_WAIT_SHARE * step_ns).any():
            return False
        return any(
            _end_together(spread(grid(end_ns, rows) - clock), spread(grid(length_ns, rows)))
            for end_ns, length_ns in runs
            for clock in clocks
        )

    longest_ns = np.zeros(len(kernels))
    np.maximum.at(longest_ns, kernel, alone_ns)
    candidates = np.flatnonzero(longest_ns > _LEAST_WAIT_SHARE * step_ns).tolist()
    return [str(kernels[at]) for at in candidates if is_collective(np.flatnonzero(kernel == at))]


def _end_together(end_spread_ns: Floats, length_spread_ns: Floats) -> bool:
    """In a step or two that can be chance, so these must show it far more clearly."""
    share = _END_SPREAD_SHARE if len(end_spread_ns) > 2 else _END_SPREAD_SHARE_IN_FEW_STEPS
    return bool(end_spread_ns.sum() < share * length_spread_ns.sum())


def _as_communication(device: Device, waits: pd.DataFrame) -> Device:
    steps = device.iterations
    if steps is None or waits.empty:
        return device
    alone_ns = waits.groupby("iteration")["alone_ns"].sum().reindex(steps["iteration"]).fillna(0)
    moved_ms = np.minimum(alone_ns.to_numpy() / NS_PER_MS, steps["compute_ms"])
    steps = steps.assign(
        compute_ms=steps["compute_ms"] - moved_ms,
        communication_ms=steps["communication_ms"] + moved_ms,
    )
    return replace(device, iterations=steps)


def _with_fetching_rank_named(readings: list[Reading]) -> list[Reading]:
    """Accelerate's dispatcher and Megatron fetch on one rank, and send the batch to its peers."""
    ranks = [device for r in readings for device in r.devices if device.facts.rank is not None]
    fetching = sorted({device.id for device in ranks if device.fetches is not None})
    if not fetching:
        return readings
    who = f"rank {fetching[0]}" if len(fetching) == 1 else f"ranks {id_ranges(fetching)}"
    because = f"it fetches nothing itself, and probably gets its batches from {who}"
    fed = {device.id for device in ranks if device.iterations is not None} - set(fetching)

    def named(device: Device) -> Device:
        if device.id not in fed:
            return device
        return replace(device, facts=replace(device.facts, wait_unknown_because=because))

    return [replace(r, devices=tuple(map(named, r.devices))) for r in readings]


def _with_evaluation_traces_joined(readings: list[Reading]) -> list[Reading]:
    """Lightning writes its validation batches to a trace of their own. They are no steps."""
    training: dict[int, int] = {}
    evaluation: dict[int, list[int]] = defaultdict(list)
    for at, reading in enumerate(readings):
        if len(reading.devices) == 1 and (device := reading.devices[0]).iterations is not None:
            fetches = device.fetches
            if fetches is not None and "evaluation" in fetches and fetches["evaluation"].all():
                evaluation[device.id].append(at)
            else:
                training[device.id] = at
    readings = list(readings)
    text = (
        "Evaluation was traced apart from training and is counted after the last step, so its "
        "share is of the time that was traced, not of the job."
    )
    for device_id in training.keys() & evaluation.keys():
        for at in evaluation[device_id]:
            main, other = readings[training[device_id]], readings[at]
            device = _with_tail(main.devices[0], other.devices[0])
            notices = (*main.notices, *other.notices, Notice("inferred", text))
            readings[training[device_id]] = replace(main, devices=(device,), notices=notices)
            readings[at] = Reading()
    return readings


def _with_tail(device: Device, evaluation: Device) -> Device:
    assert device.iterations is not None and evaluation.iterations is not None
    assert evaluation.fetches is not None and evaluation.loaders is not None
    steps, batches = device.iterations.copy(), evaluation.iterations
    last = steps.index[-1]
    end_ms = steps.loc[last].filter(["start_ms", "duration_ms", "tail_ms"]).sum()
    added = {"tail_ms": "evaluation_ms", "evaluation_ms": "evaluation_ms"}
    if device.fetches is not None:
        for name in ("wait", "evaluation_wait", "exposed_wait", "loader_start", "evaluation_start"):
            added[f"{name}_ms"] = f"{name}_ms"
        added["fetch_count"] = "fetch_count"
    for name, source in added.items():
        if source in batches and (name in steps or name != "exposed_wait_ms"):
            steps[name] = steps.get(name, 0.0) + (steps.index == last) * batches[source].sum()
    if device.fetches is None:
        return replace(device, iterations=steps)
    later = evaluation.fetches.assign(iteration=steps["iteration"].iloc[-1])
    later["start_ms"] += end_ms - later["start_ms"].iloc[0]
    earlier = device.fetches
    if "evaluation" not in earlier:
        earlier = earlier.assign(loader=0, evaluation=False)
    loaders = device.loaders
    if loaders is None:
        loaders = evaluation.loaders.copy()
        loaders.loc[0, "workers"] = 0 if device.facts.uses_worker_processes is False else None
    fetches = pd.concat([earlier, later], ignore_index=True)
    return replace(device, iterations=steps, fetches=fetches, loaders=loaders)
