import json

import pandas as pd

from profiling.demo import mindspore as write
from profiling.readers.discovery import discover
from tests.readers.mindspore.profiles import load, only_device, timeline


def write_hosts(job, names):
    """Two devices a host. Each has its own step count, so that a test can tell them apart."""
    for position, name in enumerate(names):
        for number in (0, 1):
            folder = job / "cluster_profiler" / name / "profiler"
            write.write_step_trace(folder, timeline(10 + 2 * position + number), rank=number)


def placed(run):
    return [(d.id, d.facts.host, d.facts.device_number, len(d.iterations)) for d in run.devices]


def write_process(job, rank, stamp):
    folder = job / f"node_{900 + rank}_{stamp}_ascend_ms"
    write.write_sink_mode(folder / "FRAMEWORK", timeline(), rank=rank)
    write.write_pipeline(folder / "ASCEND_PROFILER_OUTPUT", rank=rank)
    info = {"ms_profiler_info": {"rank_id": str(rank), "device_id": "3"}}
    (folder / f"profiler_info_{rank}.json").write_text(json.dumps(info))


def test_ranks_share_a_folder_and_sort_by_number(tmp_path):
    for rank in (10, 2):
        write.write_iterator_mode(tmp_path / "profiler_2024", timeline(), rank=rank)
    assert [device.id for device in load(tmp_path).devices] == [2, 10]


def test_names_in_any_letter_case(tmp_path):
    write.write_iterator_mode(tmp_path, timeline())
    (path,) = tmp_path.iterdir()
    path.rename(path.with_name(path.name.upper()))
    assert len(only_device(tmp_path).batches) == 40


def test_job_info_gives_facts_and_stays_unclaimed(tmp_path):
    write.write_step_trace(tmp_path, timeline(), rank=6)
    info = {"rank_size": "8", "stage_num": 2, "parallel_mode": "semi_auto_parallel"}
    (tmp_path / "profiler_info_6.json").write_text(json.dumps(info))
    facts = load(tmp_path).device(6).facts
    assert (facts.world_size, facts.stage, facts.parallel_mode) == (8, 1, "pipeline")
    (part,) = discover(tmp_path)[0][0].parts
    assert [file.name for file in part.context] == ["profiler_info_6.json"]


def test_a_rank_table_maps_repeated_device_numbers(tmp_path):
    write_hosts(tmp_path, ["1", "2"])
    (tmp_path / "host_ips_mapping.txt").write_text("192.0.2.7 1\n192.0.2.5 2\n")
    servers = [
        {
            "server_id": address,
            "device": [{"device_id": str(n), "rank_id": str(first + n)} for n in (0, 1)],
        }
        for address, first in (("192.0.2.5", 0), ("192.0.2.7", 2))
    ]
    (tmp_path / "hccl.json").write_text(json.dumps({"server_list": servers}))
    run = load(tmp_path)
    assert placed(run) == [
        (0, "192.0.2.5", 0, 12),
        (1, "192.0.2.5", 1, 13),
        (2, "192.0.2.7", 0, 10),
        (3, "192.0.2.7", 1, 11),
    ]
    assert run.notices == ()


def test_without_a_rank_table_ranks_follow_host_order(tmp_path):
    write_hosts(tmp_path, ["192.0.2.9", "192.0.2.10"])
    (tmp_path / "hccl.json").write_text('{"server_list": [')
    run = load(tmp_path)
    assert [(rank, steps) for rank, _, _, steps in placed(run)] == list(enumerate(range(10, 14)))
    assert "ranks follow host order" in run.notices[0]


def test_a_process_folder_is_one_device(tmp_path):
    for rank in (0, 1):
        write_process(tmp_path, rank, 20250101120000000 + rank)
    assert len(discover(tmp_path)[0][0].parts) == 2
    device = load(tmp_path).device(1)
    assert (len(device.batches), len(device.operators), device.facts.device_number) == (40, 4, 3)


def test_a_rank_that_repeats_is_another_run(tmp_path):
    write_process(tmp_path, 0, 20250101120000000)
    write_process(tmp_path, 0, 20250102120000000)
    assert len(discover(tmp_path)[0]) == 2


def test_ranks_with_different_files_keep_their_own_columns(tmp_path):
    for rank in range(4):
        for folder in (tmp_path / "all", tmp_path / f"alone_{rank}"):
            write.write_sink_mode(folder, timeline(10 + rank, seed=rank), rank=rank)
            if rank != 2:
                write.write_step_trace(folder, timeline(10 + rank, seed=rank), rank=rank)
    for device in load(tmp_path / "all").devices:
        alone = only_device(tmp_path / f"alone_{device.id}")
        pd.testing.assert_frame_equal(device.iterations, alone.iterations, check_like=True)
        pd.testing.assert_frame_equal(device.fetches, alone.fetches)
