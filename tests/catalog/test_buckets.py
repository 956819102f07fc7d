import json
import re
import shutil
import socket
import sys
import uuid
from unittest.mock import Mock

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from profiling import ProfileError, find_runs, open_run, summarize
from profiling.catalog import Catalog, buckets
from profiling.demo import msprof
from profiling.demo.kineto import Capture, write_traces
from profiling.demo.recording import write_recording
from tests.apps import opened, shown
from tests.catalog.object_store import forget_clients, pointed_at, running_s3, upload
from tests.catalog.profiles import timelines, write_run
from tests.readers.test_nsys import write_export

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def s3():
    with running_s3() as client:
        yield client


@pytest.fixture
def bucket(s3):
    name = f"team-{uuid.uuid4().hex[:8]}"
    s3.create_bucket(Bucket=name)
    return name


@pytest.fixture
def fetched(monkeypatch):
    """How many bytes were asked for, by file name."""
    sizes, read_range = {}, buckets.RemoteFile.read_range

    def counting(file, start, end):
        content = read_range(file, start, end)
        sizes[file.name] = sizes.get(file.name, 0) + len(content)
        return content

    monkeypatch.setattr(buckets.RemoteFile, "read_range", counting)
    return sizes


def names(sources):
    return [source.name for source in sources]


def test_every_format_gives_the_summary_that_it_gives_on_disk(s3, bucket, tmp_path):
    write_run(tmp_path / "mindspore", ranks=2)
    msprof.write_job(tmp_path / "team/ascend", timelines(2))
    write_traces(tmp_path / "team/训练 é+1 [a]*", timelines(2), Capture(compressed=True))
    write_recording(tmp_path / "recorded", timelines(2))
    (tmp_path / "recorded/run.json").write_text('{"owner": "Ana"}')
    url = upload(s3, tmp_path, f"s3://{bucket}/runs")

    assert names(find_runs(url)) == names(find_runs(tmp_path))
    for remote, local in zip(find_runs(f"{url}/"), find_runs(tmp_path), strict=True):
        assert summarize(open_run(remote)) == summarize(open_run(local))
        assert remote.location == f"{url}/{local.name}"
    by_file = open_run(f"{url}/mindspore/profiler/minddata_aicpu_1.txt")
    assert summarize(by_file) == summarize(open_run(tmp_path / "mindspore"))
    assert open_run(find_runs(f"{url}/recorded")[0].path).notes.owner == "Ana"


def test_the_commands_take_a_bucket(cli, s3, bucket, tmp_path):
    write_run(tmp_path / "runs/a")
    write_run(tmp_path / "runs/b", seed=1)
    msprof.write_job(tmp_path / "runs/ascend", timelines(2))
    shutil.make_archive(tmp_path / "runs/packed", "zip", tmp_path / "runs/a")
    url = upload(s3, tmp_path / "runs", f"s3://{bucket}")
    for command in (
        "summary {0}/a --json",
        "summary {0}/packed.zip --json",
        "compare {0}/a {0}/b",
        "check {0}/a --max-wait 5",
        "whatif {0}/a --workers 8",
        "query --dir {0}/ascend",
    ):
        local = cli(*command.format(tmp_path / "runs").split())
        assert local[1] and cli(*command.format(url).split())[:2] == local[:2], command
    assert cli("index", url)[1].startswith("Indexed 3 runs")
    assert cli("report", url, "--output", tmp_path / "review.md")[0] == 0
    assert "ascend" in (tmp_path / "review.md").read_text()


@pytest.mark.parametrize(("page", "said"), [("overview", "for data"), ("review", "first input")])
def test_the_dashboard_takes_a_bucket(s3, bucket, tmp_path, cache, page, said):
    url = upload(s3, write_run(tmp_path, steps=60), f"s3://{bucket}/runs/resnet/first")
    text = shown(opened(url.removesuffix("/resnet/first"), page))
    assert said in text and str(cache) not in text


