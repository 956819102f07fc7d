import re
import stat

import numpy as np
import pytest

from tests.recorder.scripts import only_device, runs, side_lines, train


def test_a_loader_gives_rows_levels_and_facts(tmp_path):
    output = train(tmp_path, "print(list(record(DataLoader('abc'), folder)))", SLURM_JOB_ID="77")

    assert output == "['a', 'b', 'c']\n"
    (rows,) = tmp_path.glob("out/start-001/loader-train-line*/minddata_getnext_profiling_0.txt")
    assert re.fullmatch(r"(GetNext \d{19} \d{19} 5\n){3}", rows.read_text())
    device = only_device(tmp_path)
    assert device.batches.to_dict("list") == {
        "batch": [1, 2, 3],
        "level": [5, 5, 5],
        "capacity": [8, 8, 8],
    }
    assert "queue_level" not in device.fetches
    facts = device.facts
    assert (facts.framework, facts.workers, facts.prefetch_factor) == ("PyTorch", 4, 2)
    assert (facts.job_info, facts.pinned_memory, facts.steps_inferred) == ("77", True, True)


def test_a_plain_iterable_has_waits_and_no_queue(tmp_path):
    train(
        tmp_path,
        """
        def slow():
            for batch in range(3):
                time.sleep(0.01)
                yield batch
        list(record(slow(), folder))
        """,
    )

    device = only_device(tmp_path)
    assert (device.fetches["wait_ms"] >= 10).tolist() == [True] * 3
    assert (device.batches, device.facts.framework, device.facts.workers) == (None, None, None)


def test_the_wrapper_passes_for_its_iterable(tmp_path):
    output = train(
        tmp_path,
        """
        from collections.abc import Iterator, Sized
        plain = DataLoader("abc")
        loader = record(plain, folder)
        loader.note = "set"
        print(len(loader), loader.dataset, plain.note, isinstance(loader, DataLoader))
        print(isinstance(loader, Iterator), record([4, 5], folder)[1], bool(record([], folder)))
        stream = record((letter for letter in "xyz"), folder)
        print(isinstance(stream, Sized), bool(stream), next(stream), list(stream))
        """,
    )

    assert output.splitlines() == ["3 abc set True", "False 5 False", "False True x ['y', 'z']"]


@pytest.mark.parametrize("loader", ["DataLoader(range(4))", "[1, 2, 3, 4]"])
def test_wrapping_one_loader_each_epoch_makes_one_recording(tmp_path, loader):
    train(
        tmp_path,
        f"""
        loader = {loader}
        for stop in (None, 1, None):
            for step, batch in enumerate(record(record(loader, folder), folder)):
                if step == stop:
                    break
            flush()
        """,
    )

    steps = only_device(tmp_path).iterations
    assert len(steps) == 10
    assert np.flatnonzero(steps["epoch_start"]).tolist() == [0, 4, 6]


def test_each_loader_has_its_own_subfolder(tmp_path):
    train(tmp_path, "for size in (2, 3, 4): list(record(range(size), folder))")

    assert [len(run.devices[0].fetches) for run in runs(tmp_path).values()] == [2, 3, 4]


def test_a_loop_may_go_on_after_a_bad_batch(tmp_path):
    output = train(
        tmp_path,
        """
        batches = iter(record(map(int, "1x3"), folder))
        for _ in range(3):
            try:
                print(next(batches))
            except ValueError:
                print("bad")
        """,
    )

    assert output.split() == ["1", "bad", "3"]
    assert len(only_device(tmp_path).fetches) == 2


def test_copies_are_recorded_apart(tmp_path):
    output = train(
        tmp_path,
        """
        import copy, pickle
        loader = record(DataLoader("ab"), folder)
        batches = iter(loader)
        next(batches)
        print(*pickle.loads(pickle.dumps(batches)), *batches)
        print(*copy.deepcopy(loader), *pickle.loads(pickle.dumps(loader)))
        """,
    )

    assert output == "b b\na b a b\n"
    assert [len(run.devices[0].fetches) for run in runs(tmp_path).values()] == [2, 2, 2]


def test_a_finished_loader_is_freed(tmp_path):
    output = train(
        tmp_path,
        """
        class Batch:
            def __del__(self):
                print("freed")
        for _ in record(DataLoader([Batch()]), folder): pass
        for _ in record([Batch()], folder): pass
        del _
        flush()
        print("end")
        """,
    )

    assert output.split() == ["freed", "freed", "end"]


def test_a_fork_does_not_repeat_its_parents_rows(tmp_path):
    train(
        tmp_path,
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        for batch in record(range(5), folder):
            if batch == 2:
                if os.fork() == 0:
                    sys.exit()
                os.wait()
        """,
    )

    assert len(only_device(tmp_path).fetches) == 5


def test_a_garbage_collection_pause_lands_in_its_step(tmp_path):
    train(
        tmp_path,
        """
        import gc
        class Slow:
            def __del__(self):
                time.sleep(0.02)
        gc.disable()
        for batch in record(range(4), folder):
            if batch == 2:
                cycle = Slow()
                cycle.itself = cycle
                del cycle
                gc.collect()
        """,
    )

    gc_ms = only_device(tmp_path).iterations["gc_ms"]
    assert gc_ms[2] >= 20
    assert gc_ms.drop(2).tolist() == [0, 0, 0]


def test_an_epoch_tells_what_other_loaders_gave_since_the_last(tmp_path):
    train(
        tmp_path,
        """
        training, evaluation = record(range(50), folder + "-other"), record(range(2), folder)
        for epoch in range(2):
            list(training), list(evaluation)
        """,
    )

    starts = [line for line in side_lines(tmp_path) if line.get("event") == "epoch_start"]
    assert [line["other_batches"] for line in starts] == [None, 50]


@pytest.mark.parametrize(
    ("shared", "umask", "modes"), [(False, 0, {0o600, 0o700}), (True, 0o077, {0o640, 0o750})]
)
def test_modes_do_not_depend_on_the_umask(tmp_path, shared, umask, modes):
    train(tmp_path, f"os.umask({umask}); list(record('ab', folder, group_readable={shared}))")

    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "out").rglob("*")} == modes


def test_recording_imports_the_standard_library_only(tmp_path):
    output = train(
        tmp_path,
        """
        list(record("ab", folder))
        print(*sys.modules)
        """,
    )

    modules = set(output.split())
    assert not modules & {"pandas", "numpy", "streamlit", "torch", "typer"}
    ours = {name.split(".")[1] for name in modules if name.startswith("profiling.")}
    assert ours == {"recorder"}


@pytest.mark.parametrize(
    ("work", "is_the_loop"),
    [
        ("functools.partial(list, iter(record(loader, folder)))", False),
        ("functools.partial(list, record(loader, folder))", False),
        ("lambda: list(record(loader, folder))", True),
    ],
)
def test_a_prefetching_threads_waits_are_not_the_loops(tmp_path, work, is_the_loop):
    code = f"""
        import functools, threading
        loader = DataLoader("abc")
        thread = threading.Thread(target={work})
        thread.start()
        thread.join()
        """
    train(tmp_path, code)

    device = only_device(tmp_path)
    assert (len(device.iterations), len(device.batches)) == (3, 3)
    assert (device.fetches is not None) == ("wait_ms" in device.iterations) == is_the_loop
    assert is_the_loop or "background thread" in device.facts.wait_unknown_because
