import json
import shutil

import numpy as np
import pytest

from profiling.compat.msprof.cluster_queries import advise
from profiling.demo.msprof import write_cluster, write_job
from tests.catalog.object_store import running_s3, upload
from tests.readers.msprof.jobs import execute, listing, remove, timelines, writable_copy


@pytest.fixture(scope="module")
def ranks():
    return timelines(ranks=12, steps=6)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, ranks):
    """On three hosts, so that device numbers repeat and are no ranks."""
    folder = tmp_path_factory.mktemp("cluster")
    write_cluster(folder, ranks, ranks_per_host=4)
    return folder


@pytest.fixture
def ask(cli, tmp_path):
    def run(path, arguments=""):
        words = ("-dir", path, "--json", "--output", tmp_path / "answers", *arguments.split())
        code, out, err = cli("query", *words)
        assert (code, err) == (0, "")
        return json.loads(out)

    return run


def test_the_job_table_keeps_ties_and_gives_the_largest_number(tmp_path, ask):
    job = write_job(tmp_path, timelines(ranks=1), step_time=True)
    execute(
        job / "device_0/sqlite/step_trace.db",
        "DELETE FROM step_trace_data WHERE model_id = 2 AND index_id < 3;"
        "UPDATE step_trace_data SET step_end = step_start + min(index_id, 7) + 5 * (index_id = 4);"
        "UPDATE StepTime SET model_id = 9 WHERE index_id = 1",
    )
    rows = ask(job)["rows"]
    assert [row[4] for row in rows] == [1, 2, 3, 9, 4294967295, "N/A"]
    assert rows[1][1:] == [
        *("0", "device_0", "2025-03-03 19:06:40.000000"),
        *(2, 12, "4,7,8,9,10,11,12", -1),
    ]
    assert rows[3][6] == "N/A"
    assert ask(job / "device_0")["rows"] == rows[:-1]
    assert ask(tmp_path)["rows"] == ask(job / "host/info.json")["rows"] == rows


def test_the_text_table_has_padded_cells_tabs_and_blank_lines(tmp_path, cli):
    job = write_job(tmp_path, timelines(ranks=1))
    assert cli("query", f"--dir={job}/host") == (
        0,
        "Job Info\tDevice ID\tDir Name\tCollection Time           \tModel ID\tIteration Number\t"
        "Top Time Iteration\tRank ID\t\n\n"
        "NA      \t         \thost    \t2025-03-03 19:06:40.000000\tN/A     \tN/A             \t"
        "N/A               \t-1     \t\n\n",
        "",
    )


def test_ranks_that_began_together_are_in_text_order(cluster, ask):
    rows = ask(cluster)["rows"]
    assert [row[7] for row in rows] == [0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9]
    assert ask(cluster / "sqlite/cluster_rank.db")["rows"] == rows
    assert (rows[2][1], rows[2][4], rows[2][5]) == (2, 2, 6)


def test_parallel_analysis_in_both_modes(cluster, ranks, ask):
    across = ask(cluster, "--data-type=5 --id=-1 --model-id=2 --iteration-id=3")
    along = ask(cluster, "--data-type 5 --id 10 --model-id 2 --iteration-id -1")
    assert (across["headers"][0], along["headers"][0]) == ("Rank ID", "Iteration ID")
    assert [row[0] for row in across["data"]] == list(range(12))
    assert [row[1] for row in along["data"]] == pytest.approx(ranks[10].compute_ms * 1000, abs=0.1)
    assert across["data"][10][1:] == along["data"][2][1:]


def test_data_preparation_takes_the_rank_not_a_device_with_that_number(cluster, ranks, ask):
    steps = ask(cluster, "--data-type 3 --id 2")["data_list"]
    assert [step["duration"] for step in steps] == pytest.approx(ranks[2].wait_ms * 1000, abs=0.1)


def test_data_preparation_sums_runs_of_dequeues_and_skips_them_outside_sink_mode(tmp_path, ask):
    job = write_job(tmp_path, timelines(ranks=1, steps=5), side_models=False)
    queues = job / "device_0/sqlite/data_preprocess.db"
    execute(
        queues,
        "DELETE FROM HostQueue WHERE index_id > 2;"
        "UPDATE DataQueue SET duration = rowid, queue_size = 4 - rowid",
    )
    result = ask(job, "--data-type 3 --id 0")
    assert result["data_list"] == [
        {"step": 1, "duration": 6, "queue_size": 3},
        {"step": 2, "duration": 9, "queue_size": 0},
    ]
    assert list(result["total_info"].values()) == [2, 1, 15, 7.5]
    execute(queues, "UPDATE HostQueue SET mode = 0")
    assert list(ask(job, "--data-type 3 --id 0")) == ["host_total_info", "host_data_list"]


