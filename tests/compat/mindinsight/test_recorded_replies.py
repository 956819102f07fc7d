"""Against replies recorded from MindInsight 1.2 (generation 1) and 2.3.1 (generation 2)."""

import json
from pathlib import PurePosixPath

import pytest

pytestmark = pytest.mark.slow  # they ask real servers

# MindInsight rounds nanosecond stamps to a 256 ns grid before subtracting.
GRID_MS = 0.0003


@pytest.fixture
def expected(samples):
    return samples / "mindspore" / "expected"


def write(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def ask_as_recorded(api, key, train_id, **arguments):
    generation = 1 if key.endswith("_v1") else 2
    return api.ask(key.removesuffix("_v1"), train_id, generation=generation, **arguments)


def assert_same(body, recorded, *, on_grid):
    if on_grid and body.get("size") and "get_next" in body["info"]:
        assert body["size"] == recorded["size"]
        assert body["info"]["get_next"] == pytest.approx(recorded["info"]["get_next"], abs=GRID_MS)
        ours, theirs = (each["summary"]["time_summary"]["avg_cost"] for each in (body, recorded))
        assert isinstance(ours, str)
        assert float(ours) == pytest.approx(float(theirs), abs=GRID_MS)
    else:  # as text, so that 4 does not pass for 4.0
        assert json.dumps(body, sort_keys=True) == json.dumps(recorded, sort_keys=True)


def test_every_sample(api, base, expected):
    recordings = [json.loads(path.read_text()) for path in expected.glob("[!_]*.json")]
    assert len(recordings) > 20
    for recording in recordings:
        folder = PurePosixPath(recording["folder"])
        source = expected.parent / folder
        files = {path.name: path.read_bytes() for path in source.iterdir() if path.is_file()}
        write(base / folder, files)
        where = {"train_id": f"./{folder.parent}", "profile": folder.name}
        on_grid = any(source.glob("minddata_getnext_*"))
        for rank, replies in recording["ranks"].items():
            for key, recorded in replies.items():
                status, body = ask_as_recorded(api, key, device_id=rank, **where)
                assert status == 200
                assert_same(body, recorded, on_grid=on_grid)
        listed = {"device_list": sorted(recording["ranks"]), "profiler_mode": ""}
        assert api.ask("devices", **where) == (200, listed)


def test_edge_cases(api, base, expected):
    faulty = set()
    for name, case in json.loads((expected / "_edge_cases.json").read_text())["cases"].items():
        files = case.pop("files")
        write(base / name / "profiler", files)
        for key, recorded in case.items():
            status, body = ask_as_recorded(api, key, name)
            assert status == 200
            if recorded["status"] == 500 or (body and not recorded["body"]):
                faulty.add(name)
            else:
                assert_same(body, recorded["body"], on_grid="minddata_aicpu_0.txt" not in files)
    # test_routes.py says what these give instead.
    assert faulty == {
        "get_next_empty_file",
        "get_next_trailing_blank_line",
        "get_next_cut_last_line",
        "trace_cut_last_line",
        "trace_not_a_number",
    }


@pytest.mark.parametrize(("generation", "version"), [(1, "1.2"), (2, "2.3.1")])
def test_arguments_and_errors(api, base, expected, generation, version):
    recording = json.loads((expected / "_requests.json").read_text())
    write(base / "no_files" / "profiler", {})
    write(base / "dev" / "profiler", recording["dev_files"])
    for name, batches in (("a b", 1), ("a%20b", 2)):
        rows = "".join(f"1 16 {batch + 1} 16 10\n" for batch in range(batches))
        write(base / name / "profiler", {"dataset_iterator_profiling_0.txt": rows})

    for request, replies in recording["requests"].items():
        method, path = request.split()
        recorded = replies["2.3.1" if "/devices" in path else version]
        body = json.loads(json.dumps(recorded["body"]).replace("<base>/", ""))
        reply = api.request(path, method=method, generation=generation)
        assert reply == (recorded["status"], body), request
