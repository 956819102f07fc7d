"""A speed-up with its range, and the smallest worker count that ends the stall."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from ...errors import ProfileError
from ...model import Device, Run
from ...quantities import counted
from .ceilings import Ceiling, ceilings
from .current import Setup, current_setup, stall_period
from .job import ESTIMATE, HIGH, LOW, Job, standard_error
from .observed import is_pipeline
from .peers import gather

MAX_WORKERS = 1024
MAX_PREFETCH = 1024
_MOST_RECOMMENDED_WORKERS = 64
# A stall has ended once steps are this close to the fastest that any count would give.
_ENDED_WITHIN = 0.03
# What the replay leaves out: a floor, plus a share of the change in step time.
_ERROR_FLOOR = 0.025
_ERROR_OF_CHANGE = 0.07
_FEW_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Speed-ups are today's mean step time ÷ the predicted one."""

    speedup: float
    low: float
    high: float
    step_ms_before: float
    step_ms_after: float
    workers: int | None  # None where only a pipeline's queues change and no count is known
    prefetch: int
    current: Setup
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]


def predict(
    run: Run,
    device: Device,
    *,
    workers: int | None = None,
    prefetch: int | None = None,
    current_workers: int | None = None,
) -> Prediction:
    """What is left out stays as it is. Raises ProfileError, with the reason, if it cannot tell."""
    _check("The worker count", workers, int(is_pipeline(device)), MAX_WORKERS)
    _check("The prefetch depth", prefetch, 1, MAX_PREFETCH)
    setup, job = _prepare(run, device, current_workers, changes_workers=workers is not None)
    prediction = _prediction(device, setup, job, workers, prefetch)
    if current_workers in (None, job.workers):
        return prediction
    recorded = counted(job.workers, "worker")
    return _warned(prediction, f"The profile records {recorded}, so your count is not used.")


def recommend(run: Run, device: Device, *, current_workers: int | None = None) -> Prediction | None:
    """The fewest workers that end the stall, within the rank's cores.

    None if more do not help, and for lone slow batches, whose cure is a deeper queue.
    """
    try:
        setup, job = _prepare(run, device, current_workers, changes_workers=True)
    except ProfileError:
        return None
    if not job.starved_share or job.workers >= _MOST_RECOMMENDED_WORKERS:
        return None
    needed = _workers_needed(device, setup, job)
    workers = min(needed, setup.cores or needed)
    if workers <= job.workers:
        return None
    prediction = _prediction(device, setup, job, workers, None)
    if prediction.speedup <= 1 + _ENDED_WITHIN:
        return None
    if workers == needed:
        return prediction
    cores = counted(workers, "core")
    return _warned(prediction, f"Ending the stall takes {needed} workers; this rank has {cores}.")


def _prepare(
    run: Run, device: Device, current_workers: int | None, *, changes_workers: bool
) -> tuple[Setup, Job]:
    pipeline = is_pipeline(device)
    fewest = int(pipeline or bool(device.facts.uses_worker_processes))
    _check("The current worker count", current_workers, fewest, MAX_WORKERS)
    team = gather(run, device)
    setup = current_setup(device, current_workers)
    if setup.workers is None and (changes_workers or not pipeline):
        raise ProfileError(
            f"Cannot predict for device {device.id}: the profile does not hold the current "
            "worker count and its waits do not show it. Give the count (--current-workers)."
        )
    workers = 1 if setup.workers is None else setup.workers
    _check("The recorded worker count", workers, int(pipeline), MAX_WORKERS)
    _check("The recorded prefetch depth", setup.prefetch, 1, MAX_PREFETCH)
    # The workers of an operator after the batching make whole batches, and stall in their rhythm.
    share_batches = pipeline and (workers == 1 or stall_period(team.observed[0]) != workers)
    return setup, Job(team, workers, setup.prefetch, share_batches)


