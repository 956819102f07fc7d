"""The real captures, against the figures that other tools read from them."""

import json
import shutil

import pandas as pd
import pytest

from profiling.readers.contract import ReadOptions
from profiling.readers.discovery import discover
from profiling.readers.registry import read_part
from tests.readers.traces import read_run, values


def close(expected):
    return pytest.approx(expected, abs=0.01)


def check_file(device, notices, expected):
    steps = expected["steps"]
    if any(f"step {steps[-1]['step']} is a stub" in notice for notice in notices):
        assert steps.pop()["step_ms"] < 1
    wanted, found = pd.DataFrame(steps), device.iterations
    assert list(found["iteration"]) == list(wanted["step"])
    assert list(found["duration_ms"]) == close(list(wanted["step_ms"]))
    assert device.facts.steps_inferred == (expected["steps_from"] != "ProfilerStep")
    assert device.facts.world_size == expected["world_size"]
    assert expected["rank"] in (None, device.facts.rank)
    for name in ("wait_ms", "exposed_wait_ms"):
        if expected[f"mean_{name}"] is None:
            assert name not in found
        else:
            assert list(found[name]) == close(list(wanted[name]))
    if "wait_ms" in found:
        assert list(found["fetch_count"]) == list(wanted["fetches"])
    if "device_busy_ms" in wanted:
        busy_ms = found.filter(["compute_ms", "communication_ms", "transfer_ms"]).sum(axis=1)
        assert list(busy_ms) == close(list(wanted["device_busy_ms"]))
    else:
        assert "compute_ms" not in found


@pytest.mark.parametrize("kind", ["public", "recorded", "variants"])
def test_steps_and_waits_match_the_expected_figures(samples, kind):
    answers = sorted((samples / "pytorch" / "expected" / kind).glob("*.json"))
    assert answers
    for answer in answers:
        expected = json.loads(answer.read_text())["files"]
        (source,), _ = discover(samples / "pytorch" / kind / answer.stem)
        assert {part.files[0].name for part in source.parts} == set(expected)
        for part in source.parts:
            reading = read_part(part, ReadOptions())
            check_file(*reading.devices, reading.notices, expected[part.files[0].name])
            sampled = any("sampled" in notice.split(": ")[1] for notice in reading.notices)
            assert sampled == part.files[0].name.startswith("sampled")


def test_real_epochs_and_evaluation_are_told_apart(samples):
    def steps(name):
        return read_run(samples / "pytorch" / "recorded" / name).devices[0].iterations

    for name in ("epoch_stalls", "epoch_persistent"):
        found = steps(name)
        assert list(found["iteration"][found["epoch_start"]]) == [30, 60, 90, 120]
    assert not {"epoch_start", "evaluation_wait_ms"} & set(steps("grad_accum"))
    found = steps("train_eval")
    assert "epoch_start" not in found
    assert list(found["iteration"][found["evaluation_wait_ms"] > 0]) == [29, 59, 89]


def test_the_real_straggler_spends_least_in_collectives(samples):
    run = read_run(samples / "pytorch" / "recorded" / "ddp_straggler")
    means = sorted(
        (device.iterations["communication_ms"].mean(), device.iterations["wait_ms"].mean())
        for device in run.devices
    )
    assert means[0][0] < 10 < 100 < means[1][0]
    assert means[0][1] > 100


@pytest.mark.parametrize(
    "name",
    [
        "real_torch_npu_text",
        "real_torch_npu_db_level0",
        "real_torch_npu_db_level1",
        "real_torch_npu_4_ranks",
        "real_cluster_analysis_16_ranks",
    ],
)
def test_ascend_captures_match_the_vendors_figures(samples, name):
    expected = json.loads((samples / "ascend" / "expected" / f"{name}.json").read_text())
    run = read_run(samples / "ascend" / name)
    rows = expected["cluster_step_trace_time"]["rows"]
    assert run.notices == ()
    assert len(run.devices) == sum(row[1] == "rank" for row in rows)
    for step, _, rank, compute, exposed, _, _, free, _, bubble, *_ in rows[: len(run.devices)]:
        (found,) = run.device(int(rank)).iterations.to_dict("records")
        assert found["iteration"] == int(step)
        assert found["compute_ms"] == close(compute / 1000)
        assert found["communication_ms"] == close(exposed / 1000)
        assert found["receive_ms"] == close(bubble / 1000)
        parts_ms = found["compute_ms"] + found["communication_ms"] + found["idle_ms"]
        assert found["duration_ms"] == close(parts_ms)
        if host := expected.get("read_directly_not_from_oracle", {}).get(f"rank{rank}_ascend_pt"):
            assert [found["wait_ms"], found["duration_ms"]] == close(
                sorted(time_us / 1000 for time_us in host.values())
            )
        else:
            assert found["idle_ms"] == close(free / 1000)
            assert "wait_ms" not in found
    stages = [row[2] for row in rows if row[1] == "stage"]
    for device in run.devices:
        assert (device.facts.stage is None) == (not stages)
        assert not stages or str(device.id) in stages[device.facts.stage].strip("()").split(", ")


@pytest.mark.parametrize("name", ["text", "db_level0", "db_level1"])
def test_the_ascend_timeline_alone_agrees_with_the_vendors_table(samples, tmp_path, name):
    source = samples / "ascend" / f"real_torch_npu_{name}"
    tables = shutil.ignore_patterns("analysis.db", "step_trace_time.csv")
    alone = read_run(shutil.copytree(source, tmp_path / "run", ignore=tables))
    for device, whole in zip(alone.devices, read_run(source).devices, strict=True):
        for column in ("compute_ms", "communication_ms", "idle_ms"):
            assert values(device, column) == close(values(whole, column))
