"""Where the demo runs are kept: in the cache, written on first use."""

import atexit
import shutil
import tempfile
import threading
from functools import cache
from pathlib import Path

from ..demo.runs import write_demo_runs
from . import disk
from .identity import code_digest

_lock = threading.Lock()


def demo_folder() -> Path:
    folder = disk.cache_folder() / "demo" / code_digest("demo")
    with _lock:
        try:
            if not folder.is_dir():
                _write(folder)
        except OSError:
            return _outside_cache()
    return folder


def _write(folder: Path) -> None:
    disk.cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.rmtree(folder.parent, ignore_errors=True)  # an earlier release's
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
    write_demo_runs(unfinished)
    unfinished.rename(folder)


@cache
def _outside_cache() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="stallscope-demo-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_demo_runs(folder)
    return folder
