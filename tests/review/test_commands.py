"""`summary` and `check`, as a user runs them."""

import json

import pytest

from profiling.demo import kineto
from profiling.demo.simulation import simulate
from tests.runs import times

STARVED, MENDED = "synthetic-classifier/1-rank-2-starved", "synthetic-classifier/3-mended"


def test_summary_gives_the_verdict_figures_findings_and_one_next_action(cli, demo):
    code, out, _ = cli("summary", demo / STARVED)

    assert code == 0
    assert out.startswith("Rank 2 waits for data 47% of the time")
    assert all(text in out for text in ("Wait share", "Evidence:", "Will not help:"))
    assert out.count("Next:") == 1


def test_summary_json_has_the_promised_keys(cli, demo):
    summary = json.loads(cli("summary", demo / STARVED, "--json", "--device", 2)[1])

    (device,) = summary["devices"]
    assert (summary["schema"], summary["verdict"], device["id"]) == (1, "input", 2)
    assert device["device_queue"]["batches"] == device["get_next"]["count"] == 160
    assert device["exposed_wait_share"] is None
    assert {"model", "iteration", "duration_ms", "cause"} <= set(device["slowest"][0])
    finding = summary["findings"][0]
    assert (finding["devices"], finding["period"], finding["operator"]) == ([2], 4, 1)


def test_bad_input_exits_2_and_says_why(cli, demo, tmp_path):
    for arguments, reason in [
        ([demo / "synthetic-classifier"], "holds 3 runs"),
        ([tmp_path], "Looked for"),
        ([tmp_path / "absent"], "cannot be opened"),
        (["s3://bucket/run"], "Copy the run to this machine, or mount it"),
        ([demo / STARVED, "--device", 9], "Its devices: 0–7"),
    ]:
        code, out, error = cli("summary", *arguments)
        assert (code, out) == (2, "")
        assert reason in error


@pytest.mark.parametrize(
    ("run", "limit", "code", "reason"),
    [
        (STARVED, 10, 1, "on rank 2, over the limit"),
        (STARVED, 50, 0, "within"),
        (MENDED, 1, 0, "PASS"),
    ],
)
def test_check_gates_the_worst_devices_wait(cli, demo, run, limit, code, reason):
    result = cli("check", demo / run, "--max-wait", limit)

    assert result[0] == code
    assert reason in result[1]


def test_a_failed_check_never_advises_to_leave_things_as_they_are(cli, demo):
    code, out, _ = cli("check", demo / MENDED, "--max-wait", 0)

    assert code == 1
    assert "No finding explains it" in out
    assert "Leave" not in out


def test_an_unknown_wait_does_not_pass(cli, tmp_path):
    timelines = simulate(times(1, 20), times(60, 20), workers=0)
    kineto.write_traces(tmp_path, timelines, kineto.Capture(marks_fetches=False))

    code, out, _ = cli("check", tmp_path, "--max-wait", 100)

    assert code == 1
    assert "the wait is unknown" in out


@pytest.mark.parametrize(
    ("run", "baseline", "limit", "code"),
    [(STARVED, MENDED, 10, 1), (STARVED, MENDED, 200, 0), (MENDED, STARVED, 0, 0)],
)
def test_check_gates_a_slowdown(cli, demo, run, baseline, limit, code):
    result = cli("check", demo / run, "--baseline", demo / baseline, "--max-slowdown", limit)

    assert result[0] == code
    assert "95% interval" in result[1]


def test_a_check_of_nothing_is_a_usage_error(cli, demo):
    assert cli("check", demo / MENDED)[0] == 2
    assert cli("check", demo / MENDED, "--max-slowdown", 5)[0] == 2
