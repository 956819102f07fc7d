import json

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from profiling import ProfileError, open_run, summarize, wording
from profiling.demo.recorded_job import Job, write_job
from profiling.diagnosis import diagnose, side_of
from profiling.model import TABLES
from profiling.readers import recording
from profiling.readers.contract import ReadOptions
from profiling.readers.discovery import discover
from profiling.readers.recording import parsing, version_2
from tests.teams import review_of

NAME = "stallscope_recording_0.jsonl"
PID, WORKER_PID = 70, 71
MODEL, COLLECTIVE, HOST = 1, 3, 4
CODES = [[0, "/job/train.py", "main", "__main__", True], [1, "/lib/socket.py", "recv", None, False]]


class Rank:
    """Writes a rank's events on a clock of its own. Frame 0 is line 7, and frame 1 a call in it."""

    def __init__(self, folder):
        self.folder, self.now_us = folder, 0
        self.lines = [{"format": "stallscope-recording", "version": 2, "pid": PID}]
        self.process(PID, line=7)
        for id_ in range(3):
            self.add("loader", id=id_, name=f"loader-{id_}", file="train.py", line=id_, workers=2)

    def process(self, pid, line):
        self.add("process", pid=pid)
        self.add("codes", pid=pid, rows=CODES)
        self.add("frames", pid=pid, rows=[[0, -1, 0, line], [1, 0, 1, 500]])

    def add(self, event, **keys):
        self.lines.append({"event": event, **keys})

    def work(self, time_ms, place=None):
        start_us, self.now_us = self.now_us, self.now_us + round(1000 * time_ms)
        if place is not None:
            self.add("samples", pid=PID, rows=[[self.now_us - 1, 1000 * time_ms, 1, place, -1]])
        return {"start_us": start_us, "end_us": self.now_us}

    def fetch(self, loader=0, wait_ms=2, flags=0, then_ms=0.05):
        self.add("fetches", rows=[[self.now_us, 1000 * wait_ms, 0, loader, -1, 8, flags]])
        self.work(wait_ms + then_ms)

    def update(self, after_ms=20, optimizer=0):
        self.add("updates", rows=[[self.work(after_ms)["end_us"], optimizer]])
        self.work(0.05)

    def train(self, steps, fetches=1):
        for _ in range(steps):
            for _ in range(fetches):
                self.fetch()
            self.update()

    def evaluate(self, batches, loader=1, flags=0, **keys):
        self.add("epoch_start", loader=loader, **self.work(1), **keys)
        for _ in range(batches):
            self.fetch(loader, 30, flags, then_ms=10)
        self.add("epoch_end", loader=loader, **self.work(1))

    def write(self, end=True, line_end="\n"):
        lines = self.lines + [{"event": "end", "at_us": self.now_us, "reason": "exit"}] * end
        (self.folder / NAME).write_bytes("".join(json.dumps(x) + line_end for x in lines).encode())

    def open(self, **options):
        self.write(**options)
        return open_run(self.folder)

    def device(self, **options):
        return self.open(**options).devices[0]


@pytest.fixture
def rank(tmp_path):
    return Rank(tmp_path)


def test_accumulation_and_several_optimizers_make_one_step(rank):
    for _ in range(10):
        for _ in range(3):
            rank.fetch(then_ms=10)
        rank.update(optimizer=0), rank.update(optimizer=1)

    device = rank.device()

    assert device.iterations["samples"].tolist() == [24] * 10
    assert device.iterations["duration_ms"].tolist() == pytest.approx([76.1] * 10)
    assert device.facts.steps_inferred is False


@pytest.mark.parametrize(
    "sign",
    [{}, {"flags": 1}, {"evaluation": True}, {"loader": 0, "flags": 1}, {"loader": 0}],
    ids=["no update", "no gradients", "trainer", "one loader, no gradients", "one loader"],
)
def test_evaluation_and_saving_lie_between_steps_and_all_sums_to_wall_time(rank, sign):
    for _ in range(3):
        rank.add("epoch_start", loader=0, **rank.work(1))
        rank.train(10)
        rank.evaluate(10, **sign)
        rank.add("checkpoint_end", **rank.work(100))
    rank.add("checkpoint_end", start_us=0, end_us=90_000, background=True)

    steps = rank.device().iterations

    assert steps["samples"].tolist() == [8] * 30
    assert steps["duration_ms"].max() == pytest.approx(23.1)
    totals = steps.sum()
    assert totals[["gap_ms", "duration_ms", "tail_ms"]].sum() == pytest.approx(rank.now_us / 1e3)
    assert totals[["evaluation_ms", "evaluation_wait_ms", "checkpoint_ms"]].tolist() == [
        1206,
        900,
        300,
    ]


