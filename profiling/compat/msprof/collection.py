"""The folder that a query names: its job folders, and its cluster databases if it has any."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...readers.msprof.job import INFO, Job, read_job
from ...readers.msprof.layout import DeviceFolder, cluster_files, device_folder, matching
from ...readers.msprof.sources import Sources
from ...readers.tree import Folder, is_member, list_tree, run_folder
from .request import ExitCode, QueryError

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
    notices: list[str] = field(default_factory=list)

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
        device = device_folder(folder)
        if device is None:
            files = tuple(matching(folder, rf"{INFO}|start_info"))
        else:
            files = (*device.files, *device.context)
        return JobFolder(folder, device, Sources(files, self.notices))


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
