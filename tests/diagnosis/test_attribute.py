import numpy as np
import pytest

from profiling.diagnosis import diagnose
from profiling.diagnosis.attribute import attribute
from tests.runs import device_of, played, run_of, times

OPTIONAL = [
    *("gap_ms", "tail_ms", "wait_ms", "exposed_wait_ms", "transfer_wait_ms", "loader_start_ms"),
    *("evaluation_ms", "evaluation_wait_ms", "evaluation_start_ms", "checkpoint_ms", "resume_ms"),
    *("host_ms", "collective_ms", "compute_ms", "communication_ms", "transfer_ms", "idle_ms"),
]


def any_run(rng):
    """Columns that are absent, partly unknown, overlapping, or longer than their step."""
    steps = int(rng.integers(1, 40))
    duration_ms = rng.uniform(1, 100, steps)
    names = [name for name in OPTIONAL if rng.random() < 0.5]
    devices = []
    for rank in range(rng.integers(1, 5)):
        columns = {"duration_ms": duration_ms}
        if rng.random() < 0.2:
            columns["model"] = rng.integers(2, size=steps)
        for name in names:
            scale_ms = 0.5 if name in ("gap_ms", "tail_ms") else rng.choice([1, 20, 80])
            columns[name] = np.where(rng.random(steps) < 0.05, np.nan, rng.random(steps) * scale_ms)
        if rng.random() < 0.1:
            columns = {name: values[: steps // 2 + 1] for name, values in columns.items()}
        devices.append(device_of(columns, rank, uses_worker_processes=bool(rng.integers(2))))
    return run_of(*devices)


def test_every_steps_time_is_attributed_once():
    rng = np.random.default_rng(0)
    with_peers = 0
    for _ in range(150):
        run = any_run(rng)
        diagnosis = diagnose(run)
        table = diagnosis.attribution.table()
        steps = run.tables["iterations"].set_index(["device", "iteration"])
        span_ms = steps.filter(["duration_ms", "gap_ms", "tail_ms"]).sum(axis=1)

        attributed_ms = table.groupby(["device", "iteration"])["time_ms"].sum()
        assert attributed_ms.to_numpy() == pytest.approx(span_ms.to_numpy())
        assert (table["time_ms"] > -1e-9).all()
        assert all(0 < finding.cost_share <= 1 for finding in diagnosis.findings)
        with_peers += table["held_up_by"].notna().any()

    assert with_peers > 20


def test_waiting_for_a_late_rank_is_charged_to_that_ranks_cause():
    load_ms = np.array([[0.0], [0], [40]]) * np.ones(30)
    table = attribute(played(load_ms, times(60, 30, ranks=3, jitter=0))).table(0)

    waits = table[table["held_up_by"].notna()]

    assert set(zip(waits["cause"], waits["held_up_by"], strict=True)) == {("input", 2)}
    assert waits["time_ms"].tolist() == pytest.approx([40] * 29)


@pytest.mark.parametrize(
    ("facts", "columns", "is_bound"),
    [
        ({}, {}, True),
        ({"runs_ahead": True}, {}, True),
        ({"runs_ahead": False}, {}, False),
        ({"runs_ahead": True}, {"exposed_wait_ms": 30.0}, False),
    ],
)
def test_a_wait_is_a_bound_unless_the_accelerator_is_idle_or_absent(facts, columns, is_bound):
    device = device_of({"wait_ms": np.full(20, 30.0), "rest_ms": 50.0} | columns, **facts)

    assert diagnose(run_of(device)).top.upper_bound is is_bound


@pytest.mark.parametrize(("rest_ms", "verdict"), [(30, "healthy"), (2, "input")])
def test_hand_over_is_forgiven_only_while_it_is_small_against_the_step(rest_ms, verdict):
    steps = {"wait_ms": np.full(50, 3.0), "rest_ms": rest_ms}

    assert diagnose(run_of(device_of(steps, uses_worker_processes=True))).verdict == verdict


def test_an_accelerator_that_the_job_never_used_is_no_loss():
    used = {"duration_ms": np.full(20, 100.0), "wait_ms": 0.0, "compute_ms": 95.0, "idle_ms": 5.0}
    unused = used | {"compute_ms": 0.0, "idle_ms": 100.0}

    assert diagnose(run_of(device_of(unused, 0), device_of(used, 3))).findings == ()
