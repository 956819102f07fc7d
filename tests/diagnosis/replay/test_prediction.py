import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiling import ProfileError
from profiling.diagnosis.replay import current_setup, predict, recommend
from profiling.wording.replay import warnings
from tests.diagnosis.replay.jobs import STEPS, loader_run, real_speedup, run_of, times

COMPUTE_MS = times(60, seed=1)


def predicted(run, **change):
    return predict(run, run.devices[0], **change)


def recommended(run, **given):
    return recommend(run, run.devices[0], **given)


def with_slow_batches():
    load_ms = times(100)
    load_ms[[30, 75, 140, 200]] = 1200
    return load_ms


@pytest.mark.parametrize(
    ("load_ms", "before", "after"),
    [(160, 0, 1), (160, 0, 4), (150, 1, 2), (480, 4, 6), (480, 4, 16), (480, 4, 2), (150, 2, 0)],
)
def test_another_worker_count_gains_what_was_predicted(load_ms, before, after):
    runs = [loader_run(times(load_ms), COMPUTE_MS, workers) for workers in (before, after)]

    prediction = predicted(runs[0], workers=after)

    assert prediction.speedup == pytest.approx(real_speedup(*runs), rel=0.03)
    assert prediction.low <= real_speedup(*runs) <= prediction.high < 1.25 * prediction.low


def test_jitter_and_order_cost_more_than_the_mean_supply_suggests():
    load_ms = times(120, jitter=0.8, steps=1000)
    before, after = (loader_run(load_ms, np.full(1000, 60.0), workers) for workers in (0, 2))
    by_formula = (load_ms.mean() + 60) / max(60, load_ms.mean() / 2)

    prediction = predicted(before, workers=2)

    assert prediction.speedup == pytest.approx(real_speedup(before, after), rel=0.02)
    assert prediction.high < by_formula


def test_a_deeper_queue_cures_slow_batches_but_no_shortfall():
    tail, deeper = (loader_run(with_slow_batches(), COMPUTE_MS, 4, depth) for depth in (2, 8))
    shortfall = loader_run(times(480), COMPUTE_MS, 4)

    cured = predicted(tail, prefetch=8, current_workers=4)

    assert cured.speedup == pytest.approx(real_speedup(tail, deeper), rel=0.03)
    assert cured.speedup > 1.15
    assert predicted(shortfall, prefetch=8).speedup == pytest.approx(1, abs=0.005)


def test_no_change_is_exactly_no_gain():
    prediction = predicted(loader_run(times(400, 0.3), COMPUTE_MS, 3, workers=3), workers=3)

    assert (prediction.low, prediction.speedup, prediction.high) == pytest.approx((1, 1, 1))


@pytest.mark.parametrize("workers", [1, 2, 3, 4, 6, 12])
def test_the_worker_count_is_read_from_the_stalls(workers):
    run = loader_run(times(120 * workers, 0.005), COMPUTE_MS, workers)

    setup = current_setup(run.devices[0])

    assert (setup.workers, setup.workers_from) == (workers, "period")


def test_a_periodic_pause_is_not_taken_for_a_worker_count():
    compute_ms = COMPUTE_MS.copy()
    compute_ms[::12] += 500

    assert current_setup(loader_run(times(120), compute_ms, 1).devices[0]).workers in (None, 1)


def test_a_recorded_count_beats_the_users_which_beats_the_period():
    traced = loader_run(times(480), COMPUTE_MS, 4)
    recorded = loader_run(times(480), COMPUTE_MS, 4, workers=4)

    told = predicted(traced, workers=8, current_workers=2)
    overruled = predicted(recorded, workers=8, current_workers=2)

    assert (told.current.workers, told.current.workers_from) == (2, "user")
    assert (overruled.current.workers, overruled.current.workers_from) == (4, "profile")
    assert "The profile records 4 workers, so your count is not used." in warnings(overruled)


def test_it_asks_for_a_count_that_it_cannot_see():
    run = loader_run(times(20), COMPUTE_MS, 2)

    with pytest.raises(ProfileError, match="--current-workers"):
        predicted(run, workers=4)
    assert predicted(run, workers=4, current_workers=2).speedup == pytest.approx(1)


def test_taking_workers_from_a_healthy_job_gives_a_wide_range():
    prediction = predicted(loader_run(times(100), COMPUTE_MS, 4, workers=4), workers=1)

    assert prediction.low < 0.4 < 0.62 < prediction.high


def test_a_profile_without_waits_says_why():
    run = run_of({"duration_ms": [10.0] * 9}, wait_unknown_because="the trace has no fetches")

    with pytest.raises(ProfileError, match="the trace has no fetches"):
        predicted(run, workers=2)
    assert recommended(run) is None


def test_epoch_starts_are_not_cured_by_workers():
    begins = np.arange(STEPS) % 30 == 0
    wait_ms = np.where(begins, 600, 1.0)
    table = {"duration_ms": 60 + wait_ms, "wait_ms": wait_ms, "epoch_start": begins}
    run = run_of(table, uses_worker_processes=True)

    assert current_setup(run.devices[0]).workers is None
    assert predicted(run, workers=16, current_workers=2).speedup == pytest.approx(1)


