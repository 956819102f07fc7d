"""Review, Compare and their reports, on the real server in Chromium."""

import csv
import re
import shutil
import subprocess
from datetime import date

import pytest

from tests.browser import Tab
from tests.server import running_browser, running_server
from tests.support import require
from tests.teams import COMMIT, write_dated_run, write_team

pytestmark = pytest.mark.slow

LONG = "language-model-pretraining-long-context"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return write_team(tmp_path_factory.mktemp("team"))


@pytest.fixture(scope="module")
def served(team, private_cache):
    with running_server(team) as url, running_browser() as browser:
        yield browser.new_context(viewport={"width": 1366, "height": 768}), url


@pytest.fixture
def tab(served):
    tab = Tab(*served)
    yield tab
    tab.page.close()


def listed(tab, table="Review"):
    """Each row's job and run."""
    cells = tab.table(table).locator("tbody tr:first-child td:first-child")
    return [text.replace("\n", "/") for text in cells.all_inner_texts()]


def pair(tab):
    boxes = (tab.page.get_by_role("combobox", name=name) for name in ("A: before", "B: after"))
    return [box.input_value() for box in boxes]


def test_at_1366_px_the_first_screen_names_the_job_that_still_loses(tab):
    tab.open("review", price=4)

    assert "Fix whisper first: it loses 24.0 device-hours ($96.00) a day" in tab.text
    assert "2 of 3 jobs lose 30.0 device-hours ($168) a day" in tab.text
    assert "resnet was fixed, which saves 48.0 device-hours ($192) a day" in tab.text
    assert f"Runs from 2026-03-02 to {date.today()}" in tab.text
    table = tab.table("Review")
    assert tab.is_on_screen(table)
    assert table.evaluate("table => table.offsetWidth <= table.parentNode.clientWidth")
    row = tab.rows("Review")[1]
    assert row["Job"].startswith(LONG)
    assert (row["Owner"], row["Verdict"], row["Cost/day"]) == (
        "foundation.models@example.org",
        "input",
        "$72.00",
    )


def test_filters_sort_and_trend_survive_a_reload_and_reach_the_downloads(tab):
    tab.open("review")
    tab.type("Search", "MindSpore march")
    tab.pick("Framework", "MindSpore")
    tab.page.keyboard.press("Escape")
    tab.do(tab.page.get_by_text("Only the latest run of each job").click)
    tab.do(tab.table("Review").get_by_role("button", name="Job").click)
    # A list closes when the page scrolls, and the browser tells of a scroll a frame later.
    tab.chart().scroll_into_view_if_needed()
    tab.page.evaluate("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")
    tab.pick("Job to follow", "resnet")
    tab.type("Price per device-hour", "2.5")
    before = tab.text

    tab.reload()

    assert tab.text == before
    assert listed(tab) == ["resnet/march-16", "whisper/march-17"]
    assert tab.page.get_by_role("combobox", name="Job to follow").input_value() == "resnet"
    report = tab.download("As Markdown").path().read_text()
    assert "search: MindSpore march · framework: MindSpore · only the latest run" in report
    assert "2.50 a device-hour · sorted by Job" in report
    assert re.findall(r"^\| (\w+)<br>(\S+)", report, re.M) == [
        ("resnet", "march-16"),
        ("whisper", "march-17"),
    ]
    html = tab.download("Download report").path().read_text()
    assert re.findall(r"<h2>Trend of (.*)</h2>", html) == ["resnet"]
    assert all(f"resnet\\u002fmarch-{day}" in html for day in ("02", "09", "16"))
    with tab.download("Review as CSV").path().open(encoding="utf-8-sig") as file:
        rows = [(row["Run"], row["Commit"]) for row in csv.DictReader(file)]
    assert rows == [("resnet/march-16", COMMIT), ("whisper/march-17", "")]


