import re
import shutil

from playwright.sync_api import expect

from tests.catalog.profiles import write_run
from tests.server import running_browser, running_server

WAIT_MS = 120_000


def expect_view(page, run, device):
    caption = f"{run} · MindSpore · rank {device}"
    expect(page.get_by_test_id("stMain")).to_contain_text(caption, timeout=WAIT_MS)


def test_ten_viewers_see_only_their_own_selection_and_upload(tmp_path):
    for number in range(10):
        write_run(tmp_path / f"runs/job{number}", ranks=2, seed=number)
    archive = shutil.make_archive(tmp_path / "private", "zip", write_run(tmp_path / "private"))
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with (
        running_server(tmp_path / "runs", env={"TMPDIR": str(temporary)}) as url,
        running_browser() as browser,
    ):
        # Tabs share the downloaded scripts, which saves time; each is a session of its own.
        context = browser.new_context()
        context.set_default_timeout(WAIT_MS)
        pages = [context.new_page() for _ in range(10)]
        for number, page in enumerate(pages):
            page.goto(f"{url}/operators?run=job{number}&device={number % 2}")
            expect_view(page, f"job{number}", number % 2)

        pages[0].get_by_text("Upload a run").click()
        pages[0].locator("input[type=file]").set_input_files(archive)
        expect_view(pages[0], "private", 0)

        for number, page in enumerate(pages[1:], start=1):
            page.get_by_role("link", name="Device queue").first.click()
            expect(page.get_by_role("heading", level=1)).to_have_text(
                "Device queue", timeout=WAIT_MS
            )
            expect_view(page, f"job{number}", number % 2)
        pages[1].goto(f"{url}/?run=private&device=0&path={tmp_path / 'private'}")
        expect(pages[1].get_by_test_id("stMetric").first).to_be_visible(timeout=WAIT_MS)
        expect(pages[1].get_by_test_id("stMain")).not_to_contain_text("private · MindSpore")
        assert len(list(temporary.glob("stallscope-*"))) == 1
    assert list(temporary.glob("stallscope-*")) == []


def test_a_new_upload_starts_with_no_choice_from_the_one_before(tmp_path):
    archives = [
        shutil.make_archive(tmp_path / name, "gztar", write_run(tmp_path / name, ranks=ranks))
        for name, ranks in (("first", 2), ("second", 1))
    ]
    (tmp_path / "cut.zip").write_bytes(b"PK")
    with running_server(write_run(tmp_path / "served")) as url, running_browser() as browser:
        page = browser.new_page()
        page.set_default_timeout(WAIT_MS)
        page.goto(url)
        page.get_by_text("Upload a run").click()
        alerts = page.get_by_test_id("stSidebar").get_by_test_id("stAlert")
        for archive, run in zip(archives, ("first", "second"), strict=True):
            page.locator("input[type=file]").set_input_files(archive)
            expect(page).to_have_url(re.compile(f"run={run}"), timeout=WAIT_MS)
            expect(page.get_by_test_id("stMain")).to_contain_text(f"{run} ·", timeout=WAIT_MS)
            assert alerts.count() == 0
        page.locator("input[type=file]").set_input_files(tmp_path / "cut.zip")
        expect(alerts).to_have_text([re.compile(r"^cut\.zip: .*cut off")], timeout=WAIT_MS)
