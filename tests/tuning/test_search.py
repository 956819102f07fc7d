"""The search, on a simulated job whose recordings are real files."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from profiling import open_run
from profiling.analysis.estimates import Estimate
from profiling.demo.recorded_job import Job, write_job
from profiling.recorder.files import Options
from profiling.tuning import Interrupts, gains, proposals, search, trials_beside, tune
from profiling.tuning.pace import Pulse
from profiling.tuning.trial import Ending
from profiling.wording.tuning import conclusion, trial_line


def share_cores(path, share, first_worker_idles):
    events = [json.loads(line) for line in path.read_text().splitlines()]
    for event in events:
        if event.get("event") == "worker_time":
            event["running_us"] -= round(share * event["running_us"])
            event["queued_us"] += round(share * (event["busy_us"] - event["queued_us"]))
            for name in ("busy_us", "running_us", "queued_us") if event["worker"] == 0 else ():
                event[name] = round(event[name] * (1 - first_worker_idles))
    path.write_text("".join(json.dumps(event) + "\n" for event in events))


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    def run(
        load_ms,
        crashes_from=99,
        room=None,
        interrupt_after=None,
        trainer=None,
        cores=64,
        first_worker_idles=0,
        faults_per_batch=lambda workers: 0,
        own_workers=2,
    ):
        """`load_ms` gives a batch's time for a number of workers."""
        interrupts = Interrupts()

        def run_trial(command, options, plan, log, *_):
            run.plans.append(plan)
            workers = next(iter(plan.settings.values()), {}).get("num_workers", own_workers)
            number = len(list(tmp_path.glob("start-*"))) + 1
            folder, pulse = tmp_path / f"start-{number:03}", Pulse()
            job = Job(workers=workers, cores=cores, epochs=1, epoch_steps=120, checkpoint_ms=1)
            write_job(folder, Job(**vars(job) | {"load_ms": load_ms(workers), "seed": number}))
            path = next(folder.glob("*.jsonl"))
            share_cores(path, max(1 - cores / workers, 0), first_worker_idles)
            with path.open("a") as file:
                print(json.dumps({"event": "facts", "trainer": trainer}), file=file)
            fetches = open_run(folder).devices[0].fetches
            pulse.add(f'0 workers {workers} "train"')
            pulse.add(f'0 prefetched {2 * workers} "train"')
            for batch, start_ms in enumerate(fetches["start_ms"][fetches["loader"] == 0]):
                pulse.add(f'{start_ms / 1000} train {batch * faults_per_batch(workers)} "train"')
            interrupts.count = int(number == interrupt_after)
            return Ending(
                status="crashed" if workers >= crashes_from else "measured",
                pulse=pulse,
                ran_out=False,
                seconds=1,
                start_up_s=0,
                exit_code=1,
                last_words="OSError: Too many open files",
                room_for_workers=None if room is None else max(room - workers, 0),
            )

        monkeypatch.setattr(search, "run_trial", run_trial)
        return tune(
            ["train"],
            Options(tmp_path),
            budget_s=6000,
            read=open_run,
            interrupts=interrupts,
            on_progress=print,
            on_trial=lambda so_far: None,
        )

    run.plans = []
    return run


def workers_of(trial):
    return trial.device.facts.workers


def test_it_ends_at_the_fewest_workers_that_feed_the_job(tuned, tmp_path):
    tuning = tuned(lambda workers: 330)

    saved = json.loads((tmp_path / "tuning-001.json").read_text())
    assert saved["settings"] == {"num_workers": 6}
    assert saved["low"] < 165 / 61.5 < saved["high"]
    assert "    num_workers=6," in conclusion(tuning)
    assert any("random numbers" in line for line in conclusion(tuning))
    first, second, *_ = trials_beside(tuning.trials[0].recording)
    assert (first.workers, first.measured, second.workers) == (2, 1, 6)
    assert second.predicted == pytest.approx(second.measured, rel=0.1)


def test_trainers_loaders_share_one_setting_in_its_own_words(tuned):
    tuning = tuned(lambda workers: 330, trainer="Trainer")

    lines = conclusion(tuning)
    assert lines[2:4] == ["In TrainingArguments:", "    dataloader_num_workers=6,"]
    counts = [{own["num_workers"] for own in trial.settings.values()} for trial in tuning.trials]
    assert max(map(len, counts)) == 1


def test_a_healthy_job_is_left_alone_after_one_trial(tuned):
    tuning = tuned(lambda workers: 20)

    assert (tuning.outcome, len(tuning.trials), tuning.chosen.settings) == ("healthy", 1, {})


