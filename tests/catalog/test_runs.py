import errno
import gc
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from profiling import open_run
from profiling.catalog import Catalog, runs
from profiling.demo.kineto import write_traces
from profiling.demo.recording import write_recording
from profiling.readers import mindspore
from profiling.readers.discovery import LOOKED_FOR
from tests.catalog.profiles import timelines, write_run


def names(sources):
    return [source.name for source in sources]


def only_run(folder):
    catalog = Catalog([folder])
    (source,) = catalog.sources()
    return catalog, source


def fail_rank_1(monkeypatch, error):
    read_part = mindspore.read_part

    def failing(part, options):
        if part.device_id == 1:
            raise error
        return read_part(part, options)

    monkeypatch.setattr(mindspore, "read_part", failing)


def test_an_unexpected_error_in_one_part_is_a_notice(tmp_path, monkeypatch):
    fail_rank_1(monkeypatch, KeyError(str(tmp_path)))
    run = open_run(write_run(tmp_path, ranks=3))
    assert [device.id for device in run.devices] == [0, 2]
    (notice,) = [notice for notice in run.notices if "KeyError" in notice]
    assert notice.startswith("profiler/") and str(tmp_path) not in notice


def test_names_are_unique_across_roots(tmp_path):
    for path in ("x/runs/a", "x/runs/b", "y/runs/a", "z/a"):
        write_run(tmp_path / path)
    roots = ["x/runs", "y/runs", "z/a", "x/runs/b", "x/runs"]
    catalog = Catalog([tmp_path / root for root in roots])
    assert names(catalog.sources()) == ["b", "x/runs/a", "y/runs/a", "z/a"]
    assert catalog.source("y/runs/a").path == tmp_path / "y/runs/a"
    assert catalog.source("../z/a") is None


def test_a_listing_is_kept_until_it_is_old_or_refreshed(tmp_path, monkeypatch):
    catalog, _ = only_run(write_run(tmp_path / "a").parent)
    write_run(tmp_path / "b")
    assert names(catalog.sources()) == ["a"]
    monkeypatch.setattr(runs, "_FRESH_S", 0)
    monkeypatch.setattr(runs, "_FRESH_SCANS", 0)
    assert names(catalog.sources(refresh=True)) == ["a", "b"]
    write_run(tmp_path / "c")
    assert names(catalog.sources()) == ["a", "b", "c"]


def test_a_root_that_vanishes_hides_no_other(tmp_path):
    catalog = Catalog([write_run(tmp_path / "a"), write_run(tmp_path / "b")])
    shutil.rmtree(tmp_path / "a")
    assert names(catalog.sources()) == ["b"]
    assert catalog.notices == [
        f"a: cannot be opened (No such file or directory). Looked for {LOOKED_FOR}."
    ]


def test_viewers_share_one_load_and_one_result(tmp_path, reads):
    write_run(tmp_path)
    computed, together = [], threading.Barrier(6)

    def view(_):
        catalog, source = only_run(tmp_path)
        together.wait()
        run = catalog.load(source, on_progress=lambda share: None)
        return run, catalog.remember(source, "key", lambda: computed.append(1) or object())

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(view, range(6)))) == 1
    assert (len(reads), len(computed)) == (1, 1)


def test_large_results_give_way_to_each_other_and_not_to_the_run(tmp_path, reads):
    write_run(tmp_path)
    catalog, source = only_run(tmp_path)
    run = catalog.load(source)

    results = [catalog.remember(source, str(key), object, large=True) for key in range(100)]

    assert catalog.remember(source, "99", object, large=True) is results[99]
    assert catalog.remember(source, "90", object, large=True) is not results[90]
    assert catalog.load(source) is run and len(reads) == 1