def test_zipped_loaders_both_train_and_one_made_for_each_evaluation_is_one(rank):
    for again in range(3, 6):
        for _ in range(10):
            rank.fetch(0), rank.fetch(1), rank.update()
        rank.add("loader", id=again, name=f"loader-val-{again}", file="train.py", line=9)
        rank.evaluate(4, loader=again)

    device = rank.device()

    assert device.loaders["activity"].tolist() == ["training", "training", "evaluation"]
    assert device.fetches["loader"].value_counts().to_dict() == {0: 30, 1: 30, 2: 12}


def test_a_batch_that_was_read_ahead_has_its_step_after_the_loader_ends(rank):
    rank.fetch()
    rank.train(9)
    rank.add("epoch_end", loader=0, **rank.work(1))
    rank.update()

    steps = rank.device().iterations

    assert (len(steps), steps["samples"].sum(), steps["gap_ms"].sum()) == (10, 80, 0)


def test_without_updates_a_step_is_a_fetch_of_the_training_loader(rank):
    rank.add("facts", framework="JAX", runs_ahead=True)
    for _ in range(3):
        for step in range(20):
            rank.fetch(then_ms=0.1 if step < 19 else 400)  # it runs ahead until it logs
        rank.evaluate(5)

    device = rank.device()

    assert (len(device.iterations), device.facts.steps_inferred) == (60, True)
    assert device.loaders["activity"].tolist() == ["training", "evaluation"]


@pytest.mark.parametrize("flags", [None, 2])
def test_updates_count_the_steps_where_the_loops_fetches_are_not_seen(rank, flags):
    for _ in range(11):
        if flags:
            rank.fetch(flags=flags)
        rank.update()

    device = rank.device()

    assert len(device.iterations) == 10
    assert "wait_ms" not in device.iterations
    assert ("background" if flags else "--fetch") in device.facts.wait_unknown_because


@pytest.mark.parametrize("by_library", [False, True])
def test_resuming_is_no_wait(rank, by_library):
    if by_library:
        rank.add("skipped", loader=0, start_us=0, count=100)
        rank.fetch(wait_ms=205), rank.update()
    for _ in range(0 if by_library else 100):
        rank.fetch()
    rank.train(20, fetches=2)

    steps = rank.device().iterations

    assert steps["resume_ms"].sum() == pytest.approx(205)
    assert steps["wait_ms"].sum() == pytest.approx(80)


def test_samples_share_out_the_time_outside_the_loader(rank):
    for _ in range(10):
        rank.fetch(then_ms=0), rank.work(10, MODEL), rank.work(6, COLLECTIVE)
        rank.add("updates", rows=[[rank.now_us, 0]])
        rank.work(4, HOST)

    device = rank.device()

    assert device.iterations["host_ms"].tolist() == pytest.approx([4] * 10)
    assert device.iterations["collective_ms"].tolist() == pytest.approx([6] * 10)
    assert device.stacks.groupby("place")["time_ms"].sum().to_dict() == {
        "model": 100,
        "collective": 60,
        "host": 40,
    }


def test_each_process_numbers_its_own_frames(rank):
    rank.train(5)
    for line in (20, 30, 20):  # the system gives a process id out again
        rank.process(WORKER_PID, line)
        rank.add("worker_samples", pid=WORKER_PID, loader=0, worker=1, rows=[[900, 5000, 0, -1]])

    device = rank.device()

    lines = device.stacks["frame"].map(device.frames.set_index("id")["line"])
    assert device.stacks.groupby(lines)["time_ms"].sum().to_dict() == {20: 10, 30: 5}


