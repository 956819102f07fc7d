"""A helper process that reads parts, since parsing a trace holds the interpreter's lock.

multiprocessing would import the user's script again, which then needs a `__main__` guard.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from ..readers.contract import Part, Reading, ReadOptions
from .parts import failed_reading, read_through_cache

_GONE = (OSError, EOFError, pickle.UnpicklingError)


class ReaderProcess:
    """Starts at once and waits until it is ready. Raises OSError if it cannot start."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            self._receive()
        except _GONE as error:
            self.close()
            raise OSError("the reader process did not start") from error

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def read(self, part: Part, options: ReadOptions) -> Reading:
        assert self._process.stdin is not None
        try:
            _send((part, replace(options, on_progress=None)), self._process.stdin)
            while not isinstance(message := self._receive(), Reading):
                if options.on_progress is not None:
                    options.on_progress(message)
        except _GONE:
            self.close()
            return failed_reading(part, "its reader was stopped, perhaps for lack of memory")
        return message

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()

    def _receive(self) -> Any:
        assert self._process.stdout is not None
        return pickle.load(self._process.stdout)


def serve() -> None:
    """The helper's side. It ends with its parent, when a pipe closes."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(*_GONE):
        _send("ready", answers)
        while True:
            part, options = pickle.load(sys.stdin.buffer)
            options = replace(options, on_progress=lambda share: _send(share, answers))
            _send(read_through_cache(part, options), answers)


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
