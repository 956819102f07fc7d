"""Judges `tune` on public libraries, by each driver's own stopwatch. It can be resumed.

Each configuration is tuned once. The answer is then timed in separate, unrecorded starts.
"""

import argparse
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.programs.case import STALLSCOPE
from benchmarks.programs.configurations import CONFIGURATIONS, Configuration, Settings
from benchmarks.programs.gains import kept_gain, time_gain
from benchmarks.programs.options import add_places, launcher_of
from benchmarks.programs.starting import Launcher

NAMES = (
    "torchvision-defaults",
    "monai-defaults",
    "lightning-pandas-rows",
    "timm-randaugment",
    "lightning-short-epochs",
    "torchvision-resnet",
)
_BUDGET_MINUTES = 15
_THREADS = ("compute_threads", "opencv_threads")


def tuned(launcher: Launcher, configuration: Configuration, folder: Path) -> dict[str, Any]:
    result = folder / "tuning/tuning-001.json"
    if not result.exists():
        tune = [*STALLSCOPE, "tune", "--yes", "--output", result.parent, "--"]
        endless = replace(launcher, seconds=60 * _BUDGET_MINUTES)
        endless.run(configuration, folder / "tuned", under=tune)
    return json.loads(result.read_text())


def changes_of(result: dict[str, Any]) -> Settings:
    limits = ((key, loader[key]) for loader in result["loaders"] for key in _THREADS)
    return result["settings"] | {key: count for key, count in limits if count is not None}


def row(name: str, result: dict[str, Any], measured: float | None) -> str:
    changes = ", ".join(f"`{key}={value}`" for key, value in changes_of(result).items())
    cells = [f"`{name}`", changes or f"`{result['outcome']}`", "", ""]
    if measured is not None:
        cells[2] = f"{result['speedup']:.2f}× ({result['low']:.2f} to {result['high']:.2f})"
        is_held = result["low"] <= measured <= result["high"]
        cells[3] = f"{measured:.2f}×{'' if is_held else ', outside'}"
    cells.append(f"{result['ceiling']['speedup']:.2f}×" if result["ceiling"] else "")
    cells.append(f"{len(result['trials'])} in {math.ceil(result['seconds'])} s")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="CONFIGURATION")
    add_places(parser, results="tunings")
    parser.add_argument("--rounds", type=int, default=3, help="pairs of separate starts")
    options = parser.parse_args()
    launcher = launcher_of(options, seconds=8)
    print("| Configuration | Answer | Claimed | Separate runs | Ceiling | Trials |")
    print("|---|---|---|---|---|---|")
    for name in options.names:
        configuration, folder = CONFIGURATIONS[name], options.runs.resolve() / name
        result, gain = tuned(launcher, configuration, folder), None
        if changes := changes_of(result):
            time_gain(launcher, folder / "timings", configuration, changes, options.rounds)
            gain = kept_gain(folder / "timings", configuration, changes)
        print(row(name, result, gain and gain.speedup), flush=True)


if __name__ == "__main__":
    main()
