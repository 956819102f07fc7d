"""Finding and decoding XProf's files, whole or damaged."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiling.errors import ProfileError
from profiling.readers.discovery import discover
from profiling.readers.tree import File
from profiling.readers.xprof.xspace import Space, protobuf_batches
from tests.readers.traces import read_run, values
from tests.readers.xprof.captures import (
    HOST,
    event,
    field,
    jax_loop,
    plane,
    write_capture,
    write_json_copy,
)

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)
LOOP = jax_loop(lambda at: [event("next_batch", at, 40)])


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 10**9), st.integers(0, 10**4), st.integers(-(2**63), 2**63 - 1)),
        min_size=1,
    )
)
def test_what_is_written_is_decoded(tmp_path_factory, rows):
    rows = sorted(rows, key=lambda row: (row[0], -row[1]))
    padding = {f"stat{n}": 0.5 for n in range(12)}  # makes a length of two bytes
    events = [
        event(f"e{n % 3}", a / 64, b / 64, id=c, **padding) for n, (a, b, c) in enumerate(rows)
    ]
    path = tmp_path_factory.mktemp("run") / "a.xplane.pb"
    path.write_bytes(field(99, "unknown") + plane(HOST, {"python": events}))
    (batch,) = protobuf_batches(File.at(path), Space(), None)
    assert [batch.names[kind] for kind in batch.kind] == [one[0] for one in events]
    assert batch.start_ns.tolist() == [1000 + row[0] * 15625 for row in rows]
    assert (batch.end_ns - batch.start_ns).tolist() == [row[1] * 15625 for row in rows]
    assert batch.stats.numbers("id")[1].tolist() == [row[2] for row in rows]
    assert batch.stats.of(0) == events[0][3]


@seeded
@given(at=st.integers(0, 900), junk=st.binary(max_size=3))
def test_damage_gives_a_run_or_an_error_that_names_the_file(tmp_path_factory, at, junk):
    path = write_capture(tmp_path_factory.mktemp("run"), LOOP)
    data = path.read_bytes()
    path.write_bytes(data[:at] + junk + data[at + len(junk) :] if junk else data[:at])
    try:
        assert read_run(path).devices
    except ProfileError as error:
        assert path.name in str(error)


def test_the_json_copy_is_read_only_when_the_protobuf_is_cut(tmp_path):
    path, _ = write_capture(tmp_path, LOOP), write_json_copy(tmp_path, LOOP)
    (source,), _ = discover(tmp_path)
    assert source.formats == ("XProf",) and len(read_run(tmp_path).devices) == 1
    path.write_bytes(path.read_bytes()[:-9])
    run = read_run(tmp_path)
    assert values(run.devices[0], "wait_ms") == [40] * 4
    assert "node0.xplane.pb: it is cut off" in run.notices[0]


def test_hosts_are_one_run_in_natural_order_and_a_later_capture_is_another(tmp_path):
    for host, time in (("n10", "00_00"), ("n2", "00_00"), ("n3", "00_01"), ("n2", "00_05")):
        write_capture(tmp_path, LOOP, host, f"plugins/profile/2025_01_01_00_{time}")
    first, second = discover(tmp_path)[0]
    assert sorted((p.device_id, p.hints["host"]) for p in first.parts) == [
        (0, "n2"),
        (1, "n3"),
        (2, "n10"),
    ]
    assert len(second.parts) == 1


def test_chips_are_numbered_on_through_the_hosts(tmp_path):
    chip = {"XLA Ops": [event("fusion", at + 40, 60) for at in range(0, 400, 100)]}
    for host in "ab":
        write_capture(tmp_path, LOOP | {"/device:TPU:0": chip, "/device:TPU:1": chip}, host)
    found = [(d.id, d.facts.host, d.facts.device_number) for d in read_run(tmp_path).devices]
    assert found == [(0, "a", 0), (1, "a", 1), (2, "b", 0), (3, "b", 1)]


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "empty"), (b"version https://git-lfs", "no XProf")]
)
def test_a_file_that_is_no_capture_is_named(tmp_path, data, cause):
    (tmp_path / "a.xplane.pb").write_bytes(data)
    with pytest.raises(ProfileError, match=rf"a\.xplane\.pb: .*{cause}"):
        read_run(tmp_path)
