"""From events to steps, waits and the time budget."""

import pytest

from profiling import summarize
from profiling.errors import ProfileError
from tests.readers.traces import (
    EPOCH_US,
    FETCH,
    kernel,
    loop,
    operator,
    played,
    read_events,
    span,
    values,
)
from tests.runs import run_of


@pytest.mark.parametrize("cat", ["cpu_op", "user_annotation", "Operator"])
def test_the_wait_is_found_under_every_host_category(tmp_path, cat):
    device, notices = read_events(tmp_path, loop(cat=cat))
    assert values(device, "wait_ms") == [40] * 5
    assert values(device, "duration_ms") == [100] * 5
    assert device.fetches["start_ms"].tolist() == [0, 100, 200, 300, 400]
    assert device.facts.uses_worker_processes
    assert device.facts.accelerator is None
    assert not {"exposed_wait_ms", "compute_ms", "idle_ms"} & set(device.iterations)
    assert notices == ()


def test_without_fetches_the_wait_is_unknown_and_says_how_to_record_it(tmp_path):
    device, _ = read_events(tmp_path, loop(fetch=None))
    assert device.fetches is None and "wait_ms" not in device.iterations
    next_action = summarize(run_of(device))["next_action"]
    assert "stallscope record" in next_action and "--fetch-label" in next_action
    assert "no DataLoader events" in device.facts.wait_unknown_because


def test_fetches_of_another_thread_are_no_wait(tmp_path):
    device, _ = read_events(tmp_path, [*loop(fetch=None), span(FETCH, 10, 50, tid=8)])
    assert device.fetches is None


def test_a_users_label_counts_once_and_only_when_named(tmp_path):
    events = [*loop(2), span("## next ##", 0, 45), span("## all2all_data ##", 150, 9)]
    assert values(read_events(tmp_path, events)[0], "wait_ms") == [40, 40]
    device, _ = read_events(tmp_path, events, fetch_label="## next ##")
    assert values(device, "wait_ms") == [45, 40]
    assert values(device, "fetch_count") == [1, 1]


def test_a_label_that_matches_nothing_is_named(tmp_path):
    device, (notice,) = read_events(tmp_path, loop(2), fetch_label="## nxet ##")
    assert values(device, "wait_ms") == [40, 40]
    assert 'no event named "## nxet ##"' in notice


def test_lightnings_label_stands_in_where_it_holds_no_fetch(tmp_path):
    train = "[pl][profile][_TrainingEpochLoop].train_dataloader_next"
    events = [*loop(2, fetch=None), span(train, 0, 30), span(FETCH, 1, 28), span(train, 100, 20)]
    events.append(span("[pl][profile][_EvaluationLoop].val_next", 130, 5))
    device, _ = read_events(tmp_path, events)
    assert values(device, "wait_ms") == [28, 25]
    assert values(device, "evaluation_wait_ms") == [0, 5]


def test_steps_are_inferred_from_fetches_and_labelled_so(tmp_path):
    device, (notice,) = read_events(tmp_path, loop(marks=False))
    assert device.facts.steps_inferred
    assert values(device, "duration_ms") == [100] * 5
    assert "inferred" in notice


def test_steps_are_inferred_from_the_last_optimizer_without_fetches(tmp_path):
    events = [operator("aten::addmm", 0, 1)]
    for at in (0, 100, 200):
        events += [span("Optimizer.step#Z.step", at + 80, 5), span("Optimizer.step#A", at + 90, 10)]
    device, (notice,) = read_events(tmp_path, events)
    assert values(device, "duration_ms") == [100] * 3
    assert "optimizer" in notice


def test_with_nothing_to_cut_at_the_message_names_prof_step(tmp_path):
    with pytest.raises(ProfileError, match=r"trace\.json: .*prof\.step\(\)"):
        read_events(tmp_path, loop(marks=False, fetch=None))


@pytest.mark.parametrize(
    "ending",
    [
        [span("ProfilerStep#4", 300, 0.05)],
        [span("ProfilerStep#4", 300, 45), span(FETCH, 300, 44)],
    ],
)
def test_each_step_counts_once_and_the_stub_is_named(tmp_path, ending):
    copies = [kernel(f"ProfilerStep#{n}", 100 * n - 50, 60, "gpu_user_annotation") for n in (1, 2)]
    device, (notice,) = read_events(tmp_path, loop(3) + copies + ending)
    assert values(device, "duration_ms") == [100] * 3
    assert len(device.fetches) == 3
    assert device.facts.accelerator is None
    assert "step 4 is a stub" in notice


