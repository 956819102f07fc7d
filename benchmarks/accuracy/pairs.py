"""A seed gives one job before and after a change of its workers or its prefetch depth."""

from dataclasses import dataclass, replace

import numpy as np

from .draw import Draw, with_stage
from .job import MINDSPORE, RECORDER, TRACE, Job


@dataclass(frozen=True)
class Pair:
    """Both runs load the same batches, so the change is all that differs."""

    before: Job
    stage: int = 0
    workers: int | None = None
    prefetch: int | None = None

    @property
    def after(self) -> Job:
        if self.workers is None:
            return replace(self.before, prefetch=self.prefetch)
        load_ms = self.before.stages[self.stage].load_ms
        return with_stage(self.before, self.stage, load_ms, self.workers)


def _loader(draw: Draw, workers: int, slowdown: float, jitter: float | None = None) -> Job:
    job = draw.healthy(max(90, draw.steps(slowdown)))
    ratio = slowdown * workers if workers else slowdown - 1
    return with_stage(job, 0, draw.times(ratio, (1, job.steps), jitter), workers)


def first_workers(draw: Draw) -> Pair:
    job = _loader(draw, 0, draw.between(1.4, 3.5), draw.between(0.03, 0.4))
    return Pair(job, workers=draw.count(1, 3))


def more_workers(draw: Draw) -> Pair:
    workers = draw.count(1, 4)
    job = _loader(draw, workers, draw.between(1.4, 3), draw.between(0.003, 0.05))
    return Pair(job, workers=workers + draw.count(1, 4))


def more_jittery_workers(draw: Draw) -> Pair:
    workers = draw.count(1, 4)
    job = _loader(draw, workers, draw.between(1.4, 2.6), draw.between(0.15, 0.5))
    return Pair(job, workers=workers + draw.count(1, 3))


def fewer_workers(draw: Draw) -> Pair:
    workers = draw.count(3, 5)
    return Pair(_loader(draw, workers, draw.between(1.25, 1.7)), workers=workers - 1)


def deeper_prefetch_for_a_tail(draw: Draw) -> Pair:
    workers = draw.count(2, 4)
    job = draw.healthy(draw.steps() + 30)
    load_ms = draw.times(draw.between(0.2, 0.5) * workers, (1, job.steps))
    for step in draw.irregular_steps(job.steps, draw.count(4, 6)):
        load_ms[0, step] += (2 * workers + draw.between(3, 12)) * draw.step_ms
    return Pair(with_stage(job, 0, load_ms, workers), prefetch=draw.count(4, 10))


def deeper_prefetch_for_a_shortfall(draw: Draw) -> Pair:
    return Pair(_loader(draw, draw.count(2, 4), draw.between(1.3, 2)), prefetch=draw.count(4, 8))


def more_workers_among_peers(draw: Draw) -> Pair:
    """The starved rank's gain ends where a slower peer takes over."""
    slowdown = draw.between(1.8, 2.6)
    job = draw.healthy(80, ranks=draw.count(2, 3))
    job.stages[0].load_ms[0] = draw.times(slowdown, (job.steps,))
    job.compute_ms[1] *= draw.between(1, 1.5)
    return Pair(job, workers=draw.count(2, 4))


def _slow_map(draw: Draw, slowdown: float) -> Job:
    job = draw.healthy(draw.steps(slowdown) + 80)
    return with_stage(job, 1, draw.times(slowdown, (1, job.steps)), 1)


def second_map_worker(draw: Draw) -> Pair:
    # MindSpore refuses more workers than cores, and the rig must run on two.
    return Pair(_slow_map(draw, draw.between(1.4, 3.2)), stage=1, workers=2)


def second_map_worker_with_a_hidden_source(draw: Draw) -> Pair:
    slowdown = draw.between(2, 3)
    job = _slow_map(draw, slowdown)
    source_ms = draw.times(slowdown * draw.between(0.55, 0.8), (1, job.steps))
    return Pair(with_stage(job, 0, source_ms, 1), stage=1, workers=2)


def deeper_queues_for_a_tail(draw: Draw) -> Pair:
    job = draw.healthy(draw.count(380, 450))
    for step in range(draw.count(60, 100), job.steps - 20, draw.count(100, 130)):
        job.stages[0].load_ms[0, step] += draw.between(70, 100) * draw.step_ms
    return Pair(job, prefetch=draw.count(20, 32))


_KINDS = (
    (first_workers, TRACE),
    (more_workers, TRACE),
    (second_map_worker, MINDSPORE),
    (more_jittery_workers, TRACE),
    (deeper_prefetch_for_a_tail, TRACE),
    (second_map_worker_with_a_hidden_source, MINDSPORE),
    (more_workers_among_peers, TRACE),
    (more_jittery_workers, RECORDER),
    (fewer_workers, TRACE),
    (deeper_queues_for_a_tail, MINDSPORE),
    (deeper_prefetch_for_a_shortfall, TRACE),
    (deeper_prefetch_for_a_tail, RECORDER),
)
PAIR_KINDS = len(_KINDS)


def pair(seed: int) -> tuple[str, Pair]:
    """The kind's name and the pair. Consecutive seeds go through the kinds in turn."""
    plant, capture = _KINDS[seed % PAIR_KINDS]
    return plant.__name__, plant(Draw(np.random.default_rng([seed, 1]), capture))