def test_a_store_that_answers_no_faster_is_no_gain_and_the_hot_line_is_named(tuned):
    tuning = tuned(lambda workers: 165 * workers)

    assert (tuning.outcome, tuning.chosen.settings) == ("no_gain", {})
    assert len(tuning.trials) <= 5
    assert "augment.py:88" in " ".join(conclusion(tuning))


def test_a_trial_that_crashes_is_reported_and_a_smaller_one_is_tried(tuned):
    tuning = tuned(lambda workers: 330, crashes_from=5)

    assert "crashed with exit code 1 (OSError: Too many" in trial_line(tuning, tuning.trials[1])
    assert workers_of(tuning.chosen) == 4


def test_it_keeps_within_the_memory(tuned):
    tuning = tuned(lambda workers: 330, room=3)

    assert max(map(workers_of, tuning.trials)) == workers_of(tuning.chosen) == 3


def test_ctrl_c_gives_the_best_so_far(tuned):
    tuning = tuned(lambda workers: 1200, interrupt_after=2)

    assert (tuning.cut_short_by, len(tuning.trials)) == ("interrupt", 2)
    assert tuning.chosen is tuning.trials[1]


def test_spare_trials_measure_the_gain_again_and_a_drift_widens_its_interval(tuned):
    loads_ms = iter([330, 330, 440])

    tuning = tuned(lambda workers: next(loads_ms, 330))

    assert list(map(workers_of, tuning.trials)) == [2, 6, 2, 6]
    repeats = [", again: " in trial_line(tuning, trial) for trial in tuning.trials]
    assert repeats == [False, False, True, True]
    speedup = tuning.chosen.speedup
    assert speedup.value == pytest.approx((165 + 220) / 2 / 61.5, rel=0.05)
    assert speedup.low < 165 / 61.5 * 1.03 and speedup.high > 220 / 61.5 * 0.97


@pytest.mark.parametrize(("drifted_ms", "least_s"), [(330, 0), (440, 45)])
def test_a_gain_is_measured_for_longer_on_a_machine_that_drifts(tuned, drifted_ms, least_s):
    loads_ms = iter([330, 330, drifted_ms])

    tuned(lambda workers: next(loads_ms, 330))

    assert [plan.least_s for plan in tuned.plans] == [0, 0, 0, least_s]


@pytest.mark.parametrize(("idle", "tried"), [(0, {2}), (0.15, {2, 3})])
def test_a_worker_beyond_the_cores_is_tried_only_if_one_of_them_idles(tuned, idle, tried):
    tuning = tuned(lambda workers: {2: 330, 3: 450}[workers], cores=2, first_worker_idles=idle)

    assert set(map(workers_of, tuning.trials)) == tried
    assert workers_of(tuning.chosen) == max(tried)


@pytest.mark.parametrize(("idle", "tried", "chosen"), [(0, {12, 2}, 12), (0.15, {12, 2, 3}, 3)])
def test_a_cut_that_leaves_a_core_idle_gets_a_worker_back(tuned, idle, tried, chosen):
    loads_ms = {12: 1980, 2: 335, 3: 420}

    tuning = tuned(loads_ms.get, own_workers=12, cores=2, first_worker_idles=idle)

    assert set(map(workers_of, tuning.trials)) == tried
    assert workers_of(tuning.chosen) == chosen


def test_a_cut_gets_a_worker_back_after_a_trial_of_something_else(tuned):
    loads_ms = {12: 1980, 2: 335, 3: 420}
    own, cut, *_ = tuned(loads_ms.get, own_workers=12, cores=2, first_worker_idles=0.15).trials
    (name,) = cut.settings
    pinned = replace(own, settings={name: {"pin_memory": True}})

    proposal = search.next_proposal(gains.with_speedups([own, cut, pinned]))

    assert proposal.settings == {name: {"num_workers": 3}}


@pytest.mark.parametrize(("share", "place"), [(0.01, None), (0.02, 1), (0.4, 0)])
def test_restarts_count_over_all_loaders_and_come_first_if_they_cost_most(
    tuned, monkeypatch, share, place
):
    own = tuned(lambda workers: 330).trials[0]
    monkeypatch.setattr(proposals, "_restart_share", lambda device, row: share)

    kept = [
        sum("persistent_workers" in changes for changes in proposal.settings.values())
        for proposal in proposals.faster(own, own)
    ]

    assert (kept.index(2) if any(kept) else None) == place


def without_workers(trial):
    device = replace(trial.device, loaders=trial.device.loaders.assign(workers=0))
    return replace(trial, run=SimpleNamespace(device=lambda _: device))


def faulting(trial):
    return replace(trial, pace=replace(trial.pace, page_faults=8000 * trial.pace.batches))


