"""The job's layout and time, from the JSON files beside an export."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...errors import ProfileError
from ...model import Facts
from ..kineto.header import whole_number
from ..kineto.tables import iso_time
from ..text import read_json
from ..tree import File
from .parts import METADATA

_MODES = (
    ("pipeline", "pipeline_model_parallel_size"),
    ("model", "tensor_model_parallel_size"),
    ("data", "data_parallel_size"),
)


def with_metadata(facts: Facts, files: Iterable[File], notices: list[str]) -> Facts:
    for file in files:
        try:
            document = read_json(file)
        except ProfileError as error:
            notices.append(str(error))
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
