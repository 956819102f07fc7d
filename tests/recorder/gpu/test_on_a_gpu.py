"""Real jobs on the stand-in of `driver.c`, from the recorder to the verdict."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from profiling import open_run, summarize
from tests.recorder.scripts import TORCH_PYTHON, record_command, require_modules
from tests.support import require

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
LINES = (HERE / "train.py").read_text().splitlines()


def build(folder, *flags):
    require(shutil.which("gcc"), "gcc is not installed")
    library = folder / "libnvidia-ml.so.1"
    command = ["gcc", "-shared", "-fPIC", "-pthread", *flags, "-o", library, HERE / "driver.c"]
    subprocess.run(command, check=True)
    return str(folder)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    require_modules("torch")
    return build(tmp_path_factory.mktemp("driver"))


def train(tmp_path, driver, kind, launcher=(), **variables):
    """The summary, and how busy the stand-in itself says that each GPU was."""
    command = TORCH_PYTHON, *launcher, HERE / "train.py", kind, "4"
    output = record_command(tmp_path, *command, LD_LIBRARY_PATH=driver, **variables)
    # Two ranks may print into each other's lines.
    truths = [json.loads(line)["busy"] for line in re.findall(r"\{.*?\}", output)]
    return summarize(open_run(tmp_path / "out")), truths


@pytest.mark.parametrize(
    ("kind", "verdict", "action", "line"),
    [
        ("logging", "healthy", None, None),
        ("copies", "healthy", None, None),
        ("hidden_loading", "healthy", None, None),
        ("exposed_loading", "input", "loader_settings", "loading"),
        ("tiny_kernels", "idle", "launch_less", "tiny_kernels"),
        ("numpy", "idle", "less_cpu_work", "numpy"),
        ("collecting", "idle", "fewer_collections", "collecting"),
        ("emptying_cache", "idle", "keep_cache", None),
        ("anomalies", "idle", "no_anomaly_detection", None),
    ],
)
def test_a_job_gets_its_cause_and_its_cure(tmp_path, driver, kind, verdict, action, line):
    summary, (busy,) = train(tmp_path, driver, kind)

    assert summary["verdict"] == verdict, summary["sentence"]
    assert summary["devices"][0]["accelerator_busy_share"] == pytest.approx(busy, abs=0.05)
    if action is not None:
        finding = next(one for one in summary["findings"] if one["share_after_warm_up"])
        assert action in [one["kind"] for one in finding["actions"]][:2]
    if line is not None:
        assert LINES[finding["hot_lines"][0]["line"] - 1].endswith(f"# {line}")


def test_a_late_rank_is_named_though_its_peer_reads_as_busy(tmp_path, driver):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", *address

    summary, _ = train(tmp_path, driver, "late_rank", torchrun)

    finding = next(one for one in summary["findings"] if one["share_after_warm_up"])
    assert (finding["cause"], finding["devices"]) == ("input", [1])


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("mig", "split with MIG"),
        ("shared", "another process works on the same GPU"),
        ("hung", "did not return"),
        ("no_driver", "the driver is not loaded"),
        ("old", "lacks the call"),
    ],
)
def test_a_gpu_that_cannot_be_read_is_unknown_with_the_reason(tmp_path, driver, state, reason):
    driver = build(tmp_path, "-DWITHOUT_UTILIZATION") if state == "old" else driver

    summary, _ = train(tmp_path, driver, "logging", DRIVER_STATE=state)

    assert (summary["verdict"], summary["ended"]["how"]) == ("unknown", "finished")
    assert summary["devices"][0]["accelerator_busy_share"] is None
    assert reason in summary["sentence"]


@pytest.mark.parametrize(("state", "notices"), [("stray_context", 0), ("hot", 1)])
def test_only_a_clock_that_heat_has_lowered_is_a_notice(tmp_path, driver, state, notices):
    summary, _ = train(tmp_path, driver, "logging", DRIVER_STATE=state)

    assert summary["verdict"] == "healthy"
    assert sum("slowed by heat, to 40%" in notice for notice in summary["notices"]) == notices


@pytest.mark.parametrize("kind", ["on_the_cpu", "only_pins_memory"])
def test_an_unused_gpu_is_named(tmp_path, driver, kind):
    summary, _ = train(tmp_path, driver, kind)

    assert "GPU (Test GPU) is unused" in summary["sentence"]
    assert '.to("cuda")' in summary["next_action"]


def test_a_gpu_that_the_user_has_hidden_is_not(tmp_path, driver):
    summary, _ = train(tmp_path, driver, "on_the_cpu", CUDA_VISIBLE_DEVICES="")

    assert "GPU" not in summary["sentence"]
