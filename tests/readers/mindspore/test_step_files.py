import numpy as np
import pytest

from profiling.demo import mindspore as write
from tests.readers.mindspore.profiles import edit_lines, load, only_device, timeline, wall_ms

STEP_TRACE = "step_trace_raw_0_detail_time.csv"
STEP_HEADER = "step_num,start_point,total,iteration_interval,fp_and_bp,tail\n"


def write_steps(folder, *, first_ms, count, step_ms=20):
    rows = [
        f"{n + 1},{(first_ms + n * step_ms) * 100_000},{step_ms * 100_000},0,1,1\n"
        for n in range(count)
    ]
    (folder / STEP_TRACE).write_text(STEP_HEADER + "".join(rows) + "-,1,1,1,1,1\n")


def write_fetches(folder, spans_ms):
    rows = [f"GetNext_dequeue_wait {a * 1000} {b * 1000} 0\n" for a, b in spans_ms]
    (folder / "minddata_aicpu_0.txt").write_text("".join(rows))


def test_iterator_mode_infers_steps_that_span_the_trace(tmp_path):
    played = timeline()
    write.write_iterator_mode(tmp_path, played)
    device = only_device(tmp_path)
    steps = device.iterations
    assert (device.facts.steps_inferred, device.facts.sink_mode) == (True, False)
    assert steps["wait_ms"].tolist() == pytest.approx(played.wait_ms, abs=1)
    assert steps["start_ms"].tolist() == pytest.approx(played.start_ms, abs=1)
    assert wall_ms(steps) == pytest.approx(played.duration_ms.sum(), abs=3)


def test_the_senders_get_time_is_never_the_wait(tmp_path):
    write.write_sink_mode(tmp_path, timeline())
    (tmp_path / "minddata_aicpu_0.txt").unlink()
    device = only_device(tmp_path)
    assert (device.fetches, device.iterations, len(device.batches)) == (None, None, 40)
    assert "sink mode" in device.facts.wait_unknown_because


@pytest.mark.parametrize("slow_transfer", [False, True])
@pytest.mark.parametrize("step_trace", [False, True])
def test_a_wait_beside_a_full_host_queue_is_transfer(tmp_path, slow_transfer, step_trace):
    played = timeline(load_ms=30, workers=1)
    write.write_sink_mode(tmp_path, played, target="gpu", slow_transfer=slow_transfer)
    if step_trace:
        write.write_step_trace(tmp_path, played)
    device = only_device(tmp_path)
    share = device.iterations["transfer_wait_ms"].sum() / device.iterations["wait_ms"].sum()
    assert share == pytest.approx(float(slow_transfer), abs=0.02)
    assert device.facts.accelerator == ("GPU" if step_trace else None)


def test_the_first_steps_wait_lies_in_its_gap(tmp_path):
    played = timeline(workers=0)
    write.write_sink_mode(tmp_path, played)
    write.write_step_trace(tmp_path, played)
    steps = only_device(tmp_path).iterations
    assert steps.loc[0, ["idle_ms", "gap_ms"]].tolist() == pytest.approx(
        [0, played.wait_ms[0]], abs=0.001
    )
    assert wall_ms(steps) == pytest.approx(played.duration_ms.sum(), abs=0.01)


def test_a_shared_clock_places_fetches_by_time(tmp_path):
    write_steps(tmp_path, first_ms=1000, count=3)
    write_fetches(tmp_path, [(900, 901), (990, 999), (1021, 1023), (1025, 1028), (1041, 1045)])
    run = load(tmp_path)
    steps = run.device(0).iterations
    assert steps["wait_ms"].tolist() == [9, 5, 4]
    assert steps["gap_ms"].tolist() == [9, 0, 0]
    assert steps["start_ms"].tolist() == [100, 120, 140]
    assert run.notices == ("minddata_aicpu_0.txt: the recorded steps leave out 1 fetch.",)


def test_clocks_that_only_overlap_are_not_taken_as_shared(tmp_path):
    write_steps(tmp_path, first_ms=1000, count=10)
    write_fetches(tmp_path, [(1035 + 20 * n, 1041 + 21 * n) for n in range(10)])
    assert only_device(tmp_path).iterations["wait_ms"].tolist() == list(range(6, 16))


def test_several_fetches_to_a_step(tmp_path):
    write_steps(tmp_path, first_ms=5000, count=4)
    write_fetches(tmp_path, [(10 * n, 10 * n + 1) for n in range(8)])
    assert only_device(tmp_path).iterations["wait_ms"].tolist() == [2] * 4


