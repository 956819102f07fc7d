"""`stallscope record`: runs a command so that its DataLoaders are recorded."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import ProfileError
from ..recorder.automatic import recording_environment
from ..recorder.files import Destination
from .common import new_command

app = new_command()


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="Such as: python train.py")
    ],
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="Each start and each loader gets a subfolder here.")
    ],
    group_readable: Annotated[
        bool, typer.Option("--group-readable", help="Let your group read the recording.")
    ] = False,
) -> None:
    """Record every DataLoader of an unchanged training script, or of a torchrun job."""
    environment = recording_environment(Destination(output.expanduser().absolute(), group_readable))
    sys.stdout.flush()
    sys.stderr.flush()
    # Python ignores these two, and the command would inherit that.
    before = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        # The command takes this process's place, so signals and the exit code are its own.
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        for number, handler in before.items():
            signal.signal(number, handler)
        reason = getattr(error, "strerror", None) or error
        raise ProfileError(f"{command[0]}: cannot be started ({reason}).") from error
