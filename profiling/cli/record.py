"""`stallscope record`: runs a command so that its training loop is recorded."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import ProfileError
from ..recorder.files import DEFAULT_MOST_MB, Options
from ..recorder.launch import run_recorded
from .common import new_command

app = new_command()


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="Such as: python train.py")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="Each start gets a subfolder here.")],
    fetch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A function that makes batches, such as get_batch."),
    ] = None,
    no_source: Annotated[
        bool, typer.Option("--no-source", help="Keep no lines of your code.")
    ] = False,
    group_readable: Annotated[
        bool, typer.Option("--group-readable", help="Let your group read the recording.")
    ] = False,
    seconds: Annotated[
        float | None,
        typer.Option(metavar="N", help="Record this much of the training. The job goes on."),
    ] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Also trace a few steps with PyTorch's profiler.")
    ] = False,
    max_mb: Annotated[
        float, typer.Option(metavar="N", help="On disk, for each rank. Stacks go first.")
    ] = DEFAULT_MOST_MB,
) -> None:
    """Record where the time of an unchanged training script goes."""
    names = tuple(fetch or ())
    options = Options(output, group_readable, names, not no_source, seconds, trace, max_mb)
    try:
        run_recorded(command, options)
    except ValueError as error:
        raise ProfileError(str(error)) from error
