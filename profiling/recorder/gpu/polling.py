"""The thread that reads the GPUs. A call into a driver may hang, so nobody ever joins it."""

from __future__ import annotations

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..files import start_thread
from ..journal import Journal
from .amd import AmdMeter
from .backend import TorchGpu
from .meter import Meter, UnreadableError
from .nvml import Nvml, may_use_a_gpu, uuids_from_cuda

# NVML renews its figure every 1/6 s at most, and none is to be missed.
_EARLY_PERIOD_S, _LATE_PERIOD_S, _EARLY_FOR_S = 1 / 12, 1 / 7, 60.0
_JITTER = 0.15
_EARLY_CONDITION_S, _LATE_CONDITION_S = 1.0, 5.0
_CALL_ENDS_WITHIN_S = 0.05
_HUNG_AFTER_LOOKS = 4


class Target(NamedTuple):
    backend: str
    gpus: tuple[TorchGpu, ...]  # empty if the framework does not tell


class Poller:
    def __init__(self, journal: Journal) -> None:
        self._target: Target | None = None
        self._has_new_target = threading.Event()
        self._journal = journal
        self._busy = journal.rows("gpu_busy", 3)
        self._conditions = journal.rows("gpu_condition", 6)
        self._facts: dict[str, Any] = {}
        self._jitter = random.Random()  # its own, so that the script's random numbers stay the same
        self._ids: dict[str | None, int] = {}
        self._in_driver = threading.Lock()
        self._calls = self._calls_seen = self._looks_in_call = 0
        self._is_stopped = self._held_for_fork = False

    def follow(self, target: Target) -> None:
        if target != self._target:
            is_first, self._target = self._target is None, target
            self._has_new_target.set()
            if is_first:
                self._start()

    def _start(self) -> None:
        # A child that is forked amid a call would inherit the library's locks as held.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_parent=self._after_fork)
        start_thread(self._run)

    def stop(self) -> None:
        """Lets a call end first, since the library is unloaded with the process."""
        self._is_stopped = True
        if self._take_turn():
            self._in_driver.release()

    def facts(self) -> dict[str, Any]:
        """Looks are counted and not timed, because a suspended job is no hung driver."""
        is_same_call = self._in_driver.locked() and self._calls == self._calls_seen
        self._looks_in_call = self._looks_in_call + 1 if is_same_call else 0
        self._calls_seen = self._calls
        if self._looks_in_call >= _HUNG_AFTER_LOOKS:
            self._facts["gpu_unknown_because"] = "a call to the GPU's driver did not return"
        return dict(self._facts)

    def _take_turn(self) -> bool:
        wait_s = 0 if self._looks_in_call else _CALL_ENDS_WITHIN_S
        return self._in_driver.acquire(timeout=wait_s)

    def _before_fork(self) -> None:
        if self._journal.is_open and self._take_turn():
            self._held_for_fork = True

    def _after_fork(self) -> None:
        if self._held_for_fork:
            self._held_for_fork = False
            self._in_driver.release()

    @contextmanager
    def _driver(self) -> Iterator[None]:
        with self._in_driver:
            self._calls += 1
            try:
                yield
            except UnreadableError as error:
                self._facts["gpu_unknown_because"] = str(error)
            except Exception as error:
                why = f"reading the GPU failed ({type(error).__name__})"
                self._facts["gpu_unknown_because"] = why

    def _run(self) -> None:
        meters: dict[int, Meter] = {}
        began_s = condition_due_s = time.monotonic()
        while self._journal.is_open and not self._is_stopped:
            now_s = time.monotonic()
            is_early = now_s - began_s < _EARLY_FOR_S
            with self._driver():
                if self._has_new_target.is_set():
                    self._has_new_target.clear()
                    meters.clear()
                    meters.update(self._open())
                for id_, meter in meters.items():
                    percent = meter.busy_percent()
                    self._busy.add([self._journal.now_us(), id_, percent])
                if now_s >= condition_due_s:
                    gap_s = _EARLY_CONDITION_S if is_early else _LATE_CONDITION_S
                    condition_due_s = now_s + gap_s
                    for id_, meter in meters.items():
                        self._conditions.add([self._journal.now_us(), id_, *meter.condition()])
            if not meters:
                self._has_new_target.wait(_EARLY_CONDITION_S)  # and see if the recording has ended
            # At random, so that the readings keep to no rhythm of the job.
            period_s = _EARLY_PERIOD_S if is_early else _LATE_PERIOD_S
            time.sleep(period_s * self._jitter.uniform(1 - _JITTER, 1 + _JITTER))

    def _open(self) -> dict[int, Meter]:
        target = self._target
        assert target is not None
        found: dict[str | None, Meter]
        if target.backend == "cpu":
            self._look_for_free_gpu()
            return {}
        if target.backend == "rocm":
            places = [(gpu.pci_address, gpu.name) for gpu in target.gpus] or [(None, None)]
            found = {address: AmdMeter(address, name) for address, name in places}
        else:
            nvml, uuids = Nvml(), [gpu.uuid for gpu in target.gpus if gpu.uuid]
            uuids = uuids or uuids_from_cuda(tuple(gpu.number for gpu in target.gpus))
            found = {uuid: nvml.meter(uuid) for uuid in uuids}
        told = next(iter(found.values())).describe()
        self._facts.update(
            gpu_name=told.name,
            gpu_memory_bytes=told.memory_bytes,
            gpu_top_clock_mhz=told.top_clock_mhz,
        )
        return {self._ids.setdefault(key, len(self._ids)): meter for key, meter in found.items()}

    def _look_for_free_gpu(self) -> None:
        if may_use_a_gpu():
            with suppress(UnreadableError):  # as on any machine without one
                nvml = Nvml()
                self._facts["free_gpu"] = nvml.free_gpu()
                nvml.call("nvmlShutdown")
