import gzip
import io
import re

import pytest

from profiling import ProfileError, find_runs, open_run
from profiling.catalog import Catalog, unpack_upload
from tests.catalog.profiles import write_run


def test_several_runs_are_listed(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "team/b")
    with pytest.raises(ProfileError, match=r"holds 2 runs.*\n  a\n  team/b"):
        open_run(tmp_path)
    assert open_run(find_runs(tmp_path)[1]).name == "team/b"


def test_a_run_with_another_inside_it_is_listed_with_a_path_that_opens_it(tmp_path):
    write_run(write_run(tmp_path / "a") / "old")
    with pytest.raises(ProfileError) as raised:
        open_run(tmp_path / "a")
    (file,) = re.findall(r"such as (\S+)\)", str(raised.value))
    assert open_run(tmp_path / "a" / file).name == "a"


def test_a_missing_folder_says_what_was_looked_for(tmp_path):
    with pytest.raises(ProfileError, match=r"gone: cannot be opened.*Looked for MindSpore"):
        open_run(tmp_path / "gone")


def test_an_empty_path_is_not_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_run(tmp_path))
    with pytest.raises(ProfileError, match="The path is empty"):
        Catalog([""])


def test_an_empty_folder_says_what_was_looked_for(tmp_path):
    assert find_runs(tmp_path) == []
    with pytest.raises(ProfileError, match=r"no profile.*MindSpore.*PROF_"):
        open_run(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("trace.json", b"", "is empty"),
        ("job.zip", b"", "is empty"),
        ("job.tar.gz", b"", "is empty"),
        ("notes.txt", b"", "is empty"),
        ("notes.txt", b"some words", "no profile was found"),
        ("job.7z", b"7z\xbc\xaf\x27\x1c", "only .zip, .tar and .tar.gz"),
        ("job.zip", b"PK\x03\x04" + bytes(40), "cut off"),
        ("job.tar.gz", gzip.compress(bytes(10_240))[:20], "cut off"),
    ],
)
def test_a_file_that_holds_no_run_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    for attempt in (
        lambda: open_run(tmp_path / name),
        lambda: (catalog := Catalog([tmp_path / name])).load(catalog.sources()[0]),
        lambda: unpack_upload(name, io.BytesIO(content)),
    ):
        with pytest.raises(ProfileError, match=f"{name}.*{cause}"):
            attempt()
