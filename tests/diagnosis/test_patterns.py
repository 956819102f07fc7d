"""Each pattern on one device, and the cases that other viewers get wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from profiling import open_run, summarize, wording
from profiling.demo import kineto, mindspore
from profiling.demo.simulation import simulate
from profiling.diagnosis import diagnose
from tests.runs import device_of, played, run_of, times

STEP = np.arange(120)
WORKERS = {"uses_worker_processes": True, "workers": 2}


def found(run):
    return [(finding.cause, finding.pattern) for finding in diagnose(run).findings]


def test_one_slow_batch_in_four_loses_half_although_the_median_wait_is_nothing():
    waits = {"wait_ms": np.tile([400.0, 0, 0, 0], 25), "rest_ms": 100.0}

    (finding,) = diagnose(run_of(device_of(waits, uses_worker_processes=True))).findings

    assert (finding.cause, finding.pattern, finding.period) == ("input", "periodic", 4)
    assert finding.cost_share == pytest.approx(0.5, abs=0.01)
    assert finding.device_hours_per_day == pytest.approx(12, abs=0.2)
    assert finding.gain.workers == 8
    assert "prefetching" in wording.will_not_help(finding)


@pytest.mark.parametrize(
    ("load_ms", "compute_ms", "cause", "pattern", "from_step"),
    [
        (5 + 0.5 * STEP, 60, "input", "drift", None),
        (1, 60 + 0.5 * STEP, "compute", "drift", None),
        (np.where(STEP < 50, 1, 40), 60, "input", "shift", 51),
        (1, np.where(STEP < 70, 60, 90), "compute", "shift", 71),
        (np.where(STEP < 30, 80, 1), 60, "input", "cold_start", 1),
        (np.where(np.isin(STEP, [9, 31, 70, 88]), 500, 1), 60, "input", "spikes", None),
        (1, np.where(STEP % 20 == 19, 460, 60), "compute", "periodic", None),
        (np.where(STEP % 30 == 0, 700, 1), 60, "input", "epoch_start", None),
        (30, 60, "input", "steady", None),
        (np.where(STEP < 50, 80, 55), 60, "input", "steady", None),
    ],
)
def test_a_planted_pattern_is_named(load_ms, compute_ms, cause, pattern, from_step):
    run = played(times(load_ms, 120), times(compute_ms, 120, seed=1))

    (finding,) = diagnose(run).findings

    assert (finding.cause, finding.pattern) == (cause, pattern)
    assert from_step in (None, finding.from_step)


@pytest.mark.parametrize(("first", "words"), [(0, "until step 40"), (10, "in steps 11–40")])
def test_an_early_stall_is_said_to_begin_where_it_does(first, words):
    load_ms = times(np.where((first <= STEP) & (STEP < 40), 80, 1))

    assert words in wording.sentence(diagnose(played(load_ms, times(60, 120))))


@pytest.mark.parametrize("last_slow_step", [50, 110])
def test_a_slow_transfer_that_ends_within_the_run_is_no_warm_up(last_slow_step):
    wait_ms = times(np.where(last_slow_step > STEP, 40, 0.1))[0]
    steps = {"wait_ms": wait_ms, "transfer_wait_ms": wait_ms, "rest_ms": 60.0}

    assert found(run_of(device_of(steps))) == [("transfer", "steady")]


def test_quick_last_steps_do_not_make_the_rest_of_the_run_a_loss():
    assert found(played(times(1, 120), times(np.where(STEP < 108, 90, 50)))) == []


def test_a_queue_that_runs_dry_early_in_a_short_capture_is_no_shift():
    steps = {"wait_ms": np.where(STEP[:30] < 7, 0.5, 12), "rest_ms": 20.0}

    assert found(run_of(device_of(steps, uses_worker_processes=True))) == [("input", "steady")]


def test_several_findings_share_the_time_without_counting_any_twice():
    load_ms = np.where(STEP % 40 == 10, 1230.0, 30)
    compute_ms = np.where(STEP % 15 == 14, 360.0, 60)
    wall_ms = load_ms.sum() + compute_ms.sum()

    findings = diagnose(played(load_ms, compute_ms)).findings

    assert {f.cause: f.cost_share * wall_ms for f in findings} == pytest.approx(
        {"input": 7200, "compute": 2400}
    )


def test_warm_up_is_reported_and_never_makes_the_verdict():
    compute_ms = times(70, 100)
    compute_ms[0, :3] = (1800, 700, 300)

    diagnosis = diagnose(played(times(20, 100), compute_ms, workers=2))

    assert diagnosis.verdict == "healthy"
    assert [(f.pattern, f.device_hours_per_day) for f in diagnosis.findings] == [("warm_up", None)]


@pytest.mark.parametrize(("first_load_ms", "patterns"), [(250, []), (2000, ["warm_up"])])
def test_the_wait_for_the_first_batch_is_a_finding_only_if_costly(first_load_ms, patterns):
    load_ms = times(1, 100)
    load_ms[0, 0] = first_load_ms

    diagnosis = diagnose(played(load_ms, times(70, 100)))

    assert diagnosis.verdict == "healthy"
    assert [finding.pattern for finding in diagnosis.findings] == patterns


def test_a_queue_filled_during_warm_up_does_not_make_a_shortfall_a_shift():
    compute_ms = times(50, 120)
    compute_ms[0, 0] = 2000

    run = played(times(70, 120), compute_ms, workers=1, prefetch_factor=6)

    assert diagnose(run).top.pattern == "steady"


def test_hand_over_counts_in_the_wait_share_and_makes_no_finding():
    summary = summarize(played(times(2, 150), times(10, 150), workers=4))

    assert summary["devices"][0]["wait_share"] > 0.1
    assert (summary["verdict"], summary["findings"]) == ("healthy", [])
    assert summary["sentence"] == "Not waiting for data; the rest was not measured."


@pytest.mark.parametrize(("second_level", "cure"), [(4, "collate_fn"), (0, "num_workers")])
def test_the_hand_over_is_blamed_only_if_every_waiting_rank_has_batches_ready(second_level, cure):
    devices = [
        replace(
            device_of({"wait_ms": np.full(60, 30.0), "rest_ms": 50.0}, rank, **WORKERS),
            batches=pd.DataFrame({"level": np.full(60, level), "capacity": 4}),
        )
        for rank, level in enumerate((4, second_level))
    ]

    assert cure in wording.cure(diagnose(run_of(*devices)).top)


def test_pauses_between_recorded_epochs_are_not_taken_for_garbage_collection():
    opens_epoch = np.isin(STEP, [30, 50, 100])
    steps = {"wait_ms": 0.1, "rest_ms": 50 + 400.0 * opens_epoch, "epoch_start": opens_epoch}

    assert "If it is a checkpoint" in wording.cure(diagnose(run_of(device_of(steps))).top)


def test_a_recording_without_waits_is_not_told_to_record_itself_again():
    device = device_of({"duration_ms": times(50, 40)[0]}, **WORKERS)

    assert "wrap what the training loop" in wording.next_action(diagnose(run_of(device)))


def test_with_few_steps_the_share_is_given_and_nothing_else_is_claimed():
    diagnosis = diagnose(played(times(40, 3), times(60, 3)))

    assert (diagnosis.verdict, diagnosis.tentative) == ("input", True)
    assert (diagnosis.top.pattern, diagnosis.top.device_hours_per_day) == (None, None)
    assert "3 steps" in wording.sentence(diagnosis)


def test_without_waits_a_run_is_unknown_and_not_healthy():
    diagnosis = diagnose(run_of(device_of({"duration_ms": times(50, 40)[0]})))

    assert diagnosis.verdict == "unknown"
    assert "stallscope record" in wording.next_action(diagnosis)


@pytest.mark.parametrize(("communication_ms", "verdict"), [(20, "healthy"), (30, "communication")])
def test_steady_communication_is_a_loss_from_a_quarter_of_the_time(communication_ms, verdict):
    steps = {"wait_ms": np.zeros(30), "communication_ms": communication_ms}

    run = run_of(device_of(steps | {"compute_ms": 100.0 - communication_ms}))

    assert diagnose(run).verdict == verdict


def test_recorded_garbage_collection_is_no_guess():
    pause_ms = np.where(np.isin(STEP, [11, 30, 71, 103]), 300.0, 0)
    steps = {"wait_ms": 0.1, "rest_ms": 50 + pause_ms}

    guessed, known = (
        diagnose(run_of(device_of(columns))).top for columns in (steps, steps | {"gc_ms": pause_ms})
    )

    assert "may be garbage collection" in wording.cure(guessed)
    assert "recorded garbage collections" in wording.evidence(known)


@pytest.mark.parametrize(("slow_transfer", "verdict"), [(False, "input"), (True, "transfer")])
def test_the_device_queue_tells_a_slow_pipeline_from_a_slow_transfer(
    tmp_path, slow_transfer, verdict
):
    (timeline,) = simulate(times(30, 100), times(18, 100), workers=1)
    mindspore.write_sink_mode(tmp_path, timeline, slow_transfer=slow_transfer)

    assert found(open_run(tmp_path)) == [(verdict, "steady")]


@pytest.mark.parametrize(("load_ms", "operators"), [(30, [2]), (5, [])])
def test_an_operator_is_blamed_only_once_a_wait_is_established(tmp_path, load_ms, operators):
    (timeline,) = simulate(times(load_ms, 100), times(18, 100), workers=1)
    mindspore.write_iterator_mode(tmp_path, timeline)
    mindspore.write_pipeline(tmp_path, bottleneck=2)

    assert [finding.operator for finding in diagnose(open_run(tmp_path)).findings] == operators


def test_unpinned_copies_get_pin_memory_as_their_cure(tmp_path):
    timelines = simulate(times(20, 30), times(60, 30), workers=4)
    kineto.write_traces(tmp_path, timelines, kineto.Capture(copy_ms=15, pinned=False))

    finding = diagnose(open_run(tmp_path)).top

    assert finding.cause == "transfer"
    assert "pin_memory=True" in wording.cure(finding)


def stalled_at(rows, stall_ms, steps=120, **facts):
    wait_ms = np.zeros(steps)
    wait_ms[rows] = stall_ms
    return run_of(device_of({"wait_ms": wait_ms, "rest_ms": 60.0}, **facts))


def test_a_warm_up_of_a_dozen_steps_leaves_no_stalls_behind():
    compute_ms = times(np.where(STEP < 13, 600, 60))

    assert found(played(times(1, 120), compute_ms)) == [("compute", "warm_up")]


def test_a_short_first_epoch_of_slow_loading_is_no_warm_up():
    assert found(stalled_at(np.arange(8), 150)) == [("input", "cold_start")]


@pytest.mark.parametrize(
    ("rows", "pattern"), [(np.arange(8, 40, 8), "cold_start"), (np.arange(88, 120, 8), "shift")]
)
def test_a_few_bursts_in_one_part_of_the_run_are_a_change(rows, pattern):
    assert found(stalled_at(rows, 900, uses_worker_processes=True)) == [("input", pattern)]


def test_bursts_after_a_shift_are_that_shift():
    load_ms = times(np.where(np.arange(400) < 140, 100, 780), seed=1)

    run = played(load_ms, times(60, 400, jitter=0.01), workers=4)

    assert found(run) == [("input", "shift")]


def test_bursts_of_uneven_height_keep_their_own_period():
    stall_ms = times(22, 60, jitter=0.25, seed=0)[0]

    (finding,) = diagnose(stalled_at(STEP[::2], stall_ms, uses_worker_processes=True)).findings

    assert (finding.pattern, finding.period) == ("periodic", 2)


@pytest.mark.parametrize(("first_ms", "warm_up_steps"), [(300, 0), (900, 1)])
def test_a_first_step_far_above_many_later_epoch_starts_is_warm_up(first_ms, warm_up_steps):
    rows = np.arange(0, 120, 15)
    stalls_ms = np.where(rows == 0, first_ms, 300)

    diagnosis = diagnose(stalled_at(rows, stalls_ms, framework="MindSpore"))

    assert diagnosis.attribution.warm_up_of(0) == warm_up_steps
    assert (diagnosis.top.pattern, diagnosis.top.period) == ("epoch_start", 15)


def test_four_epochs_show_their_period_although_the_first_starts_without_a_stall():
    (finding,) = diagnose(stalled_at([30, 60, 90], 900, framework="MindSpore")).findings

    assert (finding.pattern, finding.period) == ("epoch_start", 30)


@pytest.mark.parametrize(
    ("rows", "steps", "pattern"),
    [([40, 80], 120, "epoch_start"), ([45, 80], 110, "spikes"), ([40, 80], 200, "spikes")],
)
def test_two_stalls_are_epochs_only_in_line_with_the_first_step(rows, steps, pattern):
    assert found(stalled_at(rows, 900, steps, framework="MindSpore")) == [("input", pattern)]


def test_stalls_at_uneven_distances_are_not_taken_for_epochs():
    run = stalled_at([15, 42, 72, 98, 128], 500, steps=150, uses_worker_processes=True)

    (finding,) = diagnose(run).findings

    assert finding.pattern != "epoch_start"
    assert "prefetch_factor" in wording.cure(finding)


def test_two_marked_evaluations_give_their_period():
    wait_ms = np.where(STEP % 50 == 49, 900.0, 0)
    device = device_of({"wait_ms": wait_ms, "evaluation_wait_ms": wait_ms, "rest_ms": 60.0})

    (finding,) = diagnose(run_of(device)).findings

    assert (finding.pattern, finding.period) == ("periodic", 50)


def test_a_second_wait_is_told_as_a_further_share():
    evaluation_ms = 2100.0 * (STEP % 30 == 29)
    device = device_of(
        {"wait_ms": evaluation_ms + 75, "evaluation_wait_ms": evaluation_ms, "rest_ms": 60.0}
    )

    assert "another 34% is lost in the evaluation" in wording.sentence(diagnose(run_of(device)))


def test_a_gain_says_so_where_it_rests_on_a_guess_of_one_worker():
    run = played(times(120, 100), times(60, 100, seed=1), workers=1)

    assert wording.cure(diagnose(run).top).endswith("if there is 1 worker now.")


def test_bursts_that_begin_within_a_drift_are_that_drift():
    load_ms = times(np.linspace(100, 900, 80), jitter=0.005)

    run = played(load_ms, times(27, 80, jitter=0.01), workers=8)

    assert found(run) == [("input", "drift")]


@pytest.mark.parametrize(("first", "pattern"), [(4, "cold_start"), (10, "steady")])
def test_a_stall_after_more_healthy_steps_than_a_queue_holds_is_no_cold_start(first, pattern):
    run = stalled_at(np.arange(first, 50), 80, uses_worker_processes=True)

    assert found(run) == [("input", pattern)]


@pytest.mark.parametrize("workers", [12, 24, 40])
def test_a_long_period_of_unmarked_worker_processes_is_not_taken_for_epochs(workers):
    run = played(
        times(110 * workers, 10 * workers, jitter=0.002), times(60, 10 * workers), workers=workers
    )

    (finding,) = diagnose(run).losses

    assert (finding.pattern, finding.period) == ("periodic", workers)
    assert "num_workers" in wording.cure(finding)
    assert "workers" not in wording.will_not_help(finding)


def test_a_pattern_does_not_change_the_cost():
    spread = np.random.default_rng(0).permutation
    wait_ms = np.where(STEP % 10 == 5, 300.0, 0)
    runs = [stalled_at(rows, 300) for rows in (np.flatnonzero(wait_ms), np.arange(60, 72))]
    runs.append(stalled_at(1 + spread(119)[:12], 300))

    findings = [diagnose(run).top for run in runs]

    assert len({finding.pattern for finding in findings}) == 3
    assert [finding.cost_share for finding in findings] == pytest.approx([1 / 3] * 3)