def test_only_needed_files_are_fetched_and_not_again(cli, s3, bucket, tmp_path, fetched):
    write_run(tmp_path / "a", ranks=2)
    (tmp_path / "a/model.ckpt").write_bytes(bytes(10_000))
    (trace,) = write_traces(tmp_path / "b", timelines(), Capture(size_bytes=3_000_000))
    url = upload(s3, tmp_path, f"s3://{bucket}/runs")

    source = find_runs(url)[0]
    assert list(fetched) == [trace.name] and fetched.pop(trace.name) < 1_000_000
    code, _, errors = cli("summary", source.location)
    assert code == 0 and "Fetching 6 files" in errors
    assert set(fetched) == {file.name for file in (tmp_path / "a/profiler").iterdir()}

    fetched.clear()
    open_run(find_runs(url)[0], fetch_label="so that it is read anew")
    assert fetched == {}

    # At the same size, and most likely within the same second.
    changed = tmp_path / "a/profiler/device_queue_profiling_0.txt"
    content = changed.read_bytes().replace(b"1 4 ", b"1 5 ")
    s3.put_object(Bucket=bucket, Key=f"runs/a/profiler/{changed.name}", Body=content)
    assert open_run(f"{url}/a").devices[0].batches["capacity"].max() == 5
    assert list(fetched) == [changed.name]


def test_a_server_follows_its_root_and_stays_within_it(s3, bucket, tmp_path, cache):
    write_run(tmp_path / "runs/start-001")
    write_run(tmp_path / "runs-private/secret")
    (tmp_path / "runs/run.json").write_text('{"owner": "Ana"}')
    url = upload(s3, tmp_path, f"s3://{bucket}")
    for key in ("runs/../../../out/minddata_aicpu_0.txt", "runs//x", "runs/empty/"):
        s3.put_object(Bucket=bucket, Key=key, Body=b"")
    open_run(f"{url}/runs-private/secret")

    catalog = Catalog([f"{url}/runs"], confined=True)
    (source,) = catalog.sources()
    assert catalog.load(source).notes.owner == "Ana"
    assert catalog.source("../runs-private/secret") is None and catalog.folders == ()
    upload(s3, write_run(tmp_path / "runs/start-001", ranks=2), f"{url}/runs/start-001")
    shares = []
    run = catalog.load(catalog.refreshed(source), follow=True, on_progress=shares.append)
    assert len(run.devices) == 2
    assert Catalog([f"{url}/runs/start-001"], confined=True).sources()[0].notes_files == ()
    assert open_run(f"{url}/runs/start-001").notes.owner == "Ana"
    with pytest.raises(ProfileError, match=r"without '\.\.'"):
        Catalog([f"{url}/runs/../runs-private"])


def test_what_is_missing_or_forbidden_is_named(cli, s3, bucket, tmp_path):
    url = upload(s3, write_run(tmp_path), f"s3://{bucket}/run")
    for absent in ("s3://no-such-bucket", "s3://no-such-bucket/run", f"{url}-2"):
        for command in ("summary", "index", "serve"):
            code, _, errors = cli(command, absent)
            assert code == 2 and f"{absent}: cannot be opened (no such bucket or path" in errors

    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:GetObject"}
    policy = {"Statement": [denial | {"Resource": f"arn:aws:s3:::{bucket}/run/*"}]}
    s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    code, _, errors = cli("summary", url)
    assert code == 2 and f"{url}/profiler/" in errors and "permission denied" in errors
    s3.delete_bucket_policy(Bucket=bucket)
    assert cli("summary", url)[0] == 0


