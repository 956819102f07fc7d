import pandas as pd
import pytest

from profiling.demo import mindspore as write
from tests.readers.mindspore.profiles import edit_lines, load, only_device, timeline

ITERATOR = "dataset_iterator_profiling_0.txt"
GET_NEXT = "minddata_getnext_profiling_0.txt"


def test_a_trace_without_timestamps_gives_waits_but_no_steps(tmp_path):
    (tmp_path / ITERATOR).write_text("0 1 1 0\n0 2 1 6\n0 0 1 6\n1 64 1 3\n")
    device = only_device(tmp_path)
    assert device.fetches.to_dict("list") == {"iteration": [1], "wait_ms": [6]}
    assert device.iterations is None


def test_queue_rows_alone_leave_the_wait_unknown(tmp_path):
    (tmp_path / ITERATOR).write_text("1 16 1 0 10\n1 16 2 16 20\n")
    device = only_device(tmp_path)
    assert list(device.batches) == ["batch", "level", "capacity"]
    assert device.facts.wait_unknown_because == "the iterator trace holds queue levels only"


def test_batch_numbers_that_start_again_are_further_batches(tmp_path):
    rows = [(1, 5, 100), (2, 6, 120), (1, 7, 140), (2, 8, 160)]
    (tmp_path / ITERATOR).write_text("".join(f"0 0 {n} {get} {at}\n" for n, get, at in rows))
    run = load(tmp_path)
    steps = run.device(0).iterations
    assert steps["iteration"].tolist() == [1, 2, 3, 4]
    assert steps["wait_ms"].tolist() == [5, 6, 7, 8]
    assert run.notices == (f"{ITERATOR}: batch 2 is followed by batch 1.",)


def test_a_batch_cut_in_half_keeps_what_it_has(tmp_path):
    write.write_iterator_mode(tmp_path, timeline())
    edit_lines(tmp_path / ITERATOR, lambda lines: lines[:-2])
    run = load(tmp_path)
    device = run.device(0)
    assert (len(device.batches), len(device.fetches)) == (40, 39)
    assert device.batches.iloc[-1].isna().to_dict()["level"]
    assert run.notices == (f"{ITERATOR}: rows are missing for 1 batch, first for batch 40.",)


def test_following_waits_quietly_for_the_rest_of_a_batch(tmp_path):
    write.write_iterator_mode(tmp_path, timeline())
    path, whole = tmp_path / ITERATOR, only_device(tmp_path)
    data = path.read_bytes()
    path.write_bytes(data[:-30])
    early = load(tmp_path, follow=True)
    assert (early.notices, len(early.device(0).batches)) == ((), 39)
    with path.open("ab") as stream:
        stream.write(data[-30:])
    later = load(tmp_path, follow=True).device(0)
    pd.testing.assert_frame_equal(later.iterations, whole.iterations)


def test_sink_and_ascend_files_win_unless_they_hold_nothing(tmp_path):
    write.write_sink_mode(tmp_path, timeline(10), target="gpu")
    write.write_sink_mode(tmp_path, timeline(20))
    write.write_iterator_mode(tmp_path, timeline(30))
    device = only_device(tmp_path)
    assert (len(device.batches), len(device.fetches)) == (20, 20)
    for name in ("device_queue_profiling_0.txt", "minddata_aicpu_0.txt"):
        (tmp_path / name).write_text("")
    run = load(tmp_path)
    assert (len(run.device(0).batches), len(run.device(0).fetches)) == (30, 10)
    assert [notice.split(": ")[1] for notice in run.notices] == ["the file is empty."] * 2


def test_nanosecond_waits_are_exact_and_level_minus_one_is_unknown(tmp_path):
    (tmp_path / GET_NEXT).write_text(
        "GetNext 1700000000000000001 1700000000005000002 -1\n"
        "GetNext 1700000000010000001 1700000000010000004 0\n"
        "GetNext 1700000000020000001 1700000000020000000 0\n"
    )
    run = load(tmp_path)
    fetches = run.device(0).fetches
    assert fetches["wait_ms"].tolist() == [5.000001, 0.000003]
    assert fetches["queue_level"].isna().tolist() == [True, False]
    assert "1 fetch with impossible times" in run.notices[0]


