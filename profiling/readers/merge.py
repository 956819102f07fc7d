"""Puts the readings of a run's parts together: profiler cycles, and formats that share a device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from ..errors import ProfileError
from ..model import TABLES, Device, Facts, Run, column
from ..quantities import id_ranges
from .contract import Part, Reading
from .discovery import RunSource
from .notes import read_notes
from .registry import READERS
from .steps import attach_fetches, ready_on_host, rows_by_order


def merge_readings(source: RunSource, readings: Sequence[Reading]) -> Run:
    """The run, from one reading per part. Raises ProfileError if no part gave a device."""
    notices = [notice for reading in readings for notice in reading.notices]
    found: dict[int, dict[str, list[tuple[Part, Device]]]] = defaultdict(lambda: defaultdict(list))
    for part, reading in sorted(zip(source.parts, readings, strict=True), key=_part_order):
        for device in reading.devices:
            found[device.id][part.reader].append((part, device))
    if not found:
        raise ProfileError(" ".join(notices[:5]) or f"{source.name}: its files hold no data.")

    devices: list[Device] = []
    repeats: list[tuple[Part, Device]] = []
    for by_reader in found.values():
        joined = [_join_cycles(cycles, repeats, notices) for cycles in by_reader.values()]
        devices.append(joined[0] if len(joined) == 1 else _join_formats(joined))
    for new_id, (part, device) in enumerate(repeats, start=max(found) + 1):
        notices.append(
            f"{part.files[0].label}: repeats steps of device {device.id} with other times, "
            f"so it is shown apart, as device {new_id}."
        )
        devices.append(replace(device, id=new_id, facts=replace(device.facts, rank=None)))
    devices.sort(key=lambda device: device.id)
    notices += _absent_ranks(devices)
    notes = read_notes(source.notes_file, notices)
    return Run(
        name=source.name, devices=tuple(devices), notices=tuple(dict.fromkeys(notices)), notes=notes
    )


def _part_order(pair: tuple[Part, Reading]) -> tuple[int, int]:
    return list(READERS).index(pair[0].reader), pair[0].started


def _join_cycles(
    cycles: list[tuple[Part, Device]], repeats: list[tuple[Part, Device]], notices: list[str]
) -> Device:
    device = cycles[0][1]
    for part, later in cycles[1:]:
        known = device.iterations
        if later.iterations is None or known is None:
            device = _join_formats([device, later])
        elif _is_copy(known, later.iterations):
            notices.append(f"{part.files[0].label}: a copy of steps already read; counted once.")
        elif later.facts.steps_inferred:
            device = _append(device, later, int(known["iteration"].max()) + 1)
        elif later.iterations["iteration"].isin(known["iteration"]).any():
            repeats.append((part, later))
        else:
            device = _append(device, later, 0)
    return device


def _is_copy(known: pd.DataFrame, later: pd.DataFrame) -> bool:
    key = ["iteration", "duration_ms"]
    return len(later[key].merge(known[key].drop_duplicates())) == len(later)


def _append(device: Device, later: Device, number_offset: int) -> Device:
    """The later cycle follows at once: the time between cycles was not recorded."""
    assert device.iterations is not None
    end_ms = (device.iterations["start_ms"] + device.iterations["duration_ms"]).max()

    def joined(first: pd.DataFrame | None, second: pd.DataFrame | None) -> pd.DataFrame | None:
        if second is None:
            return first
        second = second.assign(
            start_ms=second["start_ms"] + end_ms, iteration=second["iteration"] + number_offset
        )
        return pd.concat([first, second], ignore_index=True)

    return replace(
        device,
        facts=_join_facts([device, later]),
        iterations=joined(device.iterations, later.iterations),
        fetches=joined(device.fetches, later.fetches),
    )


def _join_formats(devices: list[Device]) -> Device:
    """Each table from the first format that has it; marked steps win over inferred ones."""
    tables = {
        name: next((t for d in devices if (t := getattr(d, name)) is not None), None)
        for name in TABLES
    }
    with_steps = [device for device in devices if device.iterations is not None]
    facts = _join_facts(devices)
    if with_steps:
        best = min(with_steps, key=lambda device: bool(device.facts.steps_inferred))
        facts = replace(
            _join_facts([best, *devices]),
            steps_inferred=best.facts.steps_inferred,
            communication_includes_update=best.facts.communication_includes_update,
        )
        steps, fetches = best.iterations, tables["fetches"]
        assert steps is not None
        batches = tables["batches"] if facts.sink_mode else None
        if column(steps, "wait_ms") is not None:
            if best.fetches is not None:
                fetches = best.fetches
                steps = _with_transfer_waits(steps, fetches, batches)
        elif fetches is not None:
            rows = _main_model_rows(steps, len(fetches))
            steps, fetches = attach_fetches(steps, fetches, batches, rows, complete=False)
        tables.update(iterations=steps, fetches=fetches)
    if tables["fetches"] is not None:
        facts = replace(facts, wait_unknown_because=None)
    return Device(id=devices[0].id, facts=facts, **tables)


def _with_transfer_waits(
    steps: pd.DataFrame, fetches: pd.DataFrame, batches: pd.DataFrame | None
) -> pd.DataFrame:
    """One format's device queue tells which of another format's waits were for the transfer."""
    if "transfer_wait_ms" in steps or (ready := ready_on_host(fetches, batches)) is None:
        return steps
    key = [name for name in ("model", "iteration") if name in steps and name in fetches]
    held = fetches[ready].groupby(key, as_index=False)[["wait_ms"]].sum()
    held_ms = steps[key].merge(held, how="left")["wait_ms"].fillna(0.0).to_numpy()
    return steps.assign(transfer_wait_ms=np.minimum(held_ms, steps["wait_ms"]))


def _main_model_rows(steps: pd.DataFrame, fetch_count: int) -> np.ndarray:
    rows = np.arange(len(steps))
    if "model" in steps:
        rows = rows[(steps["model"] == steps["model"].mode()[0]).to_numpy()]
    order = rows_by_order(len(rows), fetch_count)
    return np.where(order >= 0, rows[order], -1)


def _join_facts(devices: list[Device]) -> Facts:
    known = {
        name: value
        for device in reversed(devices)
        for name, value in asdict(device.facts).items()
        if value not in (None, ())
    }
    return Facts(**known)


def _absent_ranks(devices: list[Device]) -> list[str]:
    world_size = max((device.facts.world_size or 0 for device in devices), default=0)
    ranks = {device.facts.rank for device in devices} - {None}
    if not ranks or len(ranks) >= world_size:
        return []
    # A damaged world size must not cost memory.
    absent = [rank for rank in range(min(world_size, 2**20)) if rank not in ranks]
    which = f"rank {absent[0]} is" if len(absent) == 1 else f"ranks {id_ranges(absent)} are"
    return [f"{len(ranks)} of {world_size} ranks were captured; {which} absent."]