@pytest.mark.parametrize("marks", [True, False])
def test_the_fetch_that_ends_a_loop_without_operators_is_no_step(tmp_path, marks):
    events = [event for event in loop(3, marks=marks) if event["cat"] != "cpu_op"]
    events += [span(FETCH, 300, 44), *([span("ProfilerStep#4", 300, 45)] if marks else [])]
    device, notices = read_events(tmp_path, events)
    assert values(device, "duration_ms") == [100] * 3
    assert "is a stub" in notices[-1]


def test_a_last_step_as_long_as_the_others_needs_no_operator(tmp_path):
    device, notices = read_events(tmp_path, loop(2)[:-1])
    assert (values(device, "wait_ms"), notices) == ([40, 40], ())


def test_a_short_step_after_a_long_warm_up_is_no_stub(tmp_path):
    device, notices = read_events(tmp_path, played("F" + "f" * 400 + "b", "Fb"))
    assert len(device.iterations) == 2 and notices == ()


def test_the_time_between_cycles_in_one_file_is_no_gap(tmp_path):
    late = [span("ProfilerStep#11", 1030, 100), operator("aten::mm", 1040, 5), span(FETCH, 1005, 9)]
    device, _ = read_events(tmp_path, loop(2) + loop(2, first=9) + late)
    assert values(device, "gap_ms") == [0, 0, 0, 0, 30]
    assert values(device, "start_ms") == [0, 100, 200, 300, 430]
    assert values(device, "wait_ms")[-1] == 9


def test_the_budget_counts_overlaps_once_and_sums_to_the_step(tmp_path):
    events = [
        *loop(1),
        kernel("gemm", -10, 20),
        kernel("Memcpy HtoD (Pageable -> Device)", 40, 10, "gpu_memcpy"),
        kernel("gemm", 45, 20),
        kernel("Memcpy DtoD (Device -> Device)", 60, 10, "gpu_memcpy"),
        kernel("Memset (Device)", 70, 1, "gpu_memset"),
        kernel("ncclDevKernel_AllReduce", 60, 30),
        kernel("Memcpy HtoD (Pinned -> Device)", 89, 2, "gpu_memcpy"),
    ]
    device, _ = read_events(tmp_path, events)
    (step,) = device.iterations.to_dict("records")
    budget = [step[f"{name}_ms"] for name in ("compute", "communication", "transfer", "idle")]
    assert budget == [36, 19, 6, 39]
    assert step["exposed_wait_ms"] == 30
    assert (device.facts.accelerator, device.facts.pinned_memory) == ("GPU", False)


def test_gloo_counts_only_where_the_step_does_nothing_else(tmp_path):
    events = [span("ProfilerStep#1", 0, 100), span(FETCH, 0, 10), operator("aten::mm", 10, 40)]
    events += [span("gloo:all_reduce", 5, 85, tid=9), operator("aten::copy_", 60, 5, tid=9)]
    events.append(operator("_c10d_functional::wait_tensor", 50, 40))
    assert values(read_events(tmp_path, events)[0], "communication_ms") == [40]


