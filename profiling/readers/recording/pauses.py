"""Time in which the job was not meant to run: an idle prompt, a debugger, a suspension, `--trace`.

It is cut out of the clock before anything else is read, so that no step and no wait holds it.
"""

from dataclasses import dataclass

import numpy as np

from ...model import Flags, Floats, Ints
from ..intervals import Intervals
from . import places
from .activities import spans_of
from .log import Log
from .timeline import Steps

_SHORTEST_PAUSE_NS = 500_000_000
_DEBUGGER_CALLS = {"interaction", "do_wait_suspend", "_do_wait_suspend"}
_DEBUGGERS = ("pdb", "ipdb", "pudb", "IPython", "pydevd", "_pydevd_bundle", "debugpy")
_PROMPTS = ("code", "_pyrepl", "prompt_toolkit")
_PROMPT_CALLS = {"raw_input", "readline", "prompt"}
_KERNELS = ("ipykernel", "marimo")
_MOMENTS = ("at_us", "start_us", "end_us", "busy_since_us")


@dataclass(frozen=True)
class Pauses:
    spans: Intervals  # in time order, and apart from each other

    @property
    def lengths_ms(self) -> Floats:
        return (self.spans.end_ns - self.spans.start_ns) / 1e6

    @property
    def at_ns(self) -> Ints:
        """Where each was cut out."""
        return 1000 * self.running_us(self.spans.start_ns / 1e3).astype(np.int64)

    def in_steps_ms(self, steps: Steps) -> Floats:
        amid = (self.at_ns > steps.origin_ns) & (self.at_ns < steps.spans.end_ns[-1])
        return steps.sums(steps.rows_at(self.at_ns[amid]), self.lengths_ms[amid])

    def running_us(self, moments_us: Floats) -> Floats:
        """On a clock that stands still in the pauses."""
        if not len(self.spans):
            return moments_us
        edges_us = np.column_stack([self.spans.start_ns, self.spans.end_ns]).ravel() / 1e3
        paused_us = 1e3 * np.cumsum(np.column_stack([0 * self.lengths_ms, self.lengths_ms]))
        return np.asarray(moments_us - np.round(np.interp(moments_us, edges_us, paused_us)))

    def cut_from(self, log: Log) -> Log:
        if not len(self.spans):
            return log
        cut = log.copy()
        for event in log.arrays:
            cut.arrays[event] = log.arrays[event].copy()
            before, after = log[event], cut[event]
            for name in _MOMENTS:
                if name in before:
                    after[name][:] = self.running_us(before[name])
            if event == "fetches":
                end_us = self.running_us(before["start_us"] + before["wait_us"])
                after["wait_us"][:] = end_us - after["start_us"]
            elif "weight_us" in before:
                begun_us = self.running_us(before["at_us"] - before["weight_us"])
                after["weight_us"][:] = after["at_us"] - begun_us
                cut.arrays[event] = cut.arrays[event][~self.spans.holds(before.ns("at_us"))]
            elif event == "worker_time":
                span_us = after["end_us"] - after["start_us"]
                life_us = span_us * np.fmax(after["threads_counted"], 1)
                after["busy_us"][:] = np.minimum(before["busy_us"], life_us)
        return cut


def find_pauses(log: Log) -> Pauses:
    spans = spans_of(log["suspended"]) + spans_of(log["traced"]) + _idle_spans(log)
    if not len(spans):
        return Pauses(spans)
    order = np.argsort(spans.start_ns)
    start, end = spans.start_ns[order], np.maximum.accumulate(spans.end_ns[order])
    opens = np.append(True, start[1:] > end[:-1])
    return Pauses(Intervals(start[opens], end[np.roll(opens, -1)]))


def _idle_spans(log: Log) -> Intervals:
    samples = log["samples"]
    samples = samples.where(np.argsort(samples["at_us"], kind="stable"))
    at_ns, is_idle = samples.ns("at_us"), _is_idle(log, samples.ints("frame"), samples.ints("site"))
    is_idle |= _awaits_events(log, samples.ints("frame")) & _is_between_passes(log, at_ns)
    if not is_idle.any():
        return Intervals(at_ns[:0], at_ns[:0])
    # A pause reaches from the last sign of work before it to the first one after it.
    fetches, epochs = log["fetches"], log["epoch_start"]
    signs = [fetches.ns("start_us"), fetches.ns("start_us") + fetches.ns("wait_us")]
    signs += [epochs.ns("start_us"), log["epoch_end"].ns("end_us"), log["updates"].ns("at_us")]
    work_ns = np.sort(np.concatenate([at_ns[:1] - 1, at_ns[~is_idle], *signs, at_ns[-1:] + 1]))
    after = np.unique(np.searchsorted(work_ns, at_ns[is_idle]))
    spans = Intervals(work_ns[after - 1], work_ns[after])
    return spans[spans.end_ns - spans.start_ns >= _SHORTEST_PAUSE_NS]


def _is_idle(log: Log, frames: Ints, sites: Ints) -> Flags:
    """At a prompt or in a debugger. At `python -i`'s own prompt, the thread has no frame."""
    waits: list[bool] = []
    in_kernel: list[bool] = []
    for parent, (_, function, module, own), _ in log.frames:
        package, name = (module or "").partition(".")[0], places.bare_name(function)
        asks = package in _DEBUGGERS and name in _DEBUGGER_CALLS
        asks |= package in _PROMPTS and name in _PROMPT_CALLS
        in_kernel.append(not own and (package in _KERNELS or (parent >= 0 and in_kernel[parent])))
        asks |= in_kernel[-1] and (package == "selectors" or name == "_input_request")
        waits.append((asks and not own) or (parent >= 0 and waits[parent]))
    asking = [id_ for id_, site in log.sites.items() if site.callee == "input"]
    has_no_frame = (log.version or 0) >= 3 and not log.lines.skipped.count
    return np.asarray(np.append(waits, has_no_frame).astype(bool)[frames] | np.isin(sites, asking))


def _awaits_events(log: Log, frames: Ints) -> Flags:
    modules = [module or "" for _, (_, _, module, _), _ in log.frames]
    idles = [
        module == "selectors" and parent >= 0 and modules[parent].startswith("asyncio")
        for module, (parent, _, _) in zip(modules, log.frames, strict=True)
    ]
    return np.asarray(np.array([*idles, False])[frames])


def _is_between_passes(log: Log, at_ns: Ints) -> Flags:
    """Amid a pass, an idle event loop waits for something that the step needs."""
    ends_ns = np.sort(log["epoch_end"].ns("end_us"))
    fetched_ns = np.sort(log["fetches"].ns("start_us"))
    last_end = np.append(-1, ends_ns)[np.searchsorted(ends_ns, at_ns)]
    last_fetch = np.append(-1, fetched_ns)[np.searchsorted(fetched_ns, at_ns)]
    return np.asarray(last_end > last_fetch)