def test_stamps_shortened_to_15_digits_get_a_notice(tmp_path):
    write.write_sink_mode(tmp_path, timeline(), target="gpu")

    def shortened(line):
        name, start, end, level = line.split()
        return f"{name} {start[:15]}0000 {end[:15]}0000 {level}\n"

    edit_lines(tmp_path / GET_NEXT, lambda lines: map(shortened, lines))
    assert "keep only 15 digits" in load(tmp_path).notices[0]


@pytest.mark.parametrize("name", ["minddata_aicpu_0.txt", "pipeline_profiling_0.json"])
def test_one_bad_file_hides_no_other(tmp_path, name):
    write.write_sink_mode(tmp_path, timeline())
    (tmp_path / name).write_bytes(bytes(range(256)))
    run = load(tmp_path)
    assert len(run.device(0).batches) == 40
    assert [notice.split(":")[0] for notice in run.notices] == [name]


@pytest.mark.parametrize("stamps", [(1000, 1020, 104, 1060, 1080), (1000, 1020, 10400, 1060, 1080)])
def test_one_damaged_stamp_does_not_stretch_the_run(tmp_path, stamps):
    (tmp_path / ITERATOR).write_text("".join(f"0 0 {n} 5 {at}\n" for n, at in enumerate(stamps)))
    run = load(tmp_path)
    assert run.device(0).iterations["duration_ms"].tolist() == [20] * 5
    assert "the clock runs backwards" in run.notices[0]


@pytest.mark.parametrize("row", ["902000 9021000", "9020000 90210000"])
def test_a_stamp_with_a_digit_too_few_or_many_is_no_long_wait(tmp_path, row):
    rows = ["9000000 9001000", row, "9040000 9041000"]
    (tmp_path / "minddata_aicpu_0.txt").write_text("".join(f"GetNext {r} 0\n" for r in rows))
    run = load(tmp_path)
    assert run.device(0).fetches["wait_ms"].tolist() == [1, 1]
    assert "impossible times, first get-next number 2" in run.notices[0]


@pytest.mark.parametrize(
    "pattern", ["dataset_iterator*", "device_queue*", "minddata_aicpu*", "step_trace_raw*"]
)
def test_rows_that_a_file_holds_twice_count_once(tmp_path, pattern):
    writer = write.write_iterator_mode if pattern.startswith("dataset") else write.write_sink_mode
    writer(tmp_path, timeline())
    if pattern.startswith("step"):
        write.write_step_trace(tmp_path, timeline())
    clean = only_device(tmp_path)
    (path,) = tmp_path.glob(pattern)
    edit_lines(path, lambda lines: lines[:30] + lines[20:])
    run = load(tmp_path)
    assert run.notices == (f"{path.name}: skipped 10 repeated rows.",)
    for name in ("fetches", "batches", "iterations"):
        actual, expected = getattr(run.device(0), name), getattr(clean, name)
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


@pytest.mark.parametrize("pattern", ["device_queue*", "minddata_aicpu*"])
def test_a_sink_file_cut_between_lines_is_told_by_the_other(tmp_path, pattern):
    write.write_sink_mode(tmp_path, timeline(300))
    edit_lines(next(tmp_path.glob(pattern)), lambda lines: lines[: len(lines) // 2])
    assert "One of the two files may be cut off" in load(tmp_path).notices[0]


def test_get_next_rows_alone_name_no_framework(tmp_path):
    write.write_sink_mode(tmp_path, timeline(), target="gpu")
    facts = only_device(tmp_path).facts
    assert (facts.framework, facts.loader_kind, facts.runs_ahead) == (*["MindSpore"] * 2, True)
    (tmp_path / "device_queue_profiling_0.txt").unlink()
    facts = only_device(tmp_path).facts
    assert (facts.framework, facts.loader_kind, facts.runs_ahead) == (None, None, None)
