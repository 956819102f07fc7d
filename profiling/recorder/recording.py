"""One rank's file in one start: its samples, its facts, and what is written every half second."""

from __future__ import annotations

import os
import platform
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from time import perf_counter_ns
from types import FrameType
from typing import Any

from . import job, origins, pace, resources, system, trial
from .batches import Shapes
from .files import (
    DEFINED_FOR_US,
    SAVING,
    UNKNOWN,
    Options,
    format_header,
    reraise_if_signalled,
    warn_once,
)
from .gc_pauses import GcPauses
from .gpu.watch import GpuWatch
from .journal import Journal
from .lanes import Lane
from .library import LIBRARIES, Facts
from .loaders import REGISTRY, Loader
from .mailbox import Mailbox
from .provenance import provenance
from .rank_files import RankFiles
from .sampler import Frames
from .stack_tree import Stack, StackTree, stack_of
from .start_up import StartUp
from .tracing import TRACER
from .usage import Reports, Usage
from .worker_threads import HANG_US, Stacks, WorkerThreads

OPEN_WAIT_S = 2.0
EXIT_WAIT_S = 5.0
WARN_OF_NO_FETCH_AT_BEAT = 16
_LIMITS_EVERY_US = 60_000_000
_BEATS_OF_A_STEP = 3
_MAX_OPTIMIZERS = 1000
_MAX_BEATS_BETWEEN_LOOKS = 4096

# The loop's stack, the id of the loader that it is in, its flags, and the other threads' stacks.
Seen = tuple[Stack, int, int, Stacks]


