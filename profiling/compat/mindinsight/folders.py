"""From `train_id` and `profile` to files, never outside the served folders."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from urllib.parse import unquote

from ...readers.tree import File, is_within, list_tree
from .errors import NO_SUCH_FOLDER, NO_SUCH_JOB, UNDECODABLE, ApiError, invalid_value


def profile_files(
    roots: Sequence[Path], train_id: str, profile: str, generation: int
) -> list[File]:
    """The folder's files, then in generation 1 those of its subfolders."""
    if not train_id or not profile:
        raise invalid_value("No profiler_dir or train_id.")
    served = tuple(Path(os.path.realpath(root)) for root in roots)
    tree, _ = list_tree(_folder(served, train_id, profile, generation), confined_to=served)
    folders = tree.walk() if generation == 1 else [tree]
    return [file for folder in folders for file in folder.files.values()]


def decoded_again(value: str) -> str | None:
    """Up to 1.5, MindInsight undid percent-quoting twice. None if the result is not UTF-8."""
    try:
        return unquote(value, errors="strict")
    except UnicodeDecodeError:
        return None


def _folder(roots: tuple[Path, ...], train_id: str, profile: str, generation: int) -> Path:
    """Clients of both generations are served: the generation only says which spelling is first."""
    again = {"train id": decoded_again(train_id), "profiler_dir": decoded_again(profile)}
    undecodable = [name for name, value in again.items() if value is None]
    spellings = [PurePath(train_id, profile)]
    if not undecodable:
        spellings.insert(generation - 1, PurePath(*map(str, again.values())))

    errors = []
    for spelling in spellings:
        try:
            return _find(roots, spelling)
        except ApiError as error:
            errors.append(error)
    if undecodable and generation == 1:
        detail = f"Unquote {undecodable[0]} error with strict mode"
        raise ApiError(UNDECODABLE, f"Url decode failed. Detail: {detail}")
    raise errors[0]


def _find(roots: tuple[Path, ...], wanted: PurePath) -> Path:
    if ".." in wanted.parts or "\0" in str(wanted):
        raise invalid_value("Invalid profiler dir")
    # Checked before anything is looked up, so that no reply tells what exists elsewhere.
    below = [(root, root / wanted) for root in roots if (root / wanted).is_relative_to(root)]
    allowed = [(root, folder) for root, folder in below if is_within(folder, roots)]
    for _, folder in allowed:
        if _is_folder(folder):
            return folder
    if len(allowed) < len(below) or (roots and not below):
        raise invalid_value("Invalid profiler dir")

    shown = allowed[0][1].relative_to(allowed[0][0]) if allowed else wanted
    if any(_is_folder(folder.parent) for _, folder in allowed):
        raise ApiError(NO_SUCH_FOLDER, f"The dir <{shown.as_posix()}> not found.")
    raise ApiError(NO_SUCH_JOB, f"Train job is not exist. Detail: {shown.parent.as_posix()}")


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises on a name that is too long
