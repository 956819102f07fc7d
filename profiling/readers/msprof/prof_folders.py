"""Which files belong to which device."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ...errors import ProfileError
from ..contract import Part
from ..sqlite import Database, database_files
from ..tree import File, Folder
from .cluster_databases import CLUSTER_DATABASES, members
from .device_databases import STEP_TABLES
from .exports import OWN_TIMELINE, QUEUE_CSV, SHARED_TIMELINE, STEP_CSV
from .job_files import INFO, Job, Sources, read_keys

T = TypeVar("T")

_OWN_FILES = r"(info\.json|start_info|dev_start\.log|host_start\.log)(\.\d+)?"
_OWN_DATABASES = ("step_trace.db", "trace.db", "hwts-rec.db", "data_preprocess.db", "parallel.db")
_EXPORT = "|".join((STEP_CSV, QUEUE_CSV, SHARED_TIMELINE))
_EXPORT_FOLDER = "mindstudio_profiler_output"
_DEVICE_FOLDER = re.compile(r"device_([0-9]{1,9})", re.I)
_FRAMEWORK_FOLDER = re.compile(r"(?P<worker>.+?)(_\d+)?_ascend_(?P<kind>pt|ms)", re.I)


@dataclass(frozen=True)
class DeviceFolder:
    folder: Folder
    number: int

    @cached_property
    def files(self) -> tuple[File, ...]:
        """Its own files, info.json first."""
        folder = self.folder
        small = sorted(matching(folder, _OWN_FILES), key=lambda file: file.name[0] not in "iI")
        databases = [f for name in _OWN_DATABASES for f in database_files(folder, f"sqlite/{name}")]
        return (*small, *databases, *matching(folder.folders.get("timeline"), OWN_TIMELINE))

    @property
    def context(self) -> tuple[File, ...]:
        """The files that it shares with the other devices of its process and of its cluster."""
        process = self.folder.parent
        if process is None:
            return ()
        return (
            *database_files(process, "host/sqlite/ge_info.db"),
            *matching(process.folders.get(_EXPORT_FOLDER), _EXPORT),
            *(cluster_files(process.parent) if process.parent else ()),
        )

    @property
    def rank(self) -> int | None:
        """None also where the devices of one process claim one rank: it tells none of them."""
        rank = _stated_rank(self.folder)
        siblings = device_folders(self.folder.parent) if self.folder.parent else []
        others = (other.folder for other in siblings if other.folder is not self.folder)
        return None if any(_stated_rank(other) == rank for other in others) else rank


def device_folder(folder: Folder) -> DeviceFolder | None:
    if named := _DEVICE_FOLDER.fullmatch(folder.name):
        found = DeviceFolder(folder, int(named[1]))
        # info.json nearly always spares the look at the rest, which a cluster needs several times.
        has_files = f"info.json.{found.number}" in folder.files or found.files
        return found if has_files else None
    for file in matching(folder, r"info\.json\.[0-9]{1,9}"):
        return DeviceFolder(folder, int(file.name.rpartition(".")[2]))
    return None


def device_folders(process: Folder) -> list[DeviceFolder]:
    return [found for child in process.folders.values() if (found := device_folder(child))]


def cluster_files(root: Folder) -> tuple[File, ...]:
    return tuple(f for name in CLUSTER_DATABASES for f in database_files(root, f"sqlite/{name}"))


def matching(folder: Folder | None, pattern: str) -> list[File]:
    if folder is None or not folder.files:
        return []
    fits = re.compile(pattern, re.I).fullmatch
    return [file for file in folder.files.values() if fits(file.name)]


def find_parts(folder: Folder) -> list[Part]:
    # A process's devices are taken together, as each one's rank depends on the others' files.
    devices = [d for d in device_folders(folder) if _DEVICE_FOLDER.fullmatch(d.folder.name)]
    if (own := device_folder(folder)) is not None:
        devices.append(own)
    parts = [part for device in devices for part in _device_parts(device)]
    return parts + _parts_of_absent_ranks(folder) + _parts_of_lone_exports(folder)


def _device_parts(device: DeviceFolder) -> list[Part]:
    process = device.folder.parent
    framework = process and _FRAMEWORK_FOLDER.fullmatch(process.path.parent.name)
    # A framework's own profile has the steps; its raw PROF_* folder would only add empty devices.
    if framework and not _holds_steps(device):
        return []
    stamp = process and re.search(r"_([0-9]{17})_", process.name)
    rank = device.rank
    if rank is None and framework:
        rank = _framework_rank(process and process.parent)
    part = Part(
        reader="msprof",
        files=device.files,
        context=device.context,
        device_id=device.number if rank is None else rank,
        worker=framework["worker"] if framework else None,
        started=int(stamp[1]) if stamp else 0,
        hints={
            "device_number": device.number,
            "rank": rank,
            "dir_name": "/".join(device.folder.path.parts[-2:]),
            "framework_folder": framework["kind"].lower() if framework else None,
            "sees_host_folder": process is not None,
        },
    )
    return [part]


def _parts_of_absent_ranks(root: Folder) -> list[Part]:
    """Ranks that are only in the cluster databases."""
    ranks_files = database_files(root, "sqlite/cluster_rank.db")
    if not ranks_files:
        return []
    devices = [device for child in root.folders.values() for device in device_folders(child)]
    present = {device.number if (rank := device.rank) is None else rank for device in devices}
    absent = [id_ for id_ in _probe(root, ranks_files, _member_ids) if id_ not in present]
    if present and not absent:
        return []
    # Left unclaimed, since the ranks that have folders may fall back on them.
    others = tuple(file for file in cluster_files(root) if file not in ranks_files)
    hints = {"absent_ids": ",".join(map(str, absent))}
    return [Part(reader="msprof", files=ranks_files, context=others, hints=hints)]


def _parts_of_lone_exports(folder: Folder) -> list[Part]:
    """Exports that were copied without their device folders."""
    exports = matching(folder, _EXPORT)
    if not exports or any(_FRAMEWORK_FOLDER.fullmatch(name) for name in folder.path.parts[-3:]):
        return []
    process = folder.parent if folder.name.lower() == _EXPORT_FOLDER else None
    # By name, since the files of a device folder may have been claimed by now.
    if process and any(_DEVICE_FOLDER.fullmatch(name) for name in process.folders):
        return []
    return [Part(reader="msprof", files=tuple(exports))]


def _framework_rank(capture: Folder | None) -> int | None:
    """The rank that the framework's own export goes by, so that the two make one device."""
    for file in matching(capture, r"profiler_info_[0-9]{1,9}\.json"):
        return int(file.path.stem.rpartition("_")[2])
    return None


