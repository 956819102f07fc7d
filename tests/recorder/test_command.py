"""`stallscope record`, on a Python that has neither Stallscope nor a real PyTorch."""

import signal
import stat
import subprocess

import pytest

from tests.recorder.scripts import (
    MOCK_LOADER,
    PYTHON,
    RECORD,
    environment,
    finish,
    only_device,
    runs,
)
from tests.support import ROOT


@pytest.fixture
def record(tmp_path):
    """Starts the command on a script, with a mock torch in the user's PYTHONPATH."""
    data = tmp_path / "site" / "torch" / "utils" / "data"
    data.mkdir(parents=True)
    (data / "dataloader.py").write_text(MOCK_LOADER)
    (data / "__init__.py").write_text(
        "from .dataloader import DataLoader\nworker = None\nget_worker_info = lambda: worker"
    )
    (data.parents[1] / "__init__.py").write_text("is_grad_enabled = lambda: True")

    def start(code, *options):
        (tmp_path / "train.py").write_text(code)
        return subprocess.Popen(
            [*RECORD, "--output", tmp_path / "out", *options, "--", PYTHON, tmp_path / "train.py"],
            cwd=ROOT,
            env=environment(PYTHONPATH=str(tmp_path / "site")),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def test_every_loader_is_recorded(record, tmp_path):
    code = """from torch.utils.data import DataLoader
class Mine(DataLoader):
    def __init__(self): super().__init__("abc")
training = Mine()
evaluation = DataLoader("z")
unused = DataLoader("u")
for epoch in range(2): print(*training, *evaluation)
"""
    assert finish(record(code, "--group-readable")) == ("a b c z\n" * 2, [])

    assert {name: len(run.devices[0].fetches) for name, run in runs(tmp_path).items()} == {
        "start-001/loader-train-line4": 6,
        "start-001/loader-train-line5": 2,
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("out/*/*/*")} == {0o640}


def test_the_script_keeps_its_path_and_its_sitecustomize(record, tmp_path):
    (tmp_path / "site" / "sitecustomize.py").write_text("mine = True")
    code = f"""import sys, sitecustomize
print(sitecustomize.mine, [m for m in sys.modules if "torch" in m or "_stallscope_r" in m])
import torch.utils.data
print([entry for entry in sys.path if entry.startswith("{ROOT / "profiling"}")])
"""
    assert finish(record(code)) == ("True []\n[]\n", [])


def test_a_loader_inside_a_worker_is_left_alone(record, tmp_path):
    code = "from torch.utils import data\ndata.worker = 1\nprint(*data.DataLoader('ab'))"

    assert finish(record(code)) == ("a b\n", [])
    assert not (tmp_path / "out").exists()


def test_a_loader_that_the_script_records_is_recorded_once(record, tmp_path):
    code = f"""import sys; sys.path.append("{ROOT}")
from profiling import record
from torch.utils.data import DataLoader
list(record(DataLoader("abc"), "{tmp_path / "out"}"))
"""
    finish(record(code))

    assert len(only_device(tmp_path).fetches) == 3


def test_the_exit_code_is_passed_on(record):
    process = record("raise SystemExit(7)")

    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 7)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGUSR1, 42), (signal.SIGTERM, -15)])
def test_signals_are_passed_on(record, number, code):
    process = record("""import signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(42))
print(flush=True)
time.sleep(60)""")
    process.stdout.readline()

    process.send_signal(number)

    process.communicate(timeout=60)
    assert process.returncode == code


def test_a_missing_command_is_bad_usage(cli, tmp_path):
    code, _, errors = cli("record", "--output", tmp_path, "--", tmp_path / "absent")

    assert code == 2
    assert "absent: cannot be started (No such file or directory)" in errors
