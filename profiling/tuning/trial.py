"""Runs the user's command once with other loader settings, and stops it safely."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TextIO

import psutil

from ..errors import ProfileError
from ..recorder import overrides
from ..recorder.files import Options
from ..recorder.launch import recording_environment
from .pace import Pace, Pulse, pace_of

Status = Literal["measured", "too_short", "crashed", "hung", "out_of_memory", "stopped"]
Settings = dict[str, dict[str, int | bool]]  # by loader name

# For the pools that a running worker cannot resize.
ONE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}

_POLL_S = 0.25
_SHORTEST_S = 2.0
_SHORTEST_BASELINE_S = 4.0
# A noisy job's interval shrinks slowly, so this much is taken for enough.
_LONGEST_S = 15.0
_NEAR_PASS_END_S = 20.0
_EXIT_S = 10.0
_SPARE_MEMORY_SHARE = 0.05
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of (shared )?memory|signal: (Killed|Bus error)")


class Interrupts:
    """Counts Ctrl-C and its kin. One ends the tuning safely; a second waits for no checkpoint."""

    count = 0

    def __enter__(self) -> Self:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        wanted = [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._note) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, *_: object) -> None:
        self.count += 1


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: Settings
    in_cycles: bool | None = None  # None for the baseline
    least_s: float = 0.0  # to measure for
    allowed_s: float  # after this, any measurement is enough
    deadline_s: float  # on the monotonic clock
    first_fetch_within_s: float
    next_fetch_within_s: float
    memory_limit_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Ending:
    status: Status
    pulse: Pulse
    ran_out: bool  # the script came to its own end
    seconds: float
    start_up_s: float
    exit_code: int | None
    last_words: str
    room_for_workers: int | None  # more of them on each rank, by memory


Report = Callable[[Pace | None, bool], None]  # the pace so far; whether a checkpoint is awaited


def run_trial(
    command: Sequence[str],
    options: Options,
    plan: Plan,
    log: Path,
    interrupts: Interrupts,
    report: Report,
) -> Ending:
    """Leaves no process behind, whatever happens."""
    with tempfile.TemporaryDirectory(prefix="stallscope-trial-") as folder:
        job = _Job(command, options, plan, Path(folder), log, interrupts, report)
        try:
            status = job.watch()
            code, room = job.process.poll(), job.room_for_workers()
            if code is None and status not in ("hung", "out_of_memory"):
                job.ask_to_leave()
        finally:
            job.kill()
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 4000, 0))
        tail = file.read().decode(errors="replace")
    if status == "crashed" and (code in (-signal.SIGKILL, 137) or _OUT_OF_MEMORY.search(tail)):
        status = "out_of_memory"
    pulse, lines = job.pulse, [line.strip() for line in tail.splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"(\[\w+\]: )?[\w.]*(Error|Exception): ", line)]
    return Ending(
        status=status,
        pulse=pulse,
        ran_out=code == 0,
        seconds=time.monotonic() - job.started_s,
        start_up_s=(pulse.times_s or [time.monotonic()])[0] - job.started_s,
        exit_code=code,
        last_words=(errors or lines or [""])[-1][:300],
        room_for_workers=room,
    )


class _Job:
    def __init__(
        self,
        command: Sequence[str],
        options: Options,
        plan: Plan,
        folder: Path,
        log: Path,
        interrupts: Interrupts,
        report: Report,
    ) -> None:
        self._plan, self._folder, self._interrupts, self._report = plan, folder, interrupts, report
        self._pulses: dict[int, Pulse] = {}
        self._read_bytes: dict[int, int] = {}
        self._seen: set[psutil.Process] = set()
        (folder / overrides.SETTINGS).write_text(json.dumps(plan.settings), encoding="utf-8")
        (folder / overrides.SAVING).touch()
        environment = {**recording_environment(options), overrides.FOLDER_VARIABLE: str(folder)}
        if any("worker_threads" in changes for changes in plan.settings.values()):
            environment |= ONE_THREAD_ENVIRONMENT
        self.started_s = time.monotonic()
        with log.open("wb") as output:
            try:
                # In a session of its own, so that Ctrl-C cannot reach it inside a checkpoint.
                self.process = subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                raise ProfileError(f"{command[0]}: cannot be started ({reason}).") from error

    @property
    def pulse(self) -> Pulse:
        """Ranks keep in step, so any one that trains tells the job's pace."""
        return max(self._pulses.values(), key=lambda pulse: len(pulse.times_s), default=Pulse())

    def watch(self) -> Status:
        plan, alive_s, checked_s = self._plan, self.started_s, 0.0
        while not self._interrupts.count and time.monotonic() < plan.deadline_s:
            time.sleep(_POLL_S)
            code, now_s = self.process.poll(), time.monotonic()
            self._read_pulses()
            if code is not None:
                return "measured" if code == 0 else "crashed"
            pulse = self.pulse
            pace = pace_of(pulse, in_cycles=plan.in_cycles)
            self._report(pace, False)
            if pace is not None and self._is_enough(pace, now_s - self.started_s):
                return "measured"
            alive_s = now_s if self._is_saving() else max([alive_s, *pulse.times_s[-1:]])
            patience_s = plan.next_fetch_within_s if pulse.times_s else plan.first_fetch_within_s
            if now_s - alive_s > patience_s:
                return "hung"
            if now_s - checked_s > 1:
                checked_s = now_s
                if self._free_bytes() < 0:
                    return "out_of_memory"
        return "stopped"

    def room_for_workers(self) -> int | None:
        """A forked worker shares most of its memory, so only what is its own counts."""
        own_bytes = []
        for pid in self._pulses:
            with suppress(psutil.Error):
                own_bytes += [c.memory_full_info().uss for c in psutil.Process(pid).children()]
        if not own_bytes:
            return None
        return max(self._free_bytes(), 0) // (2 * max(*own_bytes, 1) * len(self._pulses))

    def ask_to_leave(self) -> None:
        """Every loop waits at one fetch, where it is not saving, and then they exit together."""
        self._read_pulses()
        pulse, folder = self.pulse, self._folder
        loops = [pid for pid, p in self._pulses.items() if 2 * len(p.times_s) >= len(pulse.times_s)]
        recent = sum(time_s > time.monotonic() - _POLL_S for time_s in pulse.times_s[-1000:])
        hold_at = len(pulse.times_s) + (1 + recent) * (len(loops) > 1)
        (folder / "next").write_text(str(hold_at), encoding="utf-8")
        (folder / "next").rename(folder / overrides.HOLD)
        if loops:
            held = [folder / f"{overrides.HOLD}-{pid}" for pid in loops]
            self._wait(lambda: all(map(Path.exists, held)), _EXIT_S + 3 * pulse.longest_gap_s)
            (folder / overrides.LEAVE).touch()
            self._wait(lambda: False, _EXIT_S)

    def kill(self) -> None:
        with self._no_checkpoint():
            # A process may start another just as it is killed.
            while alive := [p for p in self._processes(everywhere=True) if _runs(p)]:
                for process in alive:
                    with suppress(psutil.Error):
                        process.kill()
                if psutil.wait_procs(alive, timeout=0.2)[1] and self._interrupts.count > 1:
                    break
        self.process.wait()

    def _is_enough(self, pace: Pace, spent_s: float) -> bool:
        plan, is_baseline = self._plan, self._plan.in_cycles is None
        if pace.is_complete or spent_s > plan.allowed_s:
            return True
        if pace.seconds < plan.least_s:
            return False
        # Evaluation and the workers' restart show only once a pass has ended.
        if is_baseline and pace.cycle is None:
            ahead_s = self.pulse.seconds_to_next_pass()
            if pace.seconds + ahead_s < _NEAR_PASS_END_S or ahead_s <= 0:
                return False
        if pace.is_precise:
            return pace.seconds >= (_SHORTEST_BASELINE_S if is_baseline else _SHORTEST_S)
        return pace.seconds >= _LONGEST_S * (1 if pace.outlasts_queue else 3)

    def _read_pulses(self) -> None:
        for path in self._folder.glob(f"{overrides.PULSE}-*"):
            pid = int(path.name.rpartition("-")[2])
            with path.open("rb") as file:
                file.seek(self._read_bytes.get(pid, 0))
                whole_lines = file.read().rpartition(b"\n")[0]
            if whole_lines:
                self._read_bytes[pid] = self._read_bytes.get(pid, 0) + len(whole_lines) + 1
                pulse = self._pulses.setdefault(pid, Pulse())
                for line in whole_lines.decode().split("\n"):
                    pulse.add(line)

    def _processes(self, everywhere: bool = False) -> set[psutil.Process]:
        """The command's descendants. One whose parent has gone is known by its environment."""
        if self.process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(self.process.pid)
                self._seen |= {root, *root.children(recursive=True)}
        for process in psutil.process_iter() if everywhere else ():
            with suppress(psutil.Error, OSError):
                if process.environ().get(overrides.FOLDER_VARIABLE) == str(self._folder):
                    self._seen.add(process)
        self._seen = {process for process in self._seen if process.is_running()}
        return self._seen

    def _free_bytes(self) -> int:
        """Before the machine, or the container, comes close to its end."""
        memory, limit = psutil.virtual_memory(), self._plan.memory_limit_bytes
        free = memory.available - _SPARE_MEMORY_SHARE * min(memory.total, 20 << 30)
        processes, used = self._processes(), 0
        if limit is not None and limit < memory.total:
            for process in processes:
                with suppress(psutil.Error):
                    info = process.memory_full_info()
                    used += getattr(info, "pss", info.uss)
            free = min(free, (1 - _SPARE_MEMORY_SHARE) * limit - used)
        return int(free)

    def _wait(self, is_done: Callable[[], bool], longest_s: float) -> None:
        """The time in a checkpoint does not count."""
        until_s = time.monotonic() + longest_s
        while self.process.poll() is None and self._interrupts.count < 2:
            if self._is_saving():
                self._report(None, True)
                until_s = time.monotonic() + longest_s
            elif is_done() or time.monotonic() > until_s:
                return
            time.sleep(0.02)

    def _is_saving(self) -> bool:
        with (self._folder / overrides.SAVING).open() as file:
            return not _lock(file)

    @contextmanager
    def _no_checkpoint(self) -> Iterator[None]:
        """Waits for those being written, and lets no other begin."""
        with (self._folder / overrides.SAVING).open() as file:
            while not _lock(file) and self._interrupts.count < 2:
                self._report(None, True)
                time.sleep(0.05)
            yield


def _lock(file: TextIO) -> bool:
    import fcntl  # not on Windows, where the dashboard imports this package all the same

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _runs(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE and process.uids().real == os.getuid())
    except psutil.Error:
        return False
