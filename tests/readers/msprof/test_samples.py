"""Against msprof's own answers, and the facts that were planted in the samples."""

import json
import re

import pandas as pd
import pytest

from profiling.analysis.slowest import top_rows
from profiling.compat.msprof import open_collection
from profiling.compat.msprof.cluster_queries import advise
from profiling.compat.msprof.collection import Cluster
from tests.readers.msprof.jobs import model_steps, read_run, remove, writable_copy

JOBS = ["job_two_devices", "job_hwts_fallback", "job_no_model_source", "job_no_step_trace"]
CLUSTERS = [
    "cluster_data_parallel",
    "cluster_model_parallel",
    "cluster_pipeline_parallel",
    "cluster_healthy_no_rank_ids",
    "cluster_real_timings",
]
DATA_TYPES = {
    "step_trace_summary": 1,
    "data_preparation": 3,
    "tuning_bad_arguments": 4,
    "parallel_by_iteration": 5,
    "parallel_by_rank": 5,
    "parallel_bad_arguments": 5,
}


@pytest.fixture
def ascend(samples):
    return samples / "ascend"


def expected_for(ascend, name):
    return json.loads((ascend / "expected" / f"{name}.json").read_text())


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_alike(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, float):
        assert abs(actual - expected) < 1e-6
    else:
        assert actual == expected


@pytest.mark.parametrize("name", [*JOBS, *CLUSTERS, "real_msprof_timeline"])
def test_job_tables_equal_msprofs(ascend, cli, name):
    expected = expected_for(ascend, name)
    for folder, rows in expected["job_query"].items():
        code, out, err = cli("query", "-dir", ascend / name / folder, "--json")
        assert (code, err) == (0, "")
        assert json.loads(out) == {"headers": expected["headers"], "rows": rows}


@pytest.mark.parametrize("imported", [True, False], ids=["imported", "derived"])
@pytest.mark.parametrize("name", CLUSTERS)
def test_cluster_queries_equal_msprofs(ascend, cli, tmp_path, name, imported):
    expected, root = expected_for(ascend, name), writable_copy(ascend / name, tmp_path / name)
    if not imported:
        remove(root, "sqlite")
    assert json.loads(cli("query", "-dir", root, "--json")[1])["rows"] == expected["cluster_query"]

    for kind, data_type in DATA_TYPES.items():
        for call in expected.get(kind, []):
            given = [key for key in ("id", "model_id", "iteration_id") if call.get(key) is not None]
            flags = [f"--{key.replace('_', '-')}={call[key]}" for key in given]
            code, out, err = cli("query", "-dir", root, f"--data-type={data_type}", *flags)
            if "result" in call:
                assert (code, err) == (0, "")
                assert_alike(json.loads((root / call["file"]).read_text()), call["result"])
                continue
            assert code == call["error"]["code"]
            facts = r"--[a-z-]+|between \d+ and \d+|on the list \[.*\]"
            assert all(fact in err for fact in re.findall(facts, call["error"]["message"]))
            if code == 0:
                # An intended difference: msprof has no step summary for devices without ranks.
                assert json.loads(out)["status"] == (0 if data_type == 1 else 1)

    if "tuning" in expected:
        flags = ("--data-type=4", "--id=-1", "--model-id=-1", "--iteration-id=-1", "--json")
        result, wanted = json.loads(cli("query", "-dir", root, *flags)[1]), expected["tuning"]
        assert result["parallel_mode"] == wanted["parallel_mode"]
        table = Cluster(open_collection(root)).parallel()
        found = advise(table.mode, table.columns, is_automatic=False)
        for text, advice, theirs in zip(result["suggestion"], found, wanted["advice"], strict=True):
            assert advice.verdict == theirs["verdict"]
            assert re.findall(r"[\d.]+%", text) == theirs["values_shown"]
            assert ("uneven" in text) == theirs.get("stage_time_uneven", False)


@pytest.mark.parametrize("name", [*JOBS[:2], *CLUSTERS])
def test_the_models_steps_rank_as_in_msprof(ascend, name):
    run = read_run(ascend / name)
    assert run.notices == ()
    rows = [row for rows in expected_for(ascend, name)["job_query"].values() for row in rows]
    for device in run.devices:
        ours = {
            model: ",".join(
                map(str, steps["iteration"].iloc[top_rows(steps["duration_ms"].values)])
            )
            for model, steps in device.iterations.groupby("model")
            if model not in device.facts.dropped_models
        }
        assert ours == {row[4]: row[6] for row in rows if row[1] == str(device.id)}


@pytest.mark.parametrize("gone", [[], ["*/*/sqlite"]], ids=["databases", "exports"])
def test_planted_stalls_and_gaps_are_found(ascend, tmp_path, gone):
    root = writable_copy(ascend / "job_two_devices", tmp_path / "job")
    remove(root, *gone)
    run = read_run(root)
    waits = model_steps(run.device(0)).set_index("iteration")["wait_ms"]
    gaps = model_steps(run.device(1), 3).set_index("iteration")["gap_ms"]
    assert waits[waits > 1].round().to_dict() == {17: 40, 41: 25}
    assert gaps[gaps > 10].to_dict() == {8: pytest.approx(90, abs=3)}


def test_the_real_timeline_equals_the_databases_made_from_it(ascend):
    timeline, databases = (read_run(ascend / n) for n in ("real_msprof_timeline", CLUSTERS[-1]))
    for actual, expected in zip(timeline.devices, databases.devices, strict=True):
        pd.testing.assert_frame_equal(actual.iterations, expected.iterations, rtol=0, atol=2e-5)
        assert actual.fetches is None
        assert actual.facts.collected_at.endswith("+08:00")