def test_page_faults_of_loading_that_moves_into_workers_leave_the_gain_sure(tuned, monkeypatch):
    monkeypatch.setattr(gains, "_page_fault_ms", lambda: 0.01)
    own, other, *_ = tuned(lambda workers: 330).trials

    trials = [faulting(without_workers(timed(own, 150, 9))), timed(other, 100, 9)]

    assert gains.with_speedups(trials)[1].speedup.low == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize(
    ("gives_up_workers", "batch_ms", "outcome"),
    [(True, 100, "gain"), (True, 149, "no_gain"), (False, 100, "no_gain")],
)
def test_page_faults_cancel_a_gain_only_if_both_settings_hand_batches_over(
    tuned, monkeypatch, gives_up_workers, batch_ms, outcome
):
    monkeypatch.setattr(gains, "_page_fault_ms", lambda: 0.01)
    own, other, *_ = tuned(lambda workers: 330).trials
    other = timed(without_workers(other) if gives_up_workers else other, batch_ms, 9)

    trials = gains.with_speedups([faulting(timed(own, 150, 9)), other])

    assert search.conclude(trials, 18).outcome == outcome


def test_a_gain_that_comes_from_fewer_page_faults_is_less_sure(tuned, monkeypatch):
    monkeypatch.setattr(gains, "_page_fault_ms", lambda: 0.01)

    tuning = tuned(lambda workers: 330, faults_per_batch=lambda workers: 8000 * (workers == 2))

    speedup = tuning.chosen.speedup
    assert speedup.value == pytest.approx(165 / 61.5, rel=0.03)
    assert speedup.low == pytest.approx((165 - 80) / 61.5, rel=0.03)
    assert speedup.high < 1.05 * speedup.value


def test_page_faults_of_the_faster_setting_do_not_put_its_gain_in_doubt(tuned, monkeypatch):
    monkeypatch.setattr(gains, "_page_fault_ms", lambda: 0.01)

    tuning = tuned(lambda workers: 330, faults_per_batch=lambda workers: 2000 * (workers > 2))

    speedup = tuning.chosen.speedup
    assert speedup.low > 0.95 * speedup.value
    assert speedup.high == pytest.approx(165 / (61.5 - 20), rel=0.03)


def test_page_faults_that_both_settings_take_leave_the_gain_sure(tuned):
    speedup = tuned(lambda workers: 330, faults_per_batch=lambda workers: 8000).chosen.speedup

    assert speedup.low > 0.95 * speedup.value


def test_a_gain_that_was_measured_twice_is_not_given_up_for_one_that_is_as_likely_luck():
    def trial(workers, value, low, is_precise=False):
        return SimpleNamespace(
            settings={"train": {"num_workers": workers}} if workers else {},
            status="measured",
            speedup=Estimate(value, low, value),
            pace=SimpleNamespace(is_precise=is_precise),
            device=None,
        )

    proven = trial(3, 2.0, 1.9)
    trials = [trial(0, 1, 1), proven, proven]

    assert search._choice([*trials, trial(2, 2.1, 1.7)]) is proven
    assert search._choice([*trials, trial(2, 2.4, 2.2)]) is not proven
    assert search._choice([*trials, trial(2, 2.1, 1.7, is_precise=True)]) is not proven


def timed(trial, batch_ms, seconds, error=0.01):
    estimate = Estimate(batch_ms, batch_ms * (1 - error), batch_ms * (1 + error))
    batches = round(1000 * seconds / batch_ms)
    pace = replace(trial.pace, batch_ms=estimate, batches=batches, seconds=seconds)
    return replace(trial, pace=pace)


def test_a_long_trial_counts_for_more_but_its_slow_spell_makes_no_gain(tuned):
    own, other, *_ = tuned(lambda workers: 330).trials

    trials = gains.with_speedups([timed(own, 100, 4), timed(other, 100, 4), timed(own, 150, 45)])

    assert trials[1].speedup.value == pytest.approx(49_000 / (40 + 300) / 100)
    assert search.conclude(trials, 60).outcome == "no_gain"


@pytest.mark.parametrize(("error", "is_repeated"), [(0.01, False), (0.3, True)])
def test_no_gain_is_measured_again_if_the_noise_could_hide_one(tuned, error, is_repeated):
    own, other, *_ = tuned(lambda workers: 330).trials

    trials = gains.with_speedups([timed(own, 100, 4), timed(other, 105, 4, error)])

    assert bool(search._repeat(trials, search.fastest_change(trials))) == is_repeated
    assert "in trial 2, gave 0.95× the throughput (0." in conclusion(search.conclude(trials, 9))[0]


def test_workers_that_were_given_up_are_not_tried_again(tuned):
    tuning = tuned(lambda workers: 330)
    starved = tuning.trials[0]
    without = replace(starved, settings={tuning.loaders[0]["name"]: {"num_workers": 0}})

    assert list(proposals.faster(starved, starved))
    assert not list(proposals.faster(without, starved))