def test_ascend_waits_and_collective_copies_are_not_compute(tmp_path):
    def task(name, start_ms, length_ms, pid=2**33):
        return span(name, start_ms, length_ms, cat=None, pid=pid)

    events = [*loop(1, cat="cpu_op"), task("aclnnMm", 40, 10), task("AscendCL@launch", 0, 99, 5)]
    events += [task("Notify Wait", 50, 20), task("SDMA", 70, 10), task("EVENT_WAIT", 0, 99)]
    events.append(task("hcom_allReduce__1_0", 45, 35, pid=6))
    for pid, name in ((2**33, "Ascend Hardware"), (5, "CANN"), (6, "HCCL")):
        events.append({"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}})
    device, _ = read_events(tmp_path, events)
    assert device.facts.accelerator == "NPU"
    assert [values(device, f"{name}_ms") for name in ("compute", "communication", "idle")] == [
        [10],
        [30],
        [60],
    ]


def test_times_written_as_text_keep_their_order_and_nanoseconds(tmp_path):
    events = [*loop(1, fetch=None), span(FETCH, 0, 0), span(FETCH, 0, 0)]
    events[-2] |= {"ts": f"{EPOCH_US}.103", "dur": 0.001}
    events[-1] |= {"ts": f"{EPOCH_US}.1", "dur": "0.002"}
    fetches = read_events(tmp_path, events)[0].fetches
    assert (fetches[["start_ms", "wait_ms"]] * 1e6).round().values.tolist() == [[100, 2], [103, 1]]


@pytest.mark.parametrize(
    ("index_step", "launch_step", "sampled"), [(99, 99, True), (99, 3, False), (1, 99, False)]
)
def test_idle_time_is_unmeasured_where_events_were_sampled(
    tmp_path, index_step, launch_step, sampled
):
    events = loop(1)
    for n in range(1, 20):
        events.append(operator("aten::mm", 40 + n, 1, **{"Ev Idx": n * index_step}))
        events.append(kernel("gemm", 40 + n, 1, correlation=n * launch_step))
    device, notices = read_events(tmp_path, events)
    assert values(device, "compute_ms") == [19]
    assert ("idle_ms" not in device.iterations) == sampled == bool(notices)


@pytest.mark.parametrize(
    ("steps", "epoch_starts", "evaluation_ms"),
    [
        (["Ffb", "FrFfb", "Ffb", "Ffb"], [False, True, False, False], None),
        (["FfbFfb"] * 4, None, None),  # accumulation
        (["FFfbfb"] * 4, None, None),  # accumulation that takes its batches first
        (["FFfb", "FFfb", "FFFfb", "FFfb"], [False, False, True, False], None),
        (["FfFfFfbbb"] * 4, None, None),  # a pipeline's microbatches
        (["Ffb", "FfbPfPfP", "Ffb", "Ffb"], None, [0, 27, 0, 0]),
        (["Ffb", "FPfPfPrFfb", "Ffb", "Ffb"], [False, True, False, False], [0, 27, 0, 0]),
        (["Ff"] * 4, None, None),  # inference
        (["F"] * 4, None, None),  # work that the profiler cannot see
    ],
)
def test_epochs_and_evaluation_are_told_from_the_shape_of_the_loop(
    tmp_path, steps, epoch_starts, evaluation_ms
):
    device, _ = read_events(tmp_path, played(*steps))
    found = device.iterations.to_dict("list")
    assert found.get("epoch_start") == epoch_starts
    assert found.get("evaluation_wait_ms") == evaluation_ms
    assert found["wait_ms"] == [9 * (step.count("F") + step.count("P")) for step in steps]
    assert device.facts.uses_worker_processes


@pytest.mark.parametrize(
    ("second_step", "start_ms"),
    [("FrrFfb", 20), ("rFfb", 10), ("FfbrPfPfP", 10), ("rfFfb", None), ("FFfb", None)],
)
def test_starting_a_loader_lasts_from_its_seed_to_its_first_fetch(tmp_path, second_step, start_ms):
    device, _ = read_events(tmp_path, played("Ffb", second_step, "Ffb"))
    found = device.iterations.to_dict("list").get("loader_start_ms")
    assert found == (start_ms and [0, start_ms, 0])


def test_starting_a_loader_costs_only_idle_accelerator_time(tmp_path):
    device, _ = read_events(tmp_path, [*played("Ffb", "FrrFfb"), kernel("gemm", 10, 35)])
    assert values(device, "loader_start_ms") == [0, 15]


@pytest.mark.parametrize(
    ("steps", "epoch_starts"),
    [(["Ffb", "Ffb", "FrFfb", "Ffb"], [False, False, True, False]), (["FPfb"] * 4, None)],
)
def test_fetches_with_no_work_between_them_begin_one_inferred_step(tmp_path, steps, epoch_starts):
    events = [event for event in played(*steps) if not event["name"].startswith("ProfilerStep")]
    device, _ = read_events(tmp_path, events)
    assert values(device, "duration_ms") == pytest.approx([10 * len(s) for s in steps], abs=1)
    assert device.iterations.to_dict("list").get("epoch_start") == epoch_starts


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize("step", ["FcFcFcfbfbfbu", "FfbFfbFfbu"])
def test_accumulation_is_one_step_and_only_evaluation_is_evaluation(tmp_path, step, marks):
    steps = [step, step + "PfPfPf", step, step, step]
    events = [e for e in played(*steps) if marks or not e["name"].startswith("ProfilerStep")]
    device, _ = read_events(tmp_path, events)
    assert values(device, "duration_ms") == pytest.approx([10 * len(s) for s in steps], abs=1)
    assert values(device, "evaluation_wait_ms") == [0, 27, 0, 0, 0]
    assert values(device, "evaluation_ms") == [0, 59, 0, 0, 0]
    assert device.loaders["workers"].fillna(-1).tolist() == [-1, 0]


def test_marks_around_evaluation_batches_join_the_step_before(tmp_path):
    device, _ = read_events(tmp_path, played("Ffbu", "Ffbu", "Pf", "Pf", "Ffbu", "Ffbu"))
    assert values(device, "iteration") == [0, 1, 4, 5]
    assert values(device, "evaluation_ms") == [0, 39, 0, 0]
