from dataclasses import replace

import pytest

from profiling import open_run, summarize
from profiling.diagnosis.actions import Action, _is_worth_it
from profiling.diagnosis.replay import predict
from profiling.model import Measured
from profiling.recorder.files import IN_BACKGROUND
from tests.readers.recording.test_stages import DECODE, FOLDER
from tests.readers.recording.writing import FETCH, PID, WORKER_PID, Writer

PHOTOS = {"wait_ms": 160, "inside": [*FOLDER, *DECODE], "shape": {"image": [8, 3, 64, 64]}}


def actions(summary):
    return {action["kind"]: action for action in summary["findings"][0]["actions"]}


def on_two_cores(folder, threads, epochs=1):
    job = Writer(folder)
    job.add("facts", cores=2, compute_threads=threads)
    for _ in range(epochs):
        job.epoch(30, model_ms=80, **PHOTOS)
    job.loaded_in_the_loop()
    model_us = 80_000 * 30 * epochs
    job.lines = [line for line in job.lines if line.get("event") != "usage"]
    job.add(
        "usage",
        start_us=0,
        end_us=job.now_us,
        running_us=job.now_us + (threads - 1) * model_us,
        loop_running_us=job.now_us,
    )
    return job


def test_workers_come_with_fewer_threads_where_the_model_fills_the_cores(tmp_path):
    summary = on_two_cores(tmp_path, threads=2).summary()

    action = actions(summary)["loader_settings"]
    assert action["settings"]["compute_threads"] == 1
    # The model takes 80 to 160 ms on one thread, and both cores are then busy.
    assert action["low"] < 240 / 160 < 240 / 120 < action["high"] < 2.3
    assert "torch.set_num_threads(1)" in summary["next_action"]


