"""Judges Stallscope on public libraries. Every command can be stopped, and then goes on.

truth   samples each configuration with py-spy, and prints its wait and its largest stages
record  records each configuration with `stallscope record`
apply   times each recording's first action, unless its timings are kept
score   reads the recordings again, and prints the results; it starts no job
"""

import argparse
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from typing import TypeVar

from .case import Case
from .configurations import CONFIGURATIONS, NotApplied
from .options import add_places, launcher_of
from .starting import DriverFailed
from .tables import score_tables, truth_table

Result = TypeVar("Result")


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    launcher = launcher_of(options, options.seconds)
    cases = [Case(CONFIGURATIONS[name], options.runs.resolve() / name) for name in options.names]

    def truth(case: Case) -> object:
        case.measure_truth(launcher, options.again)
        return case.truth()

    match options.command:
        case "truth":
            truths, failed = _for_each(cases, truth)
            print(truth_table(truths))
        case "record":
            _, failed = _for_each(cases, lambda case: case.record(launcher, options.again))
        case "apply":
            _, failed = _for_each(cases, lambda case: case.apply(launcher, options.rounds))
        case "score":
            marked, failed = _for_each(cases, Case.mark)
            print(score_tables(list(marked.values()), failed))
    return 1 if failed else 0


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["truth", "record", "apply", "score"])
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'timm-*'; else all")
    add_places(parser, results="runs")
    parser.add_argument("--seconds", type=float, default=8, help="of training in each start")
    parser.add_argument("--rounds", type=int, default=3, help="pairs of starts for each action")
    parser.add_argument("--again", action="store_true", help="replace kept truths or recordings")
    options = parser.parse_intermixed_args(arguments)
    for pattern in options.patterns:
        if not any(fnmatch(name, pattern) for name in CONFIGURATIONS):
            parser.error(f"{pattern} matches none of: {', '.join(CONFIGURATIONS)}")
    options.names = [
        name for name in CONFIGURATIONS if any(fnmatch(name, one) for one in options.patterns)
    ]
    if options.command != "score" and not options.python.is_file():
        parser.error(
            f"{options.python} does not exist. Install benchmarks/programs/requirements.txt "
            "into a virtual environment, and name its Python with --python."
        )
    return options


def _for_each(
    cases: list[Case], work: Callable[[Case], Result]
) -> tuple[dict[str, Result], dict[str, str]]:
    """The results and the failures, by name. One failure stops no other configuration."""
    results, failed = {}, {}
    for case in cases:
        name, outcome = case.configuration.name, "done"
        try:
            results[name] = work(case)
        except NotApplied as reason:
            outcome = f"not applied, as {reason}"
        except DriverFailed as reason:
            outcome = failed[name] = str(reason)
        print(f"{name}: {outcome}", file=sys.stderr, flush=True)
    return results, failed


if __name__ == "__main__":
    sys.exit(main())
