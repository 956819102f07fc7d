"""Which of a recording's GPU readings can be trusted, and what they say of the GPU itself."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...model import Floats, Ints
from ..intervals import Intervals
from .gpu_use import IdleCurve, covered_share, idle_curve
from .log import Log, Table

_BACKENDS = {"mps": "Apple's MPS", "metal": "Apple's Metal", "xpu": "Intel's XPU"}
_READABLE = ("cuda", "rocm", "gpu")
_LEAST_COVERED = 0.9
_SHORTEST_RUN_NS = 2 * 10**9  # two of NVML's longest periods
_MOST_SHARED = 0.1  # of the readings
# NVML's bits for why a clock is down. A power cap is usual under load, so only a deep fall counts.
_CLOCK_REASONS = {"heat": 0x20 | 0x40, "its power supply": 0x08 | 0x80, "its power limit": 0x04}
_LOWERED_CLOCK, _LOWERED_READINGS = 0.7, 0.25


@dataclass(frozen=True)
class Use:
    """What the readings show of a rank's GPU in its steps. Without a curve, nothing."""

    curve: IdleCurve | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # for `Facts`


def read_use(log: Log, whole: Intervals) -> Use:
    """`whole` is one span, from the start of the first step to the end of the last."""
    job = log.facts
    facts: dict[str, Any] = {"backend": job.backend, "detects_anomalies": job.detects_anomalies}
    if job.backend == "cpu" or job.gpu_holds_tensors is False:
        facts |= {"backend": "cpu", "framework_supports_gpus": job.framework_supports_gpus}
        if job.backend != "cpu":  # it has set CUDA up, as `pin_memory` does, and no more
            facts |= {"runs_ahead": False, "unused_gpu": job.gpu_name or "GPU"}
        return Use(facts={"unused_gpu": job.free_gpu} | facts)
    if job.backend is None:
        if job.accelerator and not len(log["accelerator"]):
            facts["accelerator_unknown_because"] = (
                "this recording is from a release that did not read it"
            )
        return Use(facts=facts)
    facts |= {"accelerator": job.accelerator or "GPU", "accelerator_name": job.gpu_name}
    readings, conditions = _of_working_gpus(log, whole)
    why = _unknown_because(log, readings, conditions, whole)
    if why is not None:
        return Use(facts=facts | {"accelerator_unknown_because": why})
    facts["accelerator_polled"] = True
    return Use(idle_curve(*_mean_of_gpus(readings), whole), facts | _health(log, conditions))


def _of_working_gpus(log: Log, whole: Intervals) -> tuple[Table, Table]:
    """JAX opens every GPU of a machine, and may use one. A GPU that was read for only a part of
    the run was the recorder's first guess."""
    readings, conditions = log["gpu_busy"], log["gpu_condition"]
    readings = readings.where((readings["percent"] >= 0) & (readings["percent"] <= 100))
    gpus, counts = np.unique(readings["gpu"], return_counts=True)
    followed = gpus[counts >= _LEAST_COVERED * counts.max(initial=0)]
    readings = readings.where(np.isin(readings["gpu"], followed))
    working = np.unique(
        readings["gpu"][whole.holds(readings.ns("at_us")) & (readings["percent"] > 0)]
    )
    if len(working):
        readings = readings.where(np.isin(readings["gpu"], working))
    during = whole.holds(conditions.ns("at_us")) & np.isin(conditions["gpu"], readings["gpu"])
    # In time order. Those from a pause have all come to lie on one moment.
    firsts = np.unique(
        np.column_stack([readings["at_us"], readings["gpu"]]), axis=0, return_index=True
    )[1]
    return readings.where(firsts), conditions.where(during)


def _mean_of_gpus(readings: Table) -> tuple[Ints, Floats]:
    gpus = [readings.where(readings["gpu"] == gpu) for gpu in np.unique(readings["gpu"])]
    at_us = max(gpus, key=len)["at_us"]
    percent = [np.interp(at_us, gpu["at_us"], gpu["percent"]) for gpu in gpus]
    return max(gpus, key=len).ns("at_us"), np.mean(percent, axis=0) / 100


def _unknown_because(log: Log, readings: Table, conditions: Table, whole: Intervals) -> str | None:
    job = log.facts
    if job.backend not in _READABLE:
        name = _BACKENDS.get(job.backend or "", (job.backend or "").upper())
        return f"Stallscope has no way to read it through {name}"
    is_short = whole.end_ns[0] - whole.start_ns[0] < _SHORTEST_RUN_NS
    if is_short or len(readings) < 2 or covered_share(readings.ns("at_us"), whole) < _LEAST_COVERED:
        lacking = "the run is too short for" if is_short else "parts of the run lack"
        return job.gpu_unknown_because or f"{lacking} the driver's readings"
    if len(conditions) and (conditions["processes"] > 1).mean() > _MOST_SHARED:
        return "another process works on the same GPU, and the driver counts both"
    count = len(np.unique(readings["gpu"]))
    if count > 1 and count * _mean_of_gpus(readings)[1].mean() <= 1:
        return f"the process uses {count} GPUs, which may be taking turns"
    return None


def _health(log: Log, conditions: Table) -> dict[str, Any]:
    job, facts = log.facts, dict[str, Any]()
    if len(conditions) == 0:
        return facts
    if job.gpu_memory_bytes and conditions["memory_bytes"].max() >= 0:
        facts["accelerator_memory_share"] = float(
            conditions["memory_bytes"].max() / job.gpu_memory_bytes
        )
    clock = conditions["clock_mhz"] / (job.gpu_top_clock_mhz or np.nan)
    for because, bits in _CLOCK_REASONS.items():
        is_reason = (conditions.ints("clock_reasons").clip(0) & bits) > 0
        lowered = is_reason & (clock > 0) & (clock < _LOWERED_CLOCK)
        if lowered.mean() >= _LOWERED_READINGS:
            share = float(np.median(clock[lowered]))
            return facts | {"clock_lowered_by": because, "lowered_clock_share": share}
    return facts
