"""The real-work rig's plans and marking. Recording its jobs is a benchmark."""

from pathlib import Path

import pytest

from benchmarks.accuracy.real_work import kinds
from benchmarks.accuracy.real_work.marking import mark, report
from profiling import open_run, summarize
from profiling.demo.recorded_job import Job, write_job

PLAN = {"framework": "plain", "epochs": 3, "epoch_steps": 80}
ANSWER = {"verdicts": ["input"], "activity": "training", "limit": "cpu", "line": ["augment.py", 88]}


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    write_job(folder := tmp_path_factory.mktemp("job"), Job())
    return summarize(open_run(folder))


def test_every_plan_names_the_line_that_does_its_work():
    calls = {"decode": "Image.open", "tokenise": "_PIECES", "read": "recv"}
    calls |= {"log": "quantile", "save": "torch.save"}
    answers = [kinds.truth(seed)["answer"] for seed in range(3 * kinds.KINDS)]

    assert {answer["hot"] for answer in answers} == {*calls, None}
    for answer in (answer for answer in answers if answer["hot"]):
        name, line = answer["line"]
        source = Path(kinds.__file__).with_name(name).read_text().split("\n")
        assert calls[answer["hot"]] in source[line - 1]


@pytest.mark.parametrize(
    ("other", "stopwatch_share", "wrong"),
    [
        ({}, 0.7, []),
        ({}, 0.8, ["Line's share, within 5 points"]),
        ({"limit": "storage"}, None, ["Limit"]),
        ({"line": ["augment.py", 89]}, None, ["Line"]),
        ({"activity": "evaluation"}, None, ["Activity"]),
        (
            {"verdicts": ["healthy"], "activity": None, "limit": None, "line": None},
            None,
            ["Verdict", "No finding in a healthy run"],
        ),
    ],
)
def test_the_marking_finds_each_wrong_answer(summary, other, stopwatch_share, wrong):
    marked = mark({"name": "job", "plan": PLAN, "answer": ANSWER | other}, summary, stopwatch_share)

    assert [question for question, right in marked.right.items() if not right] == wrong
    assert ("| job |" in report([marked])) == bool(wrong)
