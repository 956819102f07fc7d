"""`stallscope export`: a run for another tool."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..catalog import RunSource, find_runs, long_runs, open_run
from ..compat.mindspore_export import get_next_paths, write_get_next_file
from ..errors import ProfileError
from ..model import Device, Run
from ..notices import Notice
from ..report.trackers import Tracker, export_to_tracker
from ..wording import device_names, why_no_wait
from .common import FetchLabel, RunPath, new_command, print_notices
from .output import print_text

app = new_command()


class FileFormat(StrEnum):
    MINDSPORE = "mindspore"


@app.command()
def export(
    path: RunPath,
    to: Annotated[
        Tracker | None, typer.Option(help="Add the verdict and the report to the job's run there.")
    ] = None,
    no_source: Annotated[
        bool, typer.Option("--no-source", help="Leave the lines of source code out of the report.")
    ] = False,
    file_format: Annotated[
        FileFormat | None,
        typer.Option("--format", help="MindSpore's get-next file, one for each device."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder to write to.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    fetch_label: FetchLabel = None,
) -> None:
    """Put a run's verdict on its W&B or MLflow run, or write its waits for another tool."""
    is_to_files = to is None and file_format is not None and output is not None
    is_to_tracker = to is not None and file_format is None and output is None
    if not (is_to_files or is_to_tracker):
        raise ProfileError("Give --to wandb, --to mlflow, or --format mindspore with --output DIR.")
    run = open_run(path, fetch_label=fetch_label)
    if to is not None:
        print_notices(run.notices)
        print_text(export_to_tracker(run, to, shows_source=not no_source))
    elif output is not None:
        print_notices(notice for notice in run.notices if notice.code != "excerpt")
        _to_mindspore(path, run, output.expanduser(), force)


def _to_mindspore(path: str, run: Run, folder: Path, force: bool) -> None:
    pieces: dict[int, Iterable[Device]] = {device.id: [device] for device in run.devices}
    if run.outline is not None:
        (source,) = find_runs(path)
        pieces = {rank: _all_steps(source, rank, set(run.notices)) for rank in run.outline.ranks}
    files = get_next_paths(folder, pieces, force)
    written = {id_: file for id_, file in files.items() if write_get_next_file(file, pieces[id_])}
    if not written:
        raise ProfileError(f"{run.name} has no waits to export: {why_no_wait(run)}.")
    if left_out := [device for device in run.devices if device.id not in written]:
        print_notices([f"No file was written for {device_names(left_out)}: the wait is unknown."])
    for file in written.values():
        print_text(str(file))


def _all_steps(source: RunSource, rank: int, told: set[Notice]) -> Iterator[Device]:
    """Of a recording that is too large to read at once. A damaged rank hides no other."""
    try:
        for piece in long_runs.in_pieces(source, rank):
            print_notices(n for n in piece.notices if n.code == "damaged" and n not in told)
            told.update(piece.notices)
            yield piece.device(rank)
    except ProfileError as error:
        print_notices([f"The rest of rank {rank} is left out. {error}"])
