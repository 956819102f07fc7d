"""Gestures, reloads and layout, in Chromium. All share one server, which takes typed paths."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from playwright.sync_api import expect

from profiling.analysis.stacks import HotLine
from profiling.charts.markdown import BETWEEN_NAMES
from profiling.dashboard.verdict_card import source_html
from profiling.demo import kineto, mindspore, msprof, recording
from profiling.demo.simulation import simulate
from tests.apps import RECORDED, STARVED
from tests.browser import Tab
from tests.catalog.profiles import write_run
from tests.pages.hostile import HOSTILE, write_hostile_run
from tests.runs import times
from tests.server import running_browser, running_server, wait_until
from tests.support import ROOT, require

pytestmark = pytest.mark.slow

PATH = "Open a folder or archive"
MODELS = "synthetic-detector/several-models"


@pytest.fixture(scope="module")
def temporary(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def window(demo, temporary):
    with running_server(env={"TMPDIR": str(temporary)}) as url, running_browser() as browser:
        yield browser.new_context(viewport={"width": 1440, "height": 900}), url


@pytest.fixture
def tab(window):
    tab = Tab(*window)
    faults = []
    tab.page.on("pageerror", lambda error: faults.append(error))
    yield tab
    tab.page.close()
    assert faults == []


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder)


def alert(tab, text):
    return tab.main.get_by_test_id("stAlert").filter(has_text=text)


def test_the_first_screen_holds_verdict_cure_hot_line_and_time_chart(tab):
    tab.open(run=RECORDED)

    for part in (
        tab.main.get_by_role("heading", level=2),
        tab.main.get_by_text("Next:"),
        tab.main.locator(".source .hot").first,
        tab.main.get_by_text("Worker time").first,
        tab.chart(),
        tab.main.locator(".bars"),
    ):
        assert tab.is_on_screen(part), part
    assert tab.main.evaluate("main => main.scrollWidth <= main.clientWidth")


def test_a_drag_picks_steps_for_all_pages_and_downloads_and_survives_a_reload(tab):
    tab.open(run=STARVED).drag_chart(20.5, 60.5)
    assert tab.link == {"run": STARVED, "steps": "21-60"}

    tab.go_to("Get-next").pick("Rank", "Rank 5").reload()

    assert (tab.title, tab.figure("Fetches").inner_text()) == ("Get-next", "40")
    assert tab.figure("Mean wait").inner_text() == "50.0 µs"
    download = tab.download("All fetches as CSV")
    assert download.suggested_filename == (
        "synthetic-classifier-1-rank-2-starved_rank-5_steps-21-60_all-fetches.csv"
    )
    assert len(download.path().read_text().splitlines()) == 41
    assert tab.press("Reset").figure("Fetches").inner_text() == "160"
    assert tab.type("Steps", "11 to 30").link["steps"] == "11-30"
    assert tab.figure("Fetches").inner_text() == "20"


def test_back_takes_one_press_a_page_and_what_if_keeps_its_entries(tab):
    tab.open()
    assert "run" in tab.link  # so that the copied address holds when another run sorts first
    tab.search("Run", "transformer/4-workers").type("Workers to try", "2")
    assert "With 2 workers, expect 0.52×" in tab.text

    tab.go_to("Device queue").go_to("Operators").go_to("Overview")
    assert tab.page.get_by_label("Workers to try").first.input_value() == "2"

    assert [tab.back().title for _ in range(3)] == ["Operators", "Device queue", "Overview"]
    assert "With 2 workers, expect 0.52×" in tab.text
    assert "workers" not in tab.back().link
    assert "With 2 workers" not in tab.text


def test_run_names_are_whole_where_they_differ(tab, tmp_path):
    names = [f"{'a-very-long-name-of-an-experiment-' * 2}{end}" for end in ("before", "after")]
    for name in names:
        write_run(tmp_path / name)
    tab.open("operators", path=tmp_path)

    tab.page.get_by_role("combobox", name="Run").click()

    for name in names:
        option = tab.page.get_by_role("option").get_by_text(name)
        assert option.evaluate("text => text.scrollWidth <= text.clientWidth")


def test_a_source_that_fails_is_reported_on_screen_and_the_selection_is_kept(tab, tmp_path):
    whole = Path(zipped(write_run(tmp_path / "whole")))
    (tmp_path / "cut.zip").write_bytes(whole.read_bytes()[:600])
    (tmp_path / "empty.json").touch()
    (tmp_path / "notes.txt").write_text("Nothing of note.\n")
    (tmp_path / "run.7z").write_bytes(b"7z\xbc\xaf\x27\x1c")
    link = {"run": MODELS, "steps": "11-30"}
    tab.open("get_next", **link)
    causes = {
        "cut.zip": "cut off",
        "empty.json": "empty",
        "notes.txt": "no profile",
        "run.7z": ".zip",
    }

    for name, cause in causes.items():
        error = alert(tab.upload(tmp_path / name), name)
        assert cause in error.inner_text()
        assert tab.is_on_screen(error)
        assert (tab.link, tab.figure("Fetches").inner_text()) == (link, "20")

    assert tab.is_on_screen(alert(tab.type(PATH, str(tmp_path / "nowhere")), "nowhere"))
    assert (tab.link, tab.figure("Fetches").inner_text()) == (link, "20")
    assert alert(tab.press("Reset"), "nowhere").count() == 0


def test_an_upload_is_never_taken_for_a_served_run_of_its_name(tab, tmp_path, temporary):
    write_run(tmp_path / "mine" / STARVED, steps=23)
    write_run(tmp_path / "mine" / "z", steps=5)
    tab.open("get_next", run=STARVED, steps="11-30").upload(zipped(tmp_path / "mine"))
    assert tab.link == {"upload": "mine.zip", "run": STARVED}
    assert tab.figure("Fetches").inner_text() == "23"
    assert len(list(temporary.glob("stallscope-*"))) == 1

    tab.reload()

    assert tab.is_on_screen(alert(tab, "The upload mine.zip is gone"))
    assert tab.figure("Fetches").count() == 0
    wait_until(lambda: not list(temporary.glob("stallscope-*")), lambda: "the upload is kept")
    assert tab.press("Show this server's runs").figure("Fetches").inner_text() == "160"


def test_a_good_upload_stays_when_a_damaged_one_is_chosen(tab, tmp_path, temporary):
    tab.open("get_next").upload(zipped(write_run(tmp_path / "good", steps=23)))
    (tmp_path / "bad.zip").write_bytes(b"no archive")

    tab.upload(tmp_path / "bad.zip")

    assert tab.is_on_screen(alert(tab, "What you had open is still shown"))
    assert tab.link["upload"] == "good.zip" and tab.figure("Fetches").inner_text() == "23"
    tab.upload(zipped(write_run(tmp_path / "next", steps=31)))
    assert tab.figure("Fetches").inner_text() == "31"
    assert len(list(temporary.glob("stallscope-*"))) == 1
    assert "upload" not in tab.press("Close the upload").link
    assert not list(temporary.glob("stallscope-*"))


def test_viewers_see_only_their_own_selection_and_upload(tab, window, tmp_path):
    tab.open("operators").upload(zipped(write_run(tmp_path / "private", ranks=2)))
    tab.pick("Rank", "Rank 0")
    other = Tab(*window)

    other.open("operators", **tab.link)
    assert "private.zip is gone" in other.text
    other.press("Show this server's runs").pick("Rank", "Rank 5")

    assert "private · MindSpore · rank 0" in tab.go_to("Get-next").text
    assert f"{STARVED} · MindSpore · rank 5" in other.go_to("Get-next").text
    other.page.close()


def test_the_last_source_wins_and_a_cut_trace_says_so_at_the_top(tab, tmp_path):
    def traces(name, steps):
        timelines = simulate(times(40, steps), times(60, steps), workers=0)
        return kineto.write_traces(tmp_path / name, timelines)[0]

    trace = traces("cut", 60)
    trace.write_bytes(trace.read_bytes()[: trace.stat().st_size * 4 // 5])
    traces("two/before", 9)
    traces("two/after", 12)
    tab.open("get_next")

    notice = alert(tab.upload(trace), trace.name)
    assert "cut off" in notice.inner_text()
    assert tab.is_on_screen(notice)

    tab.upload(zipped(tmp_path / "two"))
    assert tab.figure("Fetches").inner_text() == "12"
    assert tab.pick("Run", "before").figure("Fetches").inner_text() == "9"

    tab.type(PATH, f'"{write_run(tmp_path / "typed", steps=17)}"')
    assert tab.figure("Fetches").inner_text() == "17"
    assert tab.link == {"path": str(tmp_path / "typed"), "run": "typed"}


def test_from_a_step_on_keeps_growing_and_a_restart_is_offered(tab, tmp_path):
    def write(start, steps):
        (timeline,) = simulate(times(30, steps), times(20, steps), workers=1)
        mindspore.write_iterator_mode(tmp_path / "draft", timeline)
        (folder := tmp_path / "job" / start).mkdir(parents=True, exist_ok=True)
        for file in (tmp_path / "draft").iterdir():
            file.replace(folder / file.name)

    write("first", 40)
    tab.open("get_next", path=tmp_path / "job", follow=1)
    mouse = tab.page.mouse
    box = tab.sidebar.get_by_test_id("stSliderThumbValue").first.locator("..").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    mouse.move(x, y)
    mouse.down()
    mouse.move(x + 30, y, steps=3)
    write("first", 55)  # in the middle of the drag
    mouse.move(x + 60, y, steps=3)
    mouse.up()

    tab.page.wait_for_url("**steps=*")
    first, last = tab.link["steps"].split("-")
    assert (int(first) > 10, last) == (True, "")
    write("first", 70)
    expect(tab.figure("Fetches")).to_have_text(str(70 - int(first) + 1))

    write("second", 8)
    expect(alert(tab, "A new run has started: second")).to_be_visible()
    assert tab.link["run"] == "first"
    tab.press("Open it")
    expect(tab.figure("Fetches")).to_have_text("8")


def test_the_same_cell_opens_each_devices_own_step_and_scrolls_to_it(tab, samples):
    tab.page.set_viewport_size({"width": 1366, "height": 600})
    tab.open("iterations", path=samples / "ascend/job_two_devices", device=0)
    panel = tab.main.locator(".st-key-step")

    for device in ("0", "1"):
        step = tab.rows("Slowest steps")[0]["Step"]
        tab.click_row("Slowest steps", 0)
        assert (tab.link["device"], tab.link["step"]) == (device, step)
        expect(panel.get_by_role("heading", name=f"Step {step}", exact=True)).to_be_in_viewport()
        if device == "0":
            tab.pick("Device", "1")
            tab.click_row("Slowest steps", 1)


def test_bars_neighbours_and_long_gaps_open_their_step(tab):
    tab.open("iterations", run=STARVED, steps="31-150")
    assert tab.main.locator("table").first.evaluate(
        "table => table.parentNode.scrollHeight <= table.parentNode.clientHeight"
    )

    assert tab.click_chart(42, 30).link["step"] == "42"
    assert tab.click_chart(45, 30, position=1).link["step"] == "45"
    assert tab.click_row("Slowest steps", 1).link["step"] == tab.rows("Slowest steps")[1]["Step"]
    assert tab.link["steps"] == "31-150"

    tab.pick("Run", MODELS)
    gap = tab.rows("Long gaps")[0]["Before step"]
    assert tab.click_row("Long gaps", 0).link["step"] == gap
    assert f"Step {gap}\n" in tab.text


def test_the_heat_map_the_bars_and_the_table_select_a_rank(tab):
    tab.open("cluster", run=STARVED)

    assert tab.click_chart(51, 6).link["device"] == "6"
    assert "Rank 6 over all steps" in tab.text
    assert tab.click_chart(4, 30, position=1).link["device"] == "4"
    rank = tab.rows("Ranks")[3]["Rank"]
    assert tab.click_row("Ranks", 3).link["device"] == rank

    tab.press("Input (%)")
    assert (tab.rows("Ranks")[0]["Rank"], tab.link["sort_ranks"]) == ("2", "-Input (%)")


def test_a_picker_takes_the_new_runs_label_for_the_same_id(tab, tmp_path):
    for name, load_ms in (("a-starved", [[60], [1]]), ("b-healthy", [[1], [0.5]])):
        timelines = simulate(times(1, 40, ranks=2) * load_ms, times(30, 40, ranks=2), workers=0)
        kineto.write_traces(tmp_path / name, timelines)
    picker = tab.open("get_next", path=tmp_path).page.get_by_role("combobox", name="Rank")
    expect(picker).to_have_value("Rank 0 ▲ worst")

    tab.pick("Run", "b-healthy")

    expect(picker).to_have_value("Rank 0")
    assert tab.type("Steps", "5-30").link.keys() == {"path", "run", "steps"}
    assert tab.main.get_by_test_id("stAlert").count() == 0


def test_a_click_on_a_spike_in_a_long_heat_map_opens_it(tab, tmp_path):
    load_ms = times(1, 1500, ranks=2)
    load_ms[1, 776] = 5000
    msprof.write_cluster(tmp_path, simulate(load_ms, times(20, 1500, ranks=2), workers=0))

    link = tab.open("cluster", path=tmp_path, measure="input").click_chart(777, 1).link

    assert (link["device"], link["step"]) == ("1", "777")


def test_a_finding_of_one_step_opens_among_its_neighbours(tab, tmp_path):
    load_ms = times(1, 60)
    load_ms[0, 40] = 3000
    recording.write_recording(tmp_path, simulate(load_ms, times(30, 60), workers=0))

    tab.open(path=tmp_path).press("Show its steps")

    assert (tab.title, tab.link["step"]) == ("Iterations", "41")
    assert "Step 41 is the slowest" in tab.text
    assert "too short" not in tab.text


def test_nothing_lies_over_the_title_with_the_sidebar_collapsed(tab):
    tab.open("operators", run=RECORDED).sidebar.hover()
    tab.page.get_by_test_id("stSidebarCollapseButton").get_by_role("button").click()
    expect(tab.page.get_by_test_id("stExpandSidebarButton")).to_be_visible()
    expect(tab.sidebar).not_to_be_in_viewport(ratio=0.05)

    title = tab.page.get_by_role("heading", level=1).bounding_box()

    boxes = [part.bounding_box() for part in tab.page.locator("header :is(img, button)").all()]
    for box in filter(None, boxes):
        assert box["x"] + box["width"] <= title["x"] or box["x"] > title["x"] + title["width"]


def test_a_long_hot_line_breaks_between_names_and_clear_of_its_number(tab):
    names = ["self", "preprocessing_pipeline", "random_resized_crop", "interpolation_mode"] * 3
    code = f"value = {'.'.join(names[:6])}({','.join(names[6:])})"
    line = HotLine("a.py", 1317, "f", 1.0, source=((1316, "else:"), (1317, f"    {code}")))
    evidence = tab.open(run=RECORDED).main.locator(".evidence").first

    evidence.evaluate("(box, html) => box.innerHTML = html", source_html(line))

    rows_of_each_name = evidence.locator(".hot .text").evaluate(
        """code => [...code.childNodes].filter(node => node.data).flatMap(node =>
            [...node.data.matchAll(/\\w+/g)].map(name => {
                const range = new Range();
                range.setStart(node, name.index);
                range.setEnd(node, name.index + name[0].length);
                return [...range.getClientRects()].map(box => box.top);
            }))"""
    )
    assert len({rows[0] for rows in rows_of_each_name}) > 2
    assert all(len(set(rows)) == 1 for rows in rows_of_each_name)
    gap_px = evidence.locator(".number").first.evaluate(
        """number => {
            const digits = new Range();
            digits.selectNodeContents(number);
            return number.nextSibling.getBoundingClientRect().left
                - digits.getBoundingClientRect().right;
        }"""
    )
    assert gap_px > 5


def test_code_in_a_table_may_break_between_names(tab):
    cell = tab.open("operators", run=RECORDED).main.locator("td.code:has(wbr)").first

    pieces = cell.evaluate("cell => [...cell.childNodes].flatMap(node => node.data ?? [])")

    assert pieces == BETWEEN_NAMES.split(cell.text_content())


def test_a_zoomed_flame_graph_has_a_way_back(tab):
    graph = tab.open("operators", run=RECORDED).main.locator(".js-plotly-plot:has(.icicle)")
    frames = graph.locator(".slice")
    count = frames.count()

    frames.filter(has_text="distort (augment.py:88)").click()
    expect(frames).not_to_have_count(count)
    tab.page.wait_for_function("graph => !graph._transitioning", arg=graph.element_handle())
    graph.locator(".pathbar").filter(has_text="All sampled time").click()

    expect(frames).to_have_count(count)


def test_arrows_can_be_seen_on_a_dark_page(tab):
    tab.page.emulate_media(color_scheme="dark")

    for page, choices in (("", {}), ("iterations", {"step": 50})):
        arrows = tab.open(page, run=RECORDED, **choices).main.locator(".annotation-arrow-g > path")
        colors = arrows.evaluate_all("arrows => arrows.map(arrow => arrow.style.stroke)")

        channels = [int(value) for color in colors for value in re.findall(r"\d+", color)]
        assert min(channels) > 120


def test_names_from_profiles_stay_text(tab, tmp_path):
    write_hostile_run(tmp_path / "训练 数据")

    tab.open("operators", path=tmp_path)

    assert "训练 数据/run é" in tab.text
    assert tab.main.locator(".annotation-text").filter(has_text=HOSTILE).count() == 1
    assert HOSTILE in [row["Operator"] for row in tab.rows("Operators")]
    sentence = tab.main.get_by_role("heading", level=4).inner_text()
    assert sentence.replace("\u2060", "").startswith(HOSTILE)
    assert tab.main.locator("img, a[href='x']").count() == 0


TRAINING = """
import os, sys, time
import torch, torch.distributed as dist

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000
    def __getitem__(self, index):
        time.sleep(0.2)
        while os.path.exists(f"{sys.argv[1]}/hang"): time.sleep(0.1)
        return index

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{sys.argv[1]}/meet", rank=rank, world_size=2)
for batch in torch.utils.data.DataLoader(Slow(), num_workers=2):
    time.sleep(0.02)
    stop = torch.tensor(float(os.path.exists(f"{sys.argv[1]}/stop")))
    dist.all_reduce(stop)
    if stop:
        break
"""


def test_a_real_job_shows_up_live_and_so_does_its_hang(tab, tmp_path):
    python = os.environ.get("STALLSCOPE_TEST_TORCH_PYTHON")
    require(python or find_spec("torch"), "PyTorch is not installed")
    (runs := tmp_path / "runs").mkdir()
    (tmp_path / "train.py").write_text(TRAINING)
    record = [sys.executable, "-m", "profiling", "record", "--output", runs, "--"]
    tab.open("get_next", path=runs, follow=1)
    assert "No profile was found" in tab.text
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
        for _ in range(2):
            expect(tab.figure("Fetches")).not_to_have_text(counts[-1] if counts else "")
            counts.append(tab.figure("Fetches").inner_text())
        (tmp_path / "hang").touch()
        expect(alert(tab, "train.py:10")).to_contain_text("orker")
    finally:
        (tmp_path / "hang").unlink(missing_ok=True)
        (tmp_path / "stop").touch()
        codes = [rank.wait(120) for rank in ranks]

    assert int(counts[0]) < int(counts[1])
    assert codes == [0, 0]
