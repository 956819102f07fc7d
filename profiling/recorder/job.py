"""Which rank of which job this process is, and how the ranks of one start come to share a folder.

They do not talk to each other. The first to arrive makes `start-<n>` and says in it which launch it
belongs to. The others join the newest folder of their launch, unless their rank is taken there:
that is an earlier start.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .files import Options, format_lines
from .system import slurm_tasks_on_host

# Each is a rank's variable, then those that may hold the number of ranks.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK_ID", "RANK_SIZE", "MS_WORKER_NUM"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK",),
)
_RANKS_ON_HOST = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",  # DeepSpeed's
    "HOROVOD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID")
# Equal on all hosts of one start. torchrun's restart count is not: each host counts its own.
_START_MARKS = (
    *_JOB_IDS,
    "SLURM_STEP_ID",
    "SLURM_RESTART_COUNT",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "MASTER_PORT",
)
_LAUNCH_NAME = ".launch"
# Ranks of one start may begin this far apart, differences between their clocks included.
_START_SPREAD_S = 600
_LAUNCH_WRITTEN_WITHIN_S = 2
_PROCESS_STARTED_S = time.time()


class Job(NamedTuple):
    rank: int | None  # None without a launcher
    world_size: int | None
    host: str
    job_id: str | None
    start_mark: str  # the same for all ranks of one start
    node: str  # the ranks of one node have one launcher
    launcher: str  # tells that launcher, and its restarts, from others; empty if unknown


def current_job() -> Job:
    # Slurm, MPI and Kubeflow often start one process per host, which then spawns the real ranks.
    ranks = [_from_torch(), _from_jax(), *map(_from_environment, _LAUNCHERS)]
    rank, world_size = next((found for found in ranks if found is not None), (None, None))
    job_ids = (os.environ.get(name, "") for name in _JOB_IDS)
    return Job(
        rank=rank,
        world_size=world_size,
        host=socket.gethostname(),
        job_id=next((job_id for job_id in job_ids if job_id not in ("", "none")), None),
        start_mark="/".join([str(world_size), *(os.environ.get(n, "") for n in _START_MARKS)]),
        node=f"{socket.gethostname()}/{os.environ.get('GROUP_RANK', '')}",
        launcher=_launcher(),
    )


def ranks_on_host(job: Job) -> int | None:
    if job.rank is None:
        return None
    # `mp.spawn` and Lightning do not say, but ranks that meet on loopback share one host.
    meet_on_loopback = os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1")
    if counted := _number(*_RANKS_ON_HOST):
        return counted
    if meet_on_loopback or (_spawned_by() is not None and "MASTER_ADDR" not in os.environ):
        return job.world_size
    return slurm_tasks_on_host()


def what_was_run() -> dict[str, str | None]:
    """The header's entries that name the job."""
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", None)
    folder = script = None
    with suppress(OSError):  # the working folder may be gone
        folder = str(Path.cwd())
        script = getattr(main, "__file__", None)
        script = script and str(Path(script).absolute())
    script = module.removesuffix(".__main__") if module else script
    # Arguments may hold secrets, so only whether two commands are the same is kept.
    command = script and _digest(repr([script, folder, sys.argv[1:]]))
    return {"script": script, "folder": folder, "command": command}


def claim_start(options: Options, job: Job) -> Path:
    """The folder of this start, in which no other process has this rank."""
    options.make_top_folder()
    launch = {
        "mark": _digest(job.start_mark),
        "node": _digest(job.node),
        "launcher": _digest(job.launcher),
        "time_s": time.time(),
    }
    claim_name = _claim_name(job)
    has_peers = job.rank is not None and job.world_size != 1
    starts = _existing_starts(options.folder)
    while True:
        joinable = _newest_of_launch(starts, launch) if has_peers else None
        if joinable is not None and not (joinable / f"{claim_name}.stopped").exists():
            with suppress(FileExistsError):
                options.create(joinable / claim_name)
                return joinable
        number = max(starts, default=0) + 1
        start = starts[number] = options.folder / f"start-{number:03d}"
        try:
            options.make_folder(start)
        except FileExistsError:
            continue  # someone was quicker, most likely a rank to join
        options.create(start / claim_name)
        options.create(start / _LAUNCH_NAME, format_lines([launch]))
        return start


