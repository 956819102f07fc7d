"""The planted runs get their findings, and the public captures their story."""

import json

import pytest

from profiling import find_runs, open_run, summarize


def test_every_planted_run_gets_its_cause_pattern_and_culprit(samples):
    expected = json.loads((samples / "diagnoses.json").read_text())
    wrong = {}
    for name, wanted in expected.items():
        summary = summarize(open_run(samples / name))
        said = {**next(iter(summary["findings"]), {}), "verdict": summary["verdict"]}
        for key, value in wanted.items():
            if said.get(key) not in (value if key in ("verdict", "cause", "pattern") else [value]):
                wrong[name, key] = said.get(key)

    assert len(expected) > 30
    assert wrong == {}


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("pytorch/public/resnet50_workers0", ["idles the GPU 34%", "no workers"]),
        ("pytorch/public/resnet50_workers4", ["GPU idles 27%", "data costs 0.8%"]),
        ("pytorch/public/resnet_no_steps", ["After warm-up", "49%", "every 4 steps", "unpinned"]),
        ("pytorch/public/a100_rank3_of_8", ["Healthy", "communication takes 19%", "1 of 8 ranks"]),
        ("pytorch/public/ascend_npu", ["1 step", "NPU idles 87%", "9 points"]),
        ("pytorch/public/dlrm_8ranks", ["1 step", "compute takes 6–9%", "5–10 points"]),
        ("pytorch/public/nccl_2_of_128", ["communication takes 24–27%", "2 of 128 ranks"]),
        ("pytorch/public/rocm_mi250", ["1 step of 9.29 ms", "too short to judge"]),
        ("ascend/real_torch_npu_text", ["1 step", "communication takes 53–60%"]),
        ("ascend/real_torch_npu_db_level0", ["1 step", "communication takes 62%"]),
        ("ascend/real_torch_npu_db_level1", ["1 step", "communication takes 64%"]),
        ("ascend/real_torch_npu_4_ranks", ["stages are uneven", "on ranks 2–3", "231 ms"]),
        ("ascend/real_cluster_analysis_16_ranks", ["communication takes", "48% on ranks 8–15"]),
        ("ascend/real_msprof_timeline", ["53% of the time passes between steps", "not recorded"]),
        ("mindspore/public/run_1", ["weight update take 42%", "at most 0.1%"]),
        ("mindspore/public/cluster_propose", ["stages are uneven", "123 ms a step on ranks 2–3"]),
        ("mindspore/public/unit_fixtures", ["68% of the time passes between steps", "host work"]),
    ],
)
def test_the_first_sentence_tells_a_real_captures_story(samples, name, phrases):
    sentence = summarize(open_run(samples / name))["sentence"]

    assert [phrase for phrase in phrases if phrase not in sentence] == [], sentence


def test_every_summary_is_strict_json_and_counts_no_time_twice(samples):
    sources = find_runs(samples)
    for source in sources:
        summary = json.loads(json.dumps(summarize(open_run(source)), allow_nan=False))
        costs = [finding["cost_share"] for finding in summary["findings"]]

        assert costs == sorted(costs, reverse=True), source.name
        assert sum(costs) <= 1, source.name
        for device in summary["devices"]:
            if device["iterations"]:
                total = sum(share or 0 for share in device["budget"].values())
                assert total == pytest.approx(1), source.name
        if summary["tentative"]:
            named = [(f["pattern"], f["device_hours_per_day"]) for f in summary["findings"]]
            assert set(named) <= {(None, None)}, source.name
    assert len(sources) > 70


def test_a_top_step_spent_waiting_for_a_straggler_takes_its_cause(samples):
    summary = summarize(open_run(samples / "ascend/cluster_data_parallel"))

    top = [step for step in summary["devices"][0]["slowest"] if step["model"] == 2]

    assert [step["iteration"] for step in top] == [13, 22, 24, 28, 27]
    assert {(step["cause"], step["held_up_by"]) for step in top} == {("input", 5)}


def test_the_gap_that_msprof_misses_is_surfaced(samples):
    device = summarize(open_run(samples / "ascend/job_two_devices"))["devices"][1]

    assert [(gap["model"], gap["iteration"]) for gap in device["long_gaps"]] == [(3, 8)]
