"""Finds one rank's export, its rank or device, and the job's layout from the files beside it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...errors import ProfileError
from ...model import Facts
from ...notices import Notice
from ..contract import Part
from ..kineto.stream import whole_number
from ..sqlite import database_files
from ..text import read_json
from ..timeline import iso_time
from ..tree import File, Folder

TRACE = "trace_view.json"
STEP_TIMES_CSV = "step_trace_time.csv"
STEP_TIMES_DATABASES = ("analysis.db", "communication_analyzer.db")
METADATA = "profiler_metadata.json"
PROFILER_DATABASE = re.compile(r"ascend_(?:pytorch|mindspore)_profiler(?:_([0-9]{1,9}))?\.db")
PROFILER_INFO = re.compile(r"profiler_info(?:_([0-9]{1,9}))?\.json")

_CAPTURE = re.compile(r"(?P<worker>.+?)(?:_(?P<time>[0-9]{10,20}))?_ascend_(?:pt|ms)", re.I)
_DEVICE_FOLDER = re.compile(r"device_([0-9]{1,9})")
_MODES = (
    ("pipeline", "pipeline_model_parallel_size"),
    ("model", "tensor_model_parallel_size"),
    ("data", "data_parallel_size"),
)


def find_parts(folder: Folder) -> list[Part]:
    """Anchored at the output folder, which may have been copied away from the rest."""
    databases = [name for name in folder.files if PROFILER_DATABASE.fullmatch(name)]
    in_place = folder.name.lower() == "ascend_profiler_output"
    if not (in_place or databases or STEP_TIMES_CSV in folder.files):
        return []
    files = [file for name in (STEP_TIMES_CSV, TRACE) if (file := folder.file(name))]
    for name in (*STEP_TIMES_DATABASES, *databases[:1]):
        files += database_files(folder, name)
    if not files:
        return []
    capture = folder.parent if in_place and folder.parent else folder
    context = [
        file
        for name, file in capture.files.items()
        if name == METADATA or PROFILER_INFO.fullmatch(name)
    ]
    rank = _rank([*context, *files])
    named = _CAPTURE.fullmatch(capture.name)
    is_mindspore = capture.name.lower().endswith("_ms") or "mindspore" in "".join(databases)
    part = Part(
        reader="torch_npu",
        files=tuple(files),
        context=tuple(context),
        device_id=_device_without_rank(capture) if rank is None else rank,
        worker=_worker(capture),
        started=int(named["time"] or 0) if named else 0,
        hints={"rank": rank, "framework": "MindSpore" if is_mindspore else "PyTorch"},
    )
    # Further databases in one folder are other ranks', gathered there by hand.
    return [part, *(_database_part(folder, name, part) for name in databases[1:])]


def _database_part(folder: Folder, name: str, first: Part) -> Part:
    files = database_files(folder, name)
    rank = _rank(list(files))
    return Part(
        reader="torch_npu", files=files, device_id=rank, hints={**first.hints, "rank": rank}
    )


def _rank(files: list[File]) -> int | None:
    for file in files:
        name = file.name.lower()
        found = PROFILER_INFO.fullmatch(name) or PROFILER_DATABASE.fullmatch(name)
        if found and found[1]:
            return int(found[1])
    return None


def _worker(capture: Folder) -> str | None:
    named = _CAPTURE.fullmatch(capture.name)
    return named["worker"] if named else None


def _device_without_rank(capture: Folder) -> int:
    """The raw data's device number, which msprof's reader uses too; else the worker's place."""
    for raw in capture.folders.values():
        for name in raw.folders:
            if found := _DEVICE_FOLDER.fullmatch(name):
                return int(found[1])
    worker = _worker(capture)
    if worker is None or capture.parent is None:
        return 0
    return sorted(set(filter(None, map(_worker, capture.parent.folders.values())))).index(worker)


def with_metadata(facts: Facts, files: Iterable[File], notices: list[Notice]) -> Facts:
    for file in files:
        try:
            document = read_json(file)
        except ProfileError as error:
            notices.append(Notice("unreadable", str(error)))
            continue
        if file.name.lower() == METADATA:
            facts = _with_layout(facts, document)
        elif facts.collected_at is None:
            end_ns = whole_number(_section(document, "end_info").get("collectionTimeEnd"), 2**63)
            facts = replace(facts, collected_at=iso_time(end_ns or 0))
    return facts


def _with_layout(facts: Facts, document: Any) -> Facts:
    arguments = _section(document, "distributed_args")
    sizes = {mode: whole_number(arguments.get(key)) or 1 for mode, key in _MODES}
    world_size = whole_number(arguments.get("world_size"))
    if default_ranks := _group(document, "default_group").get("global_ranks"):
        world_size = world_size or (len(default_ranks) if isinstance(default_ranks, list) else None)
    pipeline = _group(document, "pp")
    members = pipeline.get("global_ranks")
    stage = None
    if isinstance(members, list) and len(members) > 1 and facts.rank in members:
        stage = members.index(facts.rank)
    elif sizes["pipeline"] > 1 and world_size and facts.rank is not None:
        # Without the groups, assume the usual order: consecutive ranks share a stage.
        stage = facts.rank * sizes["pipeline"] // world_size
    mode = next((mode for mode, size in sizes.items() if size > 1), None)
    return replace(
        facts,
        world_size=world_size,
        stage=stage,
        parallel_mode=mode if stage is None else "pipeline",
    )


def _section(document: Any, key: str) -> dict[str, Any]:
    section = document.get(key) if isinstance(document, dict) else None
    return section if isinstance(section, dict) else {}


def _group(document: Any, name: str) -> dict[str, Any]:
    for group in _section(document, "parallel_group_info").values():
        if isinstance(group, dict) and group.get("group_name") == name:
            return group
    return {}