def mark_stopped(start: Path, job: Job) -> None:
    """Tells readers that this rank can no longer write. A new name needs no free space."""
    claim = start / _claim_name(job)
    with suppress(OSError):
        claim.rename(f"{claim}.stopped")


def withdraw(file: Path, job: Job) -> None:
    """Removes a start that holds nothing but this process's own files."""
    own = {file.with_name(_claim_name(job)), file.with_name(_LAUNCH_NAME)}
    with suppress(OSError):
        own.update(file.parent.glob(f"{file.stem}.*"))
        if set(file.parent.iterdir()) == own:
            for path in own:
                path.unlink()
            file.parent.rmdir()


def _claim_name(job: Job) -> str:
    return f".rank-{job.rank or 0}"


def _number(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _from_environment(names: tuple[str, ...]) -> tuple[int, int | None] | None:
    rank, world_size = _number(names[0]), _number(*names[1:])
    # A batch script has a SLURM_PROCID too, but only `srun` starts the tasks that it asked for.
    if rank is None or (names[0] == "SLURM_PROCID" and world_size is None):
        return None
    return rank, world_size


def _from_torch() -> tuple[int, int | None] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    world_size = distributed.get_world_size()
    # Libraries make groups of one for their own use, in every process of a job.
    return (distributed.get_rank(), world_size) if world_size > 1 else None


def _from_jax() -> tuple[int, int | None] | None:
    state: Any = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    world_size = getattr(state, "num_processes", None) or 1
    return (state.process_id, world_size) if world_size > 1 else None


def _spawned_by() -> int | None:
    multiprocessing = sys.modules.get("multiprocessing")
    parent = None if multiprocessing is None else multiprocessing.parent_process()
    return None if parent is None else int(parent.pid)


def _launcher() -> str:
    if "TORCHELASTIC_RESTART_COUNT" not in os.environ:
        return str(_spawned_by() or "")
    # <a fresh folder per torchrun>/attempt_<n>/<local rank>/error.json
    attempt = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent
    return f"{attempt}/{os.environ['TORCHELASTIC_RESTART_COUNT']}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _existing_starts(folder: Path) -> dict[int, Path]:
    matches = ((re.fullmatch(r"start-(\d+)", path.name), path) for path in folder.iterdir())
    return {int(match[1]): path for match, path in matches if match}


def _newest_of_launch(starts: dict[int, Path], launch: dict[str, Any]) -> Path | None:
    for number in sorted(starts, reverse=True):
        other = _read_launch(starts[number])
        if other is None or other["mark"] != launch["mark"]:
            continue
        relaunched = other["node"] == launch["node"] and other["launcher"] != launch["launcher"]
        stale = other["time_s"] < _PROCESS_STARTED_S - _START_SPREAD_S
        return None if relaunched or stale else starts[number]
    return None


def _read_launch(start: Path) -> dict[str, Any] | None:
    """Waits a moment for a folder that another rank has only just made."""
    deadline = time.monotonic() + _LAUNCH_WRITTEN_WITHIN_S
    while True:
        try:
            launch: dict[str, Any] = json.loads((start / _LAUNCH_NAME).read_bytes())
        except (FileNotFoundError, ValueError):
            if not start.exists():  # withdrawn
                return None
            is_old = start.stat().st_mtime < _PROCESS_STARTED_S - _START_SPREAD_S
            if is_old or time.monotonic() > deadline:
                return None
            time.sleep(0.01)
        except OSError:  # another user's
            return None
        else:
            return launch
