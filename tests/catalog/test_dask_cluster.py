import signal
import socket
import sys
from contextlib import ExitStack, contextmanager

import pytest

from profiling import ProfileError, find_runs, open_run
from profiling.catalog import dask_cluster
from profiling.demo.kineto import write_traces
from tests.catalog.object_store import running_s3, upload
from tests.catalog.profiles import assert_same_devices, timelines, write_run
from tests.server import free_port, running_process
from tests.support import ROOT

DASK = [sys.executable, "-m", "dask"]
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DIES_IN_ITS_SECOND_PART = """
import itertools, os, signal
from profiling.catalog import loading as parts
read_part, count = parts.read_part, itertools.count(1)
def dying(part, options):
    if next(count) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return read_part(part, options)
parts.read_part = dying
"""


@contextmanager
def running_cluster(folder):
    """Yields the scheduler's address and a worker that will die. Only that one is in our folder."""
    (folder / "dying.py").write_text(DIES_IN_ITS_SECOND_PART)
    env = {"PYTHONPATH": "", "DASK_TEMPORARY_DIRECTORY": str(folder)}
    env["STALLSCOPE_CACHE_DIR"] = str(folder / "cache of the workers")
    # The scheduler may ask the dead worker for a result, and would try for 30 s.
    env["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "5s"
    with ExitStack() as stack:

        def start(command, ready, cwd):
            command = [*DASK, *command, *ON_LOOPBACK]
            return stack.enter_context(running_process(command, ready, env=env, cwd=cwd))

        address = start(["scheduler", "--port", 0], r"Scheduler at: +(\S+)\n", folder)[1][1]
        worker = ["worker", address, "--nthreads", 1, "--no-nanny"]
        start(worker, "Registered to", folder)
        yield address, start([*worker, "--preload", folder / "dying.py"], "Registered to", ROOT)[0]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_result(
    cli, tmp_path, cache, reads, monkeypatch
):
    folder = tmp_path / "runs"
    write_run(folder / "mindspore", ranks=6)
    write_traces(folder / "pytorch", timelines(6))
    with running_s3() as s3, running_cluster(tmp_path) as (address, doomed):
        code, output, errors = cli("index", folder, "--scheduler", address)
        assert code == 0 and "The cluster read 12 of 12 parts" in output, errors
        assert doomed.wait(60) == -signal.SIGKILL
        assert "read 0 of 12" in cli("index", folder, "--scheduler", address)[1]

        url = upload(s3, folder / "mindspore", "s3://team/mindspore")
        assert "read 6 of 6" in cli("index", url, "--scheduler", address)[1]
        assert_same_devices(open_run(url).devices, open_run(folder / "mindspore").devices)
        assert list(cache.glob("buckets/**/*.txt")) == []  # the worker has the only copies

        (unseen,) = find_runs(write_run(tmp_path / "unseen"))
        unseen.parts[0].files[0].path.unlink()
        with pytest.raises(ProfileError, match="A Dask worker cannot see"):
            dask_cluster.cache_from_cluster(address, [unseen], None, print)
        with monkeypatch.context() as patch, pytest.raises(ProfileError, match="another version"):
            patch.setattr(dask_cluster, "reading_code_digest", lambda: "another release")
            dask_cluster.cache_from_cluster(address, [unseen], None, print)
        with monkeypatch.context() as patch, pytest.raises(ProfileError, match="same Python"):
            patch.setattr(dask_cluster, "_task", lambda: lambda request: request.of_another_release)
            dask_cluster.cache_from_cluster(address, [unseen], None, print)

    remote = [open_run(source) for source in find_runs(folder)]
    assert reads == []
    monkeypatch.setenv("STALLSCOPE_CACHE_DIR", str(tmp_path / "empty cache"))
    local = [open_run(source) for source in find_runs(folder)]
    assert len(reads) == 12
    for one, other in zip(remote, local, strict=True):
        assert one.notices == other.notices
        assert_same_devices(one.devices, other.devices)


def test_a_scheduler_that_does_not_answer_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_cluster, "_CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as reserved:  # bound, so the port is ours, but not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        code, _, errors = cli("index", write_run(tmp_path), "--scheduler", address)
    assert code == 2 and f"No Dask scheduler answers at {address}" in errors


@pytest.mark.parametrize("scheme", ["http", "tls"])
def test_an_unusable_address_is_refused_before_a_client_is_made(cli, tmp_path, monkeypatch, scheme):
    address = f"{scheme}://127.0.0.1:{free_port()}"
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("it hangs at exit"))
    code, _, errors = cli("index", write_run(tmp_path), "--scheduler", address)
    assert code == 2 and f"No Dask scheduler answers at {address}" in errors
