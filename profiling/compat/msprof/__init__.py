"""msprof's queries: the job table and data types 1, 3, 4 and 5."""

from .cluster_queries import DATA_TYPES, answer
from .collection import Collection, ExitCode, QueryError, Request, open_collection, queried_files
from .job_table import HEADERS, job_table, table_text

__all__ = [
    "DATA_TYPES",
    "HEADERS",
    "Collection",
    "ExitCode",
    "QueryError",
    "Request",
    "answer",
    "job_table",
    "open_collection",
    "queried_files",
    "table_text",
]
