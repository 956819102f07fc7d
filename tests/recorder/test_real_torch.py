import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from profiling.analysis.steps import main_steps
from tests.recorder.scripts import RECORD, environment, runs
from tests.support import ROOT, require

JOB = Path(__file__).with_name("stopwatch_job.py")


@pytest.fixture(scope="module")
def python():
    python = os.environ.get("STALLSCOPE_TEST_TORCH_PYTHON", sys.executable)
    look = "import importlib.util as u; raise SystemExit(u.find_spec('torch') is None)"
    require(subprocess.run([python, "-c", look]).returncode == 0, "PyTorch is not installed")
    return python


def torchrun():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", *addresses]


@pytest.mark.parametrize(
    ("how", "launch"),
    [("wrap", "alone"), ("plain", "alone"), ("wrap", "run"), ("plain", "run"), ("plain", "spawn")],
)
def test_the_wait_share_agrees_with_a_stopwatch(python, tmp_path, how, launch):
    command = [python, *(torchrun() if launch == "run" else []), JOB, tmp_path, how, launch]
    variables = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    if how == "wrap":
        variables["PYTHONPATH"] = str(ROOT)
    else:
        command = [*RECORD, "--output", tmp_path / "out", "--", *command]

    done = subprocess.run(
        command, cwd=ROOT, env=environment(**variables), capture_output=True, text=True, timeout=300
    )

    assert done.returncode == 0, done.stderr
    assert "Stallscope warning" not in done.stderr
    (run,) = runs(tmp_path).values()
    assert run.notices == ()
    assert [device.id for device in run.devices] == ([0] if launch == "alone" else [0, 1])
    for device in run.devices:
        steps = main_steps(device)
        share = steps.wait_ms.sum() / steps.wall_ms
        stopwatch = json.loads((tmp_path / f"stopwatch_{device.id}.json").read_text())
        print(f"rank {device.id}: recorded {share:.2%}, stopwatch {stopwatch:.2%}")
        assert share == pytest.approx(stopwatch, abs=0.01)
        assert (len(steps), steps.table["epoch_start"].sum()) == (48, 2)
        assert set(device.batches["capacity"]) == {2 * device.facts.workers}
    assert run.devices[-1].batches["level"].min() == 0
    if launch != "alone":  # rank 0 is held up, so its queue fills
        assert run.devices[0].batches["level"].max() == 4
