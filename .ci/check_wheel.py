"""Builds the wheel, installs it in a new environment outside the checkout, and uses it there.

With an argument, such as git+file:///path/to/checkout, installs that instead.
"""

import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

import httpx
from playwright.sync_api import expect

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.catalog.profiles import write_run  # noqa: E402
from tests.server import ANNOUNCEMENT, running_browser, running_process  # noqa: E402

SHIPPED = ("app.py", "pages", "profiling", ".streamlit")
LIGHT_JOB = """
import time
def get_batch():
    time.sleep(0.04)
for step in range(50):
    get_batch()
    time.sleep(0.01)
"""
USE_AS_LIBRARY = """
import sys
from stallscope.profiling import open_run
assert len(open_run(sys.argv[1]).devices) == 2
assert "profiling" not in sys.modules and "streamlit" not in sys.modules
"""


def run(*command, cwd):
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)


def build_wheel(folder):
    # From a copy, so that nothing left by an earlier build can get in.
    left_out = shutil.ignore_patterns(".git", ".venv*", "build", "work", "*.egg-info", ".*_cache")
    source = shutil.copytree(ROOT, folder / "source", ignore=left_out)
    run(sys.executable, "-m", "build", "--quiet", "--outdir", folder, source, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [path for name in SHIPPED for path in (source / name, *(source / name).rglob("*"))]
    wanted = {
        f"stallscope/{path.relative_to(source).as_posix()}"
        for path in files
        if path.is_file() and path.suffix != ".pyc"
    }
    assert held == wanted, f"missing: {wanted - held}; not wanted: {held - wanted}"
    return wheel


def check_dashboard(command, text, cwd):
    command = [*command, "--port", 0, "--no-browser"]
    env = {"STALLSCOPE_CACHE_DIR": str(cwd / "cache"), "PYTHONPATH": ""}
    with (
        running_process(command, ANNOUNCEMENT, env=env, cwd=cwd) as (_, announced),
        running_browser() as browser,
    ):
        page = browser.new_page()
        page.goto(announced[1])
        expect(page.get_by_test_id("stMetric").first).to_be_visible(timeout=120_000)
        expect(page.locator("body")).to_contain_text(text, ignore_case=True)
        expect(page.get_by_test_id("stException")).to_have_count(0)
        # The button is hidden by .streamlit/config.toml, so that file was found.
        expect(page.get_by_test_id("stAppDeployButton")).to_have_count(0)
        unknown_route = httpx.get(f"{announced[1]}/v1/mindinsight/profile/none", trust_env=False)
        assert unknown_route.status_code == 404


def check_light_package(folder):
    """The recorder alone installs nothing else, and records a job."""
    source = shutil.copytree(ROOT / "profiling/recorder", folder / "recorder")
    venv.create(folder / "light", with_pip=True)
    python = folder / "light/bin/python"
    pip = [python, "-m", "pip", "--disable-pip-version-check"]
    before = set(subprocess.check_output([*pip, "freeze"], text=True).splitlines())
    run(*pip, "install", "--quiet", source, cwd=folder)
    added = set(subprocess.check_output([*pip, "freeze"], text=True).splitlines()) - before
    assert [line.split()[0] for line in added] == ["stallscope-record"], added
    (folder / "train.py").write_text(LIGHT_JOB)
    options = "--output", "light-run", "--fetch", "get_batch"
    run(python, "-m", "stallscope_record", *options, "--", python, "train.py", cwd=folder)
    return folder / "light-run"


def main(folder):
    package = sys.argv[1] if sys.argv[1:] else build_wheel(folder)
    venv.create(folder / "venv", with_pip=True)
    python, stallscope = folder / "venv/bin/python", folder / "venv/bin/stallscope"
    pip = [python, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    run(*pip, "install", package, "-c", ROOT / "constraints.txt", cwd=folder)
    profile = write_run(folder / "runs" / "resnet", ranks=2)
    run(python, "-I", "-c", USE_AS_LIBRARY, profile, cwd=folder)
    run(stallscope, "summary", profile, cwd=folder)
    summary = subprocess.check_output([stallscope, "summary", check_light_package(folder)])
    assert b"train.py:4" in summary, summary
    check_dashboard([stallscope], "synthetic", folder)
    check_dashboard([stallscope, profile], "for data", folder)
    print("The installed package serves the demo and a run, and works as a library.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
