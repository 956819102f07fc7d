from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from profiling import open_run, summarize, wording
from profiling.demo.recorded_job import Job, write_job
from profiling.diagnosis import diagnose
from tests.runs import device_of, played, run_of, times


def test_a_recorded_job_gets_its_line_its_reason_and_a_gain(tmp_path):
    write_job(tmp_path, Job(workers=4, cores=16))

    summary = summarize(open_run(tmp_path))

    finding = summary["findings"][0]
    hot = finding["hot_lines"][0]
    assert (finding["activity"], finding["limit"], hot["line"]) == ("training", "cpu", 88)
    assert "4 workers are busy on the CPU" in finding["evidence"]
    assert "`augment.py:88`" in finding["evidence"]
    assert "× the throughput" in summary["next_action"]
    assert sum(summary["devices"][0]["activities"].values()) == pytest.approx(1)
    assert sum(summary["devices"][0]["loaders"][0]["worker_time"].values()) == pytest.approx(1)


def test_a_cure_and_what_will_not_help_never_contradict_each_other():
    rng = np.random.default_rng(1)
    advised = set()
    for seed in range(25):
        workers = int(rng.integers(1, 9))
        load_ms = times(60 * workers * rng.uniform(0.5, 2.5), 120, jitter=rng.random(), seed=seed)
        for finding in diagnose(played(load_ms, times(60, 120), workers=workers)).losses:
            cure, useless = wording.cure(finding), wording.will_not_help(finding)
            assert not ("`num_workers" in cure and "More workers" in useless)
            assert not ("prefetch_factor" in cure and "prefetching" in useless)
            advised |= {name for name in ("num_workers", "prefetch_factor") if name in cure}

    assert advised == {"num_workers", "prefetch_factor"}


def test_more_workers_are_not_advised_for_an_iterable_that_is_not_known_to_shard():
    device = device_of({"wait_ms": np.full(40, 30.0), "rest_ms": 50.0}, workers=1)
    loader = {"id": 0, "activity": "training", "kind": "DataLoader", "workers": 1, "iterable": True}
    device = replace(
        device, loaders=pd.DataFrame([loader]), fetches=device.fetches.assign(loader=0)
    )

    cure = wording.cure(diagnose(run_of(device)).top)

    assert "would otherwise yield all of the data" in cure
    assert "Raise" not in cure


@pytest.mark.parametrize(
    ("columns", "call", "said", "cure"),
    [
        ({}, "cudaMalloc", "the host is in `cudaMalloc`", "allocator"),
        ({}, "tokenize", "the host is in `tokenize`", "Make `tokenize` cheaper"),
        ({"launched_idle_ms": 55.0}, None, "already launched", "streams"),
    ],
)
def test_idle_time_is_told_by_what_the_host_was_doing(columns, call, said, cure):
    steps = {"duration_ms": np.full(20, 100.0), "compute_ms": 40.0, "idle_ms": 60.0} | columns
    calls = None if call is None else pd.DataFrame({"name": [call], "idle_ms": 1100.0})

    diagnosis = diagnose(run_of(replace(device_of(steps), idle_calls=calls)))

    assert said in wording.sentence(diagnosis)
    assert "not recorded" not in wording.sentence(diagnosis) + wording.detail(diagnosis)
    assert cure in wording.next_action(diagnosis)


def test_an_evaluation_that_waits_for_its_first_batch_is_told_to_keep_its_workers(samples):
    summary = summarize(open_run(samples.parent / "cases/lightning_two_traces"))

    assert "persistent_workers=True" in summary["next_action"]


def test_extra_work_on_the_accelerator_is_not_blamed_on_the_hosts_garbage():
    compute_ms = np.where(np.isin(np.arange(100), [13, 31, 37, 80]), 900.0, 50.0)
    steps = {"wait_ms": 0.0, "compute_ms": compute_ms, "idle_ms": 0.0}

    cure = wording.cure(diagnose(run_of(device_of(steps))).top)

    assert "step 14" in cure
    assert "gc." not in cure
