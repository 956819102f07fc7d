"""Where the demo runs are kept: in the cache, written on first use."""

import threading
from pathlib import Path

from ..demo.runs import write_demo_runs
from .cache import cached_folder, code_digest

_lock = threading.Lock()


def demo_folder() -> Path:
    with _lock:
        return cached_folder("demo", code_digest("demo/**/*.py"), write_demo_runs)
