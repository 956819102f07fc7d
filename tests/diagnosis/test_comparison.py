import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from profiling.analysis import estimates
from profiling.demo.recorded_job import Job, write_job
from profiling.diagnosis import compare, diagnose, side_of
from profiling.diagnosis.sides import with_other_starts
from profiling.model import Notes
from profiling.wording import caveat, comparison_sentence, differences_sentence
from tests.runs import device_of, played, run_of, times


def compared(before, after):
    return compare(*(side_of(run, diagnose(run)) for run in (before, after)))


def steady(step_ms, steps=100, seed=0, **fields):
    columns = {"wait_ms": 0.1, "rest_ms": times(step_ms, steps, seed=seed)[0]}
    return run_of(device_of(columns), **fields)


def test_few_pairs_of_one_job_are_called_changed_although_steps_are_correlated():
    rng = np.random.default_rng(5)

    def run(steps, correlation, spread):
        noise = lfilter(
            [np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=steps + 50)
        )
        wait_ms = 150.0 * (rng.random(steps) < 0.03)
        return run_of(device_of({"wait_ms": wait_ms, "rest_ms": 80 * np.exp(spread * noise[50:])}))

    changed = covered = 0
    for _ in range(200):
        job = int(rng.integers(30, 300)), rng.uniform(0, 0.9), rng.uniform(0.02, 0.2)
        result = compared(run(*job), run(*job))
        changed += result.verdict != "no_clear_change"
        covered += not result.step_time_change.excludes_zero

    assert changed <= 10
    assert covered >= 188


def test_a_real_change_is_found_and_a_tiny_one_does_not_matter():
    slower = compared(steady(100), steady(106, seed=1))
    tiny = compared(steady(100, 5000), steady(101, 5000, seed=1))

    assert slower.verdict == "slower"
    assert slower.step_time_change.low < 0.06 < slower.step_time_change.high
    assert (tiny.verdict, tiny.step_time_change.excludes_zero) == ("no_clear_change", True)


def stalling(steps, period, phase, stall_ms, seed):
    stalls = np.arange(steps) % period == phase
    wait_ms = np.where(stalls, times(stall_ms, steps, jitter=0.1, seed=seed)[0], 0.1)
    return run_of(device_of({"wait_ms": wait_ms, "rest_ms": times(60, steps, seed=seed + 1)[0]}))


def test_mending_a_few_regular_stalls_is_a_clear_change():
    result = compared(stalling(155, 40, 39, 1000, seed=0), steady(60))

    assert (result.verdict, result.main_source) == ("faster", "input")
    assert result.sources_ms["input"].excludes_zero


def test_one_regular_stall_more_in_a_capture_of_the_same_job_is_no_change():
    rng = np.random.default_rng(6)
    changed = 0
    for seed in range(0, 400, 4):
        period = int(rng.integers(15, 60))
        steps, stall_ms = int(period * rng.uniform(3, 6)), rng.uniform(300, 3000)
        runs = (stalling(steps, period, rng.integers(period), stall_ms, seed + n) for n in (0, 2))
        changed += compared(*runs).verdict != "no_clear_change"

    assert changed <= 5


def test_the_interval_of_a_share_stays_within_what_a_share_can_be():
    share = estimates.as_share(estimates.mean(np.repeat([0.0, 1.0], [3, 37])))

    assert (share.value, share.high) == (0.925, 1)


def test_warm_up_is_left_out():
    compute_ms = times(60, 60)
    compute_ms[0, :2] = (3000, 500)

    result = compared(played(times(1, 60), compute_ms), played(times(1, 60), times(60, 60, seed=3)))

    assert abs(result.step_time_change.value) < 0.02


def test_a_mended_straggler_is_faster_through_its_cause_and_not_through_communication():
    load_ms, compute_ms = times(10, 80, ranks=4), times(60, 80, ranks=4, seed=1)
    starved_ms = load_ms * np.array([[1], [1], [12], [1]])

    result = compared(
        played(starved_ms, compute_ms, workers=1), played(load_ms, compute_ms, workers=1)
    )

    assert (result.verdict, result.main_source) == ("faster", "input")
    assert ([f.devices for f in result.fixed], result.remaining, result.new) == ([(2,)], [], [])


def test_throughput_decides_where_samples_per_step_differ():
    small = steady(100, notes=Notes(samples_per_step=32))
    large = steady(150, seed=1, notes=Notes(samples_per_step=64))

    result = compared(small, large)

    assert result.verdict == "faster"
    assert result.step_time_change.value == pytest.approx(0.5, abs=0.02)
    assert result.sample_time_change.value == pytest.approx(-0.25, abs=0.01)


