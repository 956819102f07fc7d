"""Who holds a synchronous job up."""

import numpy as np
import pytest

from profiling import open_run, wording
from profiling.demo.recording import write_recording
from profiling.demo.simulation import simulate
from profiling.diagnosis import diagnose
from tests.runs import device_of, played, run_of, times


def blamed(run):
    return [(f.cause, f.pattern, f.devices) for f in diagnose(run).findings]


def job(ranks, steps=100):
    return times(10, steps, ranks=ranks), times(60, steps, ranks=ranks, seed=1)


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("collectives", [True, False])
def test_a_rank_late_from_input_is_named_once_for_all_that_it_holds_up(ranks, collectives):
    load_ms, compute_ms = job(ranks)
    load_ms[1] *= 12

    run = played(load_ms, compute_ms, workers=1, collectives=collectives)

    assert blamed(run) == [("input", "steady", (1,))]
    assert diagnose(run).top.device_hours_per_day == pytest.approx(12 * ranks, rel=0.1)


def test_a_rank_late_from_compute_is_named_and_its_balanced_twin_blames_nobody():
    load_ms, compute_ms = job(4)
    assert blamed(played(load_ms, compute_ms, workers=1)) == []

    compute_ms[1] *= 1.5
    assert blamed(played(load_ms, compute_ms, workers=1)) == [("compute", "steady", (1,))]


def test_a_slow_host_is_all_of_its_ranks():
    load_ms, compute_ms = job(32)
    compute_ms[8:16] *= 1.3

    run = played(load_ms, compute_ms, workers=1)

    assert blamed(run) == [("compute", "steady", tuple(range(8, 16)))]


def test_pauses_on_a_random_rank_blame_nobody_and_offer_a_guess():
    load_ms, compute_ms = job(8, 200)
    rng = np.random.default_rng(2)
    compute_ms[rng.integers(8, size=20), rng.choice(200, 20, replace=False)] += 300

    (finding,) = diagnose(played(load_ms, compute_ms, workers=1)).findings

    assert (finding.cause, finding.pattern, finding.devices) == ("compute", "rotating", ())
    assert "may be garbage collection" in wording.cure(finding)


def test_a_checkpoint_on_one_rank_is_its_period_although_all_ranks_jitter():
    compute_ms = times(60, 100, ranks=8, jitter=0.06)
    compute_ms[0, 19::20] += 400

    top = diagnose(played(job(8)[0], compute_ms, workers=1)).top

    assert (top.pattern, top.period, top.devices) == ("periodic", 20, (0,))


def test_loaders_that_are_all_too_slow_make_no_straggler():
    run = played(times(120, 200, ranks=4, jitter=0.1), job(4, 200)[1], workers=1)

    assert blamed(run) == [("input", "steady", (0, 1, 2, 3))]


def test_a_late_start_of_profiling_is_no_straggler():
    load_ms, compute_ms = job(4, 8)
    compute_ms[2, 0] += 25

    assert blamed(played(load_ms, compute_ms, workers=1)) == []


def test_ranks_that_run_on_their_own_hold_nobody_up():
    fed = device_of({"wait_ms": np.zeros(50), "rest_ms": 10.0}, 0)
    starved = device_of({"wait_ms": np.full(50, 10.0), "rest_ms": 10.0}, 1)

    (finding,) = diagnose(run_of(fed, starved)).findings

    assert (finding.devices, finding.holds_up_others) == ((1,), False)
    assert finding.device_hours_per_day == pytest.approx(12)


def test_a_heavier_stage_is_uneven_stages_and_no_straggler():
    devices = [
        device_of(
            {"wait_ms": np.zeros(20), "compute_ms": own_ms, "communication_ms": 110 - own_ms},
            rank,
            stage=rank // 2,
        )
        for rank, own_ms in enumerate([40.0, 40, 100, 100])
    ]

    (finding,) = diagnose(run_of(*devices)).findings

    assert (finding.pattern, finding.devices) == ("stage_imbalance", ())
    assert finding.cost_share == pytest.approx(30 / 110)


def waiting_in_step(wait_ms):
    """From ranks × steps of waits. Each rank then waits for the latest."""
    late_ms = wait_ms.max(axis=0) - wait_ms
    devices = [
        device_of(
            {"wait_ms": wait_ms[rank], "rest_ms": 60.0, "communication_ms": late_ms[rank]},
            rank,
            uses_worker_processes=True,
        )
        for rank in range(len(wait_ms))
    ]
    return run_of(*devices)


