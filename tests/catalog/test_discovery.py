import os
import shutil
import subprocess
import sys

import pytest

from profiling import ProfileError, find_runs, open_run
from profiling.catalog import Catalog
from profiling.demo import msprof
from profiling.demo.kineto import Capture, write_traces
from profiling.demo.recording import write_recording
from tests.catalog.profiles import timelines, write_run
from tests.support import ROOT, require

OPENED_BY_A_SCAN = """
import sys
from profiling import find_runs
find_runs(sys.argv[1])
sys.addaudithook(lambda event, args: event in ("open", "sqlite3.connect") and print(args[0]))
print(len(find_runs(sys.argv[1])), "runs")
"""


def names(sources):
    return [source.name for source in sources]


def device_ids(source):
    return [device.id for device in open_run(source).devices]


def python_output(code, *arguments, before=()):
    command = [*before, sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def every_format(tmp_path):
    write_run(tmp_path / "mindspore", ranks=2)
    msprof.write_job(tmp_path / "team/ascend", timelines(2))
    write_traces(tmp_path / "team/训练 é/logs", timelines(2))
    write_recording(tmp_path / "recorded", timelines(2))
    (tmp_path / "team/训练 é/logs/hparams.json").write_text('{"lr": 0.1}')
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/config.json").write_text("[1, 2]")
    return tmp_path


def test_every_run_is_found_and_opens_by_folder_or_by_any_file(every_format):
    sources = find_runs(every_format)
    assert names(sources) == ["mindspore", "recorded", "team/ascend", "team/训练 é/logs"]
    for source in sources:
        assert device_ids(source) == device_ids(source.path) == [0, 1]
        assert device_ids(source.parts[-1].files[-1].path) == [0, 1]
    assert open_run(every_format / "team/训练 é").name == "logs"


def test_a_rescan_opens_no_profile(every_format):
    opened = python_output(OPENED_BY_A_SCAN, every_format)
    assert opened.endswith("4 runs\n")
    assert str(every_format) not in opened


def test_formats_in_one_folder_are_one_run(tmp_path):
    msprof.write_job(write_run(tmp_path), timelines())
    (source,) = find_runs(tmp_path)
    assert len(source.formats) == 2 and device_ids(source) == [0]


def test_siblings_merge_until_a_rank_repeats(tmp_path):
    whole = write_run(tmp_path / "whole", ranks=2) / "profiler"
    for sibling, rank in (("profiler_a", 0), ("profiler_b", 1)):
        (tmp_path / "job" / sibling).mkdir(parents=True)
        for file in whole.glob(f"*_{rank}.*"):
            shutil.copy(file, tmp_path / "job" / sibling)
    assert device_ids(tmp_path / "job") == [0, 1]

    shutil.copytree(tmp_path / "job/profiler_a", tmp_path / "job/profiler_c")
    catalog = Catalog([tmp_path / "job"], confined=True)
    assert [device_ids(source) for source in catalog.sources()] == [[0, 1], [0]]
    assert [catalog.refreshed(source) for source in catalog.sources()] == catalog.sources()


def test_profiler_cycles_are_one_run(tmp_path):
    write_traces(tmp_path, timelines(steps=6))
    write_traces(tmp_path, timelines(steps=6, seed=1), Capture(first_step=50))
    assert len(open_run(tmp_path).devices[0].iterations) == 12


def test_loops_and_dead_links_do_not_stop_the_search(tmp_path):
    write_run(tmp_path / "a")
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "a")
    (tmp_path / "self").symlink_to(tmp_path / "self")
    (tmp_path / "dead.json").symlink_to(tmp_path / "nothing")
    os.mkfifo(tmp_path / "pipe.json")
    assert names(find_runs(tmp_path)) == ["a"]
    assert names(Catalog([tmp_path], confined=True).sources()) == ["a"]


def test_too_deep_a_folder_is_named_in_the_runs_notices(tmp_path):
    write_run(tmp_path.joinpath(*"d" * 70))
    run = open_run(write_run(tmp_path))
    assert any("more than 64 folders deep" in notice for notice in run.notices)


def test_unreadable_files_and_folders_hide_nothing_else(tmp_path):
    # Root reads anything, unless it gives up the capabilities that let it.
    as_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    require(not as_user or shutil.which("setpriv"), "setpriv is not on PATH")
    traces = write_traces(tmp_path / "job", timelines(2))
    locked = [traces[1], write_run(tmp_path / "locked")]
    code = "import sys, profiling; print(profiling.open_run(sys.argv[1]))"
    for path in locked:
        path.chmod(0)
    try:
        run = python_output(code, tmp_path, before=as_user)
    finally:
        for path in locked:
            path.chmod(0o700)
    assert run.count("Device(") == 1
    assert "locked: skipped, it cannot be listed" in run
    assert traces[1].name in run
    assert device_ids(tmp_path / "job") == [0, 1]


def test_a_confined_catalog_follows_no_link_out(tmp_path):
    private = write_run(tmp_path / "served-not", ranks=2)
    served = write_run(tmp_path / "served/a").parent
    (served / "b").symlink_to(private)
    (served / "a/run.json").symlink_to(private / "profiler/pipeline_profiling_1.json")
    trace = "profiler/device_queue_profiling_1.txt"
    (served / "a" / trace).symlink_to(private / trace)

    catalog = Catalog([served], confined=True)
    (source,) = catalog.sources()
    assert [device.id for device in catalog.load(source).devices] == [0]
    assert source.notes_file is None
    assert ["leads outside" in notice for notice in catalog.notices] == [True] * 3
    assert names(Catalog([served]).sources()) == ["a", "b"]
    assert len(Catalog([served, private], confined=True).notices) == 0


def test_a_run_swapped_for_a_link_after_the_listing_is_refused(tmp_path):
    catalog = Catalog([write_run(tmp_path / "served/a").parent], confined=True)
    (source,) = catalog.sources()
    (tmp_path / "served/a").rename(tmp_path / "private")
    (tmp_path / "served/a").symlink_to(tmp_path / "private")
    with pytest.raises(ProfileError, match="outside the served folders"):
        catalog.load(catalog.refreshed(source))


def test_serving_a_piece_of_a_run_shows_nothing_beside_it(tmp_path):
    write_run(tmp_path)
    msprof.write_job(tmp_path, timelines(2))
    catalog = Catalog([tmp_path / "profiler"], confined=True)
    (source,) = catalog.sources()
    assert catalog.refreshed(source).formats == source.formats == ("MindSpore",)
