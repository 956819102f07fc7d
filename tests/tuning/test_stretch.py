from dataclasses import replace

import numpy as np
import pandas as pd

from profiling.tuning.stretch import Progress, Stretch, is_long_enough, stretch_for, stretch_so_far
from tests.runs import device_of


def progress(step_ms, steps, loader=(), **columns):
    device = device_of({"duration_ms": np.broadcast_to(step_ms, steps) * 1.0} | columns)
    loaders = pd.DataFrame([{"id": 0, "activity": "training", "workers": 0} | dict(loader)])
    return Progress(replace(device, loaders=loaders))


def test_warm_up_the_prefetched_batches_and_the_unfinished_step_are_left_out():
    baseline = progress(100, 50, {"workers": 4, "prefetch_factor": 2})

    assert stretch_so_far(baseline, has_run_out=False) == Stretch(11, 47, is_whole=False)


def test_long_steps_get_one_step_of_warm_up_and_count_their_batches():
    baseline = progress(5000, 7, fetch_count=32)

    stretch = stretch_so_far(baseline, has_run_out=False)

    assert (stretch, is_long_enough(baseline, stretch)) == (Stretch(1, 6, is_whole=False), True)
    assert stretch_so_far(progress(5000, 6, fetch_count=32), has_run_out=False) is None


def test_it_waits_for_an_epochs_end_only_if_that_is_near():
    near, far = (progress(100, 60, {"length": length}) for length in (100, 1000))

    assert not is_long_enough(near, stretch_so_far(near, has_run_out=False))
    assert is_long_enough(far, stretch_so_far(far, has_run_out=False))


def test_whole_cycles_hold_their_evaluations():
    evaluation_ms = np.where(np.arange(60) % 20 == 19, 1000.0, 0)
    baseline = progress(100 + evaluation_ms, 60, evaluation_ms=evaluation_ms)

    stretch = stretch_so_far(baseline, has_run_out=False)

    assert (len(stretch), baseline.step_ms(stretch).value) == (40, 150)


def test_a_compilation_is_not_timed():
    compile_ms = np.where(np.arange(60) == 10, 90_000.0, 0)
    baseline = progress(100 + compile_ms, 60, compile_ms=compile_ms)

    assert baseline.step_ms(stretch_so_far(baseline, has_run_out=False)).value == 100


def test_a_deep_queue_is_timed_from_where_it_has_been_used_up_and_in_whole_rounds():
    baseline, deep = progress(100, 44), progress(20, 9, {"workers": 7, "prefetch_factor": 4})

    stretch = stretch_for(deep, baseline, stretch_so_far(baseline, has_run_out=False))

    assert (stretch.first, len(stretch)) == (3 + 28, 4 * 28)


def test_a_cycle_of_saves_leaves_a_deep_queue_full_so_it_is_passed_too():
    saves_ms = np.where(np.arange(45) % 10 == 0, 5.0, 0)
    baseline = progress(200 + saves_ms, 45, checkpoint_ms=saves_ms)
    deep = progress(30, 9, {"workers": 16, "prefetch_factor": 2})

    stretch = stretch_for(deep, baseline, stretch_so_far(baseline, has_run_out=False))

    assert (stretch.first, len(stretch), stretch.is_whole) == (3 + 32, 130, True)
