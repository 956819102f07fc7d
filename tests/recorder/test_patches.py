"""Short real jobs on each framework. Their scripts are in jobs/."""

import json
import socket
import subprocess
from pathlib import Path

import pytest

from profiling.recorder.files import REPEATED
from tests.recorder.scripts import (
    TORCH_PYTHON,
    Written,
    environment,
    record_command,
    require_modules,
    runs,
)
from tests.support import ROOT

pytestmark = pytest.mark.slow
JOBS = Path(__file__).with_name("jobs")


def record_job(tmp_path, script, *modules, **how):
    require_modules(*modules)
    return record_command(tmp_path, TORCH_PYTHON, JOBS / script, tmp_path, **how)


def lines_that_made(written):
    return [Path(one["file"]).read_text().splitlines()[one["line"] - 1] for one in written.loaders]


def steps_and_samples(tmp_path):
    (run,) = runs(tmp_path).values()
    return [(len(d.iterations), d.iterations["samples"].sum()) for d in run.devices]


def test_trainer(tmp_path):
    record_job(tmp_path, "trainer.py", "transformers", "accelerate")

    written = Written(tmp_path)
    assert (written.facts["framework"], written.facts["trainer"]) == ("PyTorch", "Trainer")
    assert written.fetches() == [(24, 96), (4, 16)]
    assert lines_that_made(written) == ["trainer.train()"] * 2
    assert written.log["epoch_start"]["evaluation"].tolist() == [False, True] * 2
    assert [line["call"] for line in written.events("checkpoint_start")] == [
        "Trainer._save_checkpoint"
    ]
    assert steps_and_samples(tmp_path) == [(8, 96)]


def test_accelerate(tmp_path):
    record_job(tmp_path, "accelerated.py", "accelerate")

    written = Written(tmp_path)
    assert written.facts["trainer"] == "Accelerate"
    assert [line.split()[0] for line in lines_that_made(written)] == ["training", "evaluation"]
    assert [(one["workers"], one["batch_size"]) for one in written.loaders] == [(1, 8), (0, 3)]
    assert [row[6] for row in written.rows("fetches")] == [0] * 5 + [1] * 2
    assert len(written.events("epoch_start")) == len(written.events("epoch_end")) == 2
    assert steps_and_samples(tmp_path) == [(5, 40)]


def test_lightning_with_its_own_launcher(tmp_path):
    record_job(tmp_path, "lightning_ranks.py", "lightning")

    assert steps_and_samples(tmp_path) == [(12, 48)] * 2
    for written in (Written(tmp_path, rank) for rank in range(2)):
        assert written.facts["trainer"] == "Lightning"
        assert [line.split()[0] for line in lines_that_made(written)] == ["training", "validation"]
        assert written.log["epoch_start"]["evaluation"].tolist() == [False, True] * 2
        assert len(written.events("checkpoint_end")) == 2


def test_a_rank_that_logs_does_host_work_and_its_peer_waits_in_a_collective(tmp_path):
    record_job(tmp_path, "straggler.py", "torch")

    assert steps_and_samples(tmp_path) == [(40, 160)] * 2
    first, second = (Written(tmp_path, rank).sampled() for rank in range(2))
    assert first["log", "host"] > 4 * first["log", "model"]
    assert first["functional_loss", "model"] > 0 == first["functional_loss", "host"]
    assert second["train", "collective"] > second["functional_loss", "model"]


def test_grain_with_threads_and_with_processes(tmp_path):
    output = record_job(tmp_path, "grain_jax.py", "grain", "jax")

    assert output == "4512 True\n" * 2
    written = Written(tmp_path)
    assert (written.facts["framework"], written.facts["runs_ahead"]) == ("JAX", True)
    assert written.fetches() == [(12, 48)] * 2
    assert [(one["workers"], one["uses_threads"]) for one in written.loaders] == [
        (2, True),
        (2, False),
    ]
    sampled = {(line["loader"], line["worker"]) for line in written.events("worker_samples")}
    # The thread that collects the processes' batches gets the next number if it is caught at work.
    assert sampled - {(1, 2)} == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert all(written.worker_time(*who)["busy_us"] > 0 for who in sampled)
    assert written.events("worker_killed") == []
    assert written.events("compile")