def test_step_summary_of_one_rank_shows_missing_marks(cluster, ask):
    (row,) = ask(cluster, "--data-type 1 --id 11 --model-id 1")
    assert (row["ID"], row["FP Start"], row["Iteration Refresh"]) == (11, "N/A", "N/A")
    assert row["Iteration Start"] == 74_000_400_000


@pytest.mark.parametrize(("mode", "stages"), [("data", 1), ("model", 1), ("pipeline", 2)])
def test_a_cluster_that_was_never_imported_gives_the_same_answers(tmp_path, ask, mode, stages):
    root = tmp_path / "root"
    write_cluster(root, timelines(ranks=4), mode=mode, stages=stages, ranks_per_host=2)

    def answers():
        analysis = ask(root, "--data-type 5 --id 3 --model-id 2 --iteration-id -1")
        return (
            ask(root),
            analysis | {"data": np.round(analysis["data"], 4).tolist()},
            ask(root, "--data-type 4 --id -1 --model-id -1 --iteration-id -1"),
            ask(root, "--data-type 3 --id 3"),
            ask(root, "--data-type 1 --id -1 --model-id 2 --iteration-id 4"),
        )

    imported = answers()
    remove(root, "sqlite")
    before = listing(root)
    assert answers() == imported
    assert listing(root) == before


def test_the_answer_goes_under_query_in_a_fresh_collection(tmp_path, cli):
    write_cluster(tmp_path, timelines())
    arguments = "--data-type 5 --id -1 --model-id 2 --iteration-id 1"
    code, out, _ = cli("query", "-dir", tmp_path, *arguments.split())
    file = tmp_path / "query/cluster_parallel_analysis_-1_2_1.json"
    assert (code, json.loads(out)) == (0, {"status": 0, "info": "", "data": str(file)})
    assert json.loads(file.read_text())["parallel_mode"] == "Data Parallel"


def test_an_archive_is_answered_and_needs_a_place_for_files(tmp_path, cluster, ask, cli):
    archive = shutil.make_archive(tmp_path / "run", "zip", cluster)
    assert ask(archive) == ask(cluster)
    code, _, err = cli("query", "-dir", archive, "--data-type=3", "--id=0")
    assert (code, "--output" in err) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--data-type 5 --id x --model-id 2 --iteration-id -1", "--id"),
        ("--data-type 5 --id -2 --model-id 2 --iteration-id 1", "'--id' should be an integer"),
        ("--data-type 5 --id -1 --model-id 2 --iteration-id 7", "between 1 and 6"),
        (f"--data-type 5 --id -1 --model-id {10**30} --iteration-id 1", "between 2 and 2"),
        ("--data-type 5 --id 12 --model-id 2 --iteration-id -1", "9, 10, 11]"),
        ("--data-type 5 --id 0 --model-id 2", "must be -1"),
        ("--data-type 4 --id -1 --model-id -1", "--iteration-id"),
        ("--data-type 5 --id 0 --model-id -2 --iteration-id 1", "'--model-id' should be"),
        ("--data-type 5 --id 0 --model-id 2 --iteration-id 0", "'--iteration-id' should be"),
        ("--data-type 3 --id -2", "--id"),
        ("--data-type 3 --id 0 --model-id -2", "--model-id"),
        ("--data-type 3 --id 0 --iteration-id 0", "--iteration-id"),
        ("--data-type 1 --id -1 --model-id -1 --iteration-id 1", "--model-id"),
        ("--data-type 1 --id -1 --model-id 2 --iteration-id 0", "--iteration-id"),
        ("--data-type 2", "--data-type"),
        ("--id 0", "--data-type"),
        ("--colour", "--colour"),
    ],
)
def test_a_bad_argument_exits_1_and_is_named(cluster, cli, arguments, named):
    code, out, err = cli("query", "-dir", cluster, *arguments.split())
    assert (code, out) == (1, "")
    assert named in err
    assert not (cluster / "query").exists()


