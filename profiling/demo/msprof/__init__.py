"""Writes simulated jobs as msprof leaves them."""

from .folders import write_cluster, write_job

__all__ = ["write_cluster", "write_job"]
