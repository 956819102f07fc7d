"""A cluster's tables: as msprof imported them, or else derived from its ranks' folders."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...quantities import id_ranges
from ...readers.msprof import cluster as imported
from ...readers.msprof import databases
from ...readers.msprof.cluster import Member, ParallelTable
from ...readers.msprof.columns import NO_MODEL, row_count, select, stack
from ...readers.msprof.job import monotonic_shift_us
from ...readers.sqlite import Columns, Database
from .collection import Collection, JobFolder
from .request import ExitCode, QueryError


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
    def strategy(self) -> databases.Strategy | None:
        own = (databases.own_strategy(entry.sources) for entry in self._devices)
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
        ticks = databases.training_trace(entry.sources, also=("fp_bp_time", "data_aug_bound"))
        if ticks is None:
            return None
        ticks = select(ticks, ticks["model_id"] != NO_MODEL)
        shift_us = monotonic_shift_us(entry.sources, entry.job)
        listed = databases.graph_models(entry.sources) or ()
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
                and (steps := databases.parallel_steps(entry.sources, megahertz))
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
