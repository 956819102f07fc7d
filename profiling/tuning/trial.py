"""Runs the user's command once with other settings, and follows it in its own recording."""

import json
import re
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import psutil

from ..errors import ProfileError
from ..keeper import processes
from ..model import Run, column
from ..recorder.files import Options
from ..recorder.launch import recording_environment
from ..recorder.redaction import blank_message
from ..recorder.trial import folder as files
from .kept import KeptCommand

Status = Literal["measured", "too_short", "crashed", "hung", "out_of_memory", "stopped"]
Changes = dict[str, int]  # by the names that actions use
Settings = dict[str, Changes]  # by loader name

# For the pools that a running worker cannot resize.
ONE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}

_POLL_S = 0.1
# Reading takes a core from the job, so it is done rarely.
_READ_EVERY_S, _READ_AT_LEAST_EVERY_S, _READING_SHARE = 1.0, 10.0, 0.05
_MEMORY_EVERY_S = 1.0
_FINISH_WITHIN_S, _LAST_RANK_S = 10.0, 1.0
_SPARE_MEMORY_SHARE = 0.05
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of (shared )?memory|signal: (Killed|Bus error)")


class Interrupts:
    """Counts Ctrl-C and its kin. One ends the tuning; a second waits for no recording."""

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
    seconds_to_go: Callable[[Run], float]  # 0 once the recording holds enough
    deadline_s: float  # on the monotonic clock
    hangs_after_s: float  # in one fetch
    # Dense samples cost a few percent, and most to the settings that leave no core free.
    is_compared: bool = False


@dataclass(frozen=True, kw_only=True)
class Ending:
    status: Status
    recording: Path | None
    run: Run | None
    has_run_out: bool  # training came to its own end
    seconds: float
    exit_code: int | None
    last_words: str


@dataclass(frozen=True, kw_only=True)
class TrialRunner:
    command: Sequence[str]
    options: Options
    read: Callable[[Path], Run]
    interrupts: Interrupts

    def run(self, plan: Plan, log: Path) -> Ending:
        """Leaves no process behind and no file changed, whatever happens."""
        with tempfile.TemporaryDirectory(prefix="stallscope-trial-") as folder:
            running = _RunningTrial(self, plan, Path(folder), log)
            try:
                status = running.watch()
                if status in ("measured", "stopped"):
                    running.ask_to_finish()
            finally:
                outcome = running.command.end()
            run = running.read(has_ended=outcome.exit_code == 0)
        if outcome.refused is not None:
            raise ProfileError(
                f"The tuning stopped before a change that it could not undo: {outcome.refused}. "
                "Your files are as they were."
            )
        tail = _tail_of(log)
        if outcome.exit_code not in (None, 0):
            was_killed = outcome.exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL)
            status = "out_of_memory" if was_killed or _OUT_OF_MEMORY.search(tail) else "crashed"
        return Ending(
            status=status,
            recording=running.recording,
            run=run,
            has_run_out=outcome.exit_code == 0,
            seconds=time.monotonic() - running.started_s,
            exit_code=outcome.exit_code,
            last_words=_last_words(tail),
        )


class _RunningTrial:
    def __init__(self, runner: TrialRunner, plan: Plan, folder: Path, log: Path) -> None:
        self._runner, self._plan, self._folder = runner, plan, folder
        self._earlier = set(runner.options.folder.glob("start-*"))
        self._memory_limit_bytes: int | None = None
        (folder / files.SETTINGS).write_text(json.dumps(plan.settings), encoding="utf-8")
        environment = recording_environment(
            runner.options._replace(may_be_dense=not plan.is_compared)
        )
        if any("worker_threads" in changes for changes in plan.settings.values()):
            environment |= ONE_THREAD_ENVIRONMENT
        self.started_s = time.monotonic()
        self.command = KeptCommand(runner.command, environment, folder, log)

    @property
    def recording(self) -> Path | None:
        return max(set(self._runner.options.folder.glob("start-*")) - self._earlier, default=None)

    def read(self, has_ended: bool = False) -> Run | None:
        recording = self.recording
        try:
            run = None if recording is None else self._runner.read(recording)
        except ProfileError:
            return None
        # Until an optimizer's first update, the fetches of one long step would pass for steps.
        awaits_update = (self._folder / files.OPTIMIZER).exists() and not has_ended
        if run is not None and awaits_update and run.devices[0].facts.steps_inferred:
            return run if _stuck_s(run) else None
        return run

    def watch(self) -> Status:
        next_read_s = next_check_s = 0.0
        while not self._runner.interrupts.count and time.monotonic() < self._plan.deadline_s:
            time.sleep(_POLL_S)
            now_s = time.monotonic()
            if self.command.has_ended:
                return "measured"
            if now_s >= next_check_s:
                next_check_s = now_s + _MEMORY_EVERY_S
                if self._is_out_of_memory():
                    return "out_of_memory"
            if now_s >= next_read_s:
                used_s, to_go_s = time.process_time(), 0.0
                if (run := self.read()) is not None:
                    self._memory_limit_bytes = run.devices[0].facts.memory_limit_bytes
                    if stuck_s := _stuck_s(run):
                        if stuck_s > self._plan.hangs_after_s:
                            return "hung"
                    elif (to_go_s := self._plan.seconds_to_go(run)) <= 0:
                        return "measured"
                # The first reading also imports what it needs.
                rest_s = min(
                    (time.process_time() - used_s) / _READING_SHARE, now_s - self.started_s
                )
                next_read_s = now_s + max(
                    _READ_EVERY_S, min(max(rest_s, to_go_s), _READ_AT_LEAST_EVERY_S)
                )
        return "stopped"

    def ask_to_finish(self) -> None:
        """Each loop ends its recording at its next fetch. One in a collective never gets there."""
        (self._folder / files.STOP).touch()
        loops = len(list(self._folder.glob(f"{files.LOOP}-*")))
        until_s = time.monotonic() + _FINISH_WITHIN_S
        while time.monotonic() < until_s and not self.command.has_ended:
            waiting = len(list(self._folder.glob(f"{files.WAITING}-*")))
            if waiting >= loops or self._runner.interrupts.count > 1:
                return
            if waiting:
                until_s = min(until_s, time.monotonic() + _LAST_RANK_S)
            time.sleep(0.02)

    def _is_out_of_memory(self) -> bool:
        """Whether the machine, or the container, is close to its end."""
        memory, limit = psutil.virtual_memory(), self._memory_limit_bytes
        if memory.available < _SPARE_MEMORY_SHARE * min(memory.total, 20 << 30):
            return True
        if limit is None or limit >= memory.total:
            return False
        used = 0
        for process in processes.of_trial(self._folder):
            with suppress(psutil.Error):
                info = process.memory_full_info()
                used += getattr(info, "pss", info.uss)
        return used > (1 - _SPARE_MEMORY_SHARE) * limit


def _stuck_s(run: Run) -> float:
    """For how long a fetch has not returned. A long compilation or save is no hang."""
    stops = run.tables.get("stops")
    since_s = None if stops is None else column(stops[stops["kind"] == "hang"], "since_s")
    return 0.0 if since_s is None else float(since_s.max())


def _tail_of(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 4000, 0))
        return file.read().decode(errors="replace")


def _last_words(tail: str) -> str:
    """The last error, or else the last line. Either may hold a secret."""
    errors = re.findall(r"^(?:\[\w+\]: )?([\w.]*(?:Error|Exception)): (.*)", tail, re.MULTILINE)
    if errors:
        return f"{errors[-1][0]}: {blank_message(errors[-1][1])}"[:300]
    return blank_message(tail.strip().rpartition("\n")[2])[:300]
