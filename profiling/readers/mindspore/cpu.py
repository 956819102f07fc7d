"""CPU use of the host and of each pipeline operator."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from ..tree import File
from .documents import SmallInt, read_document

_Percents = list[Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]]


class _Use(msgspec.Struct):
    user_utilization: _Percents = []
    sys_utilization: _Percents = []
    idle_utilization: _Percents = []


class _Operator(msgspec.Struct):
    op_id: SmallInt
    metrics: _Use | None = None


class _Samples(msgspec.Struct):
    cpu_processor_num: SmallInt | None = None
    time_stamp: list[float] = []
    device_info: _Use | None = None
    op_info: list[_Operator] | None = None


@dataclass(frozen=True)
class CpuUse:
    cores: int | None
    host_share: float | None
    cores_by_operator: dict[int, float]


def read_cpu_use(file: File) -> CpuUse:
    samples = read_document(file, _Samples)
    cores = samples.cpu_processor_num
    return CpuUse(
        cores if cores is not None and cores > 0 else None,
        _host_share(samples),
        _cores_by_operator(samples.op_info or []),
    )


def _host_share(samples: _Samples) -> float | None:
    idle = samples.device_info.idle_utilization if samples.device_info else []
    if samples.time_stamp and len(idle) >= max(2, 2 * len(samples.time_stamp) - 1):
        # MindSpore 2.10 follows each reading with a spurious 0, which would read as a busy host.
        idle = idle[2::2]
    elif idle and idle[0] == 0:
        idle = idle[1:]  # a rate needs two readings
    return float(np.clip(1 - np.mean(idle) / 100, 0, 1)) if idle else None


def _cores_by_operator(operators: list[_Operator]) -> dict[int, float]:
    percents = {}
    for operator in operators:
        if operator.op_id >= 0 and (use := operator.metrics):
            count = min(len(use.user_utilization), len(use.sys_utilization))
            percents[operator.op_id] = np.add(
                use.user_utilization[:count], use.sys_utilization[:count]
            )
    # Every operator reads 0 until the sampler has found their threads.
    first = min((int((own > 0).argmax()) for own in percents.values() if own.any()), default=0)
    return {op: float(own[first:].mean()) / 100 for op, own in percents.items() if len(own) > first}