def test_a_step_trace_cut_in_half_does_not_double_the_waits(tmp_path):
    write_steps(tmp_path, first_ms=5000, count=4)
    write_fetches(tmp_path, [(20 * n, 20 * n + 1) for n in range(8)])
    assert load(tmp_path).device(0).iterations["wait_ms"].tolist() == [1] * 4


def test_a_lost_step_shifts_no_later_wait_and_leaves_no_gap(tmp_path):
    played = timeline()
    write.write_sink_mode(tmp_path, played)
    write.write_step_trace(tmp_path, played)
    edit_lines(tmp_path / STEP_TRACE, lambda lines: [*lines[:5], "5,damaged\n", *lines[6:]])
    steps = load(tmp_path).device(0).iterations
    assert steps["wait_ms"].tolist() == pytest.approx(np.delete(played.wait_ms, 4), abs=0.002)
    assert steps["gap_ms"][1:].max() == 0


def test_a_step_trace_without_its_average_row_keeps_its_last_step(tmp_path):
    write.write_step_trace(tmp_path, timeline())
    edit_lines(tmp_path / STEP_TRACE, lambda lines: lines[:-1])
    run = load(tmp_path)
    assert len(run.device(0).iterations) == 40
    assert "average row is missing" in run.notices[0]


@pytest.mark.parametrize("number", ["-", "0", "41"])
def test_the_average_row_is_no_step_whatever_its_number(tmp_path, number):
    write.write_step_trace(tmp_path, timeline())
    edit_lines(tmp_path / STEP_TRACE, lambda lines: [*lines[:-1], number + lines[-1][1:]])
    assert len(only_device(tmp_path).iterations) == 40


def test_an_inference_trace_has_no_communication(tmp_path):
    rows = "step_num,start_point,total,iteration_interval,fp\n1,5,300000,0,300000\n-,5,1,0,1\n"
    (tmp_path / STEP_TRACE).write_text(rows)
    steps = only_device(tmp_path).iterations
    assert steps["compute_ms"].tolist() == [3]
    assert "communication_ms" not in steps


@pytest.mark.parametrize("step_trace", [False, True])
def test_cluster_times_give_the_split_and_the_stage(tmp_path, step_trace):
    played = timeline(load_ms=20)
    write.write_cluster_times(tmp_path, played, rank=5, ranks=8, stages=4)
    if step_trace:
        write.write_step_trace(tmp_path, played, rank=5)
    device = load(tmp_path).device(5)
    facts, steps = device.facts, device.iterations
    assert (facts.stage, facts.parallel_mode, facts.world_size) == (2, "pipeline", 8)
    assert not facts.communication_includes_update
    assert steps["compute_ms"].tolist() == pytest.approx(played.compute_ms, abs=0.001)
    assert steps["receive_ms"].tolist() == pytest.approx([1] * 40)
    assert ("idle_ms" in steps) == step_trace


@pytest.mark.parametrize("other", ["fewer steps", "longer steps"])
def test_cluster_times_of_another_run_are_not_used(tmp_path, other):
    played = timeline(load_ms=20)
    write.write_step_trace(tmp_path, played)
    stranger = timeline(30 if other == "fewer steps" else 40, load_ms=20)
    stranger.compute_ms[:] *= 1 if other == "fewer steps" else 3
    write.write_cluster_times(tmp_path, stranger, rank=0, ranks=1)
    run = load(tmp_path)
    assert "do not fit the step trace" in run.notices[0]
    compute_ms = run.device(0).iterations["compute_ms"]
    assert compute_ms.tolist() == pytest.approx(played.compute_ms, abs=0.001)


def test_cluster_times_that_lost_a_row_are_not_shifted_onto_other_steps(tmp_path):
    played = timeline(load_ms=20)
    write.write_step_trace(tmp_path, played)
    write.write_cluster_times(tmp_path, played, rank=0, ranks=1)
    edit_lines(next(tmp_path.glob("ascend_*")), lambda lines: [lines[0], "x,y\n", *lines[2:]])
    compute_ms = load(tmp_path).device(0).iterations["compute_ms"]
    assert compute_ms.tolist() == pytest.approx(played.compute_ms, abs=0.001)


@pytest.mark.parametrize("slow_transfer", [False, True])
def test_waits_after_the_host_trace_ends_keep_their_cause(tmp_path, slow_transfer):
    write.write_sink_mode(tmp_path, timeline(80), slow_transfer=slow_transfer)
    edit_lines(tmp_path / "device_queue_profiling_0.txt", lambda lines: lines[: 4 * 60])
    later = only_device(tmp_path).iterations[60:]
    share = later["transfer_wait_ms"].sum() / later["wait_ms"].sum()
    assert share == pytest.approx(float(slow_transfer), abs=0.1)
