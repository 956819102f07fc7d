"""What each file holds and whose it is, from its name."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum

from ..tree import File

_ID = r"(?P<id>\d{1,9})"


class Kind(Enum):
    ASCEND_GET_NEXT = rf"minddata_aicpu_{_ID}\.txt"
    GPU_GET_NEXT = rf"minddata_getnext_profiling_{_ID}\.txt"
    SINK_TRACE = rf"device_queue_profiling_{_ID}\.txt"
    ITERATOR_TRACE = rf"dataset_iterator_profiling_{_ID}\.txt"
    STEP_TRACE = rf"step_trace_raw_{_ID}_detail_time\.csv"
    CLUSTER_TIMES = (
        r"(?P<target>ascend|gpu)_cluster_analyse_(?P<mode>.+)"
        rf"_(?P<stages>\d{{1,9}})_(?P<ranks>\d{{1,9}})_{_ID}\.csv"
    )
    PIPELINE = rf"pipeline_profiling_{_ID}\.json"
    PIPELINE_CSV = rf"minddata_pipeline_raw_{_ID}\.csv"
    PIPELINE_SUMMARY = rf"minddata_pipeline_summary_{_ID}\.json"
    CPU = rf"minddata_cpu_utilization_{_ID}\.json"
    JOB_INFO = rf"profiler_info_{_ID}\.json"

    def __init__(self, pattern: str) -> None:
        self.pattern = re.compile(pattern, re.IGNORECASE | re.ASCII)


DeviceFiles = dict[Kind, File]


def identify(name: str) -> tuple[Kind, str] | None:
    """The kind of file, and its id as the name spells it."""
    for kind in Kind:
        if match := kind.pattern.fullmatch(name):
            return kind, match["id"]
    return None


def files_by_id(files: Iterable[File]) -> dict[int, DeviceFiles]:
    """Of two files with the same kind and id, the first."""
    found: dict[int, DeviceFiles] = defaultdict(dict)
    for file in files:
        if identity := identify(file.name):
            found[int(identity[1])].setdefault(identity[0], file)
    return dict(sorted(found.items()))
