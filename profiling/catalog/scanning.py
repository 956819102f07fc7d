"""Discovery that remembers what it learnt of each file, so that a rescan opens none."""

import os
from collections import Counter, UserDict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..readers.discovery import RunSource, discover
from ..readers.tree import printable
from . import disk
from .archives import SUFFIX
from .identity import digest, reading_code_digest


class _Probes(UserDict[str, Any]):
    """Takes over an earlier answer when it is asked for, so that stale ones fall away."""

    def __init__(self, earlier: dict[str, Any]) -> None:
        super().__init__()
        self._earlier = earlier

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str) and key in self._earlier:
            self.data.setdefault(key, self._earlier[key])
        return key in self.data

    def lasting(self) -> dict[str, Any]:
        """Without answers on unreadable files: a change of permissions does not change a key."""
        return {
            key: answer
            for key, answer in self.data.items()
            if key in self._earlier or os.access(key.split(":", 3)[-1], os.R_OK)
        }


def scan(path: Path, confined_to: tuple[Path, ...] = ()) -> tuple[list[RunSource], list[str]]:
    key = digest("probes", str(path), reading_code_digest())
    earlier = disk.read_result(key) or {}
    probes = _Probes(earlier)
    sources, notices = discover(path, confined_to=confined_to, probes=probes)
    if (lasting := probes.lasting()).keys() != earlier.keys():
        disk.write_result(key, lasting)
    return sources, notices if sources else notices + _unopened_archives(path)


def _unopened_archives(folder: Path) -> list[str]:
    try:
        names = sorted(path.name for path in folder.iterdir() if SUFFIX.search(path.name))
    except OSError:
        return []
    return [f"{printable(name)}: an archive opens only if you name it." for name in names[:1]]


def with_unique_names(found: Sequence[tuple[Path, RunSource]]) -> list[RunSource]:
    """Each run once, though roots overlap. Equal names gain the folders that tell them apart."""
    distinct: dict[Path, tuple[Path, RunSource]] = {}
    for root, source in found:
        distinct.setdefault(source.parts[0].files[0].path, (root, source))
    sources = [source for _, source in distinct.values()]
    above = [
        list((root.parent if source.name == root.name and source.path == root else root).parts[1:])
        for root, source in distinct.values()
    ]
    names = [source.name for source in sources]
    while True:
        uses = Counter(names)
        clashing = [i for i, name in enumerate(names) if uses[name] > 1 and above[i]]
        if not clashing:
            break
        for index in clashing:
            names[index] = f"{printable(above[index].pop())}/{names[index]}"
    renamed = [replace(source, name=name) for source, name in zip(sources, names, strict=True)]
    return sorted(renamed, key=lambda source: source.name)
