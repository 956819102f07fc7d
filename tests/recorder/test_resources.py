from itertools import count
from types import SimpleNamespace

import pytest

from profiling.recorder import resources


@pytest.mark.parametrize(
    ("is_settled", "read_mib"),
    [(False, [10, 80, 160, 170, None]), (True, [10, None, None, None, None])],
)
def test_private_memory_that_is_slow_to_read_is_followed_while_it_grows_early_on(
    tmp_path, monkeypatch, is_settled, read_mib
):
    clock_s = count().__next__
    monkeypatch.setattr(resources, "time", SimpleNamespace(monotonic=clock_s, process_time=clock_s))
    monkeypatch.setattr(resources, "PROC", tmp_path)
    (tmp_path / "self").mkdir()
    process, read_bytes = resources.ProcessResources(), []

    for size_mib in (10, 80, 160, 170, 175):
        (tmp_path / "self/smaps_rollup").write_text(f"Private_Dirty: {1024 * size_mib} kB\n")
        read_bytes.append(process.in_use(is_settled)["private_bytes"])

    assert read_bytes == [size_mib and size_mib * 2**20 for size_mib in read_mib]


def test_a_restarted_worker_does_not_begin_by_reading_its_private_memory(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100.0, process_time=lambda: 0.0)
    monkeypatch.setattr(resources, "time", clock)
    monkeypatch.setattr(resources, "PROC", tmp_path)
    (tmp_path / "self").mkdir()
    (tmp_path / "self/smaps_rollup").write_text("Private_Dirty: 4 kB\n")
    process = resources.ProcessResources(is_restart=True)

    assert process.in_use(is_settled=False)["private_bytes"] is None
    clock.monotonic = lambda: 110.0
    assert process.in_use(is_settled=False)["private_bytes"] == 4096
