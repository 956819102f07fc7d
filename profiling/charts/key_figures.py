"""Headline figures with their tooltips."""

from typing import NamedTuple

from ..analysis.figures import DeviceFigures, Latency, QueueCounts
from ..diagnosis import Diagnosis, thresholds
from ..diagnosis.time_budget import TimeBudget
from ..model import Device
from ..quantities import UNKNOWN, duration, number, whole_percent
from .busy_chart import busy_label

TERMS = {
    "busy": "Of the steps' time after warm-up, the part in which the accelerator had work. "
    "Waiting for other ranks in a collective counts as work.",
    "input share": "Of the steps' time after warm-up, the part in which training waits for data. "
    "A loader's start counts, and a wait that the accelerator's work hides does not.",
    "evaluation input": "Of the steps' time after warm-up, the wait for evaluation batches.",
    "host's wait": "Of the steps' time after warm-up, all the host's time in fetches. It is more "
    "than the input share by what the accelerator's work hides.",
    "step time": "The mean step after warm-up, with the time between steps. It is of all steps, "
    "also where only an excerpt was read.",
    "throughput": "Samples that the whole job trains on in a second, over the same steps as the "
    "step time.",
    "tokens": "Tokens that this one process trains on in a second after warm-up, without padding.",
    "padding": "The share of its batches' tokens that is padding.",
    "wait": "How long the training loop took to get its next batch.",
    "p50": "Half of the waits, those of warm-up included, are shorter than this.",
    "p95": "95% of the waits, those of warm-up included, are shorter than this.",
    "p99": "99% of the waits, those of warm-up included, are shorter than this.",
    "device queue": "Finished batches on the host side, waiting to be sent or taken.",
    "get-next queue": "Batches already on the accelerator. It exists in sink mode only.",
    "empty": "Batches for which the device queue (host side) held nothing.",
    "partial": "Batches for which the device queue was neither empty nor full.",
    "full": "Batches for which the device queue (host side) was at its capacity.",
}


class Figure(NamedTuple):
    label: str
    value: str
    help: str


def overview_figures(
    diagnosis: Diagnosis, device: Device, budget: TimeBudget, figures: DeviceFigures
) -> list[Figure]:
    timing, wait = diagnosis.timings_after_warm_up[device.id], figures.get_next
    queue, share = figures.device_queue, budget.input_share
    no_wait = device.facts.wait_unknown_because or "the profile has no get-next times"
    text = UNKNOWN if share is None else whole_percent(share)
    found = [_figure("Input share", text, "input share", no_wait)]
    if (busy := timing.accelerator_busy_share) is not None:
        found.insert(0, _figure(busy_label(device), whole_percent(busy), "busy"))
    elif because := device.facts.accelerator_unknown_because:
        found.insert(0, _figure(busy_label(device), UNKNOWN, "busy", because))
    if (evaluation := budget.shares.get("evaluation input", 0)) >= thresholds.FINDING_SHARE:
        found.append(_figure("Evaluation input", whole_percent(evaluation), "evaluation input"))
    if timing.exposed_wait_share is not None and timing.wait_share is not None:
        found.append(_figure("Host's wait", whole_percent(timing.wait_share), "host's wait"))
    if budget.samples_per_second is not None:
        found.append(_figure("Samples a second", number(budget.samples_per_second), "throughput"))
    if timing.tokens_per_second is not None:
        found.append(_figure("Tokens a second", number(timing.tokens_per_second), "tokens"))
    if timing.padding_share:
        found.append(_figure("Padding", whole_percent(timing.padding_share), "padding"))
    found += [
        _figure("Step time", duration(budget.step_ms), "step time", "no steps were recorded"),
        _figure("p99 wait", duration(wait.p99_ms if wait else None), "p99", no_wait),
    ]
    if queue is not None:
        found += [
            _figure("Empty batches", _count(queue.empty), "empty"),
            _figure("Full batches", _count(queue.full), "full", "the capacity was not recorded"),
        ]
    return found


def wait_figures(wait: Latency) -> list[Figure]:
    return [
        Figure("Fetches", _count(wait.count), "How often the training loop took a batch."),
        _figure("Mean wait", duration(wait.mean_ms), "wait"),
        _figure("p50", duration(wait.p50_ms), "p50"),
        _figure("p95", duration(wait.p95_ms), "p95"),
        _figure("p99", duration(wait.p99_ms), "p99"),
        Figure("Longest", duration(wait.max_ms), "The longest single wait."),
    ]


def queue_figures(queue: QueueCounts) -> list[Figure]:
    reason = "the capacity was not recorded"
    return [
        Figure("Batches", _count(queue.batches), "Batches for which the level was recorded."),
        _figure("Empty batches", _count(queue.empty), "empty"),
        _figure("Partial batches", _count(queue.partial), "partial", reason),
        _figure("Full batches", _count(queue.full), "full", reason),
        Figure("Mean level", number(queue.mean_level), "Batches in the queue, on average."),
        _figure("Capacity", _count(queue.capacity), "device queue", reason),
    ]


def _count(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"


def _figure(label: str, value: str, term: str, reason: str = "") -> Figure:
    because = f" Unknown here: {reason}." if value == UNKNOWN else ""
    return Figure(label, value, TERMS[term] + because)