def test_a_workers_states_sum_to_its_life_over_all_epochs(rank):
    rank.train(5)
    span = {"loader": 0, "start_us": 0, "end_us": 100_000, "busy_us": 80_000, "running_us": 20_000}
    for _ in range(2):
        rank.add("worker_time", worker=0, **span, queued_us=10_000, other_running_us=15_000)
    rank.add("worker_time", worker=1, **span, queued_us=None)

    states = rank.device().workers[["running_ms", "queued_ms", "blocked_ms", "idle_ms"]]

    assert states.iloc[0].tolist() == [70, 20, 70, 40]
    assert states.iloc[1].isna().tolist() == [False, True, True, False]


def test_a_worker_that_ends_for_want_of_a_shard_is_idle_from_then_on(rank):
    rank.train(5)
    times = {"loader": 0, "start_us": 0, "busy_us": 1000, "running_us": 1000, "queued_us": 0}
    rank.add("worker_time", worker=0, end_us=90_000, batches=5, **times)
    rank.add("worker_time", worker=1, end_us=2000, **times)

    workers = rank.device().workers

    assert workers[["idle_ms", "batches"]].to_numpy().tolist() == [[89, 5], [89, 0]]


def test_timing_events_give_the_exposed_wait_where_they_were_read(rank):
    rank.add("facts", accelerator="GPU", runs_ahead=True)
    rank.train(3)
    unseen = rank.device().facts.accelerator
    rank.add("accelerator", rows=[[0, 1500, -1], [22_100, 0, 30]])

    device = rank.device()

    assert (unseen, device.facts.accelerator) == (None, "GPU")
    np.testing.assert_equal(device.iterations["exposed_wait_ms"].to_numpy(), [1.5, 0, np.nan])


def wait_in_a_fetch(rank, seconds):
    start_us, at_us = rank.now_us, rank.now_us + seconds * 10**6
    rank.add("waiting", loader=0, start_us=start_us, at_us=at_us, frame=1)
    rank.process(WORKER_PID, line=38)
    span = {"pid": WORKER_PID, "loader": 0, "start_us": at_us - 10**6, "end_us": at_us}
    rank.add("worker_time", worker=0, **span, busy_us=0)
    rank.add("worker_time", worker=1, **span, busy_since_us=start_us, frame=1, memory_bytes=900)


@pytest.mark.parametrize("steps", [0, 20])
def test_a_fetch_that_has_not_returned_names_its_worker_and_the_users_line(rank, steps):
    rank.train(steps)
    wait_in_a_fetch(rank, 12)

    (stop,) = rank.device(end=False).stops.to_dict("records")

    assert stop == {
        "kind": "hang",
        "loader": 0,
        "worker": 1,
        "since_s": 12,
        "file": "/job/train.py",
        "line": 38,
        "function": "main",
    }


@pytest.mark.parametrize(("seconds", "returns"), [(2, False), (12, True)])
def test_a_slow_fetch_is_no_hang(rank, seconds, returns):
    rank.train(20)
    wait_in_a_fetch(rank, seconds)
    if returns:
        rank.fetch(wait_ms=13_000)

    assert rank.device(end=False).stops is None


def test_a_killed_worker_has_its_last_memory(rank):
    rank.train(20)
    wait_in_a_fetch(rank, 4)
    rank.add("worker_killed", pid=WORKER_PID, loader=0, worker=1, at_us=10**7, signal=9)

    stops = rank.device().stops

    assert stops[["kind", "worker", "memory_bytes"]].to_numpy().tolist() == [["killed", 1, 900]]


@pytest.mark.parametrize(("full_disk", "says"), [(False, "was killed"), (True, "full disk")])
def test_a_recording_without_an_end_says_so(rank, full_disk, says):
    rank.train(5)
    assert rank.open().notices == ()
    if full_disk:
        (rank.folder / ".rank-0.stopped").touch()

    (notice,) = rank.open(end=False).notices

    assert (notice.code, "has no end" in notice, says in notice) == ("cut_off", True, True)


