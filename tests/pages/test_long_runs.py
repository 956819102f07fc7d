"""A recording that is read in part, and Follow on a job that has ended."""

import json
import os
import re

import pytest
from typer.testing import CliRunner

from profiling.catalog import long_runs
from profiling.cli import report, summary
from tests.apps import charts, opened, shown, turned
from tests.readers.recording.long_job import LongJob, Trouble

JOB = LongJob(minutes=60, world_size=10, troubles=(Trouble(40, 43, "read", 1_000_000, 4),))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return JOB.write(tmp_path_factory.mktemp("job") / "start-001").parent


@pytest.fixture(autouse=True)
def small_excerpts(monkeypatch):
    monkeypatch.setattr(long_runs, "WHOLE_UP_TO_WEIGHT", 0)
    monkeypatch.setattr(long_runs, "EXCERPT_WEIGHT", 120_000)


def test_the_whole_run_has_a_time_axis_and_one_click_opens_an_incident(folder):
    app = opened(folder)

    assert re.search(
        r"Healthy.*judged on steps [\d,]+–[\d,]+ of 6,9\d\d, on 8 of 10 ranks", shown(app)
    )
    assert "Input share: 0.1%" in shown(app)
    for name in ("The whole run", "Time along the run, by activity and cause"):
        axis = charts(app)[name]["layout"]["xaxis"]
        assert axis["title"]["text"] == "Time (UTC) and step"
        assert re.fullmatch(r"28 May \d\d:\d\d<br>[\d,]+", axis["ticktext"][0])

    next(button for button in app.button if button.label == "Show these steps").click().run()

    assert "Input-bound" in shown(app)
    assert "data.py:12" in app.header[0].value + shown(app)
    assert "Incidents" in shown(app)
    for page in ("get_next", "device_queue", "iterations", "operators", "cluster"):
        shown(turned(app, page))


def test_any_rank_can_be_picked(folder):
    for rank in range(0, JOB.world_size, 3):
        assert f"recording · rank {rank}\n" in shown(opened(folder, device=rank, steps="100-200"))


def test_the_commands_take_any_range_and_rank(folder, tmp_path):
    choices = [str(folder), "--steps", "4,800-4,850", "--device", "4"]

    told = json.loads(CliRunner().invoke(summary.app, [*choices, "--json"]).stdout)
    CliRunner().invoke(report.app, [*choices, "--output", str(tmp_path / "report.md")])
    past_the_end = CliRunner().invoke(summary.app, [str(folder), "--steps", "9000-"])

    assert (told["verdict"], told["devices"][0]["iterations"]) == ("input", 51)
    assert "steps 4,800–4,850" in (tmp_path / "report.md").read_text()
    assert "has steps 1–6,9" in str(past_the_end.exception)


@pytest.mark.parametrize(
    ("end", "age_s", "words"),
    [
        ({"reason": "killed"}, 0, "The job was killed. Its last data came at"),
        ({"reason": "exit"}, 0, "The job finished."),
        ({}, 600, "The job has died, is suspended, or cannot write"),
    ],
)
def test_follow_tells_of_an_end_and_a_restart_on_a_fresh_page(tmp_path, end, age_s, words):
    for file in LongJob(minutes=1, end=end).write(tmp_path / "start-001").iterdir():
        os.utime(file, (file.stat().st_mtime - age_s,) * 2)
    LongJob(minutes=1, end={}).write(tmp_path / "start-002")

    first, second = (opened(tmp_path, run=f"start-00{n}", follow=1) for n in (1, 2))

    assert words in shown(first)
    assert ("The job has restarted" in shown(first)) == (end != {"reason": "exit"})
    assert "The job " not in shown(second)
    assert second.sidebar.caption[0].value.startswith("The last data came")
