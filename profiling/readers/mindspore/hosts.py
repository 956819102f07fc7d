"""Gives ranks to the devices of a `cluster_profiler` folder."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from ...errors import ProfileError
from ..text import read_json, read_text
from ..tree import File, Folder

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
