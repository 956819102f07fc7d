"""MindSpore profiler folders: get-next and host traces, step traces, and the input pipeline."""

from .device import read_part
from .layout import find_parts

FORMAT = "MindSpore"
VERSION = 1

__all__ = ["FORMAT", "VERSION", "find_parts", "read_part"]
