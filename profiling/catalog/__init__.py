"""The runs under some folders: finding them, reading them in parallel and caching them."""

from ..readers.discovery import RunSource
from .opening import find_runs, open_run
from .runs import Catalog
from .unpacking import unpack, unpack_upload

__all__ = ["Catalog", "RunSource", "find_runs", "open_run", "unpack", "unpack_upload"]
