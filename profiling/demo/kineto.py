"""Writes simulated ranks as PyTorch profiler traces."""

import gzip
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..model import Floats
from .simulation import Timeline

_BASE_NS = 1_743_521_598_000_000_000
_FIRST_STEP_US = 1_000_000_000_000
_OPERATORS_PER_STEP = 4
_OPERATORS_AT_ONCE = 2000
_IDS_PER_OPERATOR = 3
_COMPUTE_STREAM, _COLLECTIVE_STREAM = 7, 20

_OLD_CATEGORIES = {
    "user_annotation": "Operator",
    "cpu_op": "Operator",
    "cuda_runtime": "Runtime",
    "kernel": "Kernel",
    "gpu_memcpy": "Memcpy",
}
_FORWARD = ("aten::linear", "aten::conv2d", "aten::layer_norm", "aten::gelu")
_BACKWARD = tuple(
    f"autograd::engine::evaluate_function: {name}Backward0"
    for name in ("Addmm", "Convolution", "NativeLayerNorm", "Gelu")
)
_KERNELS = (
    "ampere_sgemm_128x64_tn",
    "sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nchw_tilesize128x128x16_stage4",
    "void at::native::vectorized_layer_norm_kernel<float, float>(int, float, float const*, float*)",
    "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl("
    "at::TensorIteratorBase&)::{lambda(float)#1}, at::detail::Array<char*, 2> >(int)",
)
_SHAPES = '"Input type": ["float", "float"], "Input Dims": [[64, 1024], [1024, 1024]]'
_LAUNCH = (
    '"registers per thread": 122, "shared memory": 12544, "blocks per SM": 1.18, '
    '"grid": [8, 1, 16], "block": [128, 1, 1], "est. achieved occupancy %": 7'
)


@dataclass(frozen=True, kw_only=True)
class Capture:
    """How the job ran and was profiled."""

    gpu: bool = True  # else on the CPU, with gloo for collectives
    copy_ms: float = 0.0  # of each step's compute time, spent copying the batch to the GPU
    pinned: bool = True
    marks_steps: bool = True
    marks_fetches: bool = True
    first_step: int = 1
    old_categories: bool = False  # as PyTorch 1.9 wrote them, with whole microseconds
    compressed: bool = False
    size_bytes: int = 0  # about this much JSON per rank: the same work, in more operators
    ranks_per_host: int = 8


def write_traces(
    folder: Path, timelines: Sequence[Timeline], capture: Capture | None = None, *, seed: int = 0
) -> list[Path]:
    """One file per rank, directly in `folder`. A further call adds a profiler cycle.

    Marked steps follow each other at once, so a gap becomes a pause at the start of its step.
    """
    capture = capture or Capture()
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for rank, timeline in enumerate(timelines):
        trace = _Trace(timeline, capture, rank, len(timelines), seed)
        name = f"{trace.host}_{trace.process}.{_BASE_NS + capture.first_step}.pt.trace.json"
        paths.append(folder / (f"{name}.gz" if capture.compressed else name))
        with paths[-1].open("wb") as raw:
            packed = capture.compressed and gzip.GzipFile("", "wb", 1, raw, mtime=0)
            with packed or raw as output:
                output.writelines(text.encode() for text in trace.text())
    return paths


