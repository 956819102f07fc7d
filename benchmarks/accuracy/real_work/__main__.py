"""Records the jobs of some seeds, one at a time on two cores, or scores those in a folder.

A finished job is left alone, so a stopped recording can be resumed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from .kinds import KINDS, SECONDS, truth
from .marking import DONE_FILE, STOPWATCH_FILE, TRUTH_FILE, mark_folder, report

_CORES = 2
_ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="one that has the frameworks")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=2 * KINDS)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="of training in each")
    options = parser.parse_args()
    if options.action == "record":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORES])
        seeds = range(options.first_seed, options.first_seed + options.runs)
        folders = _unfinished(seeds, options.seconds, options.folder.resolve())
        for first in range(0, len(folders), _CORES):
            _record(folders[first : first + _CORES], options.python)
        return 0 if all((folder / DONE_FILE).exists() for folder in folders) else 1
    begun = sorted(file.parent for file in options.folder.glob(f"*/{TRUTH_FILE}"))
    done = [folder for folder in begun if (folder / DONE_FILE).exists()]
    if not done:
        parser.error(f"{options.folder} holds no finished run")
    print(report([mark_folder(folder) for folder in done]))
    for folder in sorted({*begun} - {*done}):
        print(f"Not finished: {folder.name}")
    return 0


def _record(folders: list[Path], python: str) -> None:
    """Starting and ending take longer than training, so these jobs do that side by side."""
    with ExitStack() as stack:
        jobs = [stack.enter_context(_started(folder, python)) for folder in folders]
        for job in [job for job in jobs if _reaches_its_pause(job)]:
            print(file=job.stdin, flush=True)
            _reaches_its_pause(job)
        for job in jobs:
            job.stdin.close()
    for folder, job in zip(folders, jobs, strict=True):
        if job.returncode == 0:
            (folder / DONE_FILE).touch()
        print(f"{folder.name}: {'failed, see its log.txt' if job.returncode else 'ok'}", flush=True)


def _started(folder: Path, python: str) -> subprocess.Popen[str]:
    fetch = ["--fetch", "get_batch"] if folder.name.endswith("-function") else []
    command = [sys.executable, "-m", "profiling", "record", "--output", folder / "recording"]
    command += [*fetch, "--", python, Path(__file__).with_name("train.py"), folder / TRUTH_FILE]
    with (folder / "log.txt").open("w") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        return subprocess.Popen(command, env=os.environ | _ONE_THREAD, text=True, **pipes)


def _reaches_its_pause(job: subprocess.Popen[str]) -> bool:
    return any("waiting for my turn" in line for line in job.stdout)


def _unfinished(seeds: range, seconds: float, output: Path) -> list[Path]:
    """Their folders, each emptied but for its plan."""
    folders = []
    for planned in (truth(seed, seconds) for seed in seeds):
        folder = output / str(planned["name"])
        if not (folder / DONE_FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            (folder / TRUTH_FILE).write_text(json.dumps(planned, indent=1))
            (folder / STOPWATCH_FILE).touch()
            folders.append(folder)
    return folders


if __name__ == "__main__":
    sys.exit(main())
