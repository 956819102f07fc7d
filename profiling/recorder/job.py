"""Which rank of which job this process is, as its launcher tells it."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Each is a rank's variable, then those that may hold the number of ranks.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK_ID", "RANK_SIZE", "MS_WORKER_NUM"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
    ("PMIX_RANK",),
)
_RANKS_ON_HOST = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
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
    ranks = [_from_torch(), *map(_from_environment, _LAUNCHERS)]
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


def usable_cores(job: Job) -> int:
    """This rank's share of the cores that its affinity and its container allow."""
    sharers = _ranks_on_host(job) or 1
    cores = (os.cpu_count() or 1) / sharers
    if hasattr(os, "sched_getaffinity"):
        own = os.sched_getaffinity(0)
        cores = min(cores, len(own))
        with suppress(OSError):
            if own == os.sched_getaffinity(os.getppid()):  # inherited, so the others have it too
                cores = len(own) / sharers
    return max(1, int(min(cores, _quota_cores() / sharers)))


def _number(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _from_environment(names: tuple[str, ...]) -> tuple[int, int | None] | None:
    rank = _number(names[0])
    return None if rank is None else (rank, _number(*names[1:]))


def _from_torch() -> tuple[int, int | None] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    world_size = distributed.get_world_size()
    # Libraries make groups of one for their own use, in every process of a job.
    return (distributed.get_rank(), world_size) if world_size > 1 else None


def _spawned_by() -> int | None:
    multiprocessing = sys.modules.get("multiprocessing")
    parent = None if multiprocessing is None else multiprocessing.parent_process()
    return None if parent is None else int(parent.pid)


def _ranks_on_host(job: Job) -> int | None:
    # `mp.spawn` and Lightning do not say, but ranks that meet on loopback share one host.
    meet_on_loopback = os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1")
    return _number(*_RANKS_ON_HOST) or (
        job.world_size if meet_on_loopback else _number("SLURM_NTASKS_PER_NODE")
    )


def _launcher() -> str:
    if "TORCHELASTIC_RESTART_COUNT" not in os.environ:
        return str(_spawned_by() or "")
    # <a fresh folder per torchrun>/attempt_<n>/<local rank>/error.json
    attempt = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent
    return f"{attempt}/{os.environ['TORCHELASTIC_RESTART_COUNT']}"


def _quota_cores(root: Path = Path("/sys/fs/cgroup")) -> float:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no quota reads "max" or -1
            quota, period = map(int, " ".join((root / n).read_text() for n in names).split())
            if quota > 0 and period > 0:
                return quota / period
    return float("inf")
