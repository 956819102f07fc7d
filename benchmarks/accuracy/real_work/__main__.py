"""Records the jobs of some seeds, one at a time on two cores, or scores those in a folder.

A finished job is left alone, so a stopped recording can be resumed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .kinds import KINDS, truth
from .marking import DONE_FILE, STOPWATCH_FILE, TRUTH_FILE, mark_folder, report

_TIMEOUT_S = 120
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
    options = parser.parse_args()
    if options.action == "record":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        seeds = range(options.first_seed, options.first_seed + options.runs)
        recorded = [_record(seed, options.folder.resolve(), options.python) for seed in seeds]
        return 0 if all(recorded) else 1
    begun = sorted(file.parent for file in options.folder.glob(f"*/{TRUTH_FILE}"))
    done = [folder for folder in begun if (folder / DONE_FILE).exists()]
    if not done:
        parser.error(f"{options.folder} holds no finished run")
    print(report([mark_folder(folder) for folder in done]))
    for folder in sorted({*begun} - {*done}):
        print(f"Not finished: {folder.name}")
    return 0


def _record(seed: int, output: Path, python: str) -> bool:
    planned = truth(seed)
    folder, began_s = output / str(planned["name"]), time.monotonic()
    if (folder / DONE_FILE).exists():
        return True
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / TRUTH_FILE).write_text(json.dumps(planned, indent=1))
    (folder / STOPWATCH_FILE).touch()
    fetch = ["--fetch", "get_batch"] if folder.name.endswith("-function") else []
    command = [sys.executable, "-m", "profiling", "record", "--output", folder / "recording"]
    command += [*fetch, "--", python, Path(__file__).with_name("train.py"), folder / TRUTH_FILE]
    with (folder / "log.txt").open("w") as log:
        job = subprocess.run(
            command, env=os.environ | _ONE_THREAD, stdout=log, stderr=log, timeout=_TIMEOUT_S
        )
    if job.returncode == 0:
        (folder / DONE_FILE).touch()
    outcome = "failed, see its log.txt" if job.returncode else f"{time.monotonic() - began_s:.1f} s"
    print(f"{folder.name}: {outcome}", flush=True)
    return job.returncode == 0


if __name__ == "__main__":
    sys.exit(main())
