from datetime import date

from tests.apps import opened, shown, tables
from tests.teams import write_dated_run, write_team


def test_the_demo_has_a_fixed_job_and_throughput():
    app = opened(page="review")

    assert "synthetic-classifier" in shown(app).partition("Since each job's first run")[2]
    assert {row["Job"]: row["Change"] for row in tables(app)["Gains"]}[
        "synthetic-classifier"
    ] == "fixed"
    assert any(row["Samples/s"] != "unknown" for row in tables(app)["Review"])


def test_the_period_ends_today_and_cannot_end_later(tmp_path):
    end = opened(write_team(tmp_path), "review").date_input("pick_to")

    assert end.value == end.max == date.today()


def test_a_link_with_nonsense_says_so(tmp_path):
    app = opened(write_team(tmp_path), "review", to="soon", price="-1", trend="gone", sort="?")

    assert all(text in shown(app) for text in ("no date", "no price", "gone, is not here"))
    assert len(tables(app)["Review"]) == 3


def test_filters_that_leave_no_latest_run_name_no_job_to_fix(tmp_path):
    write_team(tmp_path)

    assert "Only earlier runs match" in shown(opened(tmp_path, "review", q="resnet input"))
    assert "No run matches" in shown(opened(tmp_path, "review", to="2026-01-01"))


def test_a_broken_run_json_is_named_beside_the_answer(tmp_path):
    (write_dated_run(tmp_path / "vit/nightly", 2, 0.5) / "run.json").write_text('{"owner": 1,}')

    app = opened(tmp_path, "review")

    assert "Fix vit first" in shown(app)
    assert "vit/nightly" in app.warning[0].value and "run.json" in app.warning[0].value
