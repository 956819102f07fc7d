"""Starts a command so that every Python in it records."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .files import SIDE_NAME, Options

_OPTIONS_VARIABLE = "STALLSCOPE_RECORD"
_CAN_REPLACE_PROCESS = os.name != "nt"
_NOTHING_RECORDED = (
    "Stallscope warning: nothing was recorded into {folder}. The job read from no loader that "
    "Stallscope knows{named}. If a function makes its batches, name it with --fetch NAME. "
    "Python's -I, -E and -S, or a script that replaces PYTHONPATH, also keep the recorder out.\n"
)


def recording_environment(options: Options) -> dict[str, str]:
    """This process's environment, changed so that any Python started with it records."""
    startup = str(Path(__file__).resolve().with_name("startup"))
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        _OPTIONS_VARIABLE: json.dumps({**options._asdict(), "folder": str(options.folder)}),
        # Read before this package is loaded, to know whether the script itself must be watched.
        f"{_OPTIONS_VARIABLE}_FETCH": ",".join(options.fetch),
    }


def options_from_environment() -> Options | None:
    if _OPTIONS_VARIABLE not in os.environ:
        return None
    given = json.loads(os.environ[_OPTIONS_VARIABLE])
    return Options(**{**given, "folder": Path(given["folder"]), "fetch": tuple(given["fetch"])})


def run_recorded(command: Sequence[str], options: Options) -> NoReturn:
    """Becomes the command, so that signals and the exit code are its own.

    Raises ValueError, with a whole message, if it cannot be started.
    """
    for name in options.fetch:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f"--fetch {name}: give a name such as get_batch or data.get_batch.")
    options = options._replace(folder=options.folder.expanduser().absolute())
    environment, earlier = recording_environment(options), _recordings(options.folder)
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        if not _CAN_REPLACE_PROCESS:
            # The console gives Ctrl-C to the job too. Here, it would have the job killed.
            signal.signal(signal.SIGINT, lambda *_: None)
            code = subprocess.call(command, env=environment)
            if _recordings(options.folder) <= earlier:
                sys.stderr.write(_nothing_recorded(options))
            raise SystemExit(code)
        _replace_process(command, environment, _start_watcher(options, earlier))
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


def _start_watcher(options: Options, earlier: set[Path]) -> int:
    """A process that speaks up if the job ends without a recording, whatever the job is.

    It is nobody's child, so that the job cannot wait for it, and it leaves once there is a
    recording. The job holds the returned end of a pipe, which closes when the job ends.
    """
    reading, writing = os.pipe()
    if child := os.fork():
        os.waitpid(child, 0)
        os.close(reading)
        os.set_inheritable(writing, True)
        return writing
    try:
        if os.fork() == 0:
            for descriptor in (writing, 0, 1):
                with suppress(OSError):
                    os.close(descriptor)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            has_ended = False
            while _recordings(options.folder) <= earlier:
                if has_ended:
                    os.write(2, os.fsencode(_nothing_recorded(options)))
                    break
                has_ended = bool(select.select([reading], [], [], 1)[0])
                if has_ended and os.read(reading, 1):
                    break
    finally:
        os._exit(0)


def _recordings(folder: Path) -> set[Path]:
    with suppress(OSError):
        return set(folder.glob("start-*/" + SIDE_NAME.format(rank="*")))
    return set()


def _nothing_recorded(options: Options) -> str:
    named = f", and called no function named {' or '.join(options.fetch)}" if options.fetch else ""
    return _NOTHING_RECORDED.format(folder=options.folder, named=named)
