import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import numpy as np
import pytest

from profiling.errors import ProfileError
from profiling.readers.sqlite import open_database, sqlite_uri
from profiling.readers.tree import File
from tests.readers.msprof.jobs import execute, listing

EPOCH_NS = 1_741_000_000_123_456_789


def numbers(path, *listed):
    with open_database(File.at(path), [File.at(other) for other in listed]) as database:
        return database.numbers("steps", ["start"], ["absent"])


@pytest.mark.parametrize("folder_name", ["plain", "a b?mode=rw#c%20&d", "训练"])
def test_reads_in_any_case_with_all_digits_and_leaves_no_trace(tmp_path, folder_name):
    path = tmp_path / folder_name / "a.db"
    path.parent.mkdir()
    execute(
        path,
        f"PRAGMA journal_mode=WAL; CREATE TABLE STEPS(Start); INSERT INTO STEPS VALUES({EPOCH_NS})",
    )
    before = listing(tmp_path)

    found = numbers(path)

    assert {name: values.tolist() for name, values in found.items()} == {"start": [EPOCH_NS]}
    assert listing(tmp_path) == before


def test_rows_still_in_the_log_are_read_only_if_it_is_listed(tmp_path):
    path, log = tmp_path / "a.db", tmp_path / "a.db-wal"
    execute(path, "PRAGMA journal_mode=WAL; CREATE TABLE steps(start); INSERT INTO steps VALUES(1)")
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("INSERT INTO steps VALUES(2)")
        before = listing(tmp_path)

        assert numbers(path, log)["start"].tolist() == [1, 2]
        assert numbers(path)["start"].tolist() == [1]
        assert listing(tmp_path) == before


def test_a_log_that_cannot_be_copied_makes_the_database_incomplete(tmp_path):
    path = tmp_path / "a.db"
    execute(path, "CREATE TABLE steps(start)")
    vanished = File(tmp_path / "a.db-wal", size=4096, mtime_ns=0)
    with (
        pytest.raises(ProfileError, match=r"a\.db: incomplete"),
        open_database(File.at(path), [vanished]),
    ):
        pass


def test_null_is_nan_and_a_missing_table_is_none(tmp_path):
    path = tmp_path / "a.db"
    execute(path, "CREATE TABLE other(start); CREATE VIEW steps AS SELECT * FROM other")
    assert numbers(path) is None
    execute(path, "DROP VIEW steps; CREATE TABLE steps(start); INSERT INTO steps VALUES(3),(NULL)")
    np.testing.assert_equal(numbers(path)["start"], [3, np.nan])


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("CREATE TABLE steps(other)", "has no column start"),
        ("CREATE TABLE steps(start); INSERT INTO steps VALUES(1),('soon')", "no number"),
        ("CREATE TABLE steps(start); INSERT INTO steps VALUES(x'00ff')", "no number"),
        ("CREATE TABLE steps(start); INSERT INTO steps VALUES(1e999)", "out of range"),
    ],
)
def test_unusable_tables_name_the_file_and_the_cause(tmp_path, script, cause):
    execute(tmp_path / "a.db", script)
    with pytest.raises(ProfileError, match=rf"^a\.db: .*{cause}"):
        numbers(tmp_path / "a.db")


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"text" * 99, "not a readable")])
def test_other_files_name_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "a.db").write_bytes(content)
    with pytest.raises(ProfileError, match=rf"^a\.db: .*{cause}"):
        numbers(tmp_path / "a.db")


def logged(path, *scripts):
    """The files of a writer that has committed each script and is then killed."""
    log = path.with_name(f"{path.name}-wal")
    execute(path, "PRAGMA journal_mode=WAL; CREATE TABLE steps(start); INSERT INTO steps VALUES(1)")
    with closing(sqlite3.connect(path)) as writer:
        for script in scripts:
            writer.executescript(script)
        contents = {file: file.read_bytes() for file in (path, log)}
    for file, content in contents.items():
        file.write_bytes(content)
    return log


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda log: log[:-100], [1, 2]),
        (lambda log: log[:-100] + b"junk" + log[-96:], [1, 2]),
        (lambda log: b"junk" + log[4:], [1]),
    ],
    ids=["cut", "frame", "header"],
)
def test_a_log_that_ends_early_is_named_as_incomplete(tmp_path, damage, left):
    path, notices = tmp_path / "a.db", []
    log = logged(path, "INSERT INTO steps VALUES(2)", "INSERT INTO steps VALUES(3)")
    log.write_bytes(damage(log.read_bytes()))
    with open_database(File.at(path), [File.at(log)], notices) as database:
        assert database.values("steps", ["start"]) == {"start": left}
    assert [notice.startswith("a.db: incomplete") for notice in notices] == [True]
    with pytest.raises(ProfileError, match=r"a\.db: incomplete"):
        numbers(path, log)


def test_old_frames_in_a_reused_log_are_no_damage(tmp_path):
    insert = "INSERT INTO steps VALUES(2);"
    log = logged(tmp_path / "a.db", insert * 3, "PRAGMA wal_checkpoint", insert)
    assert numbers(tmp_path / "a.db", log)["start"].tolist() == [1, 2, 2, 2, 2]


def test_a_half_written_database_is_named_as_incomplete(tmp_path):
    path, journal = tmp_path / "a.db", tmp_path / "a.db-journal"
    execute(path, "CREATE TABLE steps(start); INSERT INTO steps VALUES(1)")
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("PRAGMA journal_mode=PERSIST; PRAGMA cache_size=1")
        writer.executemany("INSERT INTO steps VALUES(?)", [(EPOCH_NS,)] * 20_000)
        with pytest.raises(ProfileError, match=r"a\.db: incomplete.*-journal"):
            numbers(path, journal)
        writer.commit()
        assert len(numbers(path, journal)["start"]) == 20_001


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (r"\\server\share\run #1\a.db", "file:////server/share/run%20%231/a.db"),
        (r"\\?\UNC\server\share\a.db", "file:////server/share/a.db"),
        (r"C:\runs\50%\a.db", "file:///C:/runs/50%25/a.db"),
        (r"\\?\C:\runs\a.db", "file:///C:/runs/a.db"),
    ],
)
def test_a_windows_path_puts_no_host_into_the_uri(path, uri):
    assert sqlite_uri(PureWindowsPath(path)) == uri


def test_a_path_that_begins_like_a_network_share_opens(tmp_path):
    execute(tmp_path / "a.db", "CREATE TABLE t (x)")
    with open_database(File.at(type(tmp_path)(f"/{tmp_path}/a.db"))) as database:
        assert database.tables() == ["t"]


@pytest.mark.parametrize(("later", "value"), [("0.1 + 0.2", 0.1 + 0.2), ("'7'", 7), ("2", 2)])
def test_a_column_that_begins_with_an_integer_keeps_every_later_value(tmp_path, later, value):
    execute(tmp_path / "a.db", f"CREATE TABLE t (x); INSERT INTO t VALUES (1), ({later})")
    with open_database(File.at(tmp_path / "a.db")) as database:
        assert database.numbers("t", ["x"])["x"].tolist() == [1, value]