def test_it_abstains_under_five_steps():
    result = compared(steady(100, 4), steady(300))

    assert (result.verdict, result.step_time_change.low) == ("no_clear_change", None)
    assert comparison_sentence(result).startswith("Too few steps")


@pytest.mark.parametrize(
    ("before", "after", "verdict", "through"),
    [
        ("pytorch/recorded/starved", "pytorch/recorded/fixed", "faster", "input"),
        ("mindspore/recorded/slow_map", "mindspore/recorded/slow_map_fixed", "faster", "input"),
        ("pytorch/compare/aa_quiet/a", "pytorch/compare/aa_quiet/b", "no_clear_change", None),
        (
            "pytorch/compare/ab_compute_10pct/a",
            "pytorch/compare/ab_compute_10pct/b",
            "slower",
            "compute",
        ),
        ("mindspore/sink/sink_healthy", "pytorch/recorded/starved", "slower", "input"),
    ],
)
def test_sample_pairs(cli, samples, before, after, verdict, through):
    code, out, _ = cli("compare", samples / before, samples / after, "--json")

    result = json.loads(out)
    assert (code, result["verdict"], result["through"]) == (0, verdict, through)
    assert "run-to-run" in result["caveat"]


def job(wait_ms, rest_ms, steps=100, **columns):
    waits = np.broadcast_to(wait_ms, steps).astype(float)
    return run_of(device_of({"wait_ms": waits, "rest_ms": times(rest_ms, steps)[0]} | columns))


def groups(result):
    named = result.finding_groups() | {"undecided": result.undecided}
    return {name: [f.cause for f in findings] for name, findings in named.items() if findings}


def test_recorded_samples_decide_and_their_lack_is_said():
    known = compared(job(0, 60, samples=16), job(0, 200, samples=128))
    unknown = compared(job(0, 60, samples=16), job(0, 200))

    assert (known.verdict, unknown.verdict) == ("faster", "slower")
    assert known.after.samples_per_second == pytest.approx(640, rel=0.01)
    assert known.before.samples_per_second == pytest.approx(267, rel=0.01)
    assert f"{known.after.samples_per_second:.0f} samples a second" in comparison_sentence(known)
    assert "Samples per step are not known" in comparison_sentence(unknown)


def test_a_wait_that_only_changes_its_pattern_remains():
    bursts_ms = np.where(np.arange(100) % 20 == 10, 800, 0)

    assert groups(compared(job(40, 60), job(bursts_ms, 60))) == {"remaining": ["input"]}


def test_a_wait_that_slower_compute_dilutes_is_not_fixed():
    assert groups(compared(job(10, 60), job(10, 400))) == {"remaining": ["input"]}
    assert groups(compared(job(10, 60), job(1, 60))) == {"fixed": ["input"]}


def test_a_finding_is_new_only_if_the_baseline_could_have_shown_it():
    stalling = job(np.where(np.arange(200) % 40 == 39, 900, 0), 60, 200)
    blind = run_of(device_of({"duration_ms": times(60, 200)[0]}))

    assert groups(compared(job(0, 60, 200), stalling)) == {"new": ["input"]}
    assert groups(compared(job(0, 60, 20), stalling)) == {"undecided": ["input"]}
    assert groups(compared(blind, stalling)) == {"undecided": ["input"]}


def test_a_larger_batch_that_raises_throughput_is_faster_and_passes_the_gate(cli, samples):
    small, large = (samples.parent / "cases/batch_size_pair" / n for n in ("batch_16", "batch_128"))

    assert json.loads(cli("compare", small, large, "--json")[1])["verdict"] == "faster"
    assert cli("check", large, "--baseline", small, "--max-slowdown", 5)[0] == 0
    assert cli("check", small, "--baseline", large, "--max-slowdown", 5)[0] == 1


def evaluating(step_ms, steps, every, evaluation_ms, seed=0):
    """An evaluation lies in the gap before the next step, or after the last one."""
    gap_ms = np.where(np.arange(steps) % every == 0, float(evaluation_ms), 0.0)
    gap_ms[0] = 0
    tail_ms = np.zeros(steps)
    tail_ms[-1] = evaluation_ms if steps % every == 0 else 0
    columns = {"wait_ms": 0.1, "rest_ms": times(step_ms, steps, seed=seed)[0]}
    between = {"gap_ms": gap_ms, "tail_ms": tail_ms, "evaluation_ms": gap_ms + tail_ms}
    return run_of(device_of(columns | between))


def test_two_long_evaluations_hide_no_slowdown():
    result = compared(evaluating(10, 300, 150, 1500), evaluating(12.5, 300, 150, 1875, seed=1))

    assert result.verdict == "slower"
    assert result.speedup.value == pytest.approx(0.8, abs=0.01)
    measures = {one.key: (one.before, one.after) for one in result.measures}
    assert measures["evaluation_ms"] == pytest.approx((1500, 1875))
    assert measures["evaluation_every_steps"] == (150, 150)


