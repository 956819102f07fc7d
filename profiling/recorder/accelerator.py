"""Whether the job uses an accelerator, and timing events that measure how long it idles."""

from __future__ import annotations

import sys
from collections import deque
from typing import Any

from .files import UNKNOWN, Journal, warn_once

MAX_PENDING_FETCHES = 256
_TORCH_BACKENDS = (("torch.cuda", "GPU"), ("torch.xpu", "GPU"), ("torch_npu.npu", "NPU"))


def accelerator_facts(framework: str | None) -> dict[str, Any]:
    """Only looks at what the job has set up. Asking a framework would set it up."""
    if framework == "JAX":
        platforms = {*getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ())} - {"cpu"}
        name = "GPU" if platforms & {"cuda", "rocm", "gpu"} else "device" if platforms else None
        return {"accelerator": name, "runs_ahead": True}
    if framework == "TensorFlow":
        context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
        devices = getattr(context, "_logical_devices", None)
        if not devices:
            return {}
        kinds = {device.device_type for device in devices} - {"CPU"}
        name = "GPU" if "GPU" in kinds else "device" if kinds else None
        return {"accelerator": name, "runs_ahead": bool(kinds)}
    if framework == "PyTorch":
        name = _torch_backend()[1] or ("device" if "torch_xla" in sys.modules else None)
        # Apple's GPU does not tell whether it is in use.
        if name is not None or sys.platform != "darwin":
            return {"accelerator": name, "runs_ahead": name is not None}
    return {}


def _torch_backend() -> tuple[Any, str | None]:
    for module, name in _TORCH_BACKENDS:
        if getattr(sys.modules.get(module), "__dict__", {}).get("_initialized"):
            return sys.modules[module], name
    return None, None


class TimingEvents:
    """Three events a step in the loop's stream. It reads those that have finished, and never waits.

    The accelerator reaches the event before a fetch when its earlier work is done, and the one
    after it when the host has its batch. So the time between them is the wait that was exposed.
    """

    def __init__(self, journal: Journal) -> None:
        self._rows = journal.rows("accelerator", 3)
        self._pending: deque[tuple[int, Any, Any, Any]] = deque()
        self._update = self._before = None
        self._has_failed = False

    def after_update(self) -> None:
        self._update = self._mark()

    def before_fetch(self) -> None:
        self._before = self._mark()

    def after_fetch(self, start_us: int) -> None:
        update, before, after = self._update, self._before, self._mark()
        self._update = self._before = None
        if after is None:
            return
        if before is not None and len(self._pending) < MAX_PENDING_FETCHES:
            self._pending.append((start_us, update, before, after))
        try:
            while self._pending and self._pending[0][3].query():
                start_us, update, before, after = self._pending.popleft()
                has_update = update is not None and update.query()
                since_us = round(1000 * update.elapsed_time(before)) if has_update else UNKNOWN
                self._rows.add([start_us, round(1000 * before.elapsed_time(after)), since_us])
        except Exception as error:
            self._fail(error)

    def _mark(self) -> Any:
        backend = _torch_backend()[0]
        if backend is None or self._has_failed:
            return None
        try:
            if getattr(backend, "is_current_stream_capturing", bool)():
                return None
            event = backend.Event(enable_timing=True)
            event.record()
        except Exception as error:
            self._fail(error)
            return None
        return event

    def _fail(self, error: Exception) -> None:
        self._has_failed = True
        warn_once("events", f"the accelerator's idle time cannot be recorded ({error!r}).")