def test_ranks_that_wait_beside_the_latest_are_short_of_data_too():
    wait_ms = np.zeros((8, 80))
    wait_ms[0, 4::4] = 200
    wait_ms[1:7, 4:20:4] = 150  # until their lead over rank 0 has grown

    assert blamed(waiting_in_step(wait_ms)) == [("input", "periodic", tuple(range(8)))]


def test_a_wait_that_all_ranks_share_does_not_clear_a_straggler():
    wait_ms = np.zeros((4, 90))
    wait_ms[2] = 40
    wait_ms[:, 30::30] = 600

    assert blamed(waiting_in_step(wait_ms))[0] == ("input", "steady", (2,))


@pytest.mark.parametrize(("peer_ms", "at_fault"), [(119, (0, 1, 2, 3)), (40, (0,))])
def test_peers_that_never_wait_are_cleared_only_if_their_queues_fill(tmp_path, peer_ms, at_fault):
    load_ms = np.full((4, 200), float(peer_ms))
    load_ms[0] = 120
    timelines = simulate(load_ms, job(4, 200)[1], workers=1, prefetch_factor=8)
    write_recording(tmp_path, timelines)

    assert blamed(open_run(tmp_path)) == [("input", "steady", at_fault)]


def test_a_loader_that_slows_on_one_rank_mid_run_is_a_shift():
    load_ms, compute_ms = job(4, 50)
    load_ms[1, 20:] *= 9

    assert blamed(played(load_ms, compute_ms, workers=1)) == [("input", "shift", (1,))]


def test_a_rank_that_computes_longer_is_named_without_collective_events():
    devices = [
        device_of(
            {"duration_ms": np.full(30, 210.0), "wait_ms": 0.1, "exposed_wait_ms": 0.1}
            | {"compute_ms": own_ms, "communication_ms": 0.0, "idle_ms": 210 - own_ms},
            rank,
        )
        for rank, own_ms in enumerate([90.0, 90, 90, 200])
    ]

    assert blamed(run_of(*devices)) == [("compute", "steady", (3,))]


def test_time_in_collectives_names_a_rank_that_is_slow_outside_its_loader():
    devices = [
        device_of(
            {"wait_ms": np.zeros(40), "rest_ms": 100.0, "host_ms": host_ms}
            | {"collective_ms": 75 - host_ms},
            rank,
        )
        for rank, host_ms in enumerate([1.0, 71])
    ]

    (finding,) = diagnose(run_of(*devices)).findings

    assert (finding.cause, finding.devices, finding.is_host_work) == ("compute", (1,), True)
    assert finding.cost_share == pytest.approx(0.7)


def test_without_collectives_a_recording_does_not_deny_that_a_rank_is_slow():
    run = played(*job(2), workers=1, collectives=False)

    assert "is unknown" in wording.cluster_sentence(run, diagnose(run))


def test_a_rank_without_a_loader_does_not_count_as_one_that_keeps_up():
    fetching = device_of({"wait_ms": np.full(30, 50.0), "rest_ms": 45.0, "communication_ms": 5.0})
    fed = device_of({"duration_ms": np.full(30, 100.0), "communication_ms": 55.0}, 1)

    (finding,) = diagnose(run_of(fetching, fed)).findings

    assert (finding.devices, finding.cost_share) == ((0,), pytest.approx(0.5))
    assert "keep up" not in wording.cure(finding)


@pytest.mark.parametrize(
    ("where", "late_ms", "found"),
    [("model", 30, []), ("model", 120, ["rotating"]), ("host", 30, ["rotating"])],
)
def test_a_model_on_the_host_may_wander_further_than_the_loops_own_work(where, late_ms, found):
    late = np.random.default_rng(5).integers(3, size=60) == np.arange(2)[:, None]
    step_ms = 100.0 + late_ms * late.any(axis=0)
    devices = [
        device_of(
            {
                "wait_ms": 0.5,
                "duration_ms": step_ms,
                "host_ms": 1.0 + late_ms * own * (where == "host"),
                "collective_ms": step_ms - 99 - late_ms * own,
            },
            rank,
        )
        for rank, own in enumerate(late)
    ]

    assert [finding.pattern for finding in diagnose(run_of(*devices)).findings] == found