@pytest.mark.parametrize("steps", [60, 100, 110, 190, 200, 290])
def test_where_a_run_was_cut_off_changes_nothing(steps):
    whole, cut = evaluating(10, 450, 100, 2000), evaluating(10, steps, 100, 2000, seed=1)

    assert compared(whole, cut).speedup.value == pytest.approx(1, abs=0.02)
    assert compared(cut, whole).speedup.value == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("every", "speedup"), [(100, 30 / 20), (250, 30 / 14), (999, 30 / 10)])
def test_a_rarer_evaluation_is_a_gain(every, speedup):
    result = compared(evaluating(10, 420, 50, 1000), evaluating(10, 420, every, 1000, seed=1))

    assert comparison_sentence(result).startswith("B is faster, through evaluating")
    assert result.speedup.value == pytest.approx(speedup, rel=0.03)


def test_long_and_short_batches_that_both_runs_have_are_no_noise():
    lengths = np.repeat([3.0, 2.0, 1.0, 0.5], 10)
    before, after = (job(0, 100 * lengths * pace, 40) for pace in (1, 1 / 1.34))

    assert compared(before, after).verdict == "faster"


def test_a_job_that_waits_less_and_is_slower_has_fixed_nothing():
    result = compared(job(40, 60), job(1, 117))

    assert (result.verdict, result.fixed, len(result.moved)) == ("slower", [], 1)


def test_a_rank_against_its_own_run_is_no_change():
    columns = {"wait_ms": 0.1, "rest_ms": times(60, 100)[0], "samples": 16}
    run = run_of(device_of(columns, 0), device_of(columns, 1))
    diagnosis = diagnose(run)

    result = compare(side_of(run, diagnosis), side_of(run, diagnosis, 1))

    assert (result.verdict, result.speedup.value) == ("no_clear_change", 1)


def test_noted_samples_are_set_against_recorded_ones():
    result = compared(steady(100, notes=Notes(samples_per_step=8)), job(0, 200, samples=32))

    assert (result.verdict, round(result.speedup.value, 1)) == ("faster", 2)


def test_tokens_decide_where_rows_are_packed():
    padded, packed = job(0, 100, samples=8, tokens=900), job(0, 150, samples=8, tokens=2700)

    result = compared(padded, packed)

    assert (result.verdict, round(result.speedup.value, 1)) == ("faster", 2)
    assert "tokens a second" in comparison_sentence(result)


def test_a_job_that_hangs_is_no_success_and_the_others_wait_is_told():
    stops = pd.DataFrame({"kind": ["hang"], "since_s": [600.0], "worker": [-1]})
    hung = run_of(replace(job(0, 10).devices[0], stops=stops))

    result, mended = compared(job(100, 10), hung), compared(hung, job(100, 10))

    assert (result.verdict, result.tone, result.fixed) == ("stopped", "bad", [])
    assert "B stopped" in comparison_sentence(result) and "91%" in comparison_sentence(result)
    assert "A stopped" in comparison_sentence(mended) and "91%" in comparison_sentence(mended)


def test_what_else_differs_is_said():
    def run(**facts):
        return run_of(device_of({"wait_ms": 0.1, "rest_ms": times(60, 20)[0]}, **facts))

    before = run(workers=0, compute_threads=2, versions=(("torch", "2.8"), ("numpy", "2.1")))
    after = run(workers=4, compute_threads=1, versions=(("torch", "2.9"),), cpu_model="Xeon")

    assert differences_sentence(compared(before, after)) == (
        "From A to B, these differ too: num_workers 0 → 4; compute threads 2 → 1; torch 2.8 → 2.9."
    )


@pytest.mark.parametrize(
    ("other", "told"), [("/b/train.py", ""), ("/a/gan.py", "train.py → gan.py")]
)
def test_another_script_is_said_by_its_name_alone(other, told):
    before, after = (
        run_of(device_of({"wait_ms": 0.1, "rest_ms": times(60, 20)[0]}, script=script))
        for script in ("/a/train.py", other)
    )

    sentence = differences_sentence(compared(before, after))

    assert sentence == (told and f"From A to B, these differ too: script {told}.")


