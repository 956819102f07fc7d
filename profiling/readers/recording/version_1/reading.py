"""One rank's loaders, as one device."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ....errors import ProfileError
from ....model import Device, Facts
from ....notices import Notice
from ...contract import Part, Reading, ReadOptions
from ...intervals import Intervals
from ...mindspore.queue_traces import read_get_next_rows
from ...tree import File, printable
from .. import remarks
from ..timeline import known_columns
from .inferred_steps import Inferred, infer
from .loaders import Loader, Role, assign_roles, outside_the_loop
from .names import LOADER_NAME, ROWS_NAME
from .side_file import Kind, LoaderHeader, read_side_file

FED_BY_ANOTHER = "it takes no batch from its loader, so another rank probably fetches for it"
# These name no file, so that a run has each once and not once per rank.
_EVALUATION_ALONE = Notice(
    "inferred",
    "This looks like an evaluation loader, so the time between its epochs is left out: shares "
    "and costs are of the evaluation, not of the whole job.",
)


def read_part(part: Part, options: ReadOptions) -> Reading:
    assert part.device_id is not None
    notices: list[Notice] = []
    loaders = _read_loaders(part, notices, options)
    fed_ranks = int(part.hints.get("fed_ranks") or 1)
    if not any(len(loader.fetches) for loader in loaders):
        if fed_ranks == 1:
            raise remarks.no_step_yet(part.files[0])
        facts = replace(_facts(loaders[0]), wait_unknown_because=FED_BY_ANOTHER)
        return Reading((Device(id=part.device_id, facts=facts),))

    loaders = [loader for loader in loaders if len(loader.fetches)]
    for loader in outside_the_loop(loaders):
        loaders.remove(loader)
        text = "is read by another loader or a background thread, so its waits are left out"
        notices.append(Notice("ignored", f"{loader.name} {text}."))
    roles = assign_roles(loaders)
    main = roles[0].first
    inferred = infer(roles, fed_ranks if main.is_accelerates else 1)
    device = Device(
        id=part.device_id,
        facts=_facts(main),
        fetches=inferred.fetches.table(inferred.iteration, inferred.origin_ns),
        batches=inferred.fetches.device_queue(inferred.iteration, main.header.capacity),
        iterations=inferred.iterations,
        loaders=_loader_table(roles),
    )
    if main.is_read_in_background:
        device = _without_waits(device)
    return Reading((device,), (*notices, *_what_was_inferred(roles, inferred, fed_ranks)))


def _read_loaders(part: Part, notices: list[Notice], options: ReadOptions) -> list[Loader]:
    folders: dict[Path, list[File]] = {}
    for file in part.files:
        folders.setdefault(file.path.parent, []).append(file)
    loaders, errors = [], []
    for folder, files in folders.items():
        found: list[Notice] = []
        prefix = f"{printable(folder.name)}/" if len(folders) > 1 else ""
        try:
            loaders.append(_read_loader(printable(folder.name), files, found, options))
        except ProfileError as error:
            errors.append(f"{prefix}{error}")
        else:
            notices += [Notice(notice.code, prefix + notice) for notice in found]
    if errors and not any(len(loader.fetches) for loader in loaders):
        raise ProfileError(errors[0])
    notices += [Notice("unreadable", error) for error in errors]
    return loaders


def _read_loader(
    name: str, files: list[File], notices: list[Notice], options: ReadOptions
) -> Loader:
    file, side = files[0], files[-1]
    if file is side:
        rank = side.name.rpartition("_")[2].partition(".")[0]
        missing = Path(side.label).with_name(ROWS_NAME.format(rank=rank))
        raise ProfileError(f"{missing.as_posix()}: missing, so this recording has no steps.")
    # Rows first: events are written before their rows, so each row read has its events.
    try:
        # A loader that gave no batch is no fault.
        rows = read_get_next_rows(file, notices if file.size else [], follow=options.follow)
    finally:  # if the version is newer, that is the error to show
        header, events = read_side_file(side, notices, follow=options.follow)
    # Threads that share a loader write their rows in the order in which they finish.
    if (np.diff(rows["start"]) < 0).any():
        spans = np.column_stack([rows["start"], rows["end"]])
        order = np.unique(spans, axis=0, return_index=True)[1]
        if len(order) < len(spans):
            notices.append(remarks.lines_twice(file))
            events = np.sort(np.unique(events), order="start_ns", kind="stable")
        rows = {name: values[order] for name, values in rows.items()}
    losses = {Kind.DROPPED_STEPS: "step", Kind.DROPPED_EVENTS: "epoch or garbage-collection event"}
    for kind, noun in losses.items():
        if count := int(events["count"][events["kind"] == kind].sum()):
            notices.append(remarks.dropped(file, count, noun))
    return Loader(name, header, Intervals(rows["start"], rows["end"]), rows["level"], events)


def _what_was_inferred(roles: list[Role], inferred: Inferred, fed_ranks: int) -> list[Notice]:
    texts = [
        f"{role.first.name} counts as an evaluation loader, to judge by when it is read."
        for role in roles
        if not role.trains and role.has_gradients
    ][:3]
    if inferred.usual_fetches > fed_ranks:
        texts.append(
            f"The loop takes {inferred.usual_fetches} batches back to back before it works on "
            "them, so they count as one step."
        )
    if count := int(inferred.fetches.thrown_away.sum()):
        texts.append(
            f"The first {count:,} batches were read with no work between them, as on resuming. "
            "They count as a one-off cost, and not as steps."
        )
    alone = [_EVALUATION_ALONE] if inferred.is_evaluation_alone else []
    return alone + [Notice("inferred", text) for text in texts]


def _without_waits(device: Device) -> Device:
    steps = device.iterations
    if steps is not None:
        steps = steps.drop(columns=["wait_ms", "loader_start_ms"], errors="ignore")
    facts = replace(device.facts, wait_unknown_because=remarks.READ_IN_BACKGROUND)
    return replace(device, facts=facts, fetches=None, iterations=steps)


def _is_data_loader(header: LoaderHeader) -> bool:
    """Accelerate's wrapper hides its class, but not PyTorch's own name for a setting."""
    return header.framework == "PyTorch" or header.pin_memory is not None


def _loader_table(roles: list[Role]) -> pd.DataFrame:
    rows = []
    for id_, role in enumerate(roles):
        loader, header = role.first, role.first.header
        site = None if loader.is_accelerates else LOADER_NAME.fullmatch(loader.name)
        rows.append(
            {
                "id": id_,
                "name": loader.name if LOADER_NAME.fullmatch(loader.name) else "loader",
                "activity": "training" if role.trains else "evaluation",
                "kind": "DataLoader" if _is_data_loader(header) else None,
                "file": f"{site[1]}.py" if site else None,
                "line": int(site[2][:9]) if site else None,
                "workers": header.workers,
                "prefetch_factor": header.prefetch_factor,
                "persistent_workers": header.persistent_workers,
                "pinned_memory": header.pin_memory,
                "batch_size": header.batch_size,
            }
        )
    return known_columns(rows)


def _facts(loader: Loader) -> Facts:
    header = loader.header
    return Facts(
        framework="PyTorch" if _is_data_loader(header) else header.framework,
        trainer="Accelerate" if loader.is_accelerates else None,
        loader_kind="DataLoader" if _is_data_loader(header) else None,
        rank=header.rank,
        world_size=header.world_size,
        host=header.host,
        job_info=header.job_id,
        collected_at=header.collected_at,
        steps_inferred=True,
        uses_worker_processes=None if header.workers is None else header.workers > 0,
        workers=header.workers,
        prefetch_factor=header.prefetch_factor,
        persistent_workers=header.persistent_workers,
        pinned_memory=header.pin_memory,
        cores=header.cores,
    )
