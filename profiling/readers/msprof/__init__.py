"""msprof's PROF_* folders: graph-mode jobs on Ascend devices."""

from .device import read_part
from .layout import find_parts

FORMAT = "msprof"
VERSION = 1

__all__ = ["FORMAT", "VERSION", "find_parts", "read_part"]