def test_the_time_of_dropped_records_is_left_out(rank):
    rank.train(5), rank.work(9000)
    rank.add("dropped", at_us=rank.now_us, count=700)
    rank.train(5)

    run = rank.open()

    steps = run.devices[0].iterations
    assert (steps["duration_ms"] + steps["gap_ms"]).tolist() == pytest.approx([22.1] * 10)
    assert [notice.code for notice in run.notices] == ["lost_events"]


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_line_ends_and_later_additions_change_nothing(rank, line_end):
    rank.train(5)
    clean = rank.device().iterations
    rank.add("new", rows="of another shape")
    for line in rank.lines:
        line["new_key"] = [1]
        if line.get("event") == "fetches":
            line["rows"][0] += [-1, -1, -1, "a new column"]

    run = rank.open(line_end=line_end)

    assert run.notices == ()
    assert_frame_equal(run.devices[0].iterations, clean)


def test_any_damaged_line_costs_only_itself(tmp_path):
    write_job(tmp_path, Job(epochs=2, epoch_steps=8, evaluation_batches=2, workers=1))
    lines = (tmp_path / NAME).read_bytes().splitlines(keepends=True)
    ((part,),) = [source.parts for source in discover(tmp_path)[0]]
    kinds = {json.loads(line).get("event"): row for row, line in reversed([*enumerate(lines)])}
    for row in kinds.values():
        (tmp_path / NAME).write_bytes(b"".join([*lines[:row], b'{"ev\n', *lines[row + 1 :]]))

        reading = recording.read_part(part, ReadOptions())

        assert f"line {row + 1} " in reading.notices[0]
        assert len(reading.devices[0].iterations) >= 8


def test_no_step_is_said_so(rank):
    with pytest.raises(ProfileError, match=f"{NAME}: no step has been recorded"):
        rank.open()


def test_following_parses_only_what_was_added(tmp_path, monkeypatch):
    write_job(tmp_path, Job(epoch_steps=8))
    file, whole = tmp_path / NAME, (tmp_path / NAME).read_bytes()

    def read(follow):
        (part,) = discover(tmp_path)[0][0].parts
        return recording.read_part(part, ReadOptions(follow=follow))

    expected, cut = read(follow=False), len(whole) * 2 // 3
    file.write_bytes(whole[:cut])
    early = read(follow=True)
    with file.open("ab") as stream:
        stream.write(whole[cut:])
    taken, take = [], parsing.Parser._take
    monkeypatch.setattr(parsing.Parser, "_take", lambda *line: taken.append(1) or take(*line))
    late = read(follow=True)

    assert (early.notices, len(taken)) == ((), whole[cut:].count(b"\n"))
    for name in TABLES:
        if (table := getattr(expected.devices[0], name)) is not None:
            assert_frame_equal(getattr(late.devices[0], name), table)


