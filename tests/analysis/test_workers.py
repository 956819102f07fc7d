from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from profiling.analysis.workers import Limit, WorkerTime, limit_of, worker_time
from profiling.model import Device, Facts

BUSY, IDLE = (950, 20, 10, 20), (5, 0, 0, 995)
NODES = {"kind": "nodes", "iterable": True, "workers": 8}


def device(*states, first_worker=0, threads=0, wait_ms=8.0, loader=None, **facts):
    """A state is a worker's time running, queued, blocked and idle, in a life of one second."""
    workers = pd.DataFrame(states, columns=["running_ms", "queued_ms", "blocked_ms", "idle_ms"])
    return Device(
        id=0,
        facts=Facts(**{"cores": 8, **facts}),
        workers=workers.assign(loader=0, worker=workers.index + first_worker, threads=threads),
        loaders=pd.DataFrame(
            [{"id": 0, "activity": "training", "iterable": False} | (loader or {})]
        ),
        fetches=pd.DataFrame({"loader": 0, "wait_ms": [wait_ms] * 100}),
    )


def test_shares_are_of_all_workers_lives():
    shares = worker_time(device((600, 200, 100, 100), (200, 0, 100, 700)), None)

    assert shares == WorkerTime(running=0.4, queued=0.1, blocked=0.1, idle=0.4)


@pytest.mark.parametrize(
    ("job", "kind", "because", "busy"),
    [
        (device(BUSY, BUSY), "cpu", None, 2),
        (device((700, 10, 10, 280), first_worker=-1, cores=1), "cpu", None, 1),
        (device(BUSY, BUSY, cores=2), "cores", None, 2),
        (device(*[(630, 200, 20, 150)] * 2, cores=2, process_cores=0.3), "cores", None, 2),
        (device(*[(200, 580, 10, 210)] * 8, cores=2), "cores", None, 8),
        (device(*[(480, 520, 0, 0)] * 2, affinity_cores=1, host_cores=2), "cores", "affinity", 2),
        (device(*[(500, 100, 400, 0)] * 2, throttled_share=0.4), "cores", "quota", 2),
        (device(*[(500, 480, 0, 20)] * 2, threads=4, cores=2), "cores", "threads", 2),
        (device(*[(500, 480, 0, 20)] * 4, threads=[0, 1, 0, 0], cores=2), "cores", None, 4),
        (device((500, 480, 0, 20), process_cores=0.4), "cores", "neighbours", 1),
        (device(*[(30, 5, 950, 15)] * 2), "storage", None, 2),
        (device((30, 5, 700, 265), first_worker=-1), "storage", None, 1),
        (device(BUSY, IDLE, IDLE, loader={"iterable": True}), "shards", None, 1),
        # torchdata's nodes deal their work out, and have no shards.
        (device(*[(200, 580, 10, 210)] * 7, IDLE, loader=NODES, cores=2), "cores", None, 8),
        (device(IDLE, IDLE), "hand_over", None, 2),
        # Threads that wait for each other's turn at the interpreter wait for no storage.
        (device(*[(240, 0, 750, 10)] * 4, loader={"uses_threads": True}), "cpu", None, 4),
        # An evaluation's kept workers idle while the job trains, and are its limit all the same.
        (device((250, 5, 0, 745), wait_ms=2.4), "cpu", None, 1),
    ],
)
def test_the_limit_follows_from_the_workers_time(job, kind, because, busy):
    assert limit_of(job, 0) == Limit(kind=kind, because=because, busy_workers=busy)


@pytest.mark.parametrize(
    ("state", "sending_ms", "kind"),
    [
        (IDLE, 900, "hand_over"),
        (IDLE, 3, "cpu"),  # such as the start of workers
        (IDLE, float("nan"), "cpu"),
        ((350, 0, 0, 650), 600, "cpu"),  # slow batches
    ],
)
def test_huge_batches_are_a_hand_over_also_when_one_fetch_receives_several(state, sending_ms, kind):
    job = device(state, state)
    job.fetches["wait_ms"] = [30.0, 0.1, 0.1, 0.1] * 25
    job.workers["hand_over_ms"] = sending_ms

    assert limit_of(job, 0).kind == kind


@pytest.mark.parametrize("pause", ["evaluation_ms", "checkpoint_ms"])
def test_workers_that_idle_through_a_pause_are_still_the_limit(pause):
    job = device(*[(290, 0, 0, 710)] * 2, wait_ms=2.95, cores=2)
    job = replace(
        job, iterations=pd.DataFrame([{"duration_ms": 300.0, "gap_ms": 700.0, pause: 700.0}])
    )

    assert limit_of(job, 0).kind == "cores"
    assert worker_time(job, 0).idle == pytest.approx(10 / 300)


@pytest.mark.parametrize(("running_ms", "kind"), [(290, "cores"), (30, "hand_over")])
def test_an_evaluations_kept_workers_are_judged_by_its_passes(running_ms, kind):
    state = (running_ms, 0, 0, 1000 - running_ms)
    job = device(state, state, wait_ms=3.0, cores=2, loader={"activity": "evaluation"})
    job.fetches["iteration"] = [40] * 50 + [80] * 50
    job.fetches["start_ms"] = [first_ms + 3.0 * n for first_ms in (350, 850) for n in range(50)]

    assert limit_of(job, 0).kind == kind
    assert worker_time(job, 0).running == pytest.approx(running_ms / 300)


def test_a_system_that_does_not_tell_has_no_limit():
    no_clocks = device((950, None, None, 20))

    for job in (no_clocks, Device(id=0)):
        assert (worker_time(job, 0), limit_of(job, 0)) == (None, None)
    assert limit_of(device(BUSY), 5) is None


def test_workers_that_ended_at_once_for_want_of_a_shard_explain_later_steps_too():
    job = device(BUSY, IDLE, IDLE, loader={"iterable": True, "workers": 3})
    spans = job.workers.assign(iteration=1, last_iteration=[60, 1, 1])
    job = replace(job, worker_spans=spans, fetches=job.fetches.assign(iteration=range(1, 101)))

    limit = limit_of(job, None, np.arange(10, 20))

    assert (limit.kind, limit.busy_workers) == ("shards", 1)
