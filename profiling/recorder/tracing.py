"""`--trace`: PyTorch's own profiler captures a few steady steps, into the recording's folder."""

from __future__ import annotations

import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from .files import TRACE_NAME, Options, reraise_if_signalled, warn_once
from .journal import Journal

# Counted in steps, not seconds, so that all ranks trace the same ones.
_FIRST_STEP, _WARM_UP_STEPS, _TRACED_STEPS = 20, 1, 6
_SHORTEST_NOTED_NS = 10_000_000
# A GPU serves one profiler at a time. Nsight sets these for the program that it starts.
_OTHER_PROFILERS = ("CUDA_INJECTION64_PATH", "NSYS_PROFILING_SESSION_ID")
_PROFILER_CLASSES = (
    ("torch.profiler.profiler", "_KinetoProfile"),
    ("torch.autograd.profiler", "profile"),
    ("torch.autograd.profiler", "emit_nvtx"),
    ("torch.autograd.profiler", "emit_itt"),
)


class Tracer:
    """One for the process. PyTorch's profiler is bound to the thread that starts it."""

    def __init__(self) -> None:
        self._profiler: Any = None
        self._journal: Journal | None = None
        self._thread = self._steps = 0
        self._has_updated = self._is_over = self._is_dropped = self._is_own_call = False

    def watch_for_profilers(self, _: object, options: Options) -> None:
        """Once PyTorch is imported. Two profilers at once would spoil the script's own trace."""
        for module, name in _PROFILER_CLASSES if options.trace else ():
            kind = getattr(sys.modules.get(module), name, None)
            if kind is not None:
                kind.__init__ = self._stepping_aside(kind.__init__)

    def after_update(self) -> None:
        self._has_updated = True

    def between_steps(
        self, journal: Journal, options: Options, beside: Path | None, rank: int
    ) -> None:
        """A step ends at the first such call after an update."""
        if self._is_over or not self._has_updated or "torch.profiler" not in sys.modules:
            return
        self._has_updated, self._journal = False, journal
        self._steps += 1
        if self._steps == _FIRST_STEP and beside is not None:
            self._start(beside.with_name(TRACE_NAME.format(rank=rank)), options)
        elif self._profiler is not None:
            with self._own_call():
                self._profiler.step()
            if self._steps >= _FIRST_STEP + _WARM_UP_STEPS + _TRACED_STEPS:
                self._end()

    def finish(self) -> None:
        """At the end of the job. The steps that were traced by then are kept."""
        if not self._is_over and not self._has_steps:
            least = _FIRST_STEP + _WARM_UP_STEPS + 1
            warn_once("trace", f"--trace took no trace: it needs {least} steps of PyTorch.")
        self._end()

    def stop_if_running(self) -> None:
        if self._profiler is not None:
            self._end()

    def leave_to_parent(self) -> None:
        if self._profiler is not None:
            self._is_over, self._thread = True, 0

    @property
    def _has_steps(self) -> bool:
        return self._steps > _FIRST_STEP + _WARM_UP_STEPS

    def _start(self, path: Path, options: Options) -> None:
        if any(name in os.environ for name in _OTHER_PROFILERS):
            self._step_aside()
            return

        def write(profiler: Any) -> None:
            if self._has_steps and not self._is_dropped:
                options.create(path)  # with the recording's mode, which PyTorch then keeps
                profiler.export_chrome_trace(str(path))

        torch, self._thread = sys.modules["torch.profiler"], threading.get_ident()
        with self._own_call():
            steps = torch.schedule(wait=0, warmup=_WARM_UP_STEPS, active=_TRACED_STEPS, repeat=1)
            self._profiler = torch.profile(schedule=steps, on_trace_ready=write)
            self._profiler.start()

    def _end(self) -> None:
        self._is_over = True
        if self._profiler is not None and self._thread == threading.get_ident():
            profiler, self._profiler = self._profiler, None
            with self._own_call():
                profiler.stop()

    def _step_aside(self) -> None:
        if not self._is_over:
            warn_once("trace", "--trace takes no trace, because the job has a profiler of its own.")
            self._is_dropped = True
            self._end()

    def _stepping_aside(self, init: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(init)
        def watched_init(made: Any, *arguments: Any, **keywords: Any) -> None:
            init(made, *arguments, **keywords)
            if not self._is_own_call and getattr(made, "enabled", True):
                self._step_aside()

        return watched_init

    @contextmanager
    def _own_call(self) -> Iterator[None]:
        """Its time is noted, so that readers do not take it for the job's."""
        was_own_call, self._is_own_call, start_ns = self._is_own_call, True, perf_counter_ns()
        try:
            with warnings.catch_warnings():  # under `-W error`, PyTorch's would end the trace
                warnings.simplefilter("ignore")
                yield
        except Exception as error:
            reraise_if_signalled(error)
            warn_once("trace", f"--trace failed ({type(error).__name__}).")
            self._is_dropped = True
            self._end()
        finally:
            self._is_own_call, end_ns = was_own_call, perf_counter_ns()
        if self._journal is not None and end_ns - start_ns >= _SHORTEST_NOTED_NS:
            self._journal.add_span("traced", start_ns, end_ns)


TRACER = Tracer()