def test_following_a_long_recording_keeps_its_recent_steps_under_their_numbers(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(version_2, "_FEWEST_ROWS_TO_SHORTEN", 0)
    write_job(tmp_path, Job(epochs=10, epoch_steps=100, compute_ms=4000))
    (part,) = discover(tmp_path)[0][0].parts

    whole, recent = (recording.read_part(part, ReadOptions(follow=f)) for f in (False, True))

    steps = recent.devices[0].iterations
    assert 20 <= steps["duration_ms"].sum() / 60_000 <= 30
    same = ["iteration", "duration_ms", "wait_ms", "evaluation_ms", "checkpoint_ms"]
    last = whole.devices[0].iterations[same][1 - len(steps) :]
    np.testing.assert_allclose(steps[same][1:], last)
    assert "only the recent part" in recent.notices[0]


@pytest.mark.parametrize(
    ("queued_share", "worker_cores", "verdict"),
    [(0.7, 1.7, "input"), (0.1, 1.7, "healthy"), (0.7, 0.3, "healthy")],
    ids=["behind its workers", "a little", "behind a neighbour"],
)
def test_a_loop_that_its_workers_crowd_out_loses_that_time_to_input(
    rank, queued_share, worker_cores, verdict
):
    rank.add("facts", cores=2)
    for _ in range(4):
        start_us = rank.now_us
        rank.train(10)
        span, span_us = {"start_us": start_us, "end_us": rank.now_us}, rank.now_us - start_us
        rank.add("usage", **span, running_us=0.3 * span_us, loop_queued_us=queued_share * span_us)
        for worker in range(8):
            running_us = worker_cores * span_us / 8
            times = {
                "busy_us": span_us,
                "running_us": running_us,
                "queued_us": span_us - running_us,
            }
            rank.add("worker_time", pid=WORKER_PID, loader=0, worker=worker, **span, **times)

    summary = summarize(rank.open())

    assert summary["verdict"] == verdict
    if verdict == "input":
        assert summary["findings"][0]["limit"] == "cores"
        assert "or for a core that loader workers hold, up to 73%" in summary["sentence"]


def test_a_hang_fails_the_gate_and_is_neither_a_fix_nor_free(cli, tmp_path):
    for start, wait_ms in (("start-001", 20), ("start-002", 0.1)):
        (folder := tmp_path / "job" / start).mkdir(parents=True)
        rank = Rank(folder)
        for _ in range(20):
            rank.fetch(wait_ms=wait_ms), rank.update()
        if wait_ms < 1:
            wait_in_a_fetch(rank, 12)
        rank.write(end=False)

    review = review_of(tmp_path / "job")
    compared = json.loads(cli("compare", folder.with_name("start-001"), folder, "--json")[1])

    assert cli("check", folder, "--max-wait", 50)[0] == 1
    assert [job.is_stopped for job in review.all_jobs] == [True]
    assert review.changes == compared["findings"]["fixed"] == []
    assert compared["sentence"].startswith("B stopped")


@pytest.mark.parametrize(("seconds", "end", "told"), [(12, False, 1), (5, False, 0), (12, True, 0)])
def test_a_loop_that_stands_outside_a_fetch_gets_a_notice(rank, seconds, end, told):
    rank.train(20)
    for _ in range(seconds):
        rank.work(1000, HOST)

    notices = rank.open(end=end).notices

    assert sum("may hang: its loop is in train.py:7." in notice for notice in notices) == told


def test_a_short_pass_without_an_update_is_evaluation_although_its_loader_trains(rank):
    for _ in range(3):
        rank.add("epoch_start", loader=0, **rank.work(1))
        rank.train(10)
        rank.evaluate(3, loader=0)

    assert rank.device().iterations["samples"].tolist() == [8] * 30


@pytest.mark.parametrize(("epochs", "wait_share"), [(1, 2 / 22.1), (3, 320 / 623)])
def test_a_comparison_keeps_the_last_evaluation_only_if_it_recurs(rank, epochs, wait_share):
    for _ in range(epochs):
        rank.train(10)
        rank.evaluate(10)
    run = rank.open()

    side = side_of(run, diagnose(run))

    assert side.wait_ms.sum() / side.step_ms.sum() == pytest.approx(wait_share, abs=0.01)
    assert sum(side.parts_ms.values()) == pytest.approx(side.step_ms)


def test_a_slow_steps_cause_is_not_the_evaluation_before_it(rank):
    rank.train(10)
    rank.evaluate(10)
    rank.fetch(), rank.update(after_ms=60)
    rank.train(10)

    slowest = summarize(rank.open())["devices"][0]["slowest"][0]

    assert (slowest["iteration"], slowest["cause"]) == (11, "compute")


def test_a_range_has_its_own_evidence_and_too_few_samples_name_no_line(tmp_path):
    write_job(tmp_path, Job(workers=4))
    run = open_run(tmp_path)

    assert "of 40 batches" in wording.evidence(diagnose(run, (21, 60)).top)
    assert diagnose(run, (21, 60)).top.hot_lines
    run.devices[0].stacks["time_ms"] *= 50 / run.devices[0].stacks["time_ms"].sum()
    assert summarize(run)["findings"][0]["hot_lines"] == []


def test_a_strings_lines_are_blanked_though_they_were_written_apart(rank):
    rank.train(5)
    rank.add("source", file="/job/train.py", rows=[[7, "load()"], [8, 'DSN = """']])
    rank.add("source", file="/job/train.py", rows=[[9, "password=HUSH"]])
    rank.add("source", file="/job/train.py", rows=[[10, '"""']])

    texts = rank.device().sources["text"].tolist()

    assert len(texts) == 4 and "HUSH" not in " ".join(texts)
