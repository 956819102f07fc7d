"""Starts a command so that every Python in it records."""

from __future__ import annotations

import json
import math
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .files import OPTIONS_VARIABLE, Options
from .watcher import Watcher

_CAN_REPLACE_PROCESS = os.name != "nt"


def recording_environment(options: Options) -> dict[str, str]:
    """This process's environment, changed so that any Python started with it records."""
    startup = str(Path(__file__).resolve().with_name("startup"))
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        OPTIONS_VARIABLE: json.dumps({**options._asdict(), "folder": str(options.folder)}),
    }


def run_recorded(command: Sequence[str], options: Options) -> NoReturn:
    """Becomes the command, so that signals and the exit code are its own.

    Raises ValueError, with a whole message, if it cannot be started.
    """
    for name in options.fetch:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f"--fetch {name}: give a name such as get_batch or data.get_batch.")
    if options.seconds is not None and not 0 < options.seconds < math.inf:
        raise ValueError(f"--seconds {options.seconds:g}: give a number above 0.")
    if not 1 <= options.most_mb < math.inf:
        raise ValueError(f"--max-mb {options.most_mb:g}: give a number of 1 or more.")
    folder = options.folder.expanduser().absolute()
    options = options._replace(folder=folder, launch=secrets.token_hex(8))
    environment, watcher = recording_environment(options), Watcher(options)
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        if not _CAN_REPLACE_PROCESS:
            # The console gives Ctrl-C to the job too. Here, it would have the job killed.
            signal.signal(signal.SIGINT, lambda *_: None)
            code = subprocess.call(command, env=environment)
            watcher.warn_if_nothing_was_recorded()
            raise SystemExit(code)
        _replace_process(command, environment, watcher.start())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"{command[0]}: cannot be started ({reason}).") from error


def _replace_process(command: Sequence[str], environment: dict[str, str], pipe: int) -> NoReturn:
    # Python ignores these two, and the command would inherit that.
    before = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execvpe(command[0], list(command), environment)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        with suppress(OSError):
            os.write(pipe, b"not started")
        os.close(pipe)
