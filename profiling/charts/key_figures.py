"""Headline figures with their tooltips."""

from typing import NamedTuple

from ..analysis.figures import DeviceFigures, Latency, QueueCounts
from ..model import Device
from ..quantities import UNKNOWN, duration, number, percent

TERMS = {
    "wait share": "The sum of all get-next waits ÷ wall time.",
    "exposed wait": "The part of the wait in which the accelerator was idle: what the wait costs.",
    "step time": "The mean duration of one training step, its wait included.",
    "throughput": "Samples that this device trained on ÷ wall time.",
    "wait": "How long the training loop took to get its next batch.",
    "p50": "Half of the waits are shorter than this.",
    "p95": "95% of the waits are shorter than this.",
    "p99": "99% of the waits are shorter than this.",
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


def overview_figures(device: Device, figures: DeviceFigures) -> list[Figure]:
    timing, wait, queue = figures.timing, figures.get_next, figures.device_queue
    no_wait = device.facts.wait_unknown_because or "the profile has no get-next times"
    found = [_figure("Wait share", percent(timing.wait_share), "wait share", no_wait)]
    if timing.exposed_wait_share is not None:
        found.append(_figure("Exposed wait", percent(timing.exposed_wait_share), "exposed wait"))
    if timing.samples_per_second is not None:
        found.append(_figure("Samples a second", number(timing.samples_per_second), "throughput"))
    found += [
        _figure("Step time", duration(timing.mean_step_ms), "step time", "no steps were recorded"),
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
