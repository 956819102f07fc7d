import numpy as np
import pytest

from profiling.tuning.pace import Pulse, pace_of


def pulse_of(*passes, workers=0):
    """A pass is a loader's name and the milliseconds from each of its fetches to the next."""
    pulse, now_ms = Pulse(), 0.0
    for name, gaps_ms in passes:
        pulse.add(f'{now_ms / 1000} begin {len(gaps_ms)} "{name}"')
        pulse.add(f'{now_ms / 1000} workers {workers} "{name}"')
        pulse.add(f'{now_ms / 1000} prefetched {2 * workers} "{name}"')
        for gap_ms in gaps_ms:
            pulse.add(f'{now_ms / 1000} {"train" if name == "train" else "evaluate"} 0 "{name}"')
            now_ms += gap_ms
    return pulse


def test_warm_up_and_prefetched_batches_are_left_out():
    rounds = [130, 10, 10, 10] * 12
    pulse = pulse_of(("train", [5000] + [10] * 8 + rounds), workers=4)

    pace = pace_of(pulse, in_cycles=None)

    assert pace.batch_ms.value == pytest.approx(40)
    assert pace_of(pulse_of(("train", [5000] + [10] * 12), workers=4), in_cycles=None) is None


def test_the_burst_in_which_many_workers_deliver_is_not_taken_for_noise():
    noise_ms = np.random.default_rng(0).normal(0, 3, 9)
    rounds = [gap_ms for extra_ms in noise_ms for gap_ms in [490 + extra_ms] + [10] * 11]

    pace = pace_of(pulse_of(("train", rounds), workers=12), in_cycles=None)

    assert pace.is_precise and pace.batch_ms.low < 50 < pace.batch_ms.high


def test_a_deep_queue_takes_longer_to_even_out():
    shallow, deep = (
        pace_of(pulse_of(("train", [50] * 150), workers=n), in_cycles=None) for n in (2, 12)
    )

    assert (shallow.outlasts_queue, deep.outlasts_queue) == (True, False)


def test_a_noisy_job_takes_longer_to_be_known():
    gaps_ms = np.random.default_rng(0).normal(100, 20, 2000)

    early, late = (pace_of(pulse_of(("train", gaps_ms[:n])), in_cycles=None) for n in (40, 2000))

    assert (early.is_precise, late.is_precise) == (False, True)
    assert early.batch_ms.low < 100 < early.batch_ms.high


def test_whole_cycles_are_measured_wherever_the_trial_ends():
    epoch = [("train", [10] * 20), ("val", [100] * 8)]
    for extra in (6, 19):
        pulse = pulse_of(("val", [100] * 2), ("train", [10]), *epoch, ("train", [10] * extra))

        pace = pace_of(pulse, in_cycles=None)

        assert (pace.cycle, pace.batch_ms.value) == (20, pytest.approx(50))
    assert pace_of(pulse_of(*epoch), in_cycles=True) is None


def test_a_trial_that_gets_further_than_the_baseline_is_not_charged_for_the_evaluation():
    pulse = pulse_of(("train", [10] * 40), ("val", [100] * 8), ("train", [10] * 9))

    pace = pace_of(pulse, in_cycles=False)

    assert pace.is_complete and pace.batch_ms.value == pytest.approx(10)