def _check(what: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise ProfileError(f"{what} must be from {least} to {most:,}, not {value}.")


def _workers_needed(device: Device, setup: Setup, job: Job) -> int:
    limits = ceilings(device, setup, job.team, _MOST_RECOMMENDED_WORKERS)
    enough_ms = job.batch_ms(_MOST_RECOMMENDED_WORKERS, setup.prefetch, limits)
    enough_ms *= 1 + _ENDED_WITHIN

    def is_enough(workers: int) -> bool:
        return job.batch_ms(workers, setup.prefetch, limits) <= enough_ms

    # Replays are the cost here, and the answer mostly lies just above the mean demand.
    fewest = min(
        max(job.workers, int(job.fewest_workers_for(enough_ms))), _MOST_RECOMMENDED_WORKERS
    )
    counts = range(fewest, _MOST_RECOMMENDED_WORKERS + 1)
    counts = counts[:4] if is_enough(counts[:4][-1]) else counts
    return counts[bisect_left(counts[:-1], True, key=is_enough)]


def _prediction(
    device: Device, setup: Setup, job: Job, workers: int | None, prefetch: int | None
) -> Prediction:
    count, depth = job.workers if workers is None else workers, prefetch or setup.prefetch
    limits = ceilings(device, setup, job.team, count)
    speedups = [_speedup(job, count, depth, limits, guess) for guess in (LOW, ESTIMATE, HIGH)]
    speedup = speedups[ESTIMATE]
    low = high = speedup
    if (count, depth) != (job.workers, setup.prefetch):
        low, high = _range(job, speedups)
    before_ms = job.team.observed[0].step_ms
    return Prediction(
        speedup=speedup,
        low=low,
        high=high,
        step_ms_before=before_ms,
        step_ms_after=before_ms / speedup,
        workers=setup.workers if workers is None else workers,
        prefetch=depth,
        current=setup,
        assumptions=_assumptions(setup, job),
        warnings=(*_warnings(job, count, prefetch), *(limit.warning for limit in limits)),
    )


def _speedup(job: Job, workers: int, prefetch: int, limits: list[Ceiling], guess: int) -> float:
    saved = 1 - job.batch_ms(workers, prefetch, limits, guess) / job.batch_ms_now
    if saved > 0:
        saved *= min((limit.kept_saving[guess] for limit in limits), default=1.0)
    return 1 / max(1 - saved, 1e-6)


def _range(job: Job, speedups: list[float]) -> tuple[float, float]:
    """The spread of the three guesses, widened by the replay's own error."""
    speedup = speedups[ESTIMATE]
    change = 1 - min(speedup, 1 / speedup)
    sampling = standard_error(job.team.observed[0].rest_ms)
    widening = 1 + _ERROR_FLOOR + change * (_ERROR_OF_CHANGE + sampling) + job.luck()
    # A change that helps under every guess is no worse than none, and none beats a stall-free job.
    least = min(speedups) / widening
    if min(speedups) >= 1:
        least = max(least, 1 / (1 + _ERROR_FLOOR))
    stall_free = job.batch_ms_now / max(job.unstalled_ms(job.workers), 1e-9)
    most = min(max(speedups) * widening, max(stall_free, *speedups) * (1 + _ERROR_FLOOR))
    return least, most


def _warned(prediction: Prediction, warning: str) -> Prediction:
    return replace(prediction, warnings=(*prediction.warnings, warning))


def _assumptions(setup: Setup, job: Job) -> tuple[str, ...]:
    own, now = job.team.observed[0], counted(job.workers, "worker")
    stated = [
        {
            "profile": f"The loader has {now} now, as recorded.",
            "operator": f"Operator {setup.operator} is the slowest and has {now} now.",
            "period": f"The loader probably has {now} now, judging by the rhythm of its stalls.",
            "user": f"The loader has {now} now, as you said.",
            None: "The workers stay as they are.",
        }[setup.workers_from],
        "Each batch costs a worker as much as it does now, and batches arrive in order.",
        f"The rest of the job is like the {counted(own.steps, 'step')} replayed.",
    ]
    if not setup.prefetch_recorded and job.workers:
        stated.append(f"The prefetch depth is the default, {setup.prefetch}, now.")
    if own.hidden_ms.any():
        stated.append("Only the part of the wait that idles the accelerator can be saved.")
    if job.team.peers:
        stated.append("Every rank gets the change, and all wait for the slowest.")
    return tuple(stated)


def _warnings(job: Job, workers: int, prefetch: int | None) -> list[str]:
    steps, warnings = job.team.observed[0].steps, []
    if steps < _FEW_STEPS:
        warnings.append(f"The profile has only {counted(steps, 'step')} to replay.")
    if not job.stalls and workers >= job.workers:
        warnings.append("The loader's pace hardly holds this job up, so there is little to gain.")
    elif not job.shows_its_loads:
        warnings.append(
            "The workers keep up much of the time, so the profile does not show how busy they "
            "are. The range covers lightly and heavily loaded ones."
        )
    if prefetch is not None and workers == 0:
        warnings.append("Without workers nothing is prefetched.")
    return warnings
