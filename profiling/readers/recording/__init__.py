"""Stallscope's own recordings. docs/formats/recording.md describes every version."""

from collections import defaultdict

from ..contract import Part, Reading, ReadOptions
from ..tree import File, Folder
from . import version_1, version_2
from .json_lines import version_of
from .names import NUMBERED_FILE, SIDE_FILE, SIDE_NAME

FORMAT = "Stallscope recording"
VERSION = 6


def find_parts(folder: Folder) -> list[Part]:
    """A part per rank."""
    parts = version_1.find_parts(folder)
    claimed = {file.path for part in parts for file in part.files}
    numbered: dict[int, list[File]] = defaultdict(list)
    for name, file in folder.files.items():
        if match := NUMBERED_FILE.fullmatch(name):
            numbered[int(match["rank"])].append(file)
    for name, file in folder.files.items():
        if (match := SIDE_FILE.fullmatch(name)) and file.path not in claimed:
            rank = int(match[1])
            hints = {"could_not_write": True} if f".rank-{rank}.stopped" in folder.hidden else {}
            files = (file, *numbered.pop(rank, ()))
            parts.append(Part(reader="recording", files=files, device_id=rank, hints=hints))
    for rank, orphans in numbered.items():
        why = f"{SIDE_NAME.format(rank=rank)} is missing beside it"
        parts.append(
            Part(reader="recording", files=tuple(orphans), device_id=rank, unlisted_because=why)
        )
    return parts


def read_part(part: Part, options: ReadOptions) -> Reading:
    has_one_header = all(NUMBERED_FILE.fullmatch(file.name.lower()) for file in part.files[1:])
    if has_one_header and version_of(part.files[0]) != 1:
        return version_2.read_part(part, options)
    return version_1.read_part(part, options)
