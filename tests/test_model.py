import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import profiling
from profiling import Device, Run, open_run, summarize
from profiling.notices import Notice
from tests.runs import device_of, run_of


def sliced(*devices):
    return run_of(*devices).as_it_is_now()


def test_a_slice_has_its_own_devices_columns_and_types():
    first = device_of({"wait_ms": np.ones(3), "rest_ms": 9.0, "epoch_start": True, "samples": 8})
    second = device_of({"duration_ms": np.full(2, 7.0)}, 3)

    run = sliced(first, second)

    assert run.tables["iterations"]["device"].tolist() == [0, 0, 0, 3, 3]
    pd.testing.assert_frame_equal(run.device(0).iterations, first.iterations)
    pd.testing.assert_frame_equal(run.device(3).iterations, second.iterations, check_like=True)
    assert run.device(3).fetches is None


def test_an_edited_table_gives_a_fresh_answer_and_changes_no_other_run(demo):
    path = demo / "synthetic-classifier/1-rank-2-starved"
    run = open_run(path)
    before = summarize(run)

    for device in run.devices:
        device.iterations.loc[:, "wait_ms"] = 0.0

    assert summarize(run)["devices"][2]["wait_share"] == 0
    assert summarize(open_run(path)) == before
    assert before["devices"][2]["wait_share"] > 0.4


def test_a_run_made_of_some_devices_is_judged_by_those():
    waiting = device_of({"wait_ms": np.full(20, 30.0), "rest_ms": 30.0}, 0)
    run = sliced(waiting, device_of({"wait_ms": np.zeros(20), "rest_ms": 30.0}, 1))

    assert summarize(run)["verdict"] == "input"
    assert summarize(replace(run, devices=run.devices[1:]))["verdict"] == "healthy"
    assert replace(run.device(0), id=5).iterations["wait_ms"].sum() == 600


def test_the_public_names_and_constructors_of_the_first_release_work():
    table = pd.DataFrame(
        {"iteration": range(9), "start_ms": 0.0, "duration_ms": 9.0, "wait_ms": 3.0}
    )
    run = Run(name="mine", devices=(Device(id=4, iterations=table),), notices=("plain text",))

    assert {"Device", "ProfileError", "Run", "find_runs", "open_run", "record"} < set(
        dir(profiling)
    )
    assert (summarize(run)["verdict"], summarize(run)["notices"]) == ("input", ["plain text"])
    with pytest.raises(KeyError):
        run.device(0)


def test_a_notice_is_its_sentence_and_keeps_its_code_across_processes():
    notice = pickle.loads(pickle.dumps(Notice("cut_off", "It ends early.")))

    assert (notice, notice.code) == ("It ends early.", "cut_off")
