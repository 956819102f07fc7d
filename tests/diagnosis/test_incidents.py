import numpy as np
import pytest

from profiling import summarize
from tests.readers.recording.writing import Writer
from tests.runs import device_of, played, run_of, times

DAY = 86_400  # steps of a second


def test_ten_slow_minutes_of_a_day_are_an_incident_under_a_healthy_verdict():
    wait_ms = np.zeros(DAY)
    wait_ms[40_000:40_140] = 3300
    steps = {"wait_ms": wait_ms, "rest_ms": times(1000, DAY)[0]}

    summary = summarize(run_of(device_of(steps, started_unix_s=0.0)))

    (incident,) = summary["incidents"]
    assert summary["verdict"] == "healthy"
    assert (incident["first_step"], incident["last_step"]) == (40_001, 40_140)
    assert (incident["cause"], incident["lost_s"]) == ("input", pytest.approx(462, rel=0.01))
    assert incident["began_at"].startswith("1970-01-01T11:0")
    assert "1 incident" in summary["sentence"]
    assert "Leave the input pipeline" not in summary["next_action"]


@pytest.mark.parametrize("workers", [0, 8])
def test_jitter_and_rounds_of_workers_are_no_incident(workers):
    load_ms = times(300 * max(workers, 1), 20_000, jitter=0.5)

    assert summarize(played(load_ms, times(200, 20_000), workers=workers))["incidents"] == []


def test_each_incident_has_its_own_reason_and_line(tmp_path):
    job = Writer(tmp_path)
    job.train(400, 500, wait_ms=0.2)
    job.train(30, 500, wait_ms=900, inside=["Rows.__getitem__@5"])
    job.train(400, 500, wait_ms=0.2)
    for _ in range(30):
        job.train(1, 500, wait_ms=0.2)
        job.spend(700, ["<module>@11", "plot@20", "matplotlib.figure:Figure.savefig"])
    job.train(400, 500, wait_ms=0.2)

    incidents = job.summary()["incidents"]

    assert [(one["cause"], one["hot_lines"][0]["line"]) for one in incidents] == [
        ("input", 5),
        ("compute", 20),
    ]


def test_a_line_of_the_model_that_grew_is_named(tmp_path):
    job = Writer(tmp_path)
    job.train(700, 500, wait_ms=0.2)
    for _ in range(30):
        job.train(1, 500, wait_ms=0.2)
        job.spend(700, ["<module>@11", "probe@20", "torch.nn.modules.module:Module._call_impl"])
    job.train(700, 500, wait_ms=0.2)

    (incident,) = job.summary()["incidents"]

    assert [line["line"] for line in incident["hot_lines"]] == [20]
    assert ":20`" in incident["evidence"]


def test_a_neighbour_on_the_machine_is_the_reason_and_no_line_is_blamed():
    queued_ms = np.zeros(2000)
    queued_ms[900:1000] = 800
    steps = {"wait_ms": np.zeros(2000), "rest_ms": 1000 + queued_ms, "queued_ms": queued_ms}

    (incident,) = summarize(run_of(device_of(steps)))["incidents"]

    assert ("queued for a core" in incident["evidence"], incident["hot_lines"]) == (True, [])
