"""Groups files by device, in each of the folder layouts that MindSpore has used."""

import re
from collections.abc import Mapping

from ..contract import Part
from ..tree import File, Folder
from .hosts import place_devices
from .names import DeviceFiles, Kind, files_by_id

_PROCESS_FOLDER = re.compile(r"(?:.*_(?P<started>\d{14,17})|.+)_ascend_ms", re.IGNORECASE)


def find_parts(folder: Folder) -> list[Part]:
    if folder.name.lower() == "cluster_profiler":
        parts = _cluster_parts(folder)
    elif _PROCESS_FOLDER.fullmatch(folder.name) or "ascend_profiler_output" in folder.folders:
        parts = _process_parts(folder)
    else:
        parts = _flat_parts(files_by_id(folder.files.values()))
    return [part for part in parts if part.files]


def _flat_parts(devices: dict[int, DeviceFiles]) -> list[Part]:
    return [_part(rank, files, {}) for rank, files in devices.items()]


def _process_parts(folder: Folder) -> list[Part]:
    """One process's files, spread over two subfolders. Its job info names its rank."""
    below = [folder.folders.get(name) for name in ("framework", "ascend_profiler_output")]
    devices = files_by_id(
        file for each in (folder, *below) if each is not None for file in each.files.values()
    )
    ranks = [rank for rank, files in devices.items() if Kind.JOB_INFO in files]
    together = {kind: file for files in devices.values() for kind, file in files.items()}
    if len(ranks) == 1 and len(together) == sum(len(files) for files in devices.values()):
        devices = {ranks[0]: together}
    name = _PROCESS_FOLDER.fullmatch(folder.name)
    started = int(name["started"] or 0) if name else 0
    return [
        _part(rank, files, {"accelerator": "NPU"}, started=started)
        for rank, files in devices.items()
    ]


def _cluster_parts(cluster: Folder) -> list[Part]:
    """A folder per host, in which ids are device numbers and so repeat from host to host."""
    hosts = {
        host.name: devices
        for host in cluster.folders.values()
        if (devices := files_by_id(file for each in host.walk() for file in each.files.values()))
    }
    placement = place_devices(cluster, {name: list(devices) for name, devices in hosts.items()})
    parts = [
        _part(
            rank,
            hosts[name][number],
            {
                "host": placement.addresses.get(name, name),
                "device_number": number,
                "world_size": placement.world_size,
                "notice": placement.notice,
            },
            context=placement.files,
        )
        for (name, number), rank in placement.ranks.items()
    ]
    return parts + _flat_parts(files_by_id(cluster.files.values()))


def _part(
    rank: int,
    files: DeviceFiles,
    hints: Mapping[str, str | int | None],
    *,
    context: tuple[File, ...] = (),
    started: int = 0,
) -> Part:
    # Other formats' readers need the job info too.
    job_info = (files[Kind.JOB_INFO],) if Kind.JOB_INFO in files else ()
    return Part(
        reader="mindspore",
        files=tuple(files[kind] for kind in Kind if kind in files and kind is not Kind.JOB_INFO),
        context=job_info + context,
        device_id=rank,
        started=started,
        hints=hints,
    )