def test_several_starts_give_the_interval_their_spread():
    def side(*paces_ms):
        columns = [{"wait_ms": 0.1, "rest_ms": times(ms, 100, seed=ms)[0]} for ms in paces_ms]
        first, *others = (run_of(device_of(own, script="train.py")) for own in columns)
        return with_other_starts(
            side_of(first, diagnose(first)), [(run, diagnose(run)) for run in others]
        )

    assert compare(side(110), side(100)).verdict == "faster"
    assert compare(side(110, 92, 101), side(100, 108, 93)).verdict == "no_clear_change"
    assert compare(side(110, 112, 109), side(100, 99, 101)).verdict == "faster"


def test_a_folder_of_starts_is_one_side_unless_their_settings_differ(cli, tmp_path):
    for name, workers in {"a/start-001": 1, "a/start-002": 1, "b/start-001": 4}.items():
        write_job(tmp_path / name, Job(workers=workers, seed=int(name[-1])))

    result = json.loads(cli("compare", tmp_path / "a", tmp_path / "b", "--json")[1])
    write_job(tmp_path / "a/start-003", Job(workers=2))
    code, _, error = cli("compare", tmp_path / "a", tmp_path / "b")

    assert result["starts"] == {"a": 2, "b": 1}
    assert {"kind": "loader", "name": "num_workers", "a": 1, "b": 4} in result["differences"]
    assert code == 2 and "holds 3 runs" in error


def test_a_short_noisy_pair_of_timm_is_faster(cli, samples):
    pair = samples.parent / "tuning/timm_pair"

    result = json.loads(cli("compare", pair / "a", pair / "b", "--json")[1])

    assert result["verdict"] == "faster"
    assert result["speedup"]["estimate"] == pytest.approx(1.44, abs=0.1)


@pytest.mark.parametrize(
    ("fingerprint", "slower", "verdict"),
    [("same", 1.2, "no_clear_change"), ("edited", 1.2, "slower"), ("same", 1.5, "slower")],
)
def test_an_unchanged_job_needs_more_to_be_called_changed(fingerprint, slower, verdict):
    def run(factor, fingerprint, seed):
        wander = np.repeat(np.random.default_rng(seed).uniform(0.88, 1.12, 8), 20)
        steps = {"wait_ms": 0.1, "rest_ms": 100 * factor * wander / wander.mean()}
        return run_of(device_of(steps, fingerprint=fingerprint, started_unix_s=float(seed)))

    assert compared(run(1, "same", 1), run(slower, fingerprint, 2)).verdict == verdict


@pytest.mark.parametrize(
    ("slower", "gauge_ns", "facts", "verdict"),
    [
        (1.3, 13_000, {}, "no_clear_change"),
        (1.3, 10_000, {}, "slower"),
        (1.6, 13_000, {}, "slower"),
        (1.3, 7_000, {}, "slower"),
        (1.3, 13_000, {"process_cores": 0.02}, "slower"),
        (1.3, 13_000, {"cpu_model": "older"}, "slower"),
        (1.3, 13_000, {"python": "3.10.1"}, "slower"),
        (1.3, 13_000, {"compute_threads": 8}, "slower"),
        (1.3, None, {}, "slower"),
    ],
)
def test_slower_cores_do_not_pass_for_a_slower_job(slower, gauge_ns, facts, verdict):
    def run(factor, gauge_ns, **facts):
        steps = {"wait_ms": 0.1, "rest_ms": np.full(100, 100 * factor)}
        set_up = {"cpu_model": "newer", "python": "3.12.0", "compute_threads": 1}
        facts = {"process_cores": 1.0, **set_up, **facts}
        return run_of(device_of(steps, gauge_ns=gauge_ns, **facts))

    on_cores = {"process_cores": facts.get("process_cores", 1.0)}
    comparison = compared(run(1, 10_000, **on_cores), run(slower, gauge_ns, **facts))

    assert comparison.verdict == verdict
    assert comparison.speedup.value == pytest.approx(1 / slower, rel=0.01)
    if verdict == "no_clear_change":
        assert "on equal cores the ratio would be about 1.00×" in comparison_sentence(comparison)
    elif gauge_ns == 7_000:
        assert "cores ran 1.43× as fast" in caveat(comparison)


def test_a_job_that_gets_slower_near_its_end_does_not_widen_its_own_interval():
    rest_ms = times(50, 200, seed=1)[0] * np.where(np.arange(200) < 150, 1, 3.5)
    late = run_of(device_of({"wait_ms": 0.1, "rest_ms": rest_ms}))

    assert compared(steady(50, 200), late).verdict == "slower"


def test_jobs_of_other_sizes_are_not_compared_by_their_steps():
    larger = run_of(device_of({"wait_ms": 0.1, "rest_ms": times(70, 100)[0]}, world_size=4))

    result = compared(steady(50), larger)

    assert (result.verdict, result.abstains) == ("no_clear_change", True)
    assert "differ in their number of devices" in comparison_sentence(result)
