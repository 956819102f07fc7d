import gc
import gzip
import io
import os
import shutil
import signal
import stat
import tarfile
import tempfile
import zipfile
from types import SimpleNamespace

import pytest

from profiling import ProfileError, find_runs, limits, open_run
from profiling.catalog import Catalog, Unpacked, archives, unpack, unpack_upload
from profiling.catalog import cache as disk
from profiling.catalog.demo_folder import demo_folder
from tests.catalog.profiles import assert_same_devices, write_run

both_kinds = pytest.mark.parametrize("name", ["job.zip", "job.tar.gz"])


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.exists() and not path.is_dir())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def tar_link(name, kind, target):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, str(target)
    return info


@both_kinds
@pytest.mark.parametrize(("prefix", "run_name"), [("", "job"), ("训练 数据/", "训练 数据")])
def test_an_archive_gives_the_folders_result(tmp_path, name, prefix, run_name):
    folder = write_run(tmp_path / "run", ranks=2)
    members = {prefix + path: content for path, content in files_in(folder).items()}
    run = open_run(pack(tmp_path / name, members))
    assert run.name == run_name
    assert_same_devices(run.devices, open_run(folder).devices)


def test_a_zip_made_on_windows_or_macos_opens(tmp_path):
    members = files_in(write_run(tmp_path / "run"))
    windows = {"XX\\" + name.replace("/", "\\"): content for name, content in members.items()}
    archive = pack(tmp_path / "job.zip", windows | {"__MACOSX/XX/._profiler": b"\0"})
    archive.write_bytes(archive.read_bytes().replace(b"XX\\p", "é\\p".encode()))
    assert [source.name for source in find_runs(archive)] == ["é"]


def test_an_archive_named_like_a_piece_of_a_run_keeps_a_readable_name(tmp_path):
    archive = pack(tmp_path / "profiler.zip", files_in(write_run(tmp_path / "run") / "profiler"))
    assert open_run(archive).name == "(profiler)"


@both_kinds
@pytest.mark.parametrize("member", ["../out", "a/../../out", "..\\out", "{here}/out", "C:/out"])
def test_a_member_cannot_land_outside(tmp_path, cache, name, member):
    archive = pack(tmp_path / name, {"fine": b"1", member.format(here=tmp_path): b"2"})
    with pytest.raises(ProfileError, match=rf"^{name}: refused.*outside its folder"):
        unpack(archive)
    assert list(tmp_path.iterdir()) == [archive]
    assert list(cache.glob("archives/*")) == []


def test_links_and_devices_in_a_tar_lead_nowhere(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    with tarfile.open(tmp_path / "job.tgz", "w:gz") as archive:
        archive.addfile(tar_link("door", tarfile.SYMTYPE, outside))
        archive.addfile(tar_link("pipe", tarfile.FIFOTYPE, ""))
        archive.addfile(tarfile.TarInfo("door/file"))
        archive.addfile(tar_link("twin", tarfile.LNKTYPE, "door/file"))
    assert files_in(unpack(tmp_path / "job.tgz")) == {"door/file": b"", "twin": b""}
    assert list(outside.iterdir()) == []


def test_a_rank_that_was_packed_as_a_link_is_named_and_not_followed(tmp_path):
    name = "profiler/minddata_aicpu_1.txt"
    (write_run(tmp_path / "run") / name).symlink_to(write_run(tmp_path / "other", ranks=2) / name)
    run = open_run(shutil.make_archive(tmp_path / "job", "gztar", tmp_path / "run"))
    assert [device.id for device in run.devices] == [0]
    assert run.notices[0].startswith(f"{name}: skipped")
    assert run.notices[-1].code == "rank_unreadable"
    assert "tar -h" in run.notices[0]


def test_archives_that_open_no_one_run_say_what_to_do(tmp_path):
    write_run(tmp_path / "runs/a")
    write_run(tmp_path / "runs/b")
    (tmp_path / "packed").mkdir()
    archive = pack(tmp_path / "packed/runs.zip", files_in(tmp_path / "runs"))
    with pytest.raises(ProfileError, match=r"runs\.zip: an archive opens only if you name it"):
        open_run(archive.parent)
    with pytest.raises(ProfileError, match=r"holds 2 runs\. Unpack it"):
        open_run(archive)
    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(ProfileError, match="cut off"):
        open_run(archive)


def test_a_hard_link_to_a_file_outside_is_refused(tmp_path):
    (tmp_path / "private").write_text("private")
    with tarfile.open(tmp_path / "job.tgz", "w:gz") as archive:
        archive.addfile(tar_link("twin", tarfile.LNKTYPE, tmp_path / "private"))
    with pytest.raises(ProfileError, match="outside its folder"):
        unpack(tmp_path / "job.tgz")


def test_a_link_in_a_zip_is_left_out(tmp_path):
    link = zipfile.ZipInfo("door")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert files_in(unpack(pack(tmp_path / "job.zip", {link: str(tmp_path), "a": b""}))) == {
        "a": b""
    }


@both_kinds
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a": bytes(600), "b": bytes(600)}, "unpacks to more than the limit"),
        (dict.fromkeys("abcd", b""), "more than the limit of 3 members"),
        ({"d/" * 70 + "a": b""}, "deeper than the limit of 64 folders"),
        ({"a": b"", "a/b": b""}, "a file and a folder of one name"),
    ],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, cache, monkeypatch, name, members, message):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 3)
    with pytest.raises(ProfileError, match=message):
        unpack(pack(tmp_path / name, members))
    assert list(cache.glob("archives/*")) == []


