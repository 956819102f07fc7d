"""Seeded: the same examples on every run."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiling.compat import msprof as queries
from profiling.demo.msprof import write_cluster, write_job
from profiling.errors import ProfileError
from tests.readers.msprof.jobs import model_steps, read_run, remove, timelines

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
EXPORTS = "*/mindstudio_profiler_output"


@seeded
@given(
    seed=st.integers(0, 1000),
    steps=st.integers(1, 30),
    load_ms=st.floats(0.5, 5000),
    source=st.sampled_from(["sqlite", "json", "csv", "cluster"]),
)
def test_what_is_written_is_read(seed, steps, load_ms, source):
    ranks = timelines(2, steps, seed, load_ms)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if source == "cluster":
            write_cluster(folder, ranks, seed=seed)
        else:
            write_job(folder, ranks, seed=seed, exports=True, sqlite=source == "sqlite")
        if source == "csv":
            remove(folder, f"{EXPORTS}/*.json")
        run = read_run(folder)
    assert run.notices == ()
    for device, timeline in zip(run.devices, ranks, strict=True):
        found = model_steps(device)
        for name in ("duration_ms", "wait_ms", "compute_ms", "communication_ms"):
            assert found[name].tolist() == pytest.approx(getattr(timeline, name), abs=1e-3)
        assert found["gap_ms"].tolist() == pytest.approx([0, *timeline.gap_ms[1:]], abs=1e-3)


@pytest.fixture(scope="module", params=["sqlite", "json", "csv", "cluster", "imported"])
def profile(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param in ("cluster", "imported"):
        write_cluster(folder, timelines(), mode="pipeline", stages=2)
        remove(folder, "sqlite" if request.param == "cluster" else "PROF_*")
        return folder
    is_parsed = request.param == "sqlite"
    write_job(folder, timelines(ranks=1), sqlite=is_parsed, exports=not is_parsed)
    if not is_parsed:
        remove(folder, f"{EXPORTS}/*.{'csv' if request.param == 'json' else 'json'}")
    return folder


def answer_everything(folder):
    collection = queries.open_collection(folder)
    for data_type, request in [(1, (0, 2)), (3, (0,)), (4, (-1, -1, -1)), (5, (0, 2, -1))]:
        try:
            queries.answer(collection, data_type, queries.Request(*request))
        except queries.QueryError as error:
            assert str(error)
    return queries.job_table(collection)


@seeded
@given(data=st.data())
def test_damage_gives_sound_tables_or_a_clear_error(profile, data):
    path = data.draw(st.sampled_from(sorted(p for p in profile.rglob("*") if p.is_file())))
    whole = path.read_bytes()
    # SQLite pages are mostly zeros, where damage would go unnoticed.
    at = data.draw(st.sampled_from([at for at, byte in enumerate(whole) if byte]))
    patch = data.draw(st.none() | st.binary(min_size=1, max_size=8))
    path.write_bytes(whole[:at] if patch is None else whole[:at] + patch + whole[at + len(patch) :])
    try:
        for device in read_run(profile).devices:
            if device.iterations is not None:
                assert (device.iterations["duration_ms"] >= 0).all()
        assert answer_everything(profile)
    except ProfileError as error:
        assert str(profile) not in str(error)
    finally:
        path.write_bytes(whole)


@seeded
@given(data=st.data())
def test_a_cut_file_that_loses_rows_is_named(profile, data):
    def row_counts(run):
        tables = [t for d in run.devices for t in (d.iterations, d.fetches, d.batches)]
        return [len(table) for table in tables if table is not None]

    path = data.draw(st.sampled_from(sorted(profile.rglob("*_*.[dcj][bs]*"))))
    whole = path.read_bytes()
    at = data.draw(st.integers(1, len(whole) - 1))
    # Nothing tells a CSV file that lost whole lines from a shorter one.
    end = whole.index(b"\n", at - 1) + 1 if path.suffix == ".csv" else len(whole)
    try:
        path.write_bytes(whole[:end])
        expected = row_counts(read_run(profile))
        path.write_bytes(whole[:at])
        run = read_run(profile)
        assert row_counts(run) == expected or path.name in " ".join(run.notices)
    except ProfileError as error:
        assert path.name in str(error)
    finally:
        path.write_bytes(whole)
