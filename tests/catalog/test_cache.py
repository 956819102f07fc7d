import errno
import stat
import time

from profiling import open_run
from profiling.catalog import cache as disk
from profiling.catalog import parquet
from tests.catalog.profiles import assert_same_devices, write_run


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, cache, reads):
    cache.write_text("a file in the folder's place")
    write_run(tmp_path)
    assert_same_devices(open_run(tmp_path).devices, open_run(tmp_path).devices)
    assert len(reads) == 2


def test_a_full_disk_leaves_no_half_entry(tmp_path, cache, monkeypatch):
    def write_half(reading, draft):
        draft.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(parquet, "_write_table", write_half)
    assert len(open_run(write_run(tmp_path)).devices) == 1
    assert list(cache.glob("tables/*")) == []


def test_the_cache_is_private(tmp_path, cache):
    open_run(write_run(tmp_path))
    paths = [cache, *cache.glob("*"), *cache.glob("*/*")]
    assert len(paths) >= 3
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def test_the_least_recently_used_entries_make_room(cache, monkeypatch):
    monkeypatch.setenv("STALLSCOPE_CACHE_MB", "1")
    keys = [f"{number:032x}" for number in range(6)]
    foreign = cache / "results/notes.txt"
    foreign.parent.mkdir(parents=True)
    foreign.write_text("not ours")
    for key in keys[:5]:
        disk.write_result(key, {"text": "x" * 200_000})
        time.sleep(0.02)  # a file's clock ticks coarsely
    disk.read_result(keys[0])

    disk.write_result(keys[5], {"text": "x" * 200_000})

    assert [key for key in keys if disk.read_result(key)] == [keys[0], *keys[3:]]
    assert foreign.exists()


def test_an_entry_over_the_bound_is_not_kept(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("STALLSCOPE_CACHE_MB", "0")
    assert len(open_run(write_run(tmp_path)).devices) == 1
    assert list(cache.glob("tables/*")) == []