class Recording:
    def __init__(self, options: Options, rank: job.Job, start_up: StartUp) -> None:
        self.options, self.job = options, rank
        self.journal = Journal(start_up.started_ns, self._on_fault)
        begun_us = self.journal.now_us()
        # The wall clock is read this once, so setting it later changes no stamp.
        self.started_ns = time.time_ns() - 1000 * begun_us
        self.dense_until_us = begun_us + pace.DENSE_AT_FIRST_US
        self.stop_us = begun_us + round(1e6 * options.seconds) if options.seconds else None
        self.fetches = self.journal.rows("fetches", 10)
        self.updates = self.journal.rows("updates", 2)
        self.backwards = self.journal.rows("backwards", 2)
        self.shapes = Shapes(self.journal)
        self.tree = StackTree(self.journal, options.source)
        self.journal.frame_of = self.tree.frame_of
        self.threads = WorkerThreads(self.journal, self.tree)
        self.workers: dict[int, tuple[Any, int, int]] = {}  # by pid: its Popen, loader and number
        self.mailbox = Mailbox(options.launch)
        self.loaders: list[Loader] = []
        self.optimizers: dict[int, int] = {}
        self.loop: Lane | None = None
        self.beats = 0  # the loop's fetches, backward passes and updates
        self.next_look_at_beat = 1
        self.noted: Facts = {}  # facts that the job's threads have seen
        self._facts: Facts = {}
        self._start_up: list[tuple[int, int, Stack]] = start_up.samples[:]
        self._start_up_samples = self.journal.rows("samples", 6, pid=os.getpid())
        self._samples = self.journal.rows("samples", 6, pid=os.getpid())
        self._pace = pace.Pace(self.dense_until_us, options.may_be_dense)
        self._loop_frame = UNKNOWN
        self._reports = Reports(begun_us, self.dense_until_us)
        self._usage = Usage(self.journal)
        self._gc_pauses = GcPauses()
        self._gpu = GpuWatch(self.journal)
        self._begun_us = begun_us
        self._waiting_us = self._limits_due_us = 0
        self._start: Path | None = None
        self._files: RankFiles | None = None
        self._defined_us = begun_us
        for event, start_ns, end_ns, details in list(start_up.spans):
            self.journal.add_span(event, start_ns, end_ns, **details)

    @property
    def has_run_out(self) -> bool:
        return bool(self.stop_us and self.journal.now_us() >= self.stop_us)

    @property
    def path(self) -> Path | None:
        return None if self._files is None else self._files.path

    def begin(self) -> None:
        self.journal.start(self._create_files, self._report)
        self.journal.has_output.wait(OPEN_WAIT_S)  # so that a start that fails at once has a file
        self._gc_pauses.start()

    def add_loader(self, loader: Loader, facts: Facts) -> None:
        if loader.recording is not self:
            loader.recording, loader.id, loader.facts = self, len(self.loaders), {}
            loader.busy_us = loader.running_us = loader.batches = 0
            self.loaders.append(loader)
            self._look_at_gpu()  # before the first fetch, which may take long
        if facts != loader.facts:
            loader.facts = facts
            self._define_loader(loader)

    def add_update(self, optimizer: object) -> None:
        number = self.optimizers.get(id(optimizer))
        if number is None:
            number = len(self.optimizers)
            if number < _MAX_OPTIMIZERS:
                self.optimizers[id(optimizer)] = number
                self._gpu.note_optimizer(optimizer)
        self.updates.add([(perf_counter_ns() - self.journal.origin_ns) // 1000, number])
        if self.options.trace and number == 0:
            TRACER.after_update()
            if not self.loaders:
                self.trace_step()

    def trace_step(self) -> None:
        """Between two steps, on the loop's thread."""
        TRACER.between_steps(self.journal, self.options, self.path, self.job.rank or 0)

    def look_around(self, innermost: FrameType) -> None:
        """Notes what only the loop's thread can tell. It is due at ever fewer of the beats."""
        self.next_look_at_beat = min(2 * self.beats, self.beats + _MAX_BEATS_BETWEEN_LOOKS)
        if self.beats >= WARN_OF_NO_FETCH_AT_BEAT and not self.loaders:
            warn_once(
                "no fetch",
                "the job trains, but reads from no loader that Stallscope knows. Its steps and "
                "stacks are recorded. To time its wait for data too, name the function that gives "
                "its batches with --fetch NAME.",
            )
        modules = {origins.module_of(frame) for frame in origins.frames_from(innermost)}
        trainers = [pair for library in LIBRARIES for pair in library.trainers.items()]
        self.noted["trainer"] = _first_seen(trainers, modules, self.noted.get("trainer"))
        for library in LIBRARIES:
            try:
                found = library.facts() if library.facts is not None else {}
            except Exception as error:  # they rest on private names, and the steps do not
                reraise_if_signalled(error)
                continue
            if "tracker" in found:  # a job may have several
                found["tracker"] = {**self.noted.get("tracker", {}), **found["tracker"]}
            self.noted.update({key: value for key, value in found.items() if value is not None})

        self._look_at_gpu()

    def period_us(self, now_ns: int) -> int:
        lane, since_us = self.loop, None
        if lane is not None and lane.inside is not None:
            since_us = self.journal.moment_us(lane.start_ns)
        return self._pace.period_us(self.journal.moment_us(now_ns), self.beats, since_us)

    def look(self, frames: Frames) -> Seen:
        lane, thread = self.loop, self._loop_thread()
        loader, flags = None, 0
        if lane is not None and lane.thread is thread:
            loader, flags = lane.inside, SAVING if lane.is_saving else 0
        stack = stack_of(frames.get(thread.ident or 0))
        return stack, UNKNOWN if loader is None else loader.id, flags, self.threads.look(frames)

    def take(self, seen: Seen, at_ns: int, weight_us: int) -> None:
        stack, loader, flags, others = seen
        at_us, node = self.journal.moment_us(at_ns), self.tree.node_of(stack)
        self._loop_frame = node.id
        self._samples.add([at_us, weight_us, node.id, loader, flags, node.site])
        self.threads.take(others, at_us, weight_us)
        self._usage.gauge.read_if_due(at_us, self._pace.is_settled(at_us))

    def leave_to_parent(self) -> None:
        self._gc_pauses.stop()
        self.journal.leave_to_parent()

    def finish(self, how: Facts | None = None) -> None:
        self._gc_pauses.stop()
        self._gpu.stop()
        end = {"at_us": self.journal.now_us(), "reason": "exit", **(how or {})}
        if not self.journal.close(EXIT_WAIT_S, event="end", **end):
            warn_once("exit", "the disk does not answer, so the last steps are not recorded.")

    def withdraw_if_only_a_look(self) -> None:
        """A script may read some batches before it knows its rank, or before it starts ranks."""
        self.finish()
        if not self.optimizers and self.job.rank is None and self.path is not None:
            job.withdraw(self.path, self.job)

    def _define_loader(self, loader: Loader) -> None:
        file, line = loader.origin.file, loader.origin.line
        site = {"name": loader.name, "file": file, "line": line}
        self.journal.define("loader", id=loader.id, **site, **loader.facts)
        if origins.is_users(file, ""):
            self.tree.keep_source(file, line)

    def _look_at_gpu(self) -> None:
        framework = self.noted.get("framework") or self._framework()
        self._gpu.look(framework, self._is_training, has_peers=(self.job.world_size or 1) > 1)

    @property
    def _is_training(self) -> bool:
        """A job that has only looked at a batch may still be on its way to a GPU."""
        return self.beats > _BEATS_OF_A_STEP

    def _loop_thread(self) -> threading.Thread:
        lane = self.loop
        if lane is None or lane.is_main or lane.thread not in threading.enumerate():
            return threading.main_thread()
        return lane.thread

    def _create_files(self) -> RankFiles:
        self._start = job.claim_start(self.options, self.job)
        what = job.what_was_run()
        header = {
            "started_ns": self.started_ns,
            **{key: getattr(self.job, key) for key in ("rank", "world_size", "host", "job_id")},
            "pid": os.getpid(),
            **what,
            **provenance(what["script"], what["folder"]),
            "trial": trial.IN_TRIAL,
            "python": platform.python_version(),
            "source": self.options.source,
            "launch": self.options.launch,
        }
        rank, first_line = self.job.rank or 0, format_header(header)
        self._files = RankFiles(self.options, self._start, rank, first_line, self.mailbox)
        return self._files

    def _on_fault(self, error: BaseException) -> None:
        self._gc_pauses.stop()
        self.mailbox.remove()
        if isinstance(error, OSError) and self._start is not None:
            job.mark_stopped(self._start, self.job)
        folder, reason = self.options.folder, getattr(error, "strerror", None) or repr(error)
        warn_once(f"write {folder}", f"recording into {folder} has stopped ({reason}).")

    def _report(self) -> float:
        now_us, is_first = self.journal.now_us(), not self._facts
        is_full = self._files is not None and self._files.used_share >= 1
        if (self.has_run_out or is_full) and self.journal.is_open:
            self._gc_pauses.stop()
            reason = "size" if is_full else "seconds"
            self.journal.close(0, event="end", at_us=now_us, reason=reason)
            if is_full:
                text = f"recording into {self.options.folder} has reached its size, and stopped."
                warn_once("size", text)
            return 0
        if now_us - self._defined_us >= DEFINED_FOR_US:
            self._define_anew(now_us)
        self._report_start_up()
        REGISTRY.release_unused()
        for start_ns, end_ns in self._gc_pauses.take():
            self.journal.add_span("gc", start_ns, end_ns)
        self._report_killed_workers(now_us)
        self._report_waiting(now_us)
        self._report_facts(now_us)
        loop = self._loop_thread()
        self.threads.watch_others(loop)
        span = self._reports.due(now_us, not self.journal.is_open)
        if span is not None or is_first:
            is_settled = self._pace.is_settled(now_us)
            self._usage.report(span, loop.native_id or 0, self.loaders[:], is_settled)
        if span is not None:
            self.threads.report(span)
        self.journal.number_stacks()
        self.tree.write_source()
        rest_s = self._pace.write_every_s(now_us)
        return min(rest_s, max(self.stop_us - now_us, 0) / 1e6) if self.stop_us else rest_s

    def _define_anew(self, now_us: int) -> None:
        self._defined_us = now_us
        self.journal.define("facts", **self._facts)
        self.shapes.forget()
        self.tree.forget()
        for loader in self.loaders[:]:
            self._define_loader(loader)

    def _report_start_up(self) -> None:
        samples, self._start_up = self._start_up, []
        for at_ns, weight_us, stack in samples:
            at_us, node = self.journal.moment_us(at_ns), self.tree.node_of(stack, is_start_up=True)
            self._start_up_samples.add([at_us, weight_us, node.id, UNKNOWN, 0, node.site])

    def _report_facts(self, now_us: int) -> None:
        facts = self.noted.copy()
        facts["framework"] = facts.get("framework") or self._framework()
        parallel = [pair for library in LIBRARIES for pair in library.parallel_libraries.items()]
        facts["parallel_library"] = _first_seen(parallel, self.tree.modules.copy(), None)
        facts.update(self._gpu.facts(facts["framework"], self._is_training))
        if self._gpu.wants_a_look:
            self.next_look_at_beat = 0
        if now_us >= self._limits_due_us or not self.journal.is_open:
            facts.update(system.limits(job.ranks_on_host(self.job)))
            facts.update(resources.machine_facts(), versions=_versions())
            age_us = now_us - self._begun_us
            self._limits_due_us = now_us + min(3 * age_us + 1_000_000, _LIMITS_EVERY_US)
        changed = {k: v for k, v in facts.items() if v is not None and self._facts.get(k) != v}
        if changed:
            self._facts.update(changed)
            self.journal.define("facts", **changed)

    def _framework(self) -> str | None:
        frameworks = [one for one in LIBRARIES if one.framework and one.packages[0] in sys.modules]
        in_use = [one for one in frameworks if one.is_in_use is not None and one.is_in_use(self)]
        return next((one.framework for one in [*in_use, *frameworks]), None)

    def _report_waiting(self, now_us: int) -> None:
        lane = self.loop
        if lane is None or (loader := lane.inside) is None or not self.journal.is_open:
            return
        start_us = self.journal.moment_us(lane.start_ns)
        if now_us - max(start_us, self._waiting_us) >= HANG_US:
            self._waiting_us = now_us
            where = {"loader": loader.id, "frame": self._loop_frame}
            self.journal.add("waiting", start_us=start_us, at_us=now_us, **where)

    def _report_killed_workers(self, now_us: int) -> None:
        for pid, (process, loader, worker) in list(self.workers.items()):
            code = _exit_code(process)
            if code is not None and self.workers.pop(pid, None) is not None and code < 0:
                who = {"pid": pid, "loader": loader, "worker": worker}
                self.journal.add("worker_killed", **who, at_us=now_us, signal=-code)


def _first_seen(
    names: list[tuple[str, str]], modules: Iterable[str], known: str | None
) -> str | None:
    """The first name that is already known, or whose prefix one of the modules has."""
    for prefix, name in names:
        if name == known or any(module.startswith(prefix) for module in modules):
            return name
    return None


def _versions() -> dict[str, str] | None:
    """Read from the modules' own tables, since an attribute of a lazy module may import."""
    versions = {}
    for library in LIBRARIES:
        for package in (*library.packages, *library.other_packages):
            names = getattr(sys.modules.get(package), "__dict__", {})
            version = names.get("__version__") or names.get("_objects", {}).get("__version__")
            if isinstance(version, str):
                versions[package] = str(version)
    return versions or None


def _exit_code(process: Any) -> int | None:
    """As `Process.exitcode`, but it leaves the child to those in the job who wait for it."""
    if process.returncode is not None or not hasattr(os, "waitid"):
        return None if process.returncode is None else int(process.returncode)
    try:
        ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:  # a fork server's child, or one that has just been waited for
        return None
    if ended is None:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
