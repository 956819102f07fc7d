"""Real processes, whose minutes are made short."""

import signal
import time

import pytest

from profiling import open_run
from profiling.diagnosis import diagnose
from tests.recorder.scripts import finish, only_device, start, train

SHORT_MINUTES = """
        import multiprocessing, tempfile, warnings
        from profiling.recorder import pace, rank_files, worker_process
        warnings.simplefilter("ignore", DeprecationWarning)
        rank_files.FIRST_SEGMENT_US = rank_files.SEGMENT_US = 100_000
        rank_files._SEGMENTS_PER_FILE, pace.QUICK_WRITES_S = 3, 0.03
        recording.DEFINED_FOR_US = worker_process.DEFINED_FOR_US = 300_000
        tempfile.tempdir = os.path.join(os.path.dirname(folder), "local")
        os.mkdir(tempfile.tempdir)
        def decode():
            time.sleep(0.05)
        def get_batch():
            worker = multiprocessing.get_context("fork").Process(target=decode)
            worker.start()
            worker.join()
"""
# As Mountpoint for S3 is by default.
BUCKET = """
        plain_open = os.open
        def open_once(path, flags, *rest, **named):
            if str(path).startswith(folder) and flags & os.O_WRONLY and not flags & os.O_EXCL:
                raise PermissionError(1, "Operation not permitted")
            return plain_open(path, flags, *rest, **named)
        def refuse(plain):
            def call(path, *rest, **named):
                if str(path).startswith(folder):
                    raise OSError(38, "Function not implemented")
                return plain(path, *rest, **named)
            return call
        os.open, os.replace, os.rename = open_once, refuse(os.replace), refuse(os.rename)
"""
TRAIN = """
        fetch = record(get_batch, folder)
        for _ in range(30):
            fetch()
"""


@pytest.mark.parametrize(
    "disk", ["", BUCKET, BUCKET + "        os.unlink = refuse(os.unlink)"], ids=range(3)
)
def test_every_step_and_the_workers_stacks_are_kept_on_any_disk(tmp_path, disk):
    train(tmp_path, SHORT_MINUTES + disk + TRAIN)

    device = only_device(tmp_path)
    assert device.iterations["iteration"].tolist() == list(range(1, 31))
    assert device.facts.ended == "finished"
    in_workers = device.stacks.query("worker >= 0 and iteration > 20")["frame"]
    assert "decode" in set(device.frames.set_index("id").loc[in_workers, "function"])
    assert len(list(tmp_path.glob("out/*/*.segments-*"))) >= 1
    assert list((tmp_path / "local").iterdir()) == []
    if not disk:
        assert len(list(tmp_path.glob("out/*/stallscope_*"))) == 4


def test_only_the_rank_opens_the_recordings_files(tmp_path):
    code = """
        rank, plain_open = os.getpid(), os.open
        def open_and_tell(path, *rest, **named):
            if str(path).startswith(folder):
                print(os.getpid() == rank, flush=True)
            return plain_open(path, *rest, **named)
        os.open = open_and_tell
        """
    assert set(train(tmp_path, SHORT_MINUTES + code + TRAIN).split()) == {"True"}


@pytest.mark.parametrize("disk", ["", BUCKET], ids=range(2))
def test_a_hang_that_outlasts_its_segment_is_on_disk_when_the_job_is_killed(tmp_path, disk):
    code = """
        def batches():
            yield from range(50)
            time.sleep(600)
        list(record(batches(), folder))
        """
    process = start(tmp_path, SHORT_MINUTES + disk + code)
    deadline = time.monotonic() + 60
    while not any(tmp_path.glob("out/*/*.csv")) or not diagnose(open_run(tmp_path / "out")).hang:
        assert time.monotonic() < deadline
        time.sleep(0.5)
    process.send_signal(signal.SIGKILL)
    process.communicate(timeout=60)

    device = only_device(tmp_path)
    assert len(device.fetches) == 50
    assert device.stops[["kind", "function"]].values.tolist() == [["hang", "batches"]]


def test_at_its_bound_the_recording_ends_and_the_job_goes_on(record, tmp_path):
    code = """import threading
from torch.utils.data import DataLoader
for batch in DataLoader(range(10**9)):
    if batch % 1000 == 0 and threading.active_count() == 1:
        break
print("trained on")
"""
    output, (warning,) = finish(record(code, "--max-mb", "1"))

    assert (output, "has reached its size" in warning) == ("trained on\n", True)
    assert any("reached its bound on size" in n for n in open_run(tmp_path / "out").notices)


def test_a_killed_job_is_marked_after_its_last_segment(record, tmp_path):
    code = """import os, sys, time
from torch.utils.data import DataLoader
rank_files = sys.modules["_stallscope_recorder.rank_files"]
rank_files.FIRST_SEGMENT_US = rank_files.SEGMENT_US = 100_000
for batch in DataLoader(range(200)):
    time.sleep(0.01)
os.kill(os.getpid(), 9)
"""
    record(code).communicate(timeout=60)

    assert any(tmp_path.glob("out/*/*.segments-*"))
    assert only_device(tmp_path).facts.ended == "killed"


def test_workers_are_still_recorded_after_the_temporary_folder_is_cleaned(tmp_path):
    code = """
        import shutil
        fetch = record(get_batch, folder)
        fetch()
        shutil.rmtree(os.path.join(tempfile.tempdir, *os.listdir(tempfile.tempdir)))
        for _ in range(15):
            fetch()
        """
    train(tmp_path, SHORT_MINUTES + code)

    assert len(only_device(tmp_path).stacks.query("worker >= 0 and iteration > 10"))
