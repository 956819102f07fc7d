from datetime import date

import pytest

from profiling.catalog.standings import Choices, Review
from tests.teams import row_of

TEAM = [
    row_of("vit/a", 2, 0.5, devices=8),
    row_of("vit/b", 9, 0.25, devices=8),
    row_of("vit/c", 16, 0, devices=8),
    row_of("bert/a", 3, 0.1, devices=2),
    row_of("bert/b", 17, 0.5, devices=2),
    row_of("gpt/a", 10, 0.25, price_per_device_hour=12),
]


def march(day):
    return date(2026, 3, day)


def runs(rows):
    return [row.run for row in rows]


def changes(rows, **choices):
    found = Review(rows, Choices(**choices)).changes
    return [(c.kind, c.before.run, c.after.run, round(c.saved_hours_per_day, 1)) for c in found]


def test_each_job_counts_once_by_its_latest_run():
    review = Review(TEAM[:5])

    assert runs(review.latest) == ["bert/b", "vit/c"]
    assert runs(review.losing) == ["bert/b"]
    assert runs(review.earlier) == ["vit/b", "bert/a", "vit/a"]


def test_the_latest_run_is_the_latest_within_the_dates():
    review = Review(TEAM, Choices(first_day=march(3), last_day=march(9), latest_only=True))

    assert runs(review.rows) == ["vit/b", "bert/a"]
    assert runs(review.history("vit")) == ["vit/a", "vit/b"]


@pytest.mark.parametrize("choices", [Choices(verdicts=["input"]), Choices(search="vit/a")])
def test_no_filter_makes_a_mended_fault_count_again(choices):
    review = Review(TEAM[:3], choices)

    assert review.latest == []
    assert "vit/a" in runs(review.earlier)


def test_money_ranks_where_there_is_a_price_and_a_jobs_own_price_wins():
    def ranking(price):
        review = Review(TEAM, Choices(price_per_device_hour=price))
        return [(row.job, review.cost_per_day(row)) for row in review.losing]

    assert ranking(2) == [("gpt", 72), ("bert", 48)]
    assert ranking(4) == [("bert", 96), ("gpt", 72)]
    assert ranking(None) == [("gpt", 72), ("bert", None)]


def test_gains_count_from_the_last_review_or_else_from_the_start_of_the_period():
    worse = ("worse", "bert/a", "bert/b", -19.2)

    assert changes(TEAM) == [("fixed", "vit/a", "vit/c", 96), worse]
    assert changes(TEAM, last_review=march(9)) == [("fixed", "vit/b", "vit/c", 48), worse]
    assert changes(TEAM, first_day=march(10)) == changes(TEAM, last_review=march(9))
    assert changes(TEAM, last_review=march(16)) == [worse]
    assert changes(TEAM, last_day=march(9)) == [("better", "vit/a", "vit/b", 48)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (row_of("j/a", 1, 0.41), row_of("j/b", 2, 0.39)),
        (row_of("j/a", 1, 0.4, devices=8), row_of("j/b", 2, 0.4, devices=1)),
        (row_of("j/a", 1, 0.4), row_of("j/b", 2, None)),
        (row_of("j/a", 1, 0.4, cause="idle"), row_of("j/b", 2, 0)),
        (row_of("j/a", 1, 0.4, steps_to_show=80), row_of("j/b", 2, 0, steps=40)),
    ],
    ids=["noise", "fewer devices", "not judged", "a profile that cannot show it", "too short"],
)
def test_what_is_no_gain(before, after):
    assert changes([before, after]) == []


def test_two_scripts_in_one_output_folder_are_two_jobs():
    scripts = {"out/start-001": "train.py", "out/start-002": "eval.py", "out/start-003": "train.py"}
    rows = [row_of(run, 1, 0.5, script=script) for run, script in scripts.items()]

    assert {row.job: row.run for row in Review(rows).latest} == {
        "out (train.py)": "out/start-003",
        "out (eval.py)": "out/start-002",
    }
    assert [row.job for row in Review(rows[::2]).latest] == ["out"]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("rank 2", ["resnet/a"]),
        ("VISION  data", ["resnet/a"]),
        ("data vision", ["resnet/a"]),
        ("vision speech", []),
        ("net", ["resnet/a"]),
        ("9f3c", ["bert/a"]),
        ("josé 12%", ["bert/a"]),
        ('"holds up"', ["resnet/a"]),
        ("rank (", []),
    ],
)
def test_a_search_finds_the_rows_with_all_its_words(search, found):
    rows = [
        row_of("resnet/a", 1, 0.5, owner="vision", finding="Rank 2 waits for data and holds up 7."),
        row_of(
            "bert/a",
            1,
            0.1,
            owner="José, speech",
            commit="9f3c2e1",
            finding="All 32 ranks wait up to 12% of the time, which holds for 2.5 s.",
        ),
    ]

    assert runs(Review(rows, Choices(search=search)).rows) == found


def test_one_command_is_one_job_and_a_trial_is_no_fix():
    rows = [
        row_of("before/start-001", 1, 0.5, command="same"),
        row_of("tuning/start-002", 2, 0, command="same", is_trial=True),
        row_of("other/start-001", 2, 0.1, command="other"),
        row_of("after/start-001", 3, 0, command="same"),
    ]

    assert changes(rows[:3]) == []
    assert [change[:3] for change in changes(rows)] == [
        ("fixed", "before/start-001", "after/start-001")
    ]
    assert [row.job for row in Review(rows).latest] == ["other", "before + after"]
