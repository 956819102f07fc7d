"""A timer on the main thread's CPU clock, whose signal lets that thread look at its own stack.

It leaves the script's signals and timers alone. It is none of the interval timers, its signal is
one that is ignored by default, and it steps aside if the script has a handler for that. It cannot
interrupt a system call, because it fires only as the running thread returns from the kernel.
"""

from __future__ import annotations

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import system

# Older kernels also fire such a timer inside system calls.
_SAFE_FROM_KERNEL = {"x86_64": (5, 10), "aarch64": (5, 18)}
_SIGEV_THREAD_ID, _CLOCK_MONOTONIC_COARSE = 4, 6
_RETRY_US = 10_000


class CpuTimer:
    def __init__(self) -> None:
        self.resolution_us = 0  # it fires at the scheduler's next tick
        self._listener: Callable[[FrameType], int] | None = None
        self._pid = 0  # a fork inherits the handler, but not the timer
        self._set_time: Any = None
        self._timer: Any = None
        self._times: Any = None

    def start(self, listener: Callable[[FrameType], int], first_us: int) -> bool:
        """`listener` gets the running frame, and returns the CPU time until its next call, or 0."""
        if not _is_safe() or threading.current_thread() is not threading.main_thread():
            return False
        handler = signal.getsignal(signal.SIGURG)
        # Python does not know of a library's own handler, such as the one of Go's runtime.
        is_free = handler == signal.SIG_DFL and not system.is_caught(signal.SIGURG)
        if not is_free and handler != self._on_signal:
            return False
        try:
            if self._pid != os.getpid():
                self._create()
            signal.signal(signal.SIGURG, self._on_signal)
            signal.siginterrupt(signal.SIGURG, False)
        except (ImportError, OSError, AttributeError, ValueError):
            return False
        self._listener = listener
        self._arm(first_us)
        return True

    def _create(self) -> None:
        import ctypes  # not in every build of Python

        library = ctypes.PyDLL(None)  # whose calls keep the interpreter lock
        if not hasattr(library, "timer_create"):
            library = ctypes.PyDLL("librt.so.1")
        # A `struct sigevent`: a value, the signal, how to deliver it, and to which thread.
        event = (ctypes.c_int * 16)(
            0, 0, signal.SIGURG, _SIGEV_THREAD_ID, threading.get_native_id()
        )
        self._timer = ctypes.c_void_p()
        if library.timer_create(time.CLOCK_THREAD_CPUTIME_ID, event, ctypes.byref(self._timer)):
            raise OSError("no timer")
        self._set_time, self._times = library.timer_settime, (ctypes.c_long * 4)()
        self.resolution_us = round(1e6 * time.clock_getres(_CLOCK_MONOTONIC_COARSE))
        self._pid = os.getpid()

    def _arm(self, cpu_us: int) -> None:
        """For one signal, so that a script which takes the signal later gets no stream of them."""
        self._times[2], self._times[3] = divmod(cpu_us * 1000, 10**9)
        self._set_time(self._timer, 0, self._times, None)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._listener is not None and frame is not None and self._pid == os.getpid():
            next_us = _RETRY_US
            try:
                next_us = self._listener(frame)
            finally:  # a handler of the script's may have raised in there
                self._arm(next_us)


def _is_safe() -> bool:
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return False
    kernel = os.uname()
    version = tuple(map(int, re.findall(r"\d+", kernel.release)[:2]))
    return kernel.machine in _SAFE_FROM_KERNEL and version >= _SAFE_FROM_KERNEL[kernel.machine]


CPU_TIMER = CpuTimer()
HANDLER_CODE = CpuTimer._on_signal.__code__