@pytest.mark.parametrize(
    ("kind", "message"),
    [(tarfile.REGTYPE, "limit of 64 GiB"), (tarfile.GNUTYPE_LONGNAME, "header over the limit")],
)
def test_a_huge_tar_member_or_header_is_refused_unread(tmp_path, kind, message):
    info = tarfile.TarInfo("huge")
    info.size, info.type = 2**40, kind
    (tmp_path / "job.tgz").write_bytes(gzip.compress(info.tobuf(tarfile.GNU_FORMAT)))
    with pytest.raises(ProfileError, match=message):
        unpack(tmp_path / "job.tgz")


@both_kinds
def test_damage_gives_a_message_or_the_right_files(tmp_path, name):
    members = files_in(write_run(tmp_path / "run"))
    whole = pack(tmp_path / name, members).read_bytes()
    refused = 0
    for at in range(0, len(whole), len(whole) // 40):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            try:
                upload = Unpacked(name, io.BytesIO(damaged))
            except ProfileError as error:
                assert str(error).startswith(f"{name}: ")
                refused += 1
            else:
                assert files_in(upload.path) == members
    assert refused > 60


def test_an_archive_is_unpacked_once_and_again_when_it_changes(tmp_path):
    archive = pack(tmp_path / "job.zip", {"a": b"1"})
    first = (unpack(archive) / "a").stat().st_ctime_ns
    assert (unpack(archive) / "a").stat().st_ctime_ns == first
    assert files_in(unpack(pack(archive, {"b": b"22"}))) == {"b": b"22"}


def test_without_a_cache_a_temporary_folder_serves(tmp_path, cache, temporary):
    cache.write_text("a file in the folder's place")
    archive = pack(tmp_path / "job.zip", files_in(write_run(tmp_path / "run")))
    assert unpack(archive).is_relative_to(temporary)
    assert len(open_run(archive).devices) == 1


def test_unpacked_archives_count_in_the_bound_but_one_in_use_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("STALLSCOPE_CACHE_MB", "1")
    old = unpack(pack(tmp_path / "old.zip", {"a": bytes(700_000)}))
    new = unpack(pack(tmp_path / "new.zip", {"a": bytes(2_000_000)}))
    assert old.exists() and new.exists()
    monkeypatch.setattr(disk, "_IN_USE_S", 0)
    disk.write_result("0" * 32, {"text": "x" * 200_000})
    assert not old.exists() and not new.exists()


def test_a_served_archive_survives_a_cleared_cache(tmp_path, cache):
    catalog = Catalog([pack(tmp_path / "job.zip", files_in(write_run(tmp_path / "run")))])
    shutil.rmtree(cache)
    (source,) = catalog.sources(refresh=True)
    assert len(catalog.load(source).devices) == 1


def test_uploads_are_private_and_end_with_their_object(tmp_path, temporary):
    def upload(steps):
        members = files_in(write_run(tmp_path / "run", steps=steps))
        content = io.BytesIO(pack(tmp_path / "job.zip", members).read_bytes())
        return unpack_upload("../../job.zip", content)

    def steps_in(uploaded):
        catalog = Catalog([uploaded.path], confined=True)
        return len(catalog.load(catalog.source("job")).devices[0].fetches)

    mine, yours = upload(10), upload(12)
    assert (steps_in(mine), steps_in(yours)) == (10, 12)
    assert stat.S_IMODE(mine.path.parent.stat().st_mode) == 0o700
    del mine
    gc.collect()
    assert list(temporary.iterdir()) == [yours.path.parent]


def test_a_single_uploaded_file_opens(tmp_path):
    trace = write_run(tmp_path) / "profiler/device_queue_profiling_0.txt"
    upload = unpack_upload(trace.name, io.BytesIO(trace.read_bytes()))
    assert len(open_run(upload.path).devices[0].batches) == 20


def test_a_plain_tar_opens_and_other_archives_are_named_as_such(tmp_path):
    folder = write_run(tmp_path / "run")
    archive = shutil.make_archive(tmp_path / "job", "tar", folder)
    assert_same_devices(open_run(archive).devices, open_run(folder).devices)
    (folder / "other.tar.xz").write_bytes(b"")
    with pytest.raises(ProfileError, match="Unpack it first"):
        open_run(folder / "other.tar.xz")


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_damaged_copy_in_the_cache_is_unpacked_again(tmp_path, damage):
    files = files_in(write_run(tmp_path / "run"))
    archive = pack(tmp_path / "job.zip", files)
    damage(unpack(archive) / "profiler/minddata_aicpu_0.txt")
    assert files_in(unpack(archive)) == files


def test_a_member_larger_than_the_free_space_is_not_begun(tmp_path, monkeypatch):
    archive = pack(tmp_path / "job.zip", {"large": bytes(2**22)})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**21))
    with pytest.raises(ProfileError, match="No space left"):
        unpack(archive)


