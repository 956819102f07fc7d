"""What a query is asked about: its arguments, the folder that it names, and the cluster in it.

A cluster's tables are those that msprof imported, or else derived from its ranks' folders.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import ProfileError
from ...notices import Notice
from ...quantities import id_ranges
from ...readers.arrays import Columns, row_count, select, stack
from ...readers.msprof import cluster_databases as imported
from ...readers.msprof import device_databases
from ...readers.msprof.cluster_databases import Member, ParallelTable
from ...readers.msprof.job_files import INFO, Job, Sources, monotonic_shift_us, read_job
from ...readers.msprof.prof_folders import DeviceFolder, cluster_files, device_folder, matching
from ...readers.msprof.step_marks import NO_MODEL
from ...readers.sqlite import Database
from ...readers.tree import File, Folder, is_member, list_tree, run_folder

ALL = -1
MISSING = "N/A"


class ExitCode(IntEnum):
    NO_DATA = 0  # msprof says so in its status line, and succeeds
    ARGUMENT = 1
    PATH = 2
    NOT_A_CLUSTER = 11
    DATABASE = 12


class QueryError(ProfileError):
    def __init__(self, code: ExitCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Request:
    """None is an omitted argument, which is not the same as ALL."""

    id: int | None = None
    model_id: int | None = None
    iteration_id: int | None = None


def bad_argument(flag: str, value: int | None, expected: str) -> QueryError:
    given = "it was not given" if value is None else f"got {value}"
    return QueryError(ExitCode.ARGUMENT, f"'{flag}' should be {expected}; {given}.")


def check_ranges(request: Request) -> None:
    """For the arguments that a query has no more exact message about, even those it ignores."""
    for flag, value, lowest in (
        ("--id", request.id, ALL),
        ("--model-id", request.model_id, 0),
        ("--iteration-id", request.iteration_id, 1),
    ):
        if value not in (None, ALL):
            at_least(flag, value, lowest)


def at_least(flag: str, value: int | None, lowest: int) -> int:
    if value is None or value < lowest:
        raise bad_argument(flag, value, f"an integer from {lowest}")
    return value


_MOST_LISTED = 50


@dataclass(frozen=True, eq=False)
class JobFolder:
    """A device_N or host folder."""

    folder: Folder
    device: DeviceFolder | None
    sources: Sources

    @cached_property
    def job(self) -> Job:
        return read_job(self.sources)

    @property
    def dir_name(self) -> str:
        return "/".join(self.folder.path.parts[-2:])


@dataclass(frozen=True, eq=False)
class Collection:
    root: Folder
    notices: list[Notice] = field(default_factory=list)

    @cached_property
    def imported(self) -> Sources:
        return Sources(cluster_files(self.root), self.notices)

    @cached_property
    def job_folders(self) -> list[JobFolder]:
        return [self._job_folder(folder) for folder in _job_folders(self.root, depth=2)]

    @property
    def is_cluster(self) -> bool:
        """Imported as one, or the parent of several processes."""
        processes = {entry.folder.path.parent for entry in self.job_folders}
        return bool(self.imported.files) or len(processes) > 1

    def _job_folder(self, folder: Folder) -> JobFolder:
        return JobFolder(folder, device_folder(folder), Sources(_job_files(folder), self.notices))


def queried_files(folder: Folder) -> tuple[File, ...]:
    """What a query may open in this folder, and so has to be fetched from a bucket."""
    return (*cluster_files(folder), *_job_files(folder))


def _job_files(folder: Folder) -> tuple[File, ...]:
    device = device_folder(folder)
    if device is None:
        return tuple(matching(folder, rf"{INFO}|start_info"))
    return (*device.files, *device.context)


def open_collection(path: Path) -> Collection:
    """`path` is a job folder, a PROF_* folder, their root, its parent, or a file in it."""
    target = path if path.is_dir() else run_folder(path.parent)
    if target.name.lower() == "sqlite":
        target = target.parent
    # A device's models are in the host folder beside it.
    beside_host = is_member(target) and not target.name.lower().startswith("prof_")
    tree, notices = list_tree(target.parent if beside_host else target)
    top = next((folder for folder in tree.walk() if folder.path == target), tree)
    roots = _roots(top)
    if not roots:
        looked_for = "PROF_* folders, info.json files and sqlite/cluster_rank.db"
        message = f"{path.name}: holds no msprof data. Looked for {looked_for}."
        raise QueryError(ExitCode.PATH, " ".join([message, *notices[:5]]))
    if len(roots) > 1:
        names = [f"  {root.path.relative_to(top.path)}" for root in roots[:_MOST_LISTED]]
        heading = f"{path.name} holds {len(roots):,} collections. Pick one:"
        raise QueryError(ExitCode.PATH, "\n".join([heading, *names]))
    return Collection(roots[0], notices)


def _roots(folder: Folder) -> list[Folder]:
    if cluster_files(folder) or _job_folders(folder, depth=2):
        return [folder]
    return [root for child in folder.folders.values() for root in _roots(child)]


def _job_folders(folder: Folder, depth: int) -> list[Folder]:
    if device_folder(folder) or (folder.file("info.json") and folder.file("start_info")):
        return [folder]
    children = folder.folders.values() if depth else ()
    return [found for child in children for found in _job_folders(child, depth - 1)]


class Cluster:
    """Raises QueryError if the collection's folders are no single job."""

    def __init__(self, collection: Collection) -> None:
        self._imported = collection.imported
        self._devices = [entry for entry in collection.job_folders if entry.device is not None]
        self._by_name = {entry.dir_name: entry for entry in self._devices}
        self.members = imported.members(self._imported) or self._derived_members()

    def folder(self, member: Member) -> JobFolder | None:
        return self._by_name.get(member.dir_name) or self._by_id.get(member.id)

    def steps(self, members: Sequence[Member]) -> list[Columns | None]:
        """Each member's steps, as in its ClusterStepTrace table."""

        def read_all(database: Database) -> list[Columns | None]:
            return [imported.imported_steps(database, member) for member in members]

        found = self._imported.ask("cluster_step_trace.db", read_all) or [None] * len(members)
        return [
            steps or self._derived_steps(member)
            for steps, member in zip(found, members, strict=True)
        ]

    def parallel(self) -> ParallelTable:
        table = imported.imported_parallel(self._imported) or self._derived_parallel()
        if table is None:
            raise QueryError(
                ExitCode.DATABASE,
                "found no parallel data, neither in sqlite/cluster_parallel.db nor in the ranks' "
                "own parallel.db files.",
            )
        return table

    @cached_property
    def strategy(self) -> device_databases.Strategy | None:
        own = (device_databases.own_strategy(entry.sources) for entry in self._devices)
        first_imported = next(iter(imported.imported_strategies(self._imported).values()), None)
        return first_imported or next(filter(None, own), None)

    @cached_property
    def _by_id(self) -> dict[int, JobFolder]:
        """For folders that were renamed after the import."""
        return {_member(entry).id: entry for entry in self._devices}

    def _derived_members(self) -> list[Member]:
        members = [_member(entry) for entry in self._devices if entry.job.info]
        if not members:
            code = ExitCode.DATABASE if self._imported.files else ExitCode.NOT_A_CLUSTER
            raise QueryError(code, "found neither a ClusterRank table nor a device folder.")
        if len({member.rank is None for member in members}) > 1:
            raise QueryError(
                ExitCode.NOT_A_CLUSTER, "these folders are not one job: only some have a rank."
            )
        counts = Counter(member.id for member in members)
        if repeated := [id_ for id_, count in counts.items() if count > 1]:
            raise QueryError(
                ExitCode.NOT_A_CLUSTER,
                f"these folders are not one job: id {id_ranges(repeated)} occurs more than once.",
            )
        return sorted(members, key=lambda member: str(member.id))  # as the import stores them

    def _derived_steps(self, member: Member) -> Columns | None:
        entry = self.folder(member)
        if entry is None or (megahertz := entry.job.megahertz) is None:
            return None
        marks = (*device_databases.TRAINING_MARKS, "fp_bp_time", "data_aug_bound")
        ticks = device_databases.training_trace(entry.sources, marks)
        if ticks is None:
            return None
        ticks = select(ticks, ticks["model_id"] != NO_MODEL)
        shift_us = monotonic_shift_us(entry.sources, entry.job)
        listed = device_databases.graph_models(entry.sources) or ()
        steps = {"ge_tag": np.isin(ticks["model_id"], list(listed)).astype(np.int64), **ticks}
        for name in ("fp_start", "bp_end", "iteration_end"):
            steps[name] = np.where(ticks[name] > 0, ticks[name] / megahertz + shift_us, 0.0)
        for name in ("iteration_time", "fp_bp_time", "data_aug_bound"):
            steps[name] = ticks[name] / megahertz
        return steps

    def _derived_parallel(self) -> ParallelTable | None:
        if self.strategy is None or self.strategy.mode is None:
            return None
        tables = []
        for member in sorted(self.members, key=lambda member: member.id):
            entry = self.folder(member)
            megahertz = entry and entry.job.megahertz
            if (
                entry
                and megahertz
                and (steps := device_databases.parallel_steps(entry.sources, megahertz))
            ):
                steps["id"] = np.full(row_count(steps), member.id)
                tables.append(select(steps, steps["hccl_op_num"] > 0))
        if not any(map(row_count, tables)):
            return None
        return ParallelTable(self.strategy.mode, stack(tables))


def _member(entry: JobFolder) -> Member:
    assert entry.device is not None
    job = entry.job
    number = int(job.devices) if job.devices else entry.device.number
    return Member(job.job_info, number, job.local_time, job.rank, entry.dir_name)
