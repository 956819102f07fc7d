"""Which file is whose, in each folder layout that MindSpore has used, and what job wrote it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import msgspec

from ...errors import ProfileError
from ..contract import Part
from ..text import read_json, read_text
from ..tree import File, Folder

_ID = r"(?P<id>\d{1,9})"


class Kind(Enum):
    ASCEND_GET_NEXT = rf"minddata_aicpu_{_ID}\.txt"
    GPU_GET_NEXT = rf"minddata_getnext_profiling_{_ID}\.txt"
    SINK_TRACE = rf"device_queue_profiling_{_ID}\.txt"
    ITERATOR_TRACE = rf"dataset_iterator_profiling_{_ID}\.txt"
    STEP_TRACE = rf"step_trace_raw_{_ID}_detail_time\.csv"
    CLUSTER_TIMES = (
        r"(?P<target>ascend|gpu)_cluster_analyse_(?P<mode>.+)"
        rf"_(?P<stages>\d{{1,9}})_(?P<ranks>\d{{1,9}})_{_ID}\.csv"
    )
    PIPELINE = rf"pipeline_profiling_{_ID}\.json"
    PIPELINE_CSV = rf"minddata_pipeline_raw_{_ID}\.csv"
    PIPELINE_SUMMARY = rf"minddata_pipeline_summary_{_ID}\.json"
    CPU = rf"minddata_cpu_utilization_{_ID}\.json"
    JOB_INFO = rf"profiler_info_{_ID}\.json"

    def __init__(self, pattern: str) -> None:
        self.pattern = re.compile(pattern, re.IGNORECASE | re.ASCII)


DeviceFiles = dict[Kind, File]


def identify(name: str) -> tuple[Kind, str] | None:
    """The kind of file, and its id as the name spells it."""
    for kind in Kind:
        if match := kind.pattern.fullmatch(name):
            return kind, match["id"]
    return None


def files_by_id(files: Iterable[File]) -> dict[int, DeviceFiles]:
    """Of two files with the same kind and id, the first."""
    found: dict[int, DeviceFiles] = defaultdict(dict)
    for file in files:
        if identity := identify(file.name):
            found[int(identity[1])].setdefault(identity[0], file)
    return dict(sorted(found.items()))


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


_MAX_RANK_TABLE_BYTES = 16 * 2**20


class _Device(msgspec.Struct):
    device_id: int
    rank_id: int


class _Server(msgspec.Struct):
    server_id: str
    device: list[_Device]


class _RankTable(msgspec.Struct):
    server_list: list[_Server]


@dataclass(frozen=True, kw_only=True)
class Placement:
    ranks: dict[tuple[str, int], int]  # by host folder and device number
    addresses: dict[str, str]  # by host folder, where that is not named by its address
    files: tuple[File, ...]  # that it was read from
    world_size: int | None = None
    notice: str | None = None


def place_devices(cluster: Folder, numbers: dict[str, list[int]]) -> Placement:
    """Ranks from the job's rank table if it lists every device, else in the order of the hosts."""
    job = cluster.parent or cluster
    mapping = job.file("host_ips_mapping.txt")
    addresses = job.probe(mapping, _host_addresses) if mapping else {}
    sources = (mapping,) if mapping else ()
    devices = [(host, number) for host in sorted(numbers, key=_natural) for number in numbers[host]]

    for file in job.files.values():
        if file.name.lower().endswith(".json") and file.size <= _MAX_RANK_TABLE_BYTES:
            table = {(host, number): rank for host, number, rank in job.probe(file, _rank_table)}
            keys = {device: (addresses.get(device[0], device[0]), device[1]) for device in devices}
            ranks = {device: table[key] for device, key in keys.items() if key in table}
            if len(set(ranks.values())) == len(devices):
                files = (*sources, file)
                return Placement(
                    ranks=ranks, addresses=addresses, files=files, world_size=len(table)
                )

    if len({number for _, number in devices}) == len(devices):
        ranks = {device: device[1] for device in devices}
        return Placement(ranks=ranks, addresses=addresses, files=sources)
    # Every host gets as many places as the largest, so that a lost file shifts no other rank.
    per_host = max(number for _, number in devices) + 1
    order = {host: position for position, host in enumerate(sorted(numbers, key=_natural))}
    return Placement(
        ranks={(host, number): order[host] * per_host + number for host, number in devices},
        addresses=addresses,
        files=sources,
        notice=f"{cluster.name}: no rank table lists its devices, so ranks follow host order.",
    )


def _natural(name: str) -> list[Any]:
    """Sorts 10.0.0.9 before 10.0.0.10."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def _host_addresses(file: File) -> dict[str, str]:
    """Each line holds a host's address, then the name of its folder."""
    try:
        lines = [line.split() for line in read_text(file).split("\n")]
    except ProfileError:
        return {}
    return {words[1]: words[0] for words in lines if len(words) > 1}


def _rank_table(file: File) -> list[list[Any]]:
    """[address, device number, rank] per device. The file may have any name: try each."""
    try:
        table = msgspec.convert(read_json(file), _RankTable, strict=False)
    except (ProfileError, msgspec.ValidationError):
        return []
    return [
        [server.server_id, device.device_id, device.rank_id]
        for server in table.server_list
        for device in server.device
        if 0 <= device.rank_id < 2**31
    ]


_SECTIONS = ("cann_profiler_info", "profiler_parameters", "ms_profiler_info")
_MODES = {"data_parallel": "data", "model_parallel": "model", "pipeline_parallel": "pipeline"}
_MODES |= dict.fromkeys(("auto_parallel", "semi_auto_parallel", "hybrid_parallel"), "model")


def read_job_info(file: File) -> dict[str, Any]:
    """Its settings, with the sections of recent versions flattened."""
    info = read_json(file)
    if not isinstance(info, dict):
        raise ProfileError(f"{file.label}: not as MindSpore writes it (expected an object).")
    for name in _SECTIONS:
        if isinstance(section := info.get(name), dict):
            info |= section
    return info


def facts_from_info(file: File, rank: int) -> dict[str, Any]:
    info = read_job_info(file)
    stages, ranks = _count(info.get("stage_num")), _count(info.get("rank_size"))
    facts = _parallelism(str(info.get("parallel_mode")), stages, ranks, rank)
    return facts | {"device_number": _count(info.get("device_id"))}


def facts_from_cluster_name(file: File, rank: int) -> dict[str, Any]:
    name = Kind.CLUSTER_TIMES.pattern.fullmatch(file.name)
    assert name is not None
    facts = _parallelism(name["mode"], int(name["stages"]), int(name["ranks"]), rank)
    return facts | {"accelerator": "GPU" if name["target"].lower() == "gpu" else "NPU"}


def _parallelism(mode: str, stages: int | None, ranks: int | None, rank: int) -> dict[str, Any]:
    facts = {
        "parallel_mode": _MODES.get(mode.lower().replace("-", "_")),
        "world_size": ranks or None,
    }
    if stages and stages > 1:
        # Each stage takes an equal run of consecutive ranks.
        stage = rank * stages // ranks if ranks and rank < ranks else None
        return facts | {"parallel_mode": "pipeline", "stage": stage}
    return facts


def _count(value: object) -> int | None:
    """Versions differ on whether a number is written as a string."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 10 else None