class _Trace:
    """One rank's file. Host events come first and device events after, as in a real one."""

    def __init__(
        self, timeline: Timeline, capture: Capture, rank: int, world_size: int, seed: int
    ) -> None:
        self.host, self.process = f"node{rank // capture.ranks_per_host}", 4100 + rank
        self._timeline, self._capture = timeline, capture
        self._rank, self._world_size, self._seed = rank, world_size, seed
        self._gpu = rank % capture.ranks_per_host
        copy_ms = np.minimum(capture.copy_ms * capture.gpu, timeline.compute_ms)
        phases_ms = (timeline.gap_ms, timeline.wait_ms, copy_ms, timeline.compute_ms - copy_ms)
        ends_ms = np.cumsum(np.column_stack([*phases_ms, timeline.communication_ms]))
        origin_us = _FIRST_STEP_US + capture.old_categories * _BASE_NS // 1000
        edges_us = self._rounded(origin_us + 1000 * np.append(0, ends_ms))
        # Per step: start, fetch, copy, compute, collective, end.
        self._steps = np.lib.stride_tricks.sliding_window_view(edges_us, 6)[::5].tolist()
        self._operators = _OPERATORS_PER_STEP
        if capture.size_bytes:
            plain = sum(map(len, self._host_step(0))) + sum(map(len, self._device_step(0)))
            one = sum(map(len, [*self._host_operators(0), *self._kernels(0)])) / self._operators
            self._operators += max(round((capture.size_bytes / len(self._steps) - plain) / one), 0)

    def text(self) -> Iterator[str]:
        header: dict[str, object] = {"schemaVersion": 1, "deviceProperties": []}
        if self._world_size > 1:
            backend = "nccl" if self._capture.gpu else "gloo"
            ranks = {"rank": self._rank, "world_size": self._world_size}
            header["distributedInfo"] = {"backend": backend, **ranks}
        if not self._capture.old_categories:
            header |= {"host_name": self.host, "baseTimeNanoseconds": _BASE_NS}
        yield json.dumps(header, indent=2).removesuffix("\n}") + ',\n  "traceEvents": [\n'
        for write_step in (self._host_step, self._device_step):
            for step in range(len(self._steps)):
                yield from write_step(step)
        yield (
            f'  {{\n    "name": "process_name", "ph": "M", "ts": {self._steps[0][0]:.0f}, '
            f'"pid": {self.process}, "tid": 0,\n    "args": {{"name": "python"}}\n  }}\n  ]\n}}\n'
        )

    def _host_step(self, step: int) -> Iterator[str]:
        start, fetch, copy, compute, collective, end = self._steps[step]
        capture, number = self._capture, self._first_id(step)

        def label(name: str, start_us: float, end_us: float, thread: int = self.process) -> str:
            template = self._event("user_annotation", name, self.process, thread, "")
            return template % (start_us, end_us - start_us)

        if capture.marks_steps:
            yield label(f"ProfilerStep#{capture.first_step + step}", start, end)
        if capture.marks_fetches:
            kind = "MultiProcessing" if self._timeline.workers else "SingleProcess"
            yield label(f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__", fetch, copy)
        if compute > copy:
            yield self._runtime("cudaMemcpyAsync") % (copy, 0, number - 2, number - 2)
        yield from self._host_operators(step)
        if end > collective and capture.gpu:
            yield self._runtime("cudaLaunchKernel") % (collective, 0, number - 1, number - 1)
        elif end > collective:
            yield label("gloo:all_reduce", collective, end, self.process + 1000)
        # It lies within the last operator, so that it adds no time.
        yield label("Optimizer.step#SGD.step", max(collective - 1, compute), collective)

    def _device_step(self, step: int) -> Iterator[str]:
        _, _, copy, compute, collective, end = self._steps[step]
        number = self._first_id(step)
        if compute > copy:
            name = f"Memcpy HtoD ({'Pinned' if self._capture.pinned else 'Pageable'} -> Device)"
            template = self._on_gpu("gpu_memcpy", name, _COMPUTE_STREAM, '"bytes": 38535168')
            yield template % (copy, compute - copy, number - 2, number - 2)
        yield from self._kernels(step)
        if end > collective and self._capture.gpu:
            name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
            template = self._on_gpu("kernel", name, _COLLECTIVE_STREAM, _LAUNCH)
            yield template % (collective, end - collective, number - 1, number - 1)

    def _host_operators(self, step: int) -> Iterator[str]:
        def operator(name: str) -> str:
            arguments = f'"External id": %d, {_SHAPES}'
            return self._event("cpu_op", name, self.process, self.process, arguments)

        three = operator("%s") + operator("aten::empty") + operator("aten::as_strided")
        launch = self._runtime("cudaLaunchKernel") + self._flow("s", self.process, self.process)
        for piece in self._pieces(step):
            lines = []
            for index, number, at, length in piece:
                name = (_FORWARD if 2 * index < self._operators else _BACKWARD)[index % 4]
                part = length // 4
                nested = (at, part, number + 1, at + part, part, number + 2)
                lines.append(three % (name, at, length, number, *nested))
                if self._capture.gpu:
                    lines.append(launch % (at + 2 * part, part, number, number, number, at))
            yield "".join(lines)

    def _kernels(self, step: int) -> Iterator[str]:
        template = self._on_gpu("kernel", "%s", _COMPUTE_STREAM, _LAUNCH)
        template += self._flow("f", self._gpu, _COMPUTE_STREAM)
        for piece in self._pieces(step) if self._capture.gpu else ():
            yield "".join(
                template % (_KERNELS[index % 4], at, length, number, number, number, at)
                for index, number, at, length in piece
            )

    def _pieces(self, step: int) -> Iterator[list[tuple[int, int, float, float]]]:
        """Operators that fill the step's compute time: index, id, start and length."""
        compute_us, collective_us = self._steps[step][3:5]
        rng = np.random.default_rng([self._seed, self._rank, step])
        shares = np.append(0, np.cumsum(rng.uniform(0.5, 1.5, self._operators)))
        edges_us = self._rounded(compute_us + (collective_us - compute_us) * shares / shares[-1])
        for first in range(0, self._operators, _OPERATORS_AT_ONCE):
            index = np.arange(first, min(first + _OPERATORS_AT_ONCE, self._operators))
            numbers = self._first_id(step) + _IDS_PER_OPERATOR * index
            columns = (index, numbers, edges_us[index], edges_us[index + 1] - edges_us[index])
            yield list(zip(*(column.tolist() for column in columns), strict=True))

    def _first_id(self, step: int) -> int:
        """The two ids before it are the step's copy and collective."""
        return step * (_IDS_PER_OPERATOR * self._operators + 2) + 3

    def _rounded(self, times_us: Floats) -> Floats:
        return np.round(times_us, 0 if self._capture.old_categories else 3)

    def _event(self, category: str, name: str, process: int, thread: int, arguments: str) -> str:
        """A template that takes the start, the length, and what `name` and `arguments` take."""
        old = self._capture.old_categories
        time = "%.0f" if old else "%.3f"
        return (
            f'  {{\n    "ph": "X", "cat": "{_OLD_CATEGORIES[category] if old else category}", '
            f'"name": "{name}", "pid": {process}, "tid": {thread},\n'
            f'    "ts": {time}, "dur": {time},\n    "args": {{\n      {arguments}\n    }}\n  }},\n'
        )

    def _runtime(self, name: str) -> str:
        arguments = '"External id": %d, "cbid": 211, "correlation": %d'
        return self._event("cuda_runtime", name, self.process, self.process, arguments)

    def _on_gpu(self, category: str, name: str, stream: int, details: str) -> str:
        arguments = (
            f'"External id": %d, "device": {self._gpu}, "context": 1, "stream": {stream}, '
            f'"correlation": %d, {details.replace("%", "%%")}'
        )
        return self._event(category, name, self._gpu, stream, arguments)

    def _flow(self, phase: str, process: int, thread: int) -> str:
        return (
            f'  {{\n    "ph": "{phase}", "id": %d, "pid": {process}, "tid": {thread}, '
            '"ts": %.3f,\n    "cat": "ac2g", "name": "ac2g"\n  },\n'
        )
