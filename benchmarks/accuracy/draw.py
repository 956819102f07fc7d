"""The random parts that cases and pairs are made of."""

from dataclasses import replace

import numpy as np

from .job import MINDSPORE, Floats, Job, Label, Stage


class Draw:
    """Random parameters for one job, recorded in one way."""

    def __init__(self, rng: np.random.Generator, capture: str) -> None:
        self.rng, self.capture = rng, capture
        self.is_mindspore = capture == MINDSPORE
        self.step_ms = self.between(10, 20) if self.is_mindspore else self.between(30, 50)

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def count(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def steps(self, slowdown: float = 1.0) -> int:
        """Enough for 4 to 6 seconds, and never so few that no pattern could show."""
        return max(60, round(self.between(4000, 6000) / (self.step_ms * slowdown)))

    def times(self, ratio: float, shape: tuple[int, ...], jitter: float | None = None) -> Floats:
        """Times around `ratio` × the step's compute."""
        jitter = self.between(0.02, 0.08) if jitter is None else jitter
        return self.step_ms * ratio * self.rng.lognormal(-(jitter**2) / 2, jitter, shape)

    def healthy(self, steps: int, ranks: int = 1, jitter: float | None = None) -> Job:
        """Ample data and even compute: what every cause is planted into."""
        shape = (ranks, steps)
        if self.is_mindspore:
            stages = tuple(
                Stage(self.times(self.between(0.02, 0.3), shape, jitter), workers)
                for workers in (1, *(self.count(1, 2) for _ in range(self.count(1, 2))))
            )
        else:
            workers = self.count(1, 4) if ranks == 1 else 1
            stages = (Stage(self.times(self.between(0.1, 0.5), shape, jitter), workers),)
        return Job(capture=self.capture, stages=stages, compute_ms=self.times(1, shape, jitter))

    def irregular_steps(self, steps: int, count: int) -> list[int]:
        """Steps spread over the run, with gaps too uneven to pass for a period."""
        while True:
            chosen = np.sort(self.rng.choice(np.arange(12, steps - 5), count, replace=False))
            gaps = np.diff(chosen)
            spread_out = gaps.min() >= steps / (3 * count) and np.ptp(chosen) > steps / 2
            if spread_out and gaps.std() > 0.3 * gaps.mean():
                return [int(step) for step in chosen]


def with_stage(job: Job, position: int, load_ms: Floats, workers: int) -> Job:
    stages = list(job.stages)
    stages[position] = Stage(load_ms, workers)
    return replace(job, stages=tuple(stages))


def labelled(job: Job, cause: str, *patterns: str, stage: int | None = None, **more) -> Job:
    """`stage` is the one at fault. Only MindSpore's profiles can name it."""
    named = stage is not None and job.capture == MINDSPORE
    operator = job.operator_id(stage) if named else None
    label = Label(verdict=cause, cause=cause, patterns=patterns, operator=operator, **more)
    return replace(job, label=label)
