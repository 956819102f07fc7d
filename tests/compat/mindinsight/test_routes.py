import pytest

from profiling.compat.mindinsight import mindinsight_routes

pytestmark = pytest.mark.slow  # they ask real servers

HOST, GET_NEXT = "device_queue_profiling_0.txt", "minddata_getnext_profiling_0.txt"
BATCH = "0 1 1 4 1000\n0 2 1 6 1000\n0 0 1 2 1000\n1 16 1 0 1000\n"
FETCH = "GetNext 1700000000000000000 1700000000005000000 0\n"
REFUSED = (
    400,
    {"error_code": "50540002", "error_msg": "Invalid parameter value. Invalid profiler dir"},
)
LEVELS = "queue_info?type=device_queue"


def write(folder, name, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return folder


def host_trace(empty, batches):
    return "".join(f"1 16 {n + 1} {0 if n < empty else 16} 1000\n" for n in range(batches))


@pytest.fixture
def outside(tmp_path):
    return write(tmp_path / "private" / "profiler", HOST, BATCH)


@pytest.mark.parametrize("ending", ["", "\n", "GetNext 17000"])
def test_get_next_times_are_exact_whatever_ends_the_file(api, base, ending):
    write(base / "run" / "profiler", GET_NEXT, FETCH * 2 + ending)
    summary = {"time_summary": {"avg_cost": "5.0"}}
    body = {"size": 2, "info": {"get_next": [5.0, 5.0]}, "summary": summary}
    assert api.ask("minddata_op?type=get_next", "run") == (200, body)


@pytest.mark.parametrize("damage", ["0 1 2", "0 2 2 x 1010\n"])
def test_a_damaged_host_row_is_left_out(api, base, damage):
    write(base / "run" / "profiler", HOST, BATCH + damage)
    assert api.ask("minddata_op?type=device_queue", "run")[1] == {
        "size": 1,
        "info": {"total_cost": [6.0], "push_cost": [4.0], "get_cost": [2.0]},
        "summary": {"time_summary": {"avg_cost": 6.0, "push_cost": 4.0, "get_cost": 2.0}},
    }


@pytest.mark.parametrize("text", ["", "no rows at all 1\n"])
def test_a_file_without_usable_rows_has_size_zero(api, base, text):
    write(write(base / "run" / "profiler", GET_NEXT, text), HOST, text)
    empty = {"size": 0, "info": {"get_next": []}}
    assert api.ask("minddata_op?type=get_next", "run") == (200, empty)
    assert api.ask(LEVELS, "run")[1]["size"] == 0
    assert api.ask("process_summary", "run")[1]["get_next_queue_info"] == {
        "summary": {"empty_batch_count": 0, "total_batch": 0}
    }


@pytest.mark.parametrize(
    ("empty_batches", "empty_fetches", "first", "second"),
    [
        (8, None, {"data_process"}, {"data_process"}),
        (5, None, set(), {"data_process"}),
        (0, None, set(), {"device_queue_warning"}),
        (8, 1, set(), {"data_process"}),
        (3, 1, set(), {"data_transmission"}),
        (7, 2, {"data_transmission", "device_queue_op"}, {"data_process"}),
    ],
)
def test_the_generations_warn_differently(api, base, empty_batches, empty_fetches, first, second):
    folder = write(base / "run" / "profiler", HOST, host_trace(empty_batches, 10))
    if empty_fetches:
        write(folder, GET_NEXT, FETCH * empty_fetches)
    for generation, warned in ((1, first), (2, second)):
        _, body = api.ask("process_summary", "run", generation=generation)
        assert {stage for stage in body if body[stage].get("status") == "warning"} == warned


def test_devices_lists_every_id_with_data(api, base):
    folder = write(base / "run" / "profiler", HOST, BATCH)
    write(folder, "step_trace_raw_10_detail_time.csv", "")
    write(folder, "aicore_intermediate_3_detail.csv", "")
    write(folder, "profiler_info_1.json", "{")
    write(folder, "profiler_info_2.json", '{"profiler_parameters": {"context_mode": "pynative"}}')
    body = {"device_list": ["0", "1", "10", "2", "3"], "profiler_mode": "pynative"}
    assert api.ask("devices", "run") == (200, body)


def test_only_generation_one_searches_subfolders(api, base):
    write(base / "run" / "profiler" / "container", HOST, BATCH)
    assert api.ask(LEVELS, "run")[1]["size"] == 1
    assert api.ask(LEVELS, "run", generation=2) == (200, {})


@pytest.mark.parametrize("generation", [1, 2])
def test_names_quoted_once_or_twice_are_both_found(api, base, generation):
    write(base / "a b" / "profiler", HOST, BATCH)
    write(base / "100%41" / "profiler", HOST, BATCH)
    for train_id in ("a%20b", "a%2520b", "100%2541"):
        assert api.ask(LEVELS, train_id, generation=generation)[1]["size"] == 1


def test_each_served_folder_is_searched(api, base, served):
    write(served[1] / "profiler", HOST, BATCH)
    assert api.ask(LEVELS, ".")[1]["size"] == 1


def test_no_argument_leads_out_of_the_served_folder(api, base, outside):
    (base / "link").symlink_to(outside.parent)
    (base / "dangling").symlink_to(outside.parent / "nothing")
    for train_id in (outside.parent, "../private", "%252e%252e/private", "link", "dangling", "%00"):
        assert api.ask(LEVELS, train_id) == REFUSED
    assert api.ask(LEVELS, ".", profile=outside) == REFUSED


def test_links_out_of_the_folder_are_not_read(api, base, outside):
    folder = base / "run" / "profiler"
    folder.mkdir(parents=True)
    (folder / HOST).symlink_to(outside / HOST)
    (folder / "below").symlink_to(outside)
    assert api.ask(LEVELS, "run") == (200, {})
    assert api.ask("devices", "run")[1]["device_list"] == []


def test_links_and_absolute_paths_within_the_folder_work(api, base):
    write(base / "run" / "profiler", HOST, BATCH)
    (base / "latest").symlink_to(base / "run")
    assert api.ask(LEVELS, "latest")[1]["size"] == 1
    assert api.ask(LEVELS, base / "run")[1]["size"] == 1


def test_errors_show_no_server_path(api, base):
    assert api.ask(LEVELS, base / "gone")[1] == {
        "error_code": "50545005",
        "error_msg": "Train job is not exist. Detail: gone",
    }
    assert api.ask(LEVELS, ".")[1]["error_msg"] == "The dir <profiler> not found."
    assert api.ask(LEVELS, "x" * 5000)[0] == 400


def test_unknown_routes_and_methods_get_json(api):
    assert api.request("/v1/mindinsight/datavisual/train-jobs")[1]["error_code"] == "50545001"
    assert api.request("/v1/devices", generation=2)[0] == 404
    assert api.request("/v1/mindinsight/profile/devices", method="DELETE")[0] == 405


def test_an_unknown_generation_is_refused():
    with pytest.raises(ValueError, match="generations 1 and 2"):
        mindinsight_routes(list, 3)
