"""From a profiler's host and accelerator events to a device's tables.

A reader hands its events to a `HostCollector` and an `AcceleratorCollector`, puts what they give
into a `Timeline`, and calls `build_device`. Its `reconcile` hook is the one here.
"""

from .accelerator import AcceleratorCollector, Work
from .events import Events, Names, Place, Role, groups, torch_role
from .host import Host, HostCollector
from .loop import Dialect, NoStepsError, Timeline
from .peers import reconcile
from .tables import build_device, iso_time

__all__ = [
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
    "groups",
    "iso_time",
    "reconcile",
    "torch_role",
]