def test_progress_comes_on_the_callers_thread_and_a_click_loses_no_work(tmp_path, monkeypatch):
    catalog, source = only_run(write_run(tmp_path))
    read_part, may_finish, started = mindspore.read_part, threading.Event(), []

    def slow(part, options):
        started.append(part)
        options.on_progress(0.5)
        may_finish.wait(60)
        return read_part(part, options)

    def click(share):
        assert threading.current_thread() is threading.main_thread()
        if share == 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(mindspore, "read_part", slow)
    with pytest.raises(KeyboardInterrupt):
        catalog.load(source, on_progress=click)
    may_finish.set()
    assert len(catalog.load(source).devices) == 1
    assert len(started) == 1


def test_following_sees_new_steps_and_ranks_and_keeps_one_version(tmp_path, cache):
    write_recording(tmp_path / "live", timelines(1, 20))
    write_run(tmp_path / "other")
    catalog = Catalog([tmp_path], confined=True)
    source = catalog.source("live")
    before = weakref.ref(catalog.load(source, follow=True))

    write_recording(tmp_path / "live", timelines(2, 30))
    run = catalog.load(catalog.refreshed(source), follow=True)

    assert run.name == "live"
    assert [len(device.fetches) for device in run.devices] == [30, 30]
    assert catalog.load(catalog.source("live"), follow=True) is run
    gc.collect()
    assert before() is None
    assert not (cache / "tables").exists()


def test_refreshing_a_run_that_is_gone_keeps_the_old_listing(tmp_path):
    catalog, source = only_run(write_run(tmp_path / "a").parent)
    shutil.rmtree(tmp_path / "a")
    assert catalog.refreshed(source) is source


def test_a_stored_result_lasts_until_the_run_its_notes_or_our_code_change(tmp_path, monkeypatch):
    write_run(tmp_path)

    def stored(value):
        runs._place_of_shelf.cache_clear()
        catalog, source = only_run(tmp_path)
        return catalog.stored(source, "row", lambda: {"value": (value,)})["value"]

    assert (stored(1), stored(2)) == ([1], [1])
    (tmp_path / "run.json").write_text("{}")
    assert stored(3) == [3]
    write_run(tmp_path, steps=21)
    assert stored(4) == [4]
    monkeypatch.setattr(runs.cache, "code_digest", lambda *_: "another release")
    assert (stored(5), stored(6)) == ([5], [5])


def test_a_damaged_stored_result_is_computed_again(cache, tmp_path, monkeypatch):
    catalog, source = only_run(write_run(tmp_path))
    catalog.stored(source, "row", lambda: {"share": 0.48})
    for entry in cache.glob("results/*"):
        entry.write_bytes(entry.read_bytes().replace(b"0.48", b"0.18"))
    runs._place_of_shelf.cache_clear()
    assert catalog.stored(source, "row", lambda: {"share": 0.48}) == {"share": 0.48}


def test_a_result_of_a_passing_failure_is_neither_stored_nor_kept_for_long(tmp_path, monkeypatch):
    catalog, source = only_run(write_run(tmp_path, ranks=2))

    def device_count():
        return catalog.stored(source, "row", lambda: {"n": len(catalog.load(source).devices)})["n"]

    with monkeypatch.context() as patch:
        fail_rank_1(patch, OSError(errno.ESTALE, os.strerror(errno.ESTALE)))
        assert device_count() == 1
    monkeypatch.setattr(runs, "_RETRY_S", 0)
    assert device_count() == 2


def test_memory_holds_only_the_runs_used_last(tmp_path):
    catalog, source = only_run(write_run(tmp_path))
    held = [
        weakref.ref(catalog.load(replace(source, name=str(number))))
        for number in range(runs._RUNS_IN_MEMORY + 2)
    ]
    gc.collect()
    assert [run() is not None for run in held] == [False] * 2 + [True] * runs._RUNS_IN_MEMORY


def test_a_private_catalog_leaves_nothing_in_the_cache(tmp_path, cache):
    write_traces(tmp_path, timelines(2))
    catalog = Catalog([tmp_path], private=True)
    (source,) = catalog.sources()
    assert catalog.stored(source, "n", lambda: {"n": len(catalog.load(source).devices)})["n"] == 2
    assert list(cache.glob("*/*")) == []