def test_a_slow_hand_over_is_not_cured_by_workers():
    wait_ms = times(20, jitter=0.2)
    run = run_of({"duration_ms": 60 + wait_ms, "wait_ms": wait_ms}, workers=4)

    assert predicted(run, workers=8).speedup == pytest.approx(1, abs=0.01)
    assert recommended(run) is None


def test_warm_up_is_left_out():
    compute_ms = COMPUTE_MS.copy()
    compute_ms[:2] = 9000, 4000

    prediction = predicted(loader_run(times(60), compute_ms, 0), workers=4)

    assert prediction.step_ms_before == pytest.approx(120, rel=0.01)


def test_accumulated_batches_are_replayed_one_by_one():
    fetches = pd.DataFrame({"iteration": np.arange(200) // 4, "wait_ms": 30.0})
    run = run_of({"duration_ms": [200.0] * 50, "wait_ms": 120.0}, fetches=fetches, workers=0)

    # Each of a step's four batches takes 20 ms of compute and 1.5 ms to hand over.
    assert predicted(run, workers=2).step_ms_after == pytest.approx(86)


def test_only_the_exposed_wait_is_saved_and_host_work_widens_the_range():
    table = {"duration_ms": [200.0] * 40, "wait_ms": 100.0, "exposed_wait_ms": 60.0}
    busy = predicted(run_of(table | {"compute_ms": 140, "idle_ms": 60}, workers=0), workers=4)
    idling = predicted(run_of(table | {"compute_ms": 110, "idle_ms": 90}, workers=0), workers=4)

    assert busy.step_ms_after == pytest.approx(141.5)
    assert idling.low < 200 / 170 < busy.low
    assert "host work may take over" in warnings(idling)[0]


def test_a_slower_peer_bounds_the_gain():
    load_ms, compute_ms = np.array([times(200), times(20)]), np.array([times(50), times(100)])
    before, after = (loader_run(load_ms, compute_ms, workers) for workers in (1, 8))

    assert predicted(before, workers=8).speedup == pytest.approx(
        real_speedup(before, after), rel=0.02
    )
    assert recommended(before).workers == 2


def test_ranks_that_all_starve_all_gain():
    load_ms = np.array([times(200, 0.1, seed) for seed in range(6)])
    compute_ms = np.array([times(50, 0.03, seed) for seed in range(6, 12)])
    before, after = (loader_run(load_ms, compute_ms, count, workers=count) for count in (1, 3))

    prediction = predicted(before, workers=3)

    assert prediction.speedup == pytest.approx(real_speedup(before, after), rel=0.04)


def test_ranks_missing_from_the_profile_widen_the_range():
    alone, one_of_8 = (loader_run(times(60), COMPUTE_MS, 0, world_size=size) for size in (1, 8))

    assert predicted(one_of_8, workers=2).low < 1.35 < 1.8 < predicted(alone, workers=2).low


def test_the_recommendation_is_the_smallest_count_that_ends_the_stall():
    assert recommended(loader_run(times(480), COMPUTE_MS, 4)).workers == 8
    assert recommended(loader_run(times(20), COMPUTE_MS, 2, workers=2)) is None
    assert recommended(loader_run(with_slow_batches(), COMPUTE_MS, 4, workers=4)) is None


def test_cores_limit_the_recommendation_and_only_widen_a_prediction():
    run = loader_run(times(480), COMPUTE_MS, 4, cores=6)

    best, beyond = recommended(run), predicted(run, workers=8)

    assert best.workers == 6
    assert warnings(best) == ["Ending the stall takes 8 workers; this process has 6 cores."]
    assert beyond.low < best.speedup < 1.9 < beyond.speedup
    assert "6 cores for 8 workers" in warnings(beyond)[0]


def test_a_long_run_is_judged_on_a_typical_stretch():
    wait_ms = np.repeat([0.0, 100.0, 50.0, 100.0, 0.0], 200_000)
    run = run_of({"duration_ms": 50 + wait_ms, "wait_ms": wait_ms}, workers=0)

    assert predicted(run, workers=4).step_ms_before == pytest.approx(100, rel=0.02)


_TIMES = st.sampled_from([0.0, 0.001, 3.0, 50.0, 1e7])


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    steps=st.lists(st.tuples(_TIMES, _TIMES | st.just(np.nan), _TIMES), min_size=1, max_size=25),
    now=st.sampled_from([None, 0, 1, 3, 100]),
    workers=st.sampled_from([0, 1, 4, 1024]),
    framework=st.sampled_from(["PyTorch", "MindSpore"]),
    ranks=st.integers(1, 2),
)
def test_odd_steps_give_an_ordered_range_or_a_reason(steps, now, workers, framework, ranks):
    table = pd.DataFrame(steps, columns=["duration_ms", "wait_ms", "communication_ms"])
    peer = table.assign(wait_ms=table["wait_ms"].to_numpy()[::-1], communication_ms=0.0)
    run = run_of(*[table, peer][:ranks], workers=now, framework=framework)

    best = recommended(run)
    assert best is None or best.speedup > 1
    try:
        prediction = predicted(run, workers=workers)
    except ProfileError as error:
        assert "Cannot predict" in str(error) or "must be from" in str(error)
    else:
        assert 0 < prediction.low <= prediction.speedup <= prediction.high < np.inf