def test_the_demo_is_mended_and_spares_a_folder_of_the_users(cache, monkeypatch):
    monkeypatch.setattr("profiling.catalog.demo_folder.write_demo_runs", write_run)
    (cache / "demo").mkdir(parents=True)
    (cache / "demo/mine.txt").write_text("mine")
    shutil.rmtree(demo_folder() / "profiler")
    assert len(find_runs(demo_folder())) == 1
    assert (cache / "demo/mine.txt").exists()


@both_kinds
def test_padding_is_refused_before_anything_is_written(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "COMPRESSION_CHECKED_FROM_BYTES", 2**20)
    monkeypatch.setattr(archives, "_write", lambda *_: pytest.fail("a member was written"))
    with pytest.raises(ProfileError, match="limit of 250 times its size"):
        unpack(pack(tmp_path / name, {"first": b"1", "padding": bytes(2**23)}))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_unpacking_leaves_nothing(tmp_path, cache, monkeypatch, stop):
    write = archives._write

    def interrupted(*arguments):
        write(*arguments)
        signal.raise_signal(stop)

    monkeypatch.setattr(archives, "_write", interrupted)
    # A test runner in the background may have been told to ignore Ctrl+C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            unpack(pack(tmp_path / "job.zip", {"a": b"1", "b": b"2"}))
    finally:
        signal.signal(signal.SIGINT, before)
    assert list(cache.glob("archives/*")) == []


def test_a_zips_list_of_members_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MAX_ZIP_LISTING_BYTES", 2**20)
    members = {f"{number}{'x' * 60_000}": b"" for number in range(20)}
    with pytest.raises(ProfileError, match="header over the limit of 1 MiB"):
        unpack(pack(tmp_path / "job.zip", members))
