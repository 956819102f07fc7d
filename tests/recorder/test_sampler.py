import platform
import sys
from collections import Counter

import pytest

from profiling.recorder import cpu_timer
from tests.recorder.scripts import Written, finish, start, train
from tests.support import require


def test_python_is_not_charged_to_the_next_call_that_releases_the_lock(tmp_path):
    require(cpu_timer._is_safe(), f"Linux {platform.release()} gets no timer")
    code = """
        import hashlib
        from profiling.recorder import sampler
        sampler.EARLY_PERIOD_US = 5000
        block, spent = bytes(100_000), [0, 0]
        def holds():
            for number in range(8000): number * number
        def releases():
            hashlib.md5(block)
        def get_batch():
            for which, work in enumerate([holds, releases]):
                began = time.thread_time()
                work()
                spent[which] += time.thread_time() - began
        get_batch = record(get_batch, folder)
        while sum(spent) < 2:
            get_batch()
        print(spent[0] / sum(spent))
        """
    stopwatch = float(train(tmp_path, code))

    times = Written(tmp_path).sampled()
    holds, releases = times["holds", "loader"], times["releases", "loader"]
    # A thread alone sees a fraction of it. The margin is for a loaded machine.
    assert holds / (holds + releases) == pytest.approx(stopwatch, abs=0.25)


def test_a_long_operator_keeps_its_share_in_an_old_recording(tmp_path):
    require(cpu_timer._is_safe(), f"Linux {platform.release()} gets no timer")
    code = """
        import hashlib
        from profiling.recorder import sampler
        sampler.EARLY_FOR_US = 0
        class Matrix:
            __matmul__ = hashlib.md5  # like NumPy's, it has no frame and releases the lock
        matrix, block, spent = Matrix(), bytes(15_000_000), [0, 0]
        def multiplies():
            matrix @ block
        def counts():
            for number in range(200_000): number * number
        def get_batch():
            for which, work in enumerate([multiplies, counts]):
                began = time.thread_time()
                work()
                spent[which] += time.thread_time() - began
        get_batch = record(get_batch, folder)
        while sum(spent) < 10:
            get_batch()
        print(spent[0] / sum(spent))
        """
    stopwatch = float(train(tmp_path, code))

    times = Written(tmp_path).sampled()
    # The margin is four standard errors of a hundred samples.
    assert times["multiplies", "loader"] / times.total() == pytest.approx(stopwatch, abs=0.18)


def test_what_follows_a_long_call_is_not_charged_to_the_next_line(tmp_path):
    require(cpu_timer._is_safe(), f"Linux {platform.release()} gets no timer")
    code = """
        import hashlib
        block, spent = bytes(20_000_000), [0, 0, 0]
        def hashes():
            hashlib.md5(block)
        def follows():
            for number in range(250_000): number * number
        def precedes():
            for number in range(250_000): number * number
        def get_batch():
            for which, work in enumerate([hashes, follows, precedes]):
                began = time.thread_time()
                work()
                spent[which] += time.thread_time() - began
        get_batch = record(get_batch, folder)
        while sum(spent) < 5:
            get_batch()
        print(spent[1] / (spent[1] + spent[2]))
        """
    stopwatch = float(train(tmp_path, code))

    times = Written(tmp_path).sampled()
    follows, precedes = times["follows", "loader"], times["precedes", "loader"]
    assert follows / (follows + precedes) == pytest.approx(stopwatch, abs=0.15)


def test_a_blocked_call_keeps_the_time_in_which_it_queues_for_a_core(tmp_path):
    require(cpu_timer._is_safe(), f"Linux {platform.release()} gets no timer")
    code = """
        import subprocess
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        spent = [0, 0]
        def reads():
            time.sleep(0.015)
        def counts():
            for number in range(100_000): number * number
        def get_batch():
            for which, work in enumerate([reads, counts]):
                began = time.perf_counter()
                work()
                spent[which] += time.perf_counter() - began
        get_batch = record(get_batch, folder)
        spin = f"import os\\nwhile os.getppid() == {os.getpid()}: pass"
        rivals = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(2)]
        while sum(spent) < 8:
            get_batch()
        for rival in rivals:
            rival.kill()
            rival.wait()
        print(spent[0] / sum(spent))
        """
    stopwatch = float(train(tmp_path, code))

    times = Written(tmp_path).sampled()
    reads, counts = times["reads", "loader"], times["counts", "loader"]
    assert reads / (reads + counts) == pytest.approx(stopwatch, abs=0.13)


