"""The real server in Chromium."""

import os
import subprocess
import sys
from importlib.util import find_spec
from urllib.parse import parse_qs, urlparse

import pytest
from playwright.sync_api import expect

from profiling import open_run, summarize
from tests.pages.hostile import HOSTILE, write_hostile_run
from tests.server import running_browser, running_server, wait_until
from tests.support import ROOT, require

WAIT_MS = 120_000
STARVED = "synthetic-classifier/1-rank-2-starved"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=WAIT_MS)
    with running_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def url(private_cache):
    with running_server() as url:
        yield url


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1366, "height": 1400})
    context.set_default_timeout(WAIT_MS)
    yield context.new_page()
    context.close()


def figure(page, label):
    name = page.get_by_test_id("stMetricLabel").get_by_text(label, exact=True)
    return page.get_by_test_id("stMetric").filter(has=name).get_by_test_id("stMetricValue")


def link(page):
    return {name: values[0] for name, values in parse_qs(urlparse(page.url).query).items()}


def go_to(page, title):
    page.get_by_test_id("stSidebarNav").get_by_role("link", name=title).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(title)


def place_in_chart(page, x, y):
    """The screen position of a point of the page's first chart."""
    page.locator('[data-test-script-state="notRunning"]').wait_for()
    chart = page.locator(".js-plotly-plot").first
    chart.locator(".nsewdrag").wait_for()
    return chart.evaluate(
        """(chart, [x, y]) => {
            const box = chart.querySelector('.nsewdrag').getBoundingClientRect();
            const {xaxis, yaxis} = chart._fullLayout;
            return [box.left + xaxis.l2p(x), box.top + yaxis.l2p(y)];
        }""",
        [x, y],
    )


def click_chart(page, x, y):
    """Until the link names a step: Plotly drops a click that comes while it still lays out."""

    def clicked():
        page.mouse.move(*place_in_chart(page, x, y), steps=4)
        page.wait_for_timeout(300)
        page.mouse.down()
        page.mouse.up()
        page.wait_for_timeout(2000)
        return "step" in link(page)

    wait_until(clicked, lambda: page.url)


def test_a_link_restores_the_page_and_device(page, url, demo):
    page.goto(f"{url}/get_next?run={STARVED}")
    expect(figure(page, "Fetches")).to_have_text("160")
    starved = summarize(open_run(demo / STARVED))["devices"][2]["get_next"]
    expect(figure(page, "Mean wait")).to_have_text(f"{starved['mean_ms']:.1f} ms")

    page.get_by_role("combobox", name="Device").click()
    page.get_by_role("option", name="Rank 5").click()
    expect(figure(page, "Mean wait")).to_have_text("50.0 µs")
    go_to(page, "Device queue")
    expect(figure(page, "Empty batches")).to_have_text("0")
    page.wait_for_url("**/device_queue?*device=5*")
    page.reload()

    expect(page.get_by_role("heading", level=1)).to_have_text("Device queue")
    expect(figure(page, "Batches")).to_have_text("160")
    expect(figure(page, "Empty batches")).to_have_text("0")
    assert link(page) == {"run": STARVED, "device": "5"}


