"""From a profiler's host and accelerator events to a device's tables.

A reader hands its events to a `HostCollector` and an `AcceleratorCollector`, puts what they give
into a `Timeline`, and calls `build_device`. Its `reconcile` hook is the one here.
"""

from .accelerator import AcceleratorCollector, Work
from .events import LIKELY_FETCH_NAME, Events, Names, Place, Role, groups, torch_role
from .host import Host, HostCollector
from .loop import Dialect, NoStepsError, Timeline, marked
from .peers import reconcile
from .tables import build_device, build_device_or_outline, iso_time

__all__ = [
    "LIKELY_FETCH_NAME",
    "AcceleratorCollector",
    "Dialect",
    "Events",
    "Host",
    "HostCollector",
    "Names",
    "NoStepsError",
    "Place",
    "Role",
    "Timeline",
    "Work",
    "build_device",
    "build_device_or_outline",
    "groups",
    "iso_time",
    "marked",
    "reconcile",
    "torch_role",
]