def test_no_thread_polls_for_the_lock_throughout_a_long_call_that_keeps_it(tmp_path):
    require(sys.platform == "linux", "only Linux counts a thread's switches")
    code = """
        import resource
        def others_waits():
            scopes = resource.RUSAGE_SELF, resource.RUSAGE_THREAD
            whole, own = (resource.getrusage(scope).ru_nvcsw for scope in scopes)
            return whole - own
        get_batch = record(lambda: sum(range(1_000_000)), folder)
        for _ in range(2):  # the first is for settling
            waits, began = others_waits(), time.monotonic()
            while time.monotonic() - began < 1.5:
                get_batch()
        print((others_waits() - waits) / (time.monotonic() - began))
        """
    # Fifty samples a second take a few waits each. Polling takes thousands.
    assert float(train(tmp_path, code)) < 1000


def test_the_switch_interval_follows_the_waits_up_to_the_usual_one(tmp_path):
    code = """
        from profiling.recorder.sampler import SWITCH_INTERVAL
        for waited_us in (200, 4000, 1_000_000, 200):
            for _ in range(300):
                SWITCH_INTERVAL.adapt(waited_us)
            print(sys.getswitchinterval())
        SWITCH_INTERVAL.restore()
        print(sys.getswitchinterval())
        """
    intervals_s = [float(line) for line in train(tmp_path, code).split()]

    assert intervals_s == pytest.approx([0.0001, 0.001, 0.005, 0.0001, 0.005], abs=1e-5)


def test_the_scripts_switch_interval_stays_until_it_puts_back_the_one_that_it_found(tmp_path):
    code = """
        from profiling.recorder.sampler import SWITCH_INTERVAL
        seen = set()
        for waited_us in range(0, 20_000, 40):
            SWITCH_INTERVAL.adapt(waited_us)
            found = sys.getswitchinterval()
            sys.setswitchinterval(0.001)
            SWITCH_INTERVAL.adapt(waited_us)
            own = sys.getswitchinterval()
            sys.setswitchinterval(found)
            SWITCH_INTERVAL.restore()
            seen.add((own, sys.getswitchinterval()))
        print(seen)
        """
    assert train(tmp_path, code) == "{(0.001, 0.005)}\n"


@pytest.mark.parametrize("size", [1_000_000, 15_000_000])
def test_two_operators_in_a_row_each_keep_their_share(tmp_path, size):
    require(cpu_timer._is_safe(), f"Linux {platform.release()} gets no timer")
    code = f"""
        import hashlib
        class Matrix:
            __matmul__ = hashlib.md5
        matrix, large, small = Matrix(), bytes({3 * size}), bytes({size})
        def get_batch():
            matrix @ large
            matrix @ small
        get_batch = record(get_batch, folder)
        while time.thread_time() < 6:
            get_batch()
        print(get_batch.__wrapped__.__code__.co_firstlineno + 1)
        """
    first_line = int(train(tmp_path, code))

    written = Written(tmp_path)
    lines = {row[0]: row[3] for row in written.rows("frames")}
    times = Counter()
    for _, weight_us, frame, *_ in written.rows("samples"):
        times[lines.get(frame)] += weight_us
    first, second = times[first_line], times[first_line + 1]
    assert first / (first + second) == pytest.approx(0.75, abs=0.2)


def test_a_tick_that_comes_after_the_fetch_leaves_its_samples_in_the_loader(tmp_path):
    code = """
        import signal
        def get_batch():
            for _ in range(2_000_000):
                pass
        get_batch = record(get_batch, folder)
        while time.thread_time() < 3:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
            get_batch()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])
        """
    train(tmp_path, code)

    times = Written(tmp_path).sampled()
    assert times["get_batch", "loader"] > 20 * times["get_batch", "host"]


