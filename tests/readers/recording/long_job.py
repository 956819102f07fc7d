"""Plays a long job into the recorder's own files, without waiting for it."""

import random
from dataclasses import dataclass

from profiling.recorder import files, pace
from profiling.recorder.files import Options, format_header, format_lines
from profiling.recorder.mailbox import Mailbox
from profiling.recorder.rank_files import RankFiles

STARTED_NS, START_UP_US, PID = 1_780_000_000 * 10**9, 5_000_000, 100
READ_LINE, DECODE_LINE, LOG_LINE, SAVE_LINE = 12, 13, 44, 50
MINUTE_US = 60_000_000
_TORCH = "/env/site-packages/torch"
_CODES = [
    [0, "/job/train.py", "main", "__main__", "other"],
    [
        1,
        f"{_TORCH}/utils/data/dataloader.py",
        "__next__",
        "torch.utils.data.dataloader",
        "installed",
    ],
    [2, f"{_TORCH}/nn/modules/module.py", "_call_impl", "torch.nn.modules.module", "installed"],
    [3, f"{_TORCH}/autograd/__init__.py", "backward", "torch.autograd", "installed"],
    [4, "/job/train.py", "log_metrics", "__main__", "other"],
    [5, "/job/data.py", "Rows.__getitem__", "data", "other"],
    [6, "/python/json/encoder.py", "encode", "json.encoder", "standard"],
]
# Each is a caller's frame and its own, so their ids are 1, 3, 5 and so on.
_STACKS = {
    "fetch": (40, 1, 700),
    "forward": (41, 2, 1700),
    "backward": (42, 3, 600),
    "log": (43, 4, LOG_LINE),
    "save": (SAVE_LINE, 4, 90),
    "read": (1, 5, READ_LINE),
    "decode": (1, 5, DECODE_LINE),
}
_IDS = 100  # of frames, between two definitions


@dataclass(frozen=True)
class Trouble:
    from_minute: float
    until_minute: float
    kind: str  # "read" or "log"
    added_us: int
    rank: int | None = None  # None for all


@dataclass(frozen=True, kw_only=True)
class LongJob:
    minutes: float
    step_us: int = 500_000
    workers: int = 2
    world_size: int | None = None
    troubles: tuple[Trouble, ...] = ()
    save_every: int | None = None  # steps; an evaluation comes just before
    save_us: int = 0
    evaluation_batches: int = 0
    has_updates: bool = True
    evaluation_loader: int = 1
    training_loaders: int = 1  # that take turns
    hangs_on_rank: int | None = None  # for the last ten minutes
    end: dict | None = None  # by default a clean one; {} for none
    most_mb: float = files.DEFAULT_MOST_MB

    def header(self, rank):
        ranks = {"rank": self.world_size and rank, "world_size": self.world_size}
        return format_header({"started_ns": STARTED_NS, "pid": PID, "script": "train.py", **ranks})

    def write(self, start, ranks=None):
        start.mkdir(parents=True, exist_ok=True)
        for rank in ranks or range(self.world_size or 1):
            Player(self, start, rank).play()
        return start


