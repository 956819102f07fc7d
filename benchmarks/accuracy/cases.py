"""A seed gives a job and its label. Planted losses are 9% of wall time or more, or else none."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .draw import Draw, labelled, with_stage
from .job import MINDSPORE, RECORDER, TRACE, Job, Stage


def healthy(draw: Draw) -> Job:
    return draw.healthy(draw.steps())


def healthy_ranks(draw: Draw) -> Job:
    return draw.healthy(draw.steps(), ranks=draw.count(2, 4), jitter=0.02)


def noisy(draw: Draw) -> Job:
    return draw.healthy(draw.steps(), jitter=draw.between(0.12, 0.25))


def hand_over_floor(draw: Draw) -> Job:
    """Steps so short that taking a ready batch from a worker is a visible share of them."""
    draw.step_ms = draw.between(8, 14)
    return draw.healthy(draw.steps(1.5))


def _starve(draw: Draw, slowdown: float, stage: int, workers: int, job: Job | None = None) -> Job:
    """Slows one stage until steps take `slowdown` times their compute."""
    job = job or draw.healthy(draw.steps(slowdown))
    ratio = slowdown * workers if workers else slowdown - 1
    job = with_stage(job, stage, draw.times(ratio, job.compute_ms.shape), workers)
    return labelled(job, "input", "steady", stage=stage)


def steady(draw: Draw) -> Job:
    return _starve(draw, draw.between(1.3, 3), 0, draw.count(0, 1))


def mild(draw: Draw) -> Job:
    if draw.is_mindspore:
        return _starve(draw, draw.between(1.12, 1.2), 1, 1)
    return _starve(draw, draw.between(1.11, 1.2), 0, 0)


def slow_source(draw: Draw) -> Job:
    return _starve(draw, draw.between(1.4, 2.8), 0, 1)


def _slow_map(draw: Draw, stage: int) -> Job:
    slowdown = draw.between(1.4, 2.8)
    job = draw.healthy(draw.steps(slowdown))
    job = replace(job, stages=(*job.stages[:2], job.stages[-1]))
    return _starve(draw, slowdown, stage, draw.count(1, 2), job)


def slow_first_map(draw: Draw) -> Job:
    return _slow_map(draw, 1)


def slow_second_map(draw: Draw) -> Job:
    return _slow_map(draw, 2)


def _short_of_workers(draw: Draw, jitter: float) -> Job:
    workers, slowdown = draw.count(2, 6), draw.between(1.4, 2.4)
    job = draw.healthy(draw.steps(slowdown) + 20)
    return with_stage(job, 0, draw.times(slowdown * workers, (1, job.steps), jitter), workers)


def too_few_workers(draw: Draw) -> Job:
    job = _short_of_workers(draw, draw.between(0.002, 0.015))
    return labelled(job, "input", "periodic", period=job.stages[0].workers)


def too_few_jittery_workers(draw: Draw) -> Job:
    """Workers that drift apart blur their period, so either pattern is right."""
    job = _short_of_workers(draw, draw.between(0.08, 0.25))
    return labelled(job, "input", "periodic", "steady")


def epoch_start(draw: Draw) -> Job:
    epoch_steps = draw.count(45, 70) if draw.is_mindspore else draw.count(18, 28)
    job = replace(draw.healthy(epoch_steps * draw.count(4, 5) + 8), epoch_steps=epoch_steps)
    stall_ms = epoch_steps * draw.step_ms * draw.between(0.25, 0.6)
    if draw.is_mindspore:
        # The source opens the next epoch early, behind the batches that are still queued.
        job.stages[0].load_ms[:, ::epoch_steps] += stall_ms + 40 * draw.step_ms
    else:
        job = replace(job, worker_start_ms=stall_ms)
    return labelled(job, "input", "epoch_start", period=epoch_steps)


def _add_warm_up(draw: Draw, job: Job) -> None:
    slow_steps = draw.count(1, 3)
    job.compute_ms[:, :slow_steps] += draw.between(600, 1500) / 2.5 ** np.arange(slow_steps)


def warm_up(draw: Draw) -> Job:
    job = labelled(draw.healthy(draw.steps(1.2)), "compute", "warm_up")
    _add_warm_up(draw, job)
    return replace(job, label=replace(job.label, verdict="healthy"))


def _add_pauses(draw: Draw, job: Job, extra: float) -> int:
    """Lengthens the job by `extra` times its compute. Returns the period."""
    period = draw.count(10, job.steps // 5)
    job.compute_ms[:, period - 1 :: period] += period * draw.step_ms * extra
    return period


def periodic_pause(draw: Draw) -> Job:
    job = draw.healthy(draw.steps(1.1))
    period = _add_pauses(draw, job, draw.between(0.2, 0.5))
    return labelled(job, "compute", "periodic", period=period)


def gc_like_pauses(draw: Draw) -> Job:
    """Host pauses that come at uneven gaps and grow."""
    job = draw.healthy(draw.steps())
    paused = draw.irregular_steps(job.steps, draw.count(5, 7))
    job.compute_ms[0, paused] += draw.between(150, 300) * np.linspace(0.8, 1.4, len(paused))
    return labelled(job, "compute", "spikes")


def cold_start(draw: Draw) -> Job:
    epoch_steps = draw.count(25, 35)
    job = draw.healthy(epoch_steps * draw.count(3, 4))
    workers, slowdown = draw.count(0, 2), draw.between(1.9, 3)
    load_ms = draw.times(0.2 if workers else 0.01, (1, job.steps))
    load_ms[0, :epoch_steps] = draw.times(slowdown * workers or slowdown - 1, (epoch_steps,))
    job = with_stage(job, 0, load_ms, workers)
    job = replace(job, epoch_steps=epoch_steps, persistent_workers=workers > 0)
    return labelled(job, "input", "cold_start")


def input_drift(draw: Draw) -> Job:
    job = draw.healthy(draw.steps(1.3))
    ramp = np.linspace(0.02, draw.between(0.5, 1.4), job.steps)
    return labelled(with_stage(job, 0, draw.times(1, (1, job.steps)) * ramp, 0), "input", "drift")


def compute_drift(draw: Draw) -> Job:
    job = draw.healthy(draw.steps(1.25))
    job.compute_ms[:] *= np.linspace(1, draw.between(1.45, 2), job.steps)
    return labelled(job, "compute", "drift")


def _shift_step(draw: Draw, job: Job) -> int:
    return round(job.steps * draw.between(0.3, 0.65))


def input_shift(draw: Draw) -> Job:
    job = draw.healthy(draw.steps(1.3))
    first, workers, slowdown = _shift_step(draw, job), draw.count(0, 1), draw.between(1.6, 2.4)
    load_ms = draw.times(0.3 if workers else 0.01, (1, job.steps))
    load_ms[0, first:] = draw.times(slowdown * workers or slowdown - 1, (job.steps - first,))
    return labelled(with_stage(job, 0, load_ms, workers), "input", "shift", from_step=first)


def compute_shift(draw: Draw) -> Job:
    job = draw.healthy(draw.steps(1.25))
    first = _shift_step(draw, job)
    job.compute_ms[:, first:] *= draw.between(1.4, 1.9)
    return labelled(job, "compute", "shift", from_step=first)


def heavy_tail(draw: Draw) -> Job:
    """A few batches outlast everything that is queued ahead of them."""
    job = draw.healthy(round(draw.steps() * (1.2 if draw.is_mindspore else 1)))
    source = job.stages[0]
    queued = 45 if draw.is_mindspore else 2 * source.workers
    for step in draw.irregular_steps(job.steps, draw.count(4, 6)):
        source.load_ms[0, step] += queued * draw.step_ms + draw.between(200, 500)
    return labelled(job, "input", "spikes")


def input_straggler(draw: Draw) -> Job:
    slowdown = draw.between(1.4, 2.4)
    job = draw.healthy(draw.steps(slowdown), ranks=draw.count(2, 3 if draw.is_mindspore else 4))
    rank, stage = draw.count(0, job.ranks - 1), len(job.stages) - 1
    load_ms = job.stages[stage].load_ms
    load_ms[rank] = draw.times(slowdown, (job.steps,))
    job = with_stage(job, stage, load_ms, 1)
    return labelled(job, "input", "steady", stage=stage, devices=(rank,))


def compute_straggler(draw: Draw) -> Job:
    slowdown = draw.between(1.3, 2.2)
    job = draw.healthy(draw.steps(slowdown), ranks=draw.count(2, 4))
    rank = draw.count(0, job.ranks - 1)
    job.compute_ms[rank] *= slowdown
    return labelled(job, "compute", "steady", devices=(rank,))


def rotating_straggler(draw: Draw) -> Job:
    extra = draw.between(0.6, 1.3)
    job = draw.healthy(draw.steps(1 + extra), ranks=draw.count(3, 4))
    late = draw.rng.integers(job.ranks, size=job.steps)
    job.compute_ms[late, np.arange(job.steps)] += draw.times(extra, (job.steps,))
    return labelled(job, "compute", "rotating", devices=())


def _with_lesser(job: Job, cause: str, pattern: str) -> Job:
    return replace(job, label=replace(job.label, lesser=(cause, pattern)))


def mixed_starved_with_pauses(draw: Draw) -> Job:
    job = _starve(draw, draw.between(1.7, 2.2), 0, 0)
    _add_pauses(draw, job, draw.between(0.25, 0.33))
    return _with_lesser(job, "compute", "periodic")


def mixed_pauses_with_mild_wait(draw: Draw) -> Job:
    job = draw.healthy(draw.steps(1.6))
    job = replace(job, stages=(Stage(draw.times(draw.between(0.18, 0.24), (1, job.steps)), 0),))
    period = _add_pauses(draw, job, draw.between(0.6, 0.8))
    return _with_lesser(labelled(job, "compute", "periodic", period=period), "input", "steady")


def mixed_starved_after_warm_up(draw: Draw) -> Job:
    job = slow_first_map(draw) if draw.is_mindspore else steady(draw)
    _add_warm_up(draw, job)
    return _with_lesser(job, "compute", "warm_up")


_ONE_PROCESS = (
    healthy,
    steady,
    too_few_workers,
    epoch_start,
    noisy,
    periodic_pause,
    input_drift,
    input_shift,
    heavy_tail,
    hand_over_floor,
    mild,
    cold_start,
    warm_up,
    compute_shift,
    too_few_jittery_workers,
    gc_like_pauses,
    compute_drift,
    mixed_starved_with_pauses,
    mixed_pauses_with_mild_wait,
    mixed_starved_after_warm_up,
)
_RANKS = (input_straggler, compute_straggler, rotating_straggler, healthy_ranks)
_PIPELINE = (
    healthy,
    slow_source,
    slow_first_map,
    slow_second_map,
    epoch_start,
    noisy,
    mild,
    input_straggler,
    heavy_tail,
    periodic_pause,
    compute_shift,
    warm_up,
    mixed_starved_after_warm_up,
)
_KINDS: list[tuple[Callable[[Draw], Job], str]] = [
    *((plant, TRACE) for plant in _ONE_PROCESS + _RANKS),
    *((plant, MINDSPORE) for plant in _PIPELINE),
]
CASE_KINDS = len(_KINDS)
_RECORDER_SHARE = 0.25


def case(seed: int) -> tuple[str, Job]:
    """The kind's name and the job. Consecutive seeds go through the kinds in turn."""
    rng = np.random.default_rng([seed, 0])
    plant, capture = _KINDS[seed % CASE_KINDS]
    if capture == TRACE and plant in _ONE_PROCESS and rng.random() < _RECORDER_SHARE:
        capture = RECORDER
    return plant.__name__, plant(Draw(rng, capture))
