"""Finds the traces in a folder, and works out the device and the profiler cycle of each."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass

from ..contract import Part
from ..tree import File, Folder
from .probe import Look, look_at_trace

_PLAINLY_OTHER = re.compile(
    r"events\.out\.tfevents.*|.*_et\.json(\.gz)?|.*\.("
    r"tmp|pt|pth|ckpt|safetensors|bin|onnx|mindir|pb|h5|pkl|pickle|npy|npz|distcp|"
    r"png|jpe?g|gif|bmp|webp|tiff?|svg|pdf|mp[34]|wav|flac|avi|"
    r"zip|tar|tgz|bz2|xz|zst|whl|so|o|pyc?|ipynb|sh|c|cc|cpp|cu|h|js|css|html?|xml|"
    r"md|rst|ya?ml|toml|ini|cfg|lock|log|out|err|[ct]sv|jsonl|parquet|arrow|"
    r"db|db-wal|db-shm|sqlite|tfrecords?|mindrecord|done)(\.gz)?"
)
_HANDLER_NAME = re.compile(r"(?P<worker>.+)\.(?P<time>[0-9]{1,20})\.pt\.trace\.json(\.gz)?", re.I)
_SURELY_TRACE = re.compile(r".*\.pt\.trace\.json(\.gz)?|trace_view\.json")
_JSON_OR_GZIP = re.compile(r"\.json(\.gz)?\Z|\.gz\Z", re.I)
_RANK = re.compile(r"(?<![a-z])(?:rank[-_]?|worker)([0-9]{1,6})(?![0-9])", re.I)
_CYCLE = re.compile(r"[-_.]?(?:step|iter|iteration|cycle)[-_]?[0-9]+", re.I)


@dataclass
class _Trace:
    file: File
    look: Look
    name: str  # the worker's, the same in all its cycles
    named_by_handler: bool
    started: int
    rank: int | None


def find_parts(folder: Folder) -> list[Part]:
    if _inside_msprof(folder):
        return []
    looks = {
        file: folder.probe(file, look_at_trace)
        for file in folder.files.values()
        if not _PLAINLY_OTHER.fullmatch(file.name.lower())
    }
    traces = [_describe(file, look) for file, look in looks.items() if _is_trace(file, look)]
    _join_numbered_cycles(traces)
    _take_ranks_from_names(traces, folder)
    ranks = {trace.rank for trace in traces}
    free_ids = (number for number in itertools.count() if number not in ranks)
    rankless_ids: dict[str, int] = defaultdict(free_ids.__next__)
    parts = [
        Part(
            reader="kineto",
            files=(trace.file,),
            device_id=rankless_ids[trace.name] if trace.rank is None else trace.rank,
            worker=_worker(trace),
            started=trace.started,
            hints={"rank": trace.rank},
        )
        for trace in traces
    ]
    return parts + [
        Part(reader="kineto", files=(file,))
        for file, look in looks.items()
        if not _is_trace(file, look) and _was_meant_as_trace(file, look, bool(traces))
    ]


def _inside_msprof(folder: Folder | None) -> bool:
    """msprof exports timelines in the same notation, but they hold no PyTorch steps."""
    while folder is not None:
        if folder.name.startswith("PROF_"):
            return True
        folder = folder.parent
    return False


def _is_trace(file: File, look: Look) -> bool:
    named_so = _SURELY_TRACE.fullmatch(file.name.lower()) or file.name.lower().startswith("trace")
    return look["kind"] == "trace" or (look["kind"] == "events" and bool(named_so))


def _was_meant_as_trace(file: File, look: Look, beside_traces: bool) -> bool:
    name = file.name.lower()
    if _SURELY_TRACE.fullmatch(name):
        return True
    if look["kind"] != "damaged" or not _JSON_OR_GZIP.search(name):
        return False
    return beside_traces or "trace" in name or bool(_RANK.search(name))


def _describe(file: File, look: Look) -> _Trace:
    if named := _HANDLER_NAME.fullmatch(file.name):
        worker = _CYCLE.sub("", named["worker"])
        return _Trace(file, look, worker, True, int(named["time"]), look["rank"])
    return _Trace(file, look, file.name, False, look["first_time"] or 0, look["rank"])


def _join_numbered_cycles(traces: list[_Trace]) -> None:
    """trace_10.json and trace_20.json are cycles if one process wrote other steps to each."""
    alike: dict[tuple[str, int | None], list[_Trace]] = defaultdict(list)
    for trace in traces:
        if not trace.named_by_handler and not _RANK.search(trace.name):
            alike[re.sub(r"[0-9]+", "", trace.name), trace.look["process"]].append(trace)
    for group in alike.values():
        if len({_beginning(trace.look) for trace in group}) == len(group):
            for trace in group:
                trace.name = group[0].name


def _beginning(look: Look) -> int | None:
    # In most GPU traces the first step mark lies megabytes in, far beyond a quick look.
    return look["first_time"] if look["first_step"] is None else look["first_step"]


def _take_ranks_from_names(traces: list[_Trace], folder: Folder) -> None:
    claims: dict[int, list[_Trace]] = defaultdict(list)
    for trace in traces:
        named = _RANK.search(trace.name) or _RANK.fullmatch(folder.name)
        if trace.rank is None and named:
            claims[int(named[1])].append(trace)
    for rank, claimants in claims.items():
        # Several processes on a host called "worker3" are not all rank 3.
        if len({trace.name for trace in claimants if trace.named_by_handler}) <= 1:
            for trace in claimants:
                trace.rank = rank


def _worker(trace: _Trace) -> str:
    """Cycles come from one process; a second run has another, even under the same name."""
    return f"{trace.name if trace.named_by_handler else ''}:{trace.look['process']}"
