"""What a stack sample means for an accelerator: whether the host feeds it, waits for it or neither.

The host stands still wherever it needs a result, so time on a line proves no loss.
"""

import sys
from enum import IntEnum

import numpy as np

from ...model import Ints
from . import places
from .log import Log, Table
from .places import Code, Site


class Doing(IntEnum):
    """The first four keep the host from feeding the accelerator. See `IdleReason` in the model."""

    CPU_WORK = 0
    COLLECTING = 1
    EMPTYING_CACHE = 2
    DETECTING_ANOMALIES = 3
    LAUNCHING = 4  # or waiting for room in the queue of launches, which looks the same
    WAITING = 5


_NO_SITE = Site("", (), 0)
_HOST_CODE = places.HOST_LIBRARIES | (sys.stdlib_module_names - {"ctypes", "_ctypes"})
_WAITING_CALLS = {
    *("item", "tolist", "cpu", "numpy", "to", "cuda", "copy_", "nonzero"),
    *("synchronize", "block_until_ready", "device_get", "mark_step"),
}
# Without a frame of their own, these take long only for a tensor's value.
_READS_A_VALUE = {"float", "int", "bool", "print"}
_TESTS_A_VALUE = ("FORMAT_", "POP_JUMP_FORWARD_IF", "POP_JUMP_IF", "TO_BOOL", "UNARY_NOT")
_WAITING_FRAMES = {
    "logging": {"getMessage"},
    "torch._tensor": {"__format__", "__repr__", "__array__", "__float__", "__contains__"},
    "torch.cuda": {"synchronize"},
    "torch.cuda.streams": {"synchronize"},
    "torch.amp.grad_scaler": {"_maybe_opt_step"},
    "jax._src.array": {"_value", "block_until_ready", "__array__"},
    "jax._src.api": {"block_until_ready", "device_get"},
    "tensorflow.python.framework.ops": {"_numpy"},
}


def doing(log: Log, samples: Table) -> Ints:
    """A `Doing` for each of the loop's samples."""
    frames, width = list(log.frames), len(log.sites) + 1
    pairs = (samples.ints("frame") + 1) * width + samples.ints("site") + 1
    pairs, rows = np.unique(pairs, return_inverse=True)
    found = []
    for pair in pairs.tolist():
        stack = list(places.stack_of(frames, pair // width - 1))
        found.append(_doing(log, stack, log.sites.get(pair % width - 1, _NO_SITE)))
    kinds = np.array(found, np.int64)[rows]
    is_own_work = (kinds == Doing.LAUNCHING) & (samples["place"] == places.HOST)
    return np.where(is_own_work | (samples["place"] == places.CHECKPOINT), Doing.CPU_WORK, kinds)


def _doing(log: Log, stack: list[Code], site: Site) -> Doing:
    """`stack` begins with the innermost frame."""
    if not stack:
        return Doing.LAUNCHING
    calls = [(module or "", places.bare_name(function)) for _, function, module, _ in stack]
    if site.callee == "gc.collect":
        return Doing.COLLECTING
    if "empty_cache" in (places.bare_name(site.callee or ""), calls[0][1]):
        return Doing.EMPTYING_CACHE
    if log.facts.detects_anomalies and any(module == "traceback" for module, _ in calls):
        return Doing.DETECTING_ANOMALIES
    if _only_waits(calls, site):
        return Doing.WAITING
    # What the standard library does, it does for its caller.
    libraries = [module.partition(".")[0] for module, _ in calls]
    is_standard = [log.origins.get(file) == "standard" for file, *_ in stack]
    caller = libraries[is_standard.index(False)] if False in is_standard else None
    if caller in places.TENSOR_LIBRARIES:
        return Doing.LAUNCHING
    if is_standard[0] or caller in places.HOST_LIBRARIES or _works_on_the_host(site):
        return Doing.CPU_WORK
    return Doing.LAUNCHING


def _only_waits(calls: list[tuple[str, str]], site: Site) -> bool:
    module, function = calls[0]
    if function in _WAITING_FRAMES.get(module, ()):
        return True
    if any(module == "torch._tensor_str" for module, _ in calls):
        return True
    callee = site.callee or ""
    if places.bare_name(callee) in _WAITING_CALLS or callee in _READS_A_VALUE:
        return True
    return site.opcode.startswith(_TESTS_A_VALUE)


def _works_on_the_host(site: Site) -> bool:
    """Only on evidence: an unknown extension may well launch kernels."""
    if site.opcode.startswith(places.PURE_PYTHON_OPCODES):
        return True
    called = {name.library for name in site.names if name.dotted == site.callee and name.library}
    if called:
        return called <= _HOST_CODE
    named = {name.library for name in site.names}
    return bool(named & places.HOST_LIBRARIES) and named.isdisjoint(places.TENSOR_LIBRARIES)