def test_torchdata(tmp_path):
    output = record_job(tmp_path, "nodes.py", "torchdata")

    assert output == "480 True\n480 True\n66 True\n"
    written = Written(tmp_path)
    assert [one["kind"] for one in written.loaders] == ["nodes", "DataLoader"]
    assert written.fetches() == [(32, 0), (3, 12)]  # nothing says that the nodes batch
    assert {("read", 0), ("read", 1)} <= set(written.sampled("worker_samples"))
    assert written.worker_time(1, 0)["batches"] == 3


def test_workers_however_they_start_and_one_that_is_killed(tmp_path):
    output = record_job(tmp_path, "workers.py", "torch", code=1)

    assert output == "0 1 2 3 4 5 6 7\n" * 6
    written = Written(tmp_path)
    for loader, worker in [(0, 0), (0, 1), (1, 0), (2, 0), (3, 0), (3, 1)]:
        times = written.worker_time(loader, worker)
        assert times["batches"] == 4
        assert times["busy_us"] - times["running_us"] - times["queued_us"] > 500_000
    assert {function for function, _ in written.sampled("worker_samples")} <= {
        "Store.__getitem__",
        "<module>",
        None,
    }
    assert {line["loader"] for line in written.events("worker_samples")} == {0, 1, 2, 3, 4}
    (killed,) = written.events("worker_killed")
    assert (killed["loader"], killed["worker"], killed["signal"]) == (4, 1, 9)
    memory = [e["memory_bytes"] for e in written.events("worker_time") if e["pid"] == killed["pid"]]
    assert memory[-1] > 200_000_000


def test_iterators_however_they_are_made_with_their_items_and_compilations(tmp_path):
    output = record_job(tmp_path, "iterators.py", "torch")

    assert output.split()[:4] == [
        "3",
        "_MultiProcessingDataLoaderIter",
        "2",
        "_SingleProcessDataLoaderIter",
    ]
    written = Written(tmp_path)
    fetches = written.log["fetches"]
    assert fetches["samples"].tolist() == [4, 4, 2, 5, 5, 2, 2, 1, 2]
    assert fetches["flags"].tolist() == [0] * 6 + [REPEATED, 0, 0]
    assert fetches["tokens"].tolist() == [-1] * 8 + [4]
    assert written.log.shapes[fetches["shape"][0]] == (("", "float32", (16,)),)
    first = written.loaders[0]
    assert (first["dataset"], first["dataset_length"], first["length"]) == ("list", 10, 3)
    reasons = [line.get("recompiled_for") for line in written.events("compile")]
    assert reasons == [None, "shape", "other"]
    assert len(written.rows("backwards")) == 3
    assert (written.facts["compute_threads"], "torch" in written.facts["versions"]) == (1, True)
    assert written.facts.get("parallel_library") is None


def test_batches_random_numbers_and_compiled_graphs_stay_the_same(tmp_path):
    recorded = record_job(tmp_path, "unharmed.py", "torch", options=("--fetch", "get_batch"))

    command = TORCH_PYTHON, JOBS / "unharmed.py"
    assert recorded == subprocess.check_output(command, env=environment(), text=True)
    written = Written(tmp_path)
    assert len(written.rows("updates")) == 6
    assert [line["call"] for line in written.events("checkpoint_start")] == ["torch.save"]


def torchrun():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", *addresses]


@pytest.mark.parametrize(("how", "launch"), [("wrap", "alone"), ("plain", "run")])
def test_the_wait_agrees_with_a_stopwatch(tmp_path, how, launch):
    require_modules("torch")
    launcher = torchrun() if launch == "run" else []
    command = [TORCH_PYTHON, *launcher, JOBS / "stopwatch.py", tmp_path, how, launch]
    if how == "wrap":
        subprocess.run(command, env=environment(PYTHONPATH=str(ROOT)), check=True, timeout=600)
    else:
        record_command(tmp_path, *command)

    (run,) = runs(tmp_path).values()
    assert [device.id for device in run.devices] == ([0] if launch == "alone" else [0, 1])
    for device in run.devices:
        waited_s, wall_s = json.loads((tmp_path / f"stopwatch_{device.id}.json").read_text())
        assert device.fetches["wait_ms"].sum() / 1000 == pytest.approx(waited_s, abs=0.01 * wall_s)
        assert (len(device.iterations), device.iterations["epoch_start"].sum()) == (48, 2)
        assert (device.workers["worker"] >= 0).sum() == device.facts.workers
    assert run.devices[-1].fetches["ready"].min() == 0
    if launch != "alone":  # rank 0 is held up, so its queue fills
        assert run.devices[0].fetches["ready"].max() == 4
