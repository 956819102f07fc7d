"""Finds the runs under a path, without reading them."""

import re
from collections import defaultdict
from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import ProfileError
from ..notices import Notice
from .contract import Part
from .registry import READERS
from .tree import File, Folder, is_inside_capture, is_within, list_tree, printable, run_folder

LOOKED_FOR = (
    "MindSpore profiler files (minddata_*, device_queue_profiling_*, step_trace_raw_*), "
    "msprof PROF_* folders, *_ascend_pt folders, PyTorch traces (.json or .json.gz) "
    "and Stallscope recordings"
)


@dataclass(frozen=True, kw_only=True)
class RunSource:
    """A run that was found and not yet read."""

    name: str
    path: Path
    parts: tuple[Part, ...]
    notes_file: File | None = None  # the optional run.json

    @property
    def formats(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(READERS[part.reader].FORMAT for part in self.parts))

    def __repr__(self) -> str:
        return f"RunSource({self.name!r}, {' + '.join(self.formats)})"


def checked_path(path: str | Path) -> Path:
    """The resolved path. Raises ProfileError for a URL or a path that does not exist."""
    if path == "":  # an unset shell variable must not stand for the working directory
        raise ProfileError("The path is empty. For the working directory, give a dot.")
    # Path() folds "s3://bucket" into "s3:/bucket".
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", str(path)):
        raise ProfileError(
            f"{path}: only local paths can be read. Copy the run to this machine, or mount it."
        )
    try:
        return Path(path).expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        looked_for = f" Looked for {LOOKED_FOR}." if isinstance(error, FileNotFoundError) else ""
        raise ProfileError(f"{path}: cannot be opened ({reason}).{looked_for}") from error


def discover(
    path: str | Path,
    *,
    confined_to: tuple[Path, ...] = (),
    probes: MutableMapping[str, Any] | None = None,
) -> tuple[list[RunSource], list[Notice]]:
    """The runs under a folder, or the run that a file belongs to, and notices on the search."""
    target = checked_path(path)
    root = _root_for(target, confined_to)
    tree, notices = list_tree(root, confined_to=confined_to, probes=probes, one_run=target != root)
    folders = {folder.path: folder for folder in tree.walk()}

    parts_by_run: dict[Path, list[tuple[Path, Part]]] = defaultdict(list)
    for folder, part in _claim_parts(folders):
        home = run_folder(folder.path)
        parts_by_run[home if home.is_relative_to(root) else root].append((folder.path, part))

    sources = [
        RunSource(
            name=printable(_name(location, root)),
            path=location if location.is_dir() else home,
            parts=tuple(parts),
            notes_file=folders[home].file("run.json"),
        )
        for home, found in parts_by_run.items()
        for location, parts in _split_repeats(home, found)
    ]
    if target != root:
        sources = [_apart(target, source, notices) for source in _narrowed_to(target, sources)]
    return sorted(sources, key=lambda source: source.name), notices


def _root_for(target: Path, confined_to: tuple[Path, ...]) -> Path:
    if not target.is_dir():
        return run_folder(target.parent)
    home = run_folder(target)
    may_look_around = not confined_to or is_within(home, confined_to)
    return home if is_inside_capture(target) and may_look_around else target


def _claim_parts(folders: dict[Path, Folder]) -> list[tuple[Folder, Part]]:
    found = []
    for reader in READERS.values():
        for folder in folders.values():
            for part in reader.find_parts(folder):
                found.append((folder, part))
                for file in part.files:
                    folders[file.path.parent].files.pop(file.name.lower(), None)
    return found


def _split_repeats(home: Path, found: list[tuple[Path, Part]]) -> list[tuple[Path, list[Part]]]:
    """Siblings form one run, unless a device repeats in what is no further profiler cycle."""
    siblings: dict[Path, list[Part]] = defaultdict(list)
    for anchor, part in found:
        inside = anchor.relative_to(home).parts
        siblings[home / inside[0] if inside else part.files[0].path].append(part)

    runs: list[tuple[Path, list[Part], dict[tuple[str, int], str | None]]] = []
    for sibling in sorted(siblings, key=lambda path: (siblings[path][0].started, path)):
        for parts in _without_repeats(siblings[sibling]):
            run = next((run for run in runs if all(_fits(p, run[2]) for p in parts)), None)
            if run is None:
                taken = any(sibling == other[0] for other in runs)
                run = (parts[0].files[0].path if taken else sibling, [], {})
                runs.append(run)
            run[1].extend(parts)
            run[2].update(
                {(p.reader, p.device_id): p.worker for p in parts if p.device_id is not None}
            )
    if len(runs) == 1:
        return [(home, runs[0][1])]
    return [(location, parts) for location, parts, _ in runs]


def _without_repeats(parts: list[Part]) -> list[list[Part]]:
    """One sibling's parts together, or one by one if a device repeats among them."""
    workers: dict[tuple[str, int], str | None] = {}
    for part in parts:
        if not _fits(part, workers):
            return [[part] for part in sorted(parts, key=lambda part: part.started)]
        if part.device_id is not None:
            workers[part.reader, part.device_id] = part.worker
    return [parts]


def _fits(part: Part, workers: dict[tuple[str, int], str | None]) -> bool:
    if part.device_id is None or (part.reader, part.device_id) not in workers:
        return True
    return part.worker is not None and workers[part.reader, part.device_id] == part.worker


def _name(location: Path, root: Path) -> str:
    if location == root:
        return run_folder(root).name or root.name or str(root)
    return location.relative_to(root).as_posix()


def _narrowed_to(target: Path, sources: list[RunSource]) -> list[RunSource]:
    """A file stands for its whole run, and a profiler's subfolder for the parts in it."""
    holders = []
    for source in sources:
        inside = tuple(
            part
            for part in source.parts
            if any(file.path.is_relative_to(target) for file in part.files)
        )
        if inside:
            holders.append(replace(source, parts=inside) if target.is_dir() else source)
    return holders or sources


def _apart(target: Path, source: RunSource, notices: list[Notice]) -> RunSource:
    """before.json without the after.json beside it: only their folder ties such traces together."""
    loose = [
        part
        for part in source.parts
        if part.hints == {"rank": None} and ".pt.trace." not in part.files[0].name.lower()
    ]
    named = next((part for part in loose if part.files[0].path == target), None)
    if named is None or all(part.device_id == named.device_id for part in loose):
        return source
    notices.append(
        Notice(
            "search", "This trace has no rank and is read alone. Its folder opens those beside it."
        )
    )
    own = (replace(part, device_id=0) for part in loose if part.device_id == named.device_id)
    return replace(source, name=printable(target.name), parts=tuple(own))
