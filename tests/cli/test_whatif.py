import json

import pytest

from profiling.cli import whatif as command
from tests.diagnosis.replay.jobs import loader_run, times


@pytest.fixture
def second_rank_starves(monkeypatch):
    run = loader_run([times(20), times(480, 0.002)], [times(60), times(60, seed=1)], 4)
    monkeypatch.setattr(command, "open_run", lambda path, fetch_label: run)


def test_the_answer_comes_first_and_the_assumptions_last(cli, second_rank_starves):
    code, out, _ = cli("whatif", "job", "--workers", 6)

    assert code == 0
    assert out.startswith("With 6 workers, expect 1.50× the throughput (1.4")
    assert "Recommended: 8 workers" in out
    assert "- The loader probably has 4 workers now" in out.partition("Assumptions:")[2]


def test_json_is_about_the_device_that_waits_most(cli, second_rank_starves):
    code, out, _ = cli("whatif", "job", "--workers", 6, "--json")

    answer = json.loads(out)
    assert (code, answer["device"], answer["current_workers"]) == (0, 1, 4)
    assert answer["low"] < answer["speedup"] == pytest.approx(1.5, rel=0.01)
    assert answer["high"] > 1.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Say what to change"),
        (["--workers", -1], "must be from 0 to 1,024, not -1"),
        (["--prefetch", 0], "must be from 1 to 1,024, not 0"),
        (["--workers", 2, "--current-workers", 0], "current worker count must be from 1"),
        (["--workers", 2, "--device", 7], "no device 7. Its devices: 0–1"),
    ],
)
def test_bad_usage_exits_2(cli, second_rank_starves, arguments, message):
    code, out, err = cli("whatif", "job", *arguments)

    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("framework", ["pytorch", "mindspore"])
def test_recorded_pairs_gained_what_is_predicted(cli, samples, framework):
    folder = samples / framework / "whatif"
    truths = json.loads((folder / "truth.json").read_text())
    assert truths
    for name, truth in truths.items():
        _, out, _ = cli("whatif", folder / name, "--workers", truth["workers_after"], "--json")

        answer = json.loads(out)
        assert answer["current_workers"] == truth["workers_before"]
        assert answer["speedup"] == pytest.approx(truth["speedup"], rel=0.05)
        assert answer["low"] <= truth["speedup"] <= answer["high"]


def test_the_range_holds_what_resnet_really_gained(cli, samples):
    _, out, _ = cli("whatif", samples / "pytorch/public/resnet50_workers0", "--workers=4", "--json")

    answer = json.loads(out)
    assert 1.05 < answer["low"] <= 1.25 <= answer["high"] < 1.6
