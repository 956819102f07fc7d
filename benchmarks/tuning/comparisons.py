"""Judges `compare` on public libraries, by each driver's own stopwatch. It can be resumed.

Each configuration is recorded a few times as it is and with one change, in turns. Every pair of
recordings is then compared. A pair is a change if it differs by 15%, and its settings' means do.
"""

import argparse
import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks.programs.case import Case
from benchmarks.programs.configurations import CONFIGURATIONS, Configuration
from benchmarks.programs.options import add_places, launcher_of
from profiling import open_run
from profiling.diagnosis import Side, compare, diagnose, side_of

CHANGES = {
    "torchvision-defaults": {"num_workers": 2, "compute_threads": 1},
    "timm-randaugment": {"num_workers": 1},
    "monai-defaults": {"cache_data": True},
    "trainer-evaluating": {"evaluate_every": 8},
    "lightning-pandas-rows": {"num_workers": 2, "compute_threads": 1},
    "keras-defaults": {"num_workers": 2},
}
_REAL_CHANGE = 1.15
_COLUMNS = {
    "changed": "Changes of 15% or more",
    "called rightly": "Called rightly",
    "same": "Same job",
    "called changed": "Called changed",
    "after an edit": "… after a harmless edit",
}


def cases(name: str, starts: int, runs: Path) -> list[Case]:
    own = CONFIGURATIONS[name]
    changed = Configuration(name, own.choices | CHANGES[name])
    return [
        Case(configuration, runs / name / f"{label}-{start}")
        for start in range(starts)
        for label, configuration in (("own", own), ("changed", changed))
    ]


def score(recorded: list[Case]) -> Counter[str]:
    runs = {case.folder: open_run(case.folder / "recorded/recording") for case in recorded}
    sides = {folder: side_of(run, diagnose(run)) for folder, run in runs.items()}
    counts: Counter[str] = Counter()
    paces = {case.folder: case.recorded_pace().samples_per_second for case in recorded}
    own, changed = (geometric_mean(paces[case.folder] for case in recorded[n::2]) for n in (0, 1))
    for before, after in itertools.combinations(recorded, 2):
        verdict = compare(sides[before.folder], sides[after.folder]).verdict
        first, second = paces[before.folder], paces[after.folder]
        if before.configuration == after.configuration:
            counts["same"] += 1
            counts["called changed"] += verdict != "no_clear_change"
            edited = compare(sides[before.folder], _as_if_edited(sides[after.folder]))
            counts["after an edit"] += edited.verdict != "no_clear_change"
        elif _differ(own, changed) and _differ(first, second):
            counts["changed"] += 1
            counts["called rightly"] += verdict == ("faster" if second > first else "slower")
    return counts


def _as_if_edited(side: Side) -> Side:
    """As after a change to its code that does nothing, so that it is not known to be the same."""
    devices = (replace(d, facts=replace(d.facts, fingerprint="edited")) for d in side.run.devices)
    return replace(side, run=replace(side.run, devices=tuple(devices)))


def _differ(first: float, second: float) -> bool:
    return max(first, second) >= _REAL_CHANGE * min(first, second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CHANGES), metavar="CONFIGURATION")
    add_places(parser, results="comparisons")
    parser.add_argument("--starts", type=int, default=3, help="of each setting")
    options = parser.parse_args()
    launcher = launcher_of(options, seconds=8)
    print(f"| Configuration | {' | '.join(_COLUMNS.values())} |")
    print("|---" * (1 + len(_COLUMNS)) + "|")
    for name in options.names:
        recorded = cases(name, options.starts, options.runs.resolve())
        for case in recorded:
            case.record(launcher)
        counts = score(recorded)
        cells = (counts[key] for key in _COLUMNS)
        print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
