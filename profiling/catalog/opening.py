"""Opening runs from a notebook or a command."""

from dataclasses import replace
from pathlib import Path

from ..errors import ProfileError
from ..model import Run
from ..readers.contract import ReadOptions
from ..readers.discovery import LOOKED_FOR, RunSource, checked_path
from ..readers.merge import merge_readings
from .loading import read_parts
from .scanning import scan
from .unpacking import is_archive, readable_path

_MOST_LISTED = 50


def find_runs(path: str | Path) -> list[RunSource]:
    """The runs under a folder or in an archive, by name. Pass one to `open_run` to read it."""
    return scan(readable_path(path))[0]


def open_run(path: str | Path | RunSource, *, fetch_label: str | None = None) -> Run:
    """Read one run: its folder, its parent, one file in it, or a .zip or .tar.gz.

    `fetch_label` is your own `record_function` label around get-next in a PyTorch trace. The
    tables are yours to change. Raises ProfileError unless the path holds one readable run.
    """
    sources, notices = ([path], []) if isinstance(path, RunSource) else scan(readable_path(path))
    if not sources:
        raise no_profile_error(str(path), notices)
    if len(sources) > 1:
        raise _several_runs_error(str(path), sources)
    readings = read_parts(sources[0].parts, ReadOptions(fetch_label=fetch_label))
    run = merge_readings(sources[0], readings)
    return replace(run, notices=(*notices, *run.notices))


def no_profile_error(where: str, notices: list[str]) -> ProfileError:
    return ProfileError(
        " ".join([f"{where}: no profile was found. Looked for {LOOKED_FOR}.", *notices[:5]])
    )


def _several_runs_error(where: str, sources: list[RunSource]) -> ProfileError:
    advice = "Unpack it and pick one" if is_archive(checked_path(where)) else "Pick one"
    lines = [f"{where} holds {len(sources):,} runs. {advice}:"]
    for source in sources[:_MOST_LISTED]:
        # Its folder would only give this list again.
        shares_folder = sum(other.path.is_relative_to(source.path) for other in sources) > 1
        by_file = f" (by one of its files, such as {source.parts[0].files[0].label})"
        lines.append(f"  {source.name}{by_file if shares_folder else ''}")
    if len(sources) > _MOST_LISTED:
        lines.append(f"  and {len(sources) - _MOST_LISTED:,} more")
    return ProfileError("\n".join(lines))