def test_dragging_selects_a_range_that_figures_and_downloads_follow(page, url):
    page.goto(f"{url}/get_next?run={STARVED}")
    expect(figure(page, "Fetches")).to_have_text("160")  # the figures push the chart down

    def dragged():
        start, end = place_in_chart(page, 20.5, 100), place_in_chart(page, 60.5, 100)
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=8)
        page.mouse.up()
        page.wait_for_timeout(2000)
        return "steps" in link(page)

    wait_until(dragged, lambda: page.url)

    expect(figure(page, "Fetches")).to_have_text("40")
    assert link(page)["steps"] == "21-60"
    with page.expect_download() as download:
        page.get_by_role("button", name="All fetches as CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 41
    page.get_by_role("button", name="Reset").click()
    expect(figure(page, "Fetches")).to_have_text("160")


def test_a_click_opens_a_step_among_its_neighbours(page, url):
    page.goto(f"{url}/iterations?run={STARVED}")

    click_chart(page, 42, 30)

    expect(page.get_by_role("heading", name="Step 42 among its neighbours")).to_be_visible()


def test_a_click_on_a_slow_steps_row_opens_it_and_keeps_the_range(page, url):
    page.goto(f"{url}/iterations?run=synthetic-detector/slow-transfer&steps=100-200")
    table = page.locator(".dvn-scroller").first

    def clicked():
        table.click(position={"x": 300, "y": 85}, delay=100)
        page.wait_for_timeout(2000)
        return "step" in link(page)

    wait_until(clicked, lambda: page.url)

    assert link(page)["steps"] == "100-200"
    assert 100 <= int(link(page)["step"]) <= 200


def test_a_click_on_the_heat_map_selects_that_rank_on_all_pages(page, url):
    page.goto(f"{url}/cluster?run={STARVED}")

    click_chart(page, 50, 6)

    expect(page.get_by_role("heading", name="Rank 6 over all steps")).to_be_visible()
    go_to(page, "Get-next")
    expect(figure(page, "Mean wait")).to_have_text("50.0 µs")
    assert link(page)["device"] == "6"


def test_a_row_of_the_review_opens_its_run(page, url):
    page.goto(f"{url}/review")
    page.get_by_role("textbox", name="Search").fill("slow-transfer")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Fix synthetic-detector/slow-transfer first")).to_be_visible()
    page.locator('[data-test-script-state="notRunning"]').wait_for()

    page.locator(".dvn-scroller").click(position={"x": 120, "y": 70}, delay=100)

    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    expect(page.get_by_role("heading", level=2)).to_contain_text("for the transfer")


@pytest.mark.parametrize(("address", "charts"), [("", 7), ("compare", 3), ("review", 4)])
def test_a_downloaded_report_draws_its_charts_without_a_network(
    page, url, tmp_path, address, charts
):
    page.goto(f"{url}/{address}")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download report").click()
    download.value.save_as(tmp_path / "report.html")
    requests, faults = [], []
    page.context.set_offline(True)
    page = page.context.new_page()
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))

    page.goto((tmp_path / "report.html").as_uri())

    drawn = page.locator(".chart").filter(has=page.locator(".trace, .hm, .shapelayer path"))
    expect(drawn).to_have_count(charts)
    assert page.locator(".chart").count() == charts
    assert ([u for u in requests if not u.startswith(("file:", "data:", "blob:"))], faults) == (
        [],
        [],
    )


def test_names_from_profiles_stay_text(page, tmp_path):
    write_hostile_run(tmp_path / "训练 数据")
    with running_server(tmp_path) as url:
        page.goto(f"{url}/operators")

        main = page.get_by_test_id("stMain")
        expect(main).to_contain_text("训练 数据/run é")
        expect(main.locator(".annotation-text").filter(has_text=HOSTILE)).to_have_count(1)
        sentence = main.get_by_role("heading", level=4).inner_text()
        assert sentence.replace("\u2060", "").startswith(HOSTILE)
        assert main.locator("img, a[href='x']").count() == 0


TRAINING = """
import os, sys, time
import torch, torch.distributed as dist

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000
    def __getitem__(self, index):
        time.sleep(0.4)
        return index

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{sys.argv[1]}/meet", rank=rank, world_size=2)
for batch in torch.utils.data.DataLoader(Slow(), num_workers=4):
    time.sleep(0.02)
    stop = torch.tensor(float(os.path.exists(f"{sys.argv[1]}/stop")))
    dist.all_reduce(stop)
    if stop:
        break
"""


def test_a_real_job_shows_up_live(page, tmp_path):
    python = os.environ.get("STALLSCOPE_TEST_TORCH_PYTHON")
    require(python or find_spec("torch"), "PyTorch is not installed")
    runs = tmp_path / "runs"
    runs.mkdir()
    (tmp_path / "train.py").write_text(TRAINING)
    record = [sys.executable, "-m", "profiling", "record", "--output", runs, "--"]
    with running_server(runs) as url:
        page.goto(f"{url}/get_next?follow=1")
        expect(page.get_by_text("No profile was found")).to_be_visible()
        ranks = [
            subprocess.Popen(
                [*record, python or sys.executable, tmp_path / "train.py", tmp_path],
                cwd=ROOT,
                env=os.environ | {"RANK": str(rank), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"},
            )
            for rank in range(2)
        ]
        try:
            counts = []
            for _ in range(3):
                expect(figure(page, "Fetches")).not_to_have_text(counts[-1] if counts else "")
                counts.append(figure(page, "Fetches").inner_text())
            go_to(page, "Device queue")
            expect(figure(page, "Capacity")).to_have_text("8")
            go_to(page, "Cluster")
            expect(page.get_by_role("heading", name="All ranks in step")).to_be_visible()
        finally:
            (tmp_path / "stop").touch()
            codes = [rank.wait(60) for rank in ranks]

    assert int(counts[0]) < int(counts[1]) < int(counts[2])
    assert codes == [0, 0]
