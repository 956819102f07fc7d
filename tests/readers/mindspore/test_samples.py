import json

import pytest

from tests.readers.mindspore.profiles import load, wall_ms


@pytest.fixture
def folder(samples):
    return samples / "mindspore"


def test_series_and_counts_equal_mindinsights(folder):
    compared = 0
    for path in (folder / "expected").glob("[!_]*.json"):
        expected = json.loads(path.read_text())
        run = load(folder / expected["folder"])
        assert [device.id for device in run.devices] == sorted(map(int, expected["ranks"]))
        for rank, replies in expected["ranks"].items():
            device = run.device(int(rank))
            if times := replies["minddata_op?type=device_queue"]:
                batches, queue = device.batches, replies["queue_info?type=device_queue"]
                for name in ("get", "push", "total"):
                    assert batches[f"{name}_ms"].tolist() == times["info"][f"{name}_cost"]
                assert batches["level"].tolist() == queue["info"]["queue"]
                full = (batches["level"] == batches["capacity"]).sum()
                assert full == queue["summary"]["queue_summary"]["full_queue"]
                compared += 1
            if waits := replies["minddata_op?type=get_next"]:
                wait_ms, levels = waits["info"]["get_next"], replies["queue_info?type=get_next"]
                assert device.fetches["wait_ms"].tolist() == pytest.approx(wait_ms, abs=0.0003)
                assert device.fetches["queue_level"].tolist() == levels["info"]["queue"]
    assert compared > 15


@pytest.mark.parametrize("group", ["recorded", "sink"])
def test_wait_shares_match_the_measured_ones(folder, group):
    truths = json.loads((folder / group / "truth.json").read_text())
    assert len(truths) >= 5
    for name, truth in truths.items():
        run = load(folder / group / name)
        assert run.notices == ()
        for rank, measured in truth["ranks"].items():
            steps = run.device(int(rank)).iterations
            assert len(steps) == measured["batches"]
            share = steps["wait_ms"].sum() / wall_ms(steps)
            assert share == pytest.approx(measured["wait_share"], abs=0.03), name


def test_cluster_times_of_a_real_pipeline(folder):
    run = load(folder / "public" / "cluster_propose")
    assert [device.facts.stage for device in run.devices] == [0, 0, 1, 1]
    second = run.device(3).iterations.iloc[1]
    assert second[["duration_ms", "compute_ms", "receive_ms"]].tolist() == pytest.approx(
        [180.99704, 123.273, 3.0243]
    )
    assert run.notices == ()


def test_a_real_step_trace_keeps_all_steps_and_drops_the_average(folder):
    steps = load(folder / "public" / "run_1").device(1).iterations
    assert steps["iteration"].tolist() == list(range(1, 323))


def test_the_doubled_host_readings_of_a_real_cpu_file(folder):
    device = load(folder / "recorded" / "cpu_bound_decode").device(0)
    assert device.facts.host_cpu_share == pytest.approx(1 - (21 + 31 + 40 + 40) / 400)
    assert device.operators["cpu_cores"].tolist() == pytest.approx([0, 0.97, 0, 0])


def test_the_three_operator_files_of_a_real_run_agree(folder, tmp_path):
    source = folder / "recorded" / "slow_second_map" / "profiler"
    sampled = load(source).device(0).operators
    for name in ("minddata_pipeline_raw_0.csv", "minddata_pipeline_summary_0.json"):
        (tmp_path / name).write_bytes((source / name).read_bytes())
        derived = load(tmp_path).device(0).operators
        (tmp_path / name).unlink()
        for column in ("id", "workers", "inputs"):
            assert derived[column].tolist() == sampled[column].tolist()
        assert derived["queue_use"].tolist() == pytest.approx(sampled["queue_use"], abs=0.001)