def test_dates_with_latest_only_give_each_jobs_latest_run_within_them(tab):
    tab.open("review", latest=1, to="2026-03-19")

    day = tab.sidebar.get_by_test_id("stDateInput").nth(1).get_by_role("spinbutton").nth(2)
    day.click()
    tab.page.keyboard.type("09")
    tab.do(tab.page.get_by_role("heading", level=1).click)

    assert tab.link["to"] == "2026-03-09"
    assert listed(tab) == ["resnet/march-09", "whisper/march-03"]


def test_a_click_opens_the_row_that_was_shown_although_a_run_has_arrived(tab, served, team):
    tab.open("review", q="march")
    assert listed(tab)[0] == "whisper/march-17"
    other = Tab(*served)
    try:
        write_dated_run(team / "newcomer/march-20", 20, 0.8, ranks=4)
        other.open("review", run="newcomer/march-20").go_to("Overview").go_to("Review")
        assert "newcomer/march-20" in listed(other)

        tab.page.bring_to_front()
        tab.click_row("Review", 0)

        assert (tab.title, tab.link["run"]) == ("Overview", "whisper/march-17")
    finally:
        shutil.rmtree(team / "newcomer")
        other.open(run="makes the server look again").page.close()


def test_the_pair_follows_the_chosen_run_and_a_gain_opens_its_own(tab):
    tab.open("compare", run="resnet/march-16")
    assert pair(tab) == ["resnet/march-09", "resnet/march-16"]
    tab.pick("A: before", "resnet/march-02")
    assert pair(tab.reload()) == ["resnet/march-02", "resnet/march-16"]

    tab.go_to("Overview").pick("Run", "whisper/march-17").go_to("Compare")
    assert pair(tab) == ["whisper/march-03", "whisper/march-17"]
    assert "A and B are the same" in tab.pick("A: before", "whisper/march-17").text

    tab.go_to("Review").click_row("Gains", 0)
    assert pair(tab) == ["resnet/march-02", "resnet/march-16"]
    assert "B is faster" in tab.text


def opened_report(tab, folder):
    """The page's report, opened where it can load nothing."""
    tab.download("Download report").save_as(folder / "report.html")
    page, faults = tab.page.context.new_page(), []
    page.route(re.compile("^http"), lambda route: faults.append(route.request.url) or route.abort())
    page.on("pageerror", lambda error: faults.append(error))
    page.goto((folder / "report.html").as_uri())
    page.wait_for_function(
        "[...document.querySelectorAll('.chart')].every(c => c.querySelector('.trace, .hm'))"
    )
    assert (page.locator(".chart").count() > 0, faults) == (True, [])
    return page


def test_a_runs_report_is_of_the_device_and_steps_on_screen(tab, tmp_path):
    tab.open(run="resnet/march-02", device=3, steps="11-30")
    on_screen = tab.figure("Step time").inner_text()

    page = opened_report(tab, tmp_path)

    assert page.locator(".scope").inner_text() == "Rank 3 · steps 11–30"
    assert on_screen in page.locator(".figures").inner_text()
    steps = page.evaluate("[...document.querySelector('.chart')._fullData[0].x]")
    assert 10 <= min(steps) < max(steps) <= 31
    page.close()


def test_a_comparisons_report_draws_without_a_network(tab, tmp_path):
    page = opened_report(tab.open("compare", run="resnet/march-16"), tmp_path)

    assert page.locator("h1").inner_text() == "resnet/march-09 → resnet/march-16"
    page.close()


def test_a_printed_review_has_every_column(tab, tmp_path):
    require(shutil.which("pdftotext"), "pdftotext is not on PATH")
    page = opened_report(tab.open("review", price=2.5), tmp_path)

    page.pdf(path=tmp_path / "report.pdf", format="A4")

    columns = page.locator("table").first.locator("th").all_inner_texts()
    page.close()
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "report.pdf", "-"], text=True)
    printed = re.sub(r"\s", "", text)
    assert {"Job", "Owner", "Cost/day", "Commit"} <= set(columns)
    assert "".join(columns).replace(" ", "") in printed
    assert "foundation.models@example.org" in printed and "release/2026-03-rc1" in printed