def test_one_forbidden_rank_hides_no_other_and_is_not_forgotten(s3, bucket, tmp_path):
    for rank in range(2):
        write_export(tmp_path / f"report{rank}.sqlite", rank=rank)
    write_run(tmp_path / "mindspore", ranks=2)
    url = upload(s3, tmp_path, f"s3://{bucket}")
    denied = [f"arn:aws:s3:::{bucket}/{key}" for key in ("report1.sqlite", "mindspore/*_1.*")]
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:GetObject", "Resource": denied}
    s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Statement": [denial]}))
    for run in map(open_run, find_runs(url)):
        assert [device.id for device in run.devices] == [0]
        assert "permission denied" in run.notices[0] and run.notices[-1].code == "rank_unreadable"
    s3.delete_bucket_policy(Bucket=bucket)
    assert [len(open_run(source).devices) for source in find_runs(url)] == [2, 2]


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (OSError("Forbidden: b/team/o\nme@a.test lacks storage.objects.list"), "permission denied"),
        (type("HttpResponseError", (Exception,), {"status_code": 403})(), "permission denied"),
        (OSError("Cannot reach https://a.test/b?sig=HUSH"), "cannot be read (Cannot reach …)"),
    ],
)
def test_each_clients_refusal_is_understood(cli, monkeypatch, error, said):
    monkeypatch.setattr(buckets, "_store", Mock(return_value=Mock(**{"info.side_effect": error})))
    code, _, errors = cli("summary", "gs://team/run")
    assert code == 2 and said in errors


@pytest.mark.parametrize("url", ["az://team/run?sv=1&sig=HUSH", "s3://me:HU/SH@team/run"])
def test_an_address_with_a_credential_is_refused_and_not_repeated(cli, monkeypatch, url):
    monkeypatch.setattr(buckets, "_store", None)
    code, _, errors = cli("summary", url)
    assert code == 2 and "holds a query or a password" in errors and "HU" not in errors


def test_a_store_that_never_answers_is_given_up(cli, monkeypatch):
    monkeypatch.setattr(buckets, "_FIRST_ANSWER_S", 0.5)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pointed_at(f"http://127.0.0.1:{silent.getsockname()[1]}"),
    ):
        buckets._store("s3", None)  # now, so that no later request can find other settings
        code, _, errors = cli("summary", "s3://team/run")
    assert code == 2 and "s3://team/run: the store gave no answer" in errors


@pytest.mark.parametrize(("scheme", "package"), buckets._PACKAGES.items())
def test_a_missing_package_is_named(cli, monkeypatch, scheme, package):
    forget_clients(monkeypatch)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    code, _, errors = cli("summary", f"{scheme}://team/run")
    assert code == 2 and f"pip install {package}" in errors


def test_other_addresses_are_refused(cli):
    code, _, errors = cli("summary", "ftp://127.0.0.1/run")
    assert code == 2 and "s3://, gs:// or az://" in errors


@pytest.mark.parametrize(
    ("url", "client"),
    [
        ("gs://team/run", ("gs", None)),
        ("az://team/run", ("az", None)),
        ("abfs://team@lab.dfs.core.windows.net/run", ("az", "lab")),
        ("abfss://team@lab.dfs.core.windows.net/run", ("az", "lab")),
    ],
)
def test_the_other_stores_go_through_fsspec(tmp_path, monkeypatch, url, client):
    class InMemory(MemoryFileSystem):
        store, pseudo_dirs, cachable = {}, [""], False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(re.sub(r"\A\w+://|@[^/]*", "", path))

    store = InMemory()
    for file in write_run(tmp_path / "run", ranks=2).glob("*/*"):
        store.pipe(f"/team/run/profiler/{file.name}", file.read_bytes())
    forget_clients(monkeypatch)
    monkeypatch.setattr(
        fsspec,
        "filesystem",
        lambda scheme, account_name=None, **_: {client: store}[scheme, account_name],
    )
    assert summarize(open_run(url)) == summarize(open_run(tmp_path / "run"))


def test_a_cache_that_cannot_be_written_does_not_stop_a_bucket(s3, bucket, tmp_path, cache):
    cache.write_text("a file in the folder's place")
    assert len(open_run(upload(s3, write_run(tmp_path), f"s3://{bucket}/run")).devices) == 1
