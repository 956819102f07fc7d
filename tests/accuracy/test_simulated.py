"""The accuracy rig's cases, simulated. The recorded ones are a benchmark."""

from dataclasses import replace
from statistics import mean, median

import pytest

from benchmarks.accuracy.cases import CASE_KINDS
from benchmarks.accuracy.evidence import simulated
from benchmarks.accuracy.judge_diagnosis import diagnose
from benchmarks.accuracy.judge_whatif import predict_pairs
from benchmarks.accuracy.pairs import PAIR_KINDS
from benchmarks.accuracy.score import report

FIRST_SEED = 500


@pytest.fixture(scope="module")
def runs():
    return [diagnose(known) for known in simulated(FIRST_SEED, 3 * CASE_KINDS, 0)]


def test_cause_and_culprit_are_right(runs):
    assert mean(run.cause_and_culprit_right for run in runs) >= 0.98


def test_patterns_are_right(runs):
    assert mean(run.pattern_right for run in runs if run.has_pattern) >= 0.9


def test_no_healthy_run_gets_an_input_finding(runs):
    assert sum(run.is_healthy for run in runs) >= 20
    assert [run.known.name for run in runs if run.false_input_finding] == []


def test_predictions_are_close_and_their_ranges_hold():
    pairs = predict_pairs(simulated(FIRST_SEED, 0, 3 * PAIR_KINDS))

    assert len(pairs) == 3 * PAIR_KINDS
    assert median(abs(pair.error) for pair in pairs) <= 0.04
    assert mean(pair.held for pair in pairs) >= 0.9
    assert median(pair.width for pair in pairs) <= 0.2


def test_planted_input_stalls_are_clear_of_the_threshold(runs):
    for run in runs:
        if run.label["verdict"] == ["input"]:
            watches = run.known.truth["stopwatch"]
            assert watches[run.label["devices"][0]]["wait_share"] >= 0.09, run.known.name


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        ("input_straggler", {"devices": [9]}),
        ("slow_source", {"operator": 9}),
        ("too_few_workers", {"period": 99}),
        ("compute_shift", {"from_step": 0}),
        ("steady", {"pattern": ["drift"]}),
        ("steady", {"verdict": ["compute"]}),
    ],
)
def test_the_scorer_reports_a_wrong_answer(runs, kind, wrong):
    known = next(r.known for r in runs if r.known.truth["kind"] == kind and not r.is_miss)
    mislabelled = replace(known, truth=known.truth | {"label": known.truth["label"] | wrong})

    assert report([known]).partition("### Misses")[2].split()[0] == "None."
    assert f"-{kind} |" in report([mislabelled]).partition("### Misses")[2]