@pytest.mark.parametrize(("others_share", "verdict"), [(0.6, "input"), (0.02, "healthy")])
def test_a_worker_displaces_only_threads_that_are_at_work(tmp_path, others_share, verdict):
    job = Writer(tmp_path, workers=1)
    job.add("facts", cores=2, compute_threads=2)
    job.train(100, wait_ms=0.2)
    job.lines = [line for line in job.lines if line.get("event") != "usage"]
    span, life_us = {"start_us": 0, "end_us": job.now_us}, job.now_us
    loop = {"loop_running_us": life_us, "loop_queued_us": 0}
    job.add("usage", **span, **loop, running_us=round((1 + others_share) * life_us))
    clocks = {"busy_us": life_us // 3, "running_us": life_us // 3, "queued_us": 0, "batches": 100}
    job.add("worker_time", pid=WORKER_PID, loader=0, worker=0, **span, **clocks)

    summary = job.summary()

    assert summary["verdict"] == verdict
    assert ("set_num_threads(1)" in summary["next_action"]) == (verdict == "input")


@pytest.mark.parametrize(("queued_us", "count"), [(0, 1), (500_000, 0)])
def test_steps_that_another_program_slows_now_and_then_are_no_finding(tmp_path, queued_us, count):
    job = Writer(tmp_path)
    for steps in (31, 70, 12, 55, 40):
        job.train(steps, wait_ms=0.2)
        job.train(1, model_ms=120, wait_ms=0.2)
    job.lines = [line for line in job.lines if line.get("event") != "usage"]
    job.add("usage", start_us=0, end_us=job.now_us, loop_queued_us=queued_us)

    assert len(job.summary()["findings"]) == count


def test_a_model_on_one_thread_keeps_it(tmp_path):
    settings = actions(on_two_cores(tmp_path, threads=1).summary())["loader_settings"]["settings"]

    assert list(settings) == ["num_workers"]


@pytest.mark.parametrize("epochs", [1, 2])
def test_caching_is_advised_only_for_data_that_was_read_again(tmp_path, epochs):
    found = actions(on_two_cores(tmp_path, 1, epochs).summary())

    assert ("cache_data" in found) == (epochs > 1)


@pytest.mark.parametrize(("side", "is_advised"), [(64, True), (1024, False)])
def test_resizing_is_advised_only_for_pictures_far_larger_than_the_batchs(
    tmp_path, side, is_advised
):
    job = Writer(tmp_path)
    job.train(30, **PHOTOS | {"shape": {"image": [8, 3, side, side]}})

    assert ("resize_offline" in actions(job.summary())) == is_advised


def test_an_iterator_for_each_batch_is_named_with_its_line_and_fails_the_gate(tmp_path, cli):
    job = Writer(tmp_path, workers=1)
    for _ in range(30):
        job.add("epoch_start", loader=0, frame=job.frame(["<module>@27"]), **job.spend(60))
        job.train(1, wait_ms=0.5)

    summary = job.summary()

    assert summary["findings"][0]["limit"] == "restarts"
    assert actions(summary)["iterator_once"]["target"] == "/job/train.py:27"
    assert summary["devices"][0]["wait_share"] < 0.02
    assert cli("check", tmp_path, "--max-wait", "20")[0] == 1


@pytest.mark.parametrize("iterable", [False, True])
def test_slow_first_steps_after_each_fork_are_the_loaders(tmp_path, iterable):
    job = Writer(tmp_path, workers=2, iterable=iterable)
    for _ in range(8):
        job.add("epoch_start", loader=0, **job.spend(100))
        job.train(1, model_ms=150, wait_ms=0.5)
        job.train(11, wait_ms=0.5)
        job.add("epoch_end", loader=0, **job.spend(1))

    summary = job.summary()

    assert [finding["cause"] for finding in summary["findings"]] == ["input"]
    assert ("persistent_workers" in summary["next_action"]) == (not iterable)


def test_a_late_stall_has_the_limit_of_its_own_steps(tmp_path):
    job = Writer(tmp_path, workers=1)
    worker = {"pid": WORKER_PID, "loader": 0, "worker": 0, "queued_us": 0, "batches": 10}
    for blocked_ms in [0] * 60 + [100] * 6:
        start_us = job.now_us
        job.train(10, model_ms=30, wait_ms=max(blocked_ms - 15, 0.5))
        clocks = {"running_us": 150_000, "busy_us": 150_000 + 10_000 * blocked_ms}
        job.add("worker_time", **worker, **clocks, start_us=start_us, end_us=job.now_us)

    assert job.summary()["findings"][0]["limit"] == "storage"


def test_ranks_that_take_turns_at_long_batches_are_told_to_group_them(tmp_path):
    jobs = [Writer(tmp_path, rank, world_size=2) for rank in (0, 1)]
    for step in range(60):
        for rank, job in enumerate(jobs):
            length = 200 if (step * step // 7) % 2 == rank else 40
            job.fetch(0.2, shape={"tokens": [8, length]})
            job.spend(length, ["<module>@10", "Net.forward@4"])
            job.spend(
                201 - length, ["<module>@11", "torch.distributed.distributed_c10d:all_reduce"]
            )
            job.update(1)
    jobs[0].write()

    assert jobs[1].summary()["next_action"].startswith("Batches are uneven in length.")


@pytest.mark.parametrize("is_gain", [False, True])
def test_a_trial_outranks_the_replay(tmp_path, is_gain):
    advised = actions(on_two_cores(tmp_path, threads=1).summary())["loader_settings"]["settings"]
    trial = Measured(loader="loader-0", settings=(*advised.items(),), speedup=1.2, is_gain=is_gain)

    found = actions(summarize(replace(open_run(tmp_path), trials=(trial,)))).get("loader_settings")

    assert (found and (found["speedup"], found["measured"])) == ((1.2, True) if is_gain else None)


def test_a_loader_whose_work_was_not_recorded_gets_no_reason(tmp_path):
    job = Writer(tmp_path, kind="Ray Data", workers=None)
    job.train(30, wait_ms=100, inside=["queue:Queue.get"])
    job.loaded_in_the_loop()

    (finding,) = job.summary()["findings"]

    assert (finding["limit"], finding["stages"]) == (None, [])
    assert "not recorded" in finding["evidence"] and "map_batches" in finding["advice"]


def test_a_tokenizers_threads_are_no_storage(tmp_path):
    job = Writer(tmp_path)
    job.train(30, wait_ms=100, inside=["transformers.tokenization_utils:Tokenizer._batch_encode"])
    clocks = {"busy_us": 3_000_000, "running_us": 300_000, "queued_us": 0, "batches": 30}
    job.add("worker_time", loader=0, worker=-1, start_us=0, end_us=job.now_us, **clocks)

    assert job.summary()["findings"][0]["limit"] == "cpu"


def test_ending_a_dropped_iterators_workers_is_the_loaders_time(tmp_path):
    job = Writer(tmp_path, workers=1)
    ending = "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter._shutdown_workers"
    for _ in range(30):
        job.add("epoch_start", loader=0, **job.spend(20))
        job.fetch(20)
        job.spend(140, ["<module>@9", ending])
        job.update()

    assert job.summary()["findings"][0]["cost_share"] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("cores", "is_slower"), [(2, True), (32, False)])
def test_the_low_end_allows_for_cores_that_are_all_busy(tmp_path, cores, is_slower):
    job = on_two_cores(tmp_path, threads=1)
    job.add("facts", cores=cores)
    job.write()
    run = open_run(tmp_path)

    prediction = predict(run, run.devices[0], workers=1)

    assert (prediction.low < 1.3) == is_slower
    assert prediction.high >= 1.5


def test_a_chance_sample_in_a_collective_makes_no_rank_late(tmp_path):
    jobs = [Writer(tmp_path, rank, world_size=2) for rank in (0, 1)]
    collective = ["<module>@11", "torch.distributed.distributed_c10d:all_reduce"]
    for step in range(120):
        for rank, job in enumerate(jobs):
            job.fetch(0.2)
            job.spend(12, collective if step % 10 == 3 * rank else ["Net.forward@4"])
            job.update(11)
    jobs[0].write()

    assert jobs[1].summary()["findings"] == []


def test_a_thread_that_takes_the_lock_is_blamed_for_its_python_and_not_where_it_waits(tmp_path):
    job = Writer(tmp_path)
    waiting, running = ["fill@19", *FETCH, "torch:stack"], ["fill@19", *FETCH, "Rows.__getitem__@5"]
    for step in range(100):
        job.add("fetches", rows=[[job.now_us, 20_000, 20_000, 0, -1, 8, IN_BACKGROUND]])
        row = [job.now_us + 1, 20_000, job.frame(waiting if step % 5 else running), 20_000]
        job.add("worker_samples", pid=PID, loader=0, worker=0, rows=[row])
        job.update(40)
    job.lines = [line for line in job.lines if line.get("event") != "usage"]
    span = {"start_us": 0, "end_us": job.now_us}
    job.add("usage", **span, running_us=job.now_us)
    clocks = {"busy_us": 2_000_000, "running_us": 2_000_000, "queued_us": 0}
    job.add("worker_time", pid=PID, loader=0, worker=0, **span, **clocks)

    finding = job.summary()["findings"][0]

    assert [(hot["line"], hot["share"]) for hot in finding["hot_lines"]] == [(5, 1)]
    assert finding["actions"][0]["kind"] == "load_in_process"


@pytest.mark.parametrize(
    ("speedup", "low", "is_offered"),
    [(1.04, 1.01, True), (1.04, 0.98, False), (1.07, 0.98, False), (1.2, 0.98, True)],
)
def test_a_setting_with_a_small_gain_is_offered_only_if_it_cannot_lose(speedup, low, is_offered):
    assert _is_worth_it(Action(kind="loader_settings", speedup=speedup, low=low)) == is_offered


def test_fewer_threads_are_offered_although_their_range_holds_a_loss():
    settings = {"num_workers": 2, "compute_threads": 1}

    assert _is_worth_it(Action(kind="loader_settings", settings=settings, speedup=1.08, low=0.8))