@pytest.mark.parametrize(
    "arguments", ["--data-type 3 --id 99", "--data-type 1 --id 0 --model-id 9"]
)
def test_no_data_is_a_status_line_and_exit_0(cluster, cli, arguments):
    code, out, _ = cli("query", "-dir", cluster, *arguments.split())
    assert (code, json.loads(out)["status"]) == (0, 1)
    assert not (cluster / "query").exists()


def test_bad_paths_exit_2(tmp_path, cli):
    assert cli("query", "-dir", tmp_path / "absent")[0] == 2
    code, _, err = cli("query", "-dir", tmp_path)
    assert (code, "Looked for PROF_*" in err) == (2, True)
    for name in ("first", "second"):
        write_job(tmp_path / name, timelines(ranks=1))
    code, _, err = cli("query", "-dir", tmp_path)
    assert (code, err.split()[-2:]) == (2, ["first", "second"])
    (tmp_path / "first/query").write_text("in the way")
    code, _, err = cli("query", "-dir", tmp_path / "first", "--data-type=3", "--id=0")
    assert (code, "cannot be written" in err) == (2, True)


def test_repeated_ranks_are_listed_but_not_analysed(tmp_path, cli):
    for seed in (1, 2):
        write_cluster(tmp_path, timelines(), imported=False, seed=seed)
    code, _, err = cli("query", "-dir", tmp_path, "--data-type=3", "--id=0")
    assert (code, "id 0–1 occurs more than once" in err) == (11, True)
    code, out, _ = cli("query", "-dir", tmp_path, "--json")
    assert (code, len(json.loads(out)["rows"])) == (0, 8)


def test_a_damaged_cluster_database_is_bypassed_while_the_ranks_have_theirs(tmp_path, cluster, cli):
    root = writable_copy(cluster, tmp_path / "root")
    (root / "sqlite/cluster_parallel.db").write_bytes(b"damaged" * 99)
    arguments = "--data-type 5 --id 0 --model-id 2 --iteration-id -1"
    code, _, err = cli("query", "-dir", root, *arguments.split())
    assert (code, "cluster_parallel.db: not a readable" in err) == (0, True)
    remove(root, "PROF_*/*/sqlite/parallel.db")
    assert cli("query", "-dir", root, *arguments.split())[0] == 12


@pytest.mark.parametrize(
    ("mode", "changes", "verdicts"),
    [
        ("data", {}, ["ok"]),
        ("data", {"hccl_op_num": 1, "pure_communication_time": 19}, ["no_gradient_split"]),
        ("data", {"pure_communication_time": 8}, ["ok"]),
        ("data", {"pure_communication_time": 8.1}, ["gradient_split"]),
        ("data", {"interval_of_communication_time": 9}, ["gradient_split"]),
        ("model", {}, ["ok"]),
        ("model", {"pure_communication_time": 11}, ["operator_split"]),
        ("auto", {"pure_communication_time": 11}, ["operator_split_auto"]),
        ("pipeline", {}, ["ok"]),
        ("pipeline", {"step_time": [100, 160]}, ["stage_balance"]),
        (
            "pipeline",
            {
                "pure_communication_time_only_revice": 11,
                "pure_communication_time_except_revice": 11,
            },
            ["operator_split", "stage_balance"],
        ),
    ],
)
def test_advice_follows_the_limits(mode, changes, verdicts):
    steps = {
        "id": [0, 1],
        "hccl_op_num": 2,
        "step_time": 100,
        "computation_time": 95,
        "communication_time": 20,
        "interval_of_communication_time": 1,
        "pure_communication_time": 5,
        "pure_communication_time_only_revice": 3,
        "pure_communication_time_except_revice": 2,
    } | changes
    columns = {name: np.broadcast_to(values, 2) for name, values in steps.items()}
    found = advise(mode.replace("auto", "model"), columns, is_automatic=mode == "auto")
    assert [advice.verdict for advice in found] == verdicts


@pytest.mark.slow
def test_a_bucket_is_answered_as_the_disk_is(tmp_path, ask, cli):
    write_cluster(tmp_path / "run", timelines(), imported=False)
    analysis = "--data-type 5 --id -1 --model-id 2 --iteration-id 3"
    options = ("--json", "--output", tmp_path)
    with running_s3() as client:
        url = upload(client, tmp_path / "run", "s3://queries/run")
        for arguments in ("", analysis):
            _, out, _ = cli("query", "-dir", url, *options, *arguments.split())
            assert json.loads(out) == ask(tmp_path / "run", arguments)
        code, _, err = cli("query", "-dir", url, *analysis.split())
    assert (code, "'--output' is needed" in err) == (1, True)