def _holds_steps(device: DeviceFolder) -> bool:
    folder = device.folder
    files = database_files(folder, "sqlite/step_trace.db")
    if files and files[0].size and _probe(folder, files, _may_have_graph_steps):
        return True
    return bool(matching(folder.folders.get("timeline"), OWN_TIMELINE))


def _stated_rank(folder: Folder) -> int | None:
    files = matching(folder, INFO)
    return folder.probe(files[0], _rank_in_info) if files else None


def _rank_in_info(file: File) -> int | None:
    try:
        return Job(read_keys(file, []), {}).rank
    except ProfileError:
        return None  # reading the part gives the notice


def _probe(folder: Folder, files: tuple[File, ...], look: Callable[..., T]) -> T:
    """A probe is remembered by one file, and a database's side files change without it."""
    if not any(file.size for file in files[1:]):
        return folder.probe(files[0], look)
    for file in files:
        file.fetched()
    return look(*files)


def _member_ids(*files: File) -> list[int]:
    return [member.id for member in members(Sources(files, []))]


def _may_have_graph_steps(*files: File) -> bool:
    """True also for a damaged database, so that reading it names the damage."""

    def has_rows(database: Database) -> bool:
        table = STEP_TABLES[0]
        return database.has_table(table) and bool(database.rows(f"SELECT 1 FROM {table} LIMIT 1"))

    sources = Sources(files, [])
    return bool(sources.ask(files[0].name, has_rows) or sources.notices)