class Player:
    def __init__(self, job, start, rank):
        self.job, self.rank, self.now_us, self.steps = job, rank, START_UP_US, 0
        options = Options(start.parent, most_mb=job.most_mb)
        self.files = RankFiles(options, start, rank, job.header(rank), Mailbox(None))
        self._alike, self._own = random.Random(0), random.Random(rank + 1)
        self._events, self._rows = [], {}
        self._written_us, self._defined_us, self._first_frame = 0, None, -_IDS
        self._sample_us, self._is_reading = START_UP_US, False
        self._define()
        self._events.append(self._span("epoch_start", self.now_us, loader=0))

    def play(self):
        job = self.job
        hang_us = 0 if job.hangs_on_rank is None else 10 * MINUTE_US
        self.train_until(job.minutes * MINUTE_US - hang_us)
        if hang_us:
            self._hang_until(job.minutes * MINUTE_US)
        self.flush()
        if job.end != {}:
            end = {"event": "end", "at_us": self.now_us, **(job.end or {"reason": "exit"})}
            self.files.write_end(format_lines([end]), self.now_us)
        self.files.close()

    def train_until(self, until_us):
        while self.now_us < until_us and self.files.used_share < 1:
            self._step()
            self.steps += 1
            if self.job.save_every and self.steps % self.job.save_every == 0:
                self._evaluate_and_save()

    def _step(self):
        job, added_us, held_us = self.job, {"read": 0, "log": 0}, 0
        for one in job.troubles:
            if one.from_minute <= self.now_us / MINUTE_US < one.until_minute:
                if one.rank in (None, self.rank):
                    added_us[one.kind] += one.added_us
                else:
                    held_us += one.added_us
        self._is_reading = added_us["read"] > 0
        work_us = round(job.step_us * self._alike.uniform(0.98, 1.02))
        wait_us = self._own.randrange(200, 400)
        self._fetch(self.steps % job.training_loaders, wait_us + added_us["read"])
        self._spend("json", added_us["log"])
        self._spend("forward", work_us // 3 - wait_us)
        start_us = self._spend("backward", work_us - work_us // 3 + held_us)
        if job.has_updates:
            self._row("backwards", [start_us, self.now_us - 20])
            self._row("updates", [self.now_us - 10, 0])

    def _fetch(self, loader, wait_us, flags=0):
        start_us = self._spend("fetch", wait_us, loader)
        ready = 0 if self._is_reading else 2 * self.job.workers
        self._row("fetches", [start_us, wait_us, 150, loader, ready, 32, flags, 0, -1, -1])

    def _evaluate_and_save(self):
        for _ in range(self.job.evaluation_batches):
            self._fetch(self.job.evaluation_loader, 300, files.GRADIENTS_OFF)
            self._spend("forward", self.job.step_us)
        if self.job.save_us:
            start_us = self._spend("save", self.job.save_us, flags=files.SAVING)
            self._events.append(self._span("checkpoint_end", start_us))

    def _hang_until(self, until_us):
        start_us, is_at_fault = self.now_us, self.rank == self.job.hangs_on_rank
        while self.now_us < until_us:
            self._spend("fetch" if is_at_fault else "backward", 4_000_000, is_at_fault - 1)
            if is_at_fault:
                where = {"loader": 0, "frame": self._frame("fetch")}
                span = {"start_us": start_us, "at_us": self.now_us}
                self._events.append({"event": "waiting", **span, **where})

    def _spend(self, stack, time_us, loader=-1, flags=0):
        start_us, until_us, period_us = self.now_us, self.now_us + time_us, pace.SETTLED_PERIOD_US
        while self._sample_us < until_us:
            self.now_us = self._sample_us
            self._row("samples", [self.now_us, period_us, self._frame(stack), loader, flags, -1])
            self._sample_workers(period_us)
            self._sample_us += self._own.randrange(period_us // 2, 3 * period_us // 2)
            if self.now_us - self._written_us >= 2e6 * pace.SETTLED_WRITES_S:
                self.flush()
        self.now_us = until_us
        return start_us

    def _sample_workers(self, period_us):
        workers = self.job.workers
        for worker in range(workers):
            if self._own.random() < (1 if self._is_reading else 0.5) / workers:
                frame = self._frame("read" if self._is_reading else "decode")
                row = [self.now_us, workers * period_us, frame, -1, -1]
                self._row("worker_samples", row, PID + 1 + worker, loader=0, worker=worker)

    def flush(self):
        length_us = self.now_us - self._written_us
        busy_us = length_us if self._is_reading else length_us // 2
        for worker in range(self.job.workers):
            who = {"pid": PID + 1 + worker, "loader": 0, "worker": worker}
            times = {"busy_us": busy_us, "queued_us": 0, "batches": 5}
            times["running_us"] = busy_us // 20 if self._is_reading else busy_us
            self._events.append(self._span("worker_time", self._written_us, **who, **times))
        self._events.append(self._span("usage", self._written_us, running_us=length_us))
        tables = [{**dict(keys), "rows": rows} for keys, rows in self._rows.items()]
        self.files.write(format_lines([*self._events, *tables]), self.now_us)
        self._events, self._rows, self._written_us = [], {}, self.now_us
        if self.now_us - self._defined_us >= files.DEFINED_FOR_US:
            self._define()

    def _define(self):
        self._defined_us, workers = self.now_us, self.job.workers
        self._first_frame += _IDS
        peers = {"parallel_library": "DDP"} if self.job.world_size else {}
        facts = {"framework": "PyTorch", "runs_ahead": False, "cores": 16, **peers}
        settings = {"workers": workers, "prefetch_factor": 2, "capacity": 2 * workers}
        settings |= {"kind": "DataLoader", "iterable": False, "batch_size": 32}
        self._events += [
            {"event": "facts", **facts},
            *({"event": "loader", "id": id_, "name": f"l{id_}", **settings} for id_ in (0, 1)),
            {"event": "shapes", "rows": [[0, [["0", "float32", [32, 64]]]]]},
        ]
        frames = []
        for name, (line, code, own_line) in _STACKS.items():
            id_ = self._frame(name)
            frames += [[id_ - 1, -1, 0, line], [id_, id_ - 1, code, own_line]]
        frames.append([self._frame("json"), self._frame("log"), 6, 200])
        for pid in range(PID, PID + 1 + workers):
            self._events.append({"event": "codes", "pid": pid, "rows": _CODES})
            self._events.append({"event": "frames", "pid": pid, "rows": frames})

    def _frame(self, stack):
        return self._first_frame + 2 * [*_STACKS, "json"].index(stack) + 1

    def _row(self, event, row, pid=PID, **keys):
        self._rows.setdefault((("event", event), ("pid", pid), *keys.items()), []).append(row)

    def _span(self, event, start_us, **keys):
        return {"event": event, "start_us": start_us, "end_us": self.now_us, **keys}
