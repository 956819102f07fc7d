from pathlib import Path

import numpy as np
import pytest

from profiling import open_run
from profiling.readers.recording import places
from profiling.readers.recording.parsing import read_log
from profiling.readers.recording.places import CHECKPOINT, HOST, LOADER, MODEL
from profiling.readers.recording.stacks import source_table
from profiling.readers.tree import File
from profiling.recorder.files import format_lines

# Made by the release that wrote version 2: two epochs of 6 steps, each evaluated and saved.
VERSION_2 = Path(__file__).with_name("version_2")
HEADER = {"format": "stallscope-recording", "version": 3, "pid": 7}
CODES = [
    [0, "/job/train.py", "Loop.validate", "__main__", "other"],
    [
        1,
        "/env/site-packages/transformers/trainer.py",
        "Trainer.evaluate",
        "transformers.trainer",
        "installed",
    ],
    [2, "/src/torch/nn/functional.py", "relu", "torch.nn.functional", "other"],
]
STACKS = [
    {"event": "codes", "pid": 7, "rows": CODES},
    {"event": "frames", "pid": 7, "rows": [[0, -1, 0, 5], [1, 0, 1, 900], [2, 0, 2, 40]]},
    {"event": "sites", "pid": 7, "rows": [[0, "CALL", [["torch.norm", "torch", "native"]], 1]]},
]


def log_of(tmp_path, *lines, header=HEADER):
    path = tmp_path / "stallscope_recording_0.jsonl"
    texts = (line if isinstance(line, bytes) else format_lines([line]) for line in (header, *lines))
    path.write_bytes(b"".join(texts))
    return read_log(File.at(path))


def test_a_version_2_recording_opens_whole():
    (device,) = open_run(VERSION_2).devices

    assert (len(device.iterations), device.iterations["samples"].sum()) == (12, 48)
    assert len(device.loaders) == 2
    assert "__getitem__" in set(device.frames["function"])


def test_version_2_keeps_its_places_and_loses_its_strings_and_comments():
    (path,) = VERSION_2.glob("*/*.jsonl")

    log = read_log(File.at(path))

    assert {LOADER, HOST} <= set(log["samples"]["place"])
    assert set(log["fetches"]["shape"]) == set(log["samples"]["site"]) == {-1}
    assert log["epoch_start"]["named_evaluation"].tolist() == [0, 1, 0, 1]
    sources = source_table(log).set_index(["file", "line"])["text"]
    assert sources["/job/train.py", 11] == "        time.sleep(0.01)  # …"
    assert "a secret" in path.read_text()
    assert "a secret" not in " ".join(sources)


def test_whose_code_it_is_and_what_an_epoch_is_for_follow_from_the_stack(tmp_path):
    span = {"event": "epoch_start", "loader": 0, "start_us": 0, "end_us": 1}

    log = log_of(tmp_path, *STACKS, span | {"frame": 0}, span | {"frame": 1})

    assert [own for _, (*_, own), _ in log.frames] == [True, False, False]
    np.testing.assert_equal(log["epoch_start"]["evaluation"], [np.nan, 1])
    assert log["epoch_start"]["named_evaluation"].tolist() == [1, 1]


@pytest.mark.parametrize(("runs_ahead", "after_update"), [(False, HOST), (True, MODEL)])
def test_a_tensor_call_is_the_loops_own_work_only_after_the_models(
    tmp_path, runs_ahead, after_update
):
    samples = [
        [105, 1, 0, 0, 0, 0],  # in the fetch
        [115, 1, 0, -1, 0, 0],  # the forward pass
        [135, 1, 0, -1, 0, 0],  # between two backward passes
        [165, 1, 0, -1, 0, 0],
        [170, 1, 0, -1, 2, 0],  # saving
        [175, 1, -1, -1, 0, -1],  # no Python frame
    ]
    log = log_of(
        tmp_path,
        *STACKS,
        {"event": "facts", "runs_ahead": runs_ahead},
        {"event": "samples", "pid": 7, "rows": samples},
        {"event": "updates", "rows": [[60, 0], [160, 0]]},
        {"event": "backwards", "rows": [[120, 130], [140, 150]]},
        {"event": "fetches", "rows": [[at, 10, 0, 0, -1, 8, 0, -1, -1] for at in (100, 200)]},
    )

    expected = [LOADER, MODEL, MODEL, after_update, CHECKPOINT, MODEL]
    assert log["samples"]["place"].tolist() == expected
    assert log.sites[0].names == (places.Name("torch.norm", "torch", "native"),)


def test_a_damaged_line_is_dated_and_a_second_header_is_no_damage(tmp_path):
    updates = [{"event": "updates", "rows": [[at_us, 0]]} for at_us in (50, 90)]

    log = log_of(tmp_path, updates[0], b'{"event":"upd\n', updates[1], HEADER)

    assert (log.lost_at_us, log.lines.skipped.count) == ((50,), 1)


def test_an_end_holds_the_error_and_its_stack(tmp_path):
    end = {"event": "end", "at_us": 9, "reason": "exit", "error_type": "OSError", "error_frame": 2}

    log = log_of(tmp_path, *STACKS, end, {"event": "end", "at_us": 10, "reason": "killed"})

    assert (log.end.reason, log.end.error_type) == ("exit", "OSError")
    assert list(log.frames)[log.end.error_frame][1][1] == "relu"
