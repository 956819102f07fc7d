"""Ranks agree on one subfolder per start and loader, and nothing is overwritten."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from profiling.recorder import job
from profiling.recorder.files import Options
from profiling.recorder.job import Job
from tests.recorder.scripts import Written, environment, finish, runs, start, train


def claim(folder, rank, *, mark="job 1", node="a", launcher=""):
    ranked = Job(rank, 8, node, None, mark, node, launcher)
    return job.claim_start(Options(folder), ranked).name


def test_a_restart_leaves_the_earlier_recording_alone(tmp_path):
    train(tmp_path, "list(record('abc', folder))")
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*/*.jsonl")}

    train(tmp_path, "list(record('abc', folder))")

    assert len(before) == 1
    assert {path: path.read_bytes() for path in before} == before
    assert list(runs(tmp_path)) == ["start-001", "start-002"]


@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("RANK", "WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("RANK_ID", "RANK_SIZE"),
    ],
)
def test_ranks_share_a_run_even_if_one_has_another_loader(tmp_path, rank, size):
    code = f"""
        if os.environ["{rank}"] == "0":
            list(record("evaluation", folder))
        list(record("abc", folder))
        """
    for _ in range(2):
        for process in [start(tmp_path, code, **{rank: str(n), size: "3"}) for n in range(3)]:
            finish(process)

    found = [[device.id for device in run.devices] for run in runs(tmp_path).values()]
    assert found == [[0, 1, 2]] * 2


def test_forked_ranks_record_a_loader_that_their_parent_wrapped(tmp_path):
    code = """
        import multiprocessing
        loader = record("abc", folder)
        def work(rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
            list(loader)
        fork = multiprocessing.get_context("fork")
        for rank in range(2):
            fork.Process(target=work, args=(rank,)).start()
        """
    train(tmp_path, code)

    (run,) = runs(tmp_path).values()
    assert [(device.id, len(device.fetches)) for device in run.devices] == [(0, 3), (1, 3)]


@pytest.mark.parametrize(("group", "expected"), [((11, 16), (11, 16)), ((0, 1), (1, 2))])
def test_the_process_group_knows_better_than_a_rank_per_host(monkeypatch, group, expected):
    distributed = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        get_rank=lambda: group[0],
        get_world_size=lambda: group[1],
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
    monkeypatch.setattr(os, "environ", environment(RANK="1", WORLD_SIZE="2"))

    assert job.current_job()[:2] == expected


def test_two_jobs_that_start_together_are_kept_apart(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        names = list(pool.map(lambda n: claim(tmp_path, n // 2, mark=f"job {n % 2}"), range(16)))

    assert len(set(names[0::2])) == len(set(names[1::2])) == 1
    assert set(names) == {"start-001", "start-002"}


def test_a_rank_that_missed_a_crashed_start_does_not_join_it(tmp_path):
    assert claim(tmp_path, 0, launcher="attempt 0") == "start-001"

    assert claim(tmp_path, 1, launcher="attempt 1") == "start-002"
    assert claim(tmp_path, 0, launcher="attempt 1") == "start-002"
    assert claim(tmp_path, 2, node="b", launcher="attempt 0") == "start-002"


def test_an_old_start_is_not_joined(tmp_path, monkeypatch):
    claim(tmp_path, 0)
    monkeypatch.setattr(job, "_PROCESS_STARTED_S", job.time.time() + 3600)

    assert claim(tmp_path, 1) == "start-002"


def test_a_batch_script_without_srun_is_one_process(monkeypatch):
    slurm = environment(SLURM_PROCID="0", SLURM_NTASKS="8", SLURM_NTASKS_PER_NODE="8")
    monkeypatch.setattr(os, "environ", slurm)
    monkeypatch.delitem(sys.modules, "torch.distributed", raising=False)

    alone = job.current_job()

    assert (alone.rank, alone.world_size, job.ranks_on_host(alone)) == (None, None, None)


def test_a_look_at_the_data_before_the_rank_is_known_leaves_no_run(tmp_path):
    code = """
        loader = record("abc", folder)
        next(iter(loader))
        os.environ.update(RANK="1", WORLD_SIZE="2")
        list(loader)
        """
    train(tmp_path, code)

    assert len(list(tmp_path.glob("out/*"))) == 1
    assert Written(tmp_path, rank=1).fetches() == [(3, 0)]
