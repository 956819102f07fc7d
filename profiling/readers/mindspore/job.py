"""What `profiler_info_N.json` and the name of a cluster analysis file say about the job."""

from typing import Any

from ...errors import ProfileError
from ..text import read_json
from ..tree import File
from .names import Kind

_SECTIONS = ("cann_profiler_info", "profiler_parameters", "ms_profiler_info")
_MODES = {"data_parallel": "data", "model_parallel": "model", "pipeline_parallel": "pipeline"}
_MODES |= dict.fromkeys(("auto_parallel", "semi_auto_parallel", "hybrid_parallel"), "model")


def read_job_info(file: File) -> dict[str, Any]:
    """Its settings, with the sections of recent versions flattened."""
    info = read_json(file)
    if not isinstance(info, dict):
        raise ProfileError(f"{file.label}: not as MindSpore writes it (expected an object).")
    for name in _SECTIONS:
        if isinstance(section := info.get(name), dict):
            info |= section
    return info


def facts_from_info(file: File, rank: int) -> dict[str, Any]:
    info = read_job_info(file)
    stages, ranks = _count(info.get("stage_num")), _count(info.get("rank_size"))
    facts = _parallelism(str(info.get("parallel_mode")), stages, ranks, rank)
    return facts | {"device_number": _count(info.get("device_id"))}


def facts_from_cluster_name(file: File, rank: int) -> dict[str, Any]:
    name = Kind.CLUSTER_TIMES.pattern.fullmatch(file.name)
    assert name is not None
    facts = _parallelism(name["mode"], int(name["stages"]), int(name["ranks"]), rank)
    return facts | {"accelerator": "GPU" if name["target"].lower() == "gpu" else "NPU"}


def _parallelism(mode: str, stages: int | None, ranks: int | None, rank: int) -> dict[str, Any]:
    facts = {
        "parallel_mode": _MODES.get(mode.lower().replace("-", "_")),
        "world_size": ranks or None,
    }
    if stages and stages > 1:
        # Each stage takes an equal run of consecutive ranks.
        stage = rank * stages // ranks if ranks and rank < ranks else None
        return facts | {"parallel_mode": "pipeline", "stage": stage}
    return facts


def _count(value: object) -> int | None:
    """Versions differ on whether a number is written as a string."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 10 else None
