"""Records the planned runs. Run it with a Python that has PyTorch and MindSpore.

A run with a truth file is finished and is left alone, so a stopped recording can be resumed.
"""

import argparse
import json
import multiprocessing
import shutil
import sys
import time
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path

from .job import MINDSPORE, RECORDER, TRACE
from .plan import PROFILE_FOLDER, TRUTH_FILE, Planned, add_seed_arguments, plan

_RUNNERS = {TRACE: "run_pytorch", RECORDER: "run_pytorch", MINDSPORE: "run_mindspore"}
_RUN_TIMEOUT_S = 90
_TASKS = multiprocessing.get_context("fork")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    add_seed_arguments(parser)
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--capture", nargs="+", choices=list(_RUNNERS), default=list(_RUNNERS))
    options = parser.parse_args()
    output = options.output.resolve()

    def unfinished() -> list[Planned]:
        return [
            planned
            for planned in plan(options.first_seed, options.runs, options.pairs)
            if planned.job.capture in options.capture
            and not (output / planned.name / TRUTH_FILE).exists()
        ]

    # Each framework is imported once, in a process of its own, which then forks for every rank.
    for runner in dict.fromkeys(_RUNNERS.values()):
        if own := [planned for planned in unfinished() if _RUNNERS[planned.job.capture] == runner]:
            process = _TASKS.Process(target=_record_all, args=(runner, own, output, options.jobs))
            process.start()
            process.join()
    failed = unfinished()
    for planned in failed:
        print(f"Not recorded: {planned.name}", file=sys.stderr)
    return 1 if failed else 0


def _record_all(runner: str, runs: list[Planned], output: Path, jobs: int) -> None:
    run_rank = import_module(f".{runner}", __package__).run_rank
    running: list[multiprocessing.process.BaseProcess] = []
    for planned in runs:
        while len(running) >= jobs:
            wait([process.sentinel for process in running])
            running = [process for process in running if process.is_alive()]
        running.append(_TASKS.Process(target=_record, args=(run_rank, planned, output)))
        running[-1].start()
    for process in running:
        process.join()


def _record(run_rank, planned: Planned, output: Path) -> None:
    folder, began_s = output / planned.name, time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)
    (folder / PROFILE_FOLDER).mkdir(parents=True)
    readings = _TASKS.SimpleQueue()

    def one_rank(rank: int) -> None:
        readings.put((rank, run_rank(planned.job, rank, folder / PROFILE_FOLDER)))

    ranks = [_TASKS.Process(target=one_rank, args=(rank,)) for rank in range(planned.job.ranks)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(max(0, began_s + _RUN_TIMEOUT_S - time.monotonic()))
        process.kill()
    if all(process.exitcode == 0 for process in ranks):
        by_rank = dict(readings.get() for _ in ranks)
        truth = {**planned.truth, "stopwatch": [by_rank[rank] for rank in sorted(by_rank)]}
        (folder / TRUTH_FILE).write_text(json.dumps(truth, indent=1))
        print(f"{planned.name}: {time.monotonic() - began_s:.1f} s", flush=True)


if __name__ == "__main__":
    sys.exit(main())