def test_a_timeout_that_strikes_in_a_tick_reaches_the_script_and_the_ticks_go_on(tmp_path):
    require(cpu_timer._is_safe(), f"Linux {platform.release()} gets no timer")
    code = """
        import signal
        from profiling.recorder import system
        def time_out(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        record(int, folder)()
        class Path:  # the signal comes as the tick opens it
            def __fspath__(self):
                signal.raise_signal(signal.SIGALRM)
        timeouts = 0
        usual = system._OWN_SCHEDULE
        while timeouts < 3 and time.thread_time() < 10:
            try:
                system._OWN_SCHEDULE = Path()
                for number in range(100_000): pass
                system._OWN_SCHEDULE = usual
            except TimeoutError:
                system._OWN_SCHEDULE = usual
                timeouts += 1
        print(timeouts)
        """
    assert train(tmp_path, code) == "3\n"


def test_the_scripts_signals_timers_and_random_numbers_stay_its_own(tmp_path):
    code = """
        import random, signal
        seen, clocks = [], (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
        for number in (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGURG):
            signal.signal(number, lambda number, frame: seen.append(signal.Signals(number).name))
        random.seed(1)
        for batch in record("a", folder):
            for clock in clocks:
                signal.setitimer(clock, 0.2)
            while len(seen) < 3:
                pass
        print(*sorted(seen), random.random() == random.Random(1).random())
        """
    assert train(tmp_path, code).split() == ["SIGALRM", "SIGPROF", "SIGVTALRM", "True"]
    assert Written(tmp_path).sampled()["<module>", "host"] > 0


def test_the_timer_does_not_follow_the_script_into_another_program(tmp_path):
    code = """
        for batch in record("a", folder):
            os.execv(sys.executable, [sys.executable, "-c", "print(sum(range(10**7)))"])
        """
    assert train(tmp_path, code) == "49999995000000\n"


def test_the_number_of_frames_is_bounded(tmp_path):
    code = """
        from profiling.recorder import stack_tree
        stack_tree.MAX_FRAMES = 5
        def descend(depth):
            return descend(depth - 1) if depth else time.sleep(0.3)
        record(descend, folder)(20)
        """
    train(tmp_path, code)

    written = Written(tmp_path)
    assert 0 < len(written.rows("frames")) <= 5
    assert written.rows("samples")


def test_a_librarys_own_handler_for_the_timers_signal_stays(tmp_path):
    code = """
        import faulthandler, signal
        faulthandler.register(signal.SIGURG, sys.stdout, all_threads=False)
        for batch in record("a", folder):
            signal.raise_signal(signal.SIGURG)
        """
    assert train(tmp_path, code).count("in <module>") == 1


def test_ctrl_c_during_a_garbage_collection_reaches_the_script(tmp_path):
    code = """
        import ctypes, functools, gc, signal, weakref
        class Cycle: pass
        press = functools.partial(ctypes.CDLL(None).kill, os.getpid(), int(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for batch in record("a", folder):
            cycle = Cycle()
            cycle.itself = cycle
            # No Python code runs between the signal and the collection's end.
            watch = weakref.ref(cycle, functools.partial(next, iter(press, None)))
            try:
                del cycle
                gc.collect()
                time.sleep(1)
            except KeyboardInterrupt:
                print("interrupted")
        """
    assert train(tmp_path, code) == "interrupted\n"


def test_what_the_scripts_handler_raises_inside_the_recorder_reaches_the_script(tmp_path):
    code = """
        import signal
        def time_out(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        class Batch:
            shape = property(lambda self: signal.raise_signal(signal.SIGALRM))
        try:
            list(record([Batch()], folder))
        except TimeoutError:
            print("timed out", *record("ab", folder))
        """
    assert train(tmp_path, code) == "timed out a b\n"
    assert len(Written(tmp_path).rows("fetches")) == 2


def test_a_fault_in_the_timers_handler_is_not_raised_in_the_job(tmp_path):
    require(cpu_timer._is_safe(), f"Linux {platform.release()} gets no timer")
    code = """
        from profiling.recorder import system
        for batch in record("a", folder):
            system.own_queued_us = None
            while not files._warned:
                pass
        print("trained")
        """
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings)) == ("trained\n", 1)
