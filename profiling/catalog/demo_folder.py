"""Where the demo runs are kept: in the cache, written on first use."""

import atexit
import shutil
import tempfile
import threading
from functools import cache
from pathlib import Path

from ..demo.runs import write_demo_runs
from .folders import cached_folder
from .identity import code_digest

_lock = threading.Lock()


def demo_folder() -> Path:
    with _lock:
        try:
            return cached_folder("demo", code_digest("demo/**/*.py"), write_demo_runs)
        except OSError:
            return _outside_cache()


@cache
def _outside_cache() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="stallscope-demo-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_demo_runs(folder)
    return folder
