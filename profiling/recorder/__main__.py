"""`python -m stallscope_record`: the command of the package that holds only the recorder."""

from __future__ import annotations

import argparse
from pathlib import Path

from .files import DEFAULT_MOST_MB, Options
from .launch import run_recorded


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m stallscope_record",
        description="Record where the time of an unchanged training script goes.",
        usage="%(prog)s --output DIR [options] -- COMMAND...",
    )
    add = parser.add_argument
    add("--output", required=True, metavar="DIR", help="each start gets a subfolder here")
    add(
        "--fetch", action="append", default=[], metavar="NAME", help="a function that makes batches"
    )
    add("--no-source", action="store_true", help="keep no lines of your code")
    add("--group-readable", action="store_true", help="let your group read the recording")
    add("--seconds", type=float, metavar="N", help="record this much training; the job goes on")
    add("--trace", action="store_true", help="also trace a few steps with PyTorch's profiler")
    add("--max-mb", type=float, default=DEFAULT_MOST_MB, metavar="N", help="on disk, for each rank")
    add("command", nargs=argparse.REMAINDER, help="such as: python train.py")
    given = parser.parse_args()
    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    if not command:
        parser.error("give the command to record, such as: -- python train.py")
    options = Options(
        Path(given.output),
        given.group_readable,
        tuple(given.fetch),
        not given.no_source,
        given.seconds,
        given.trace,
        given.max_mb,
    )
    try:
        run_recorded(command, options)
    except ValueError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
