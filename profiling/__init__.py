"""Stallscope's Python API. What `__all__` lists is public; everything else may change."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .catalog import find_runs, open_run
    from .errors import ProfileError
    from .model import Device, Run
    from .recorder import record
    from .summary import summarize

__all__ = ["Device", "ProfileError", "Run", "find_runs", "open_run", "record", "summarize"]

# Imported on first use: a training script that only records must not pay for pandas.
_MODULES = {
    "Device": "model",
    "ProfileError": "errors",
    "Run": "model",
    "find_runs": "catalog",
    "open_run": "catalog",
    "record": "recorder",
    "summarize": "summary",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
