import pytest

from profiling import open_run
from profiling.catalog import Catalog, long_runs, runs
from profiling.review import review_row
from tests.catalog.profiles import write_run


def test_after_indexing_nothing_is_read_again(cli, tmp_path, reads, monkeypatch):
    write_run(tmp_path / "a", ranks=2)
    write_run(tmp_path / "b")
    code, output, _ = cli("index", tmp_path)
    assert (code, len(reads)) == (0, 3) and output.startswith("Indexed 2 runs in ")

    open_run(tmp_path / "a")
    assert len(reads) == 3
    runs._place_of_shelf.cache_clear()
    monkeypatch.setattr(long_runs, "load", lambda *_, **__: pytest.fail("a run was loaded"))
    catalog = Catalog([tmp_path], confined=True)
    assert len([review_row(catalog, source) for source in catalog.sources()]) == 2


def test_a_broken_run_is_named_and_stops_no_other(cli, tmp_path):
    write_run(tmp_path / "good")
    for file in write_run(tmp_path / "broken").glob("profiler/*"):
        file.write_text("")
    code, output, errors = cli("index", tmp_path)
    assert code == 0 and output.startswith("Indexed 1 run of 2") and "Notice: broken: " in errors
    assert cli("index", tmp_path / "broken")[0] == 2


def test_indexing_says_when_it_has_no_run_or_no_cache(cli, tmp_path, cache):
    cache.write_text("a file in the folder's place")
    code, _, errors = cli("index", tmp_path)
    assert code == 2 and "Looked for" in errors
    code, _, errors = cli("index", write_run(tmp_path))
    assert code == 2 and "the cache cannot be written" in errors


def test_indexing_into_a_cache_of_no_size_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("STALLSCOPE_CACHE_MB", "0")
    code, _, errors = cli("index", write_run(tmp_path))
    assert code == 2 and "STALLSCOPE_CACHE_MB" in errors


def test_indexing_says_when_the_cache_is_too_small(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("STALLSCOPE_CACHE_MB", "0.001")
    code, _, errors = cli("index", write_run(tmp_path, ranks=2))
    assert code == 0 and "The cache holds 0 of 1 run" in errors
