"""Tunes each job, searches a grid, and checks the claimed gain in separate, unrecorded runs.

Each job's result is kept in the folder, so the benchmark goes on where it was stopped.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, stdev

_JOBS = str(Path(__file__).with_name("jobs.py"))
_WORKERS = [{"num_workers": count} for count in (0, 1, 2, 3, 4, 8, 16)]
# Beyond the workers, each grid holds the setting that bears on its job.
_GRIDS = {
    "photos": _WORKERS,
    "tokens": _WORKERS,
    "store": _WORKERS,
    "store_and_decode": _WORKERS,
    "oversubscribed": _WORKERS,
    "one_shard": _WORKERS[:5],
    "healthy": _WORKERS[:5],
    "short_epochs": _WORKERS[:5] + [own | {"persistent_workers": True} for own in _WORKERS[1:5]],
    "retries": _WORKERS + [own | {"prefetch_factor": 8} for own in _WORKERS[1:5]],
    "huge_batches": _WORKERS[:5],
}
_GRID_POINT_S = 1.5
_CHECK_S, _MIN_ROUNDS, _MAX_ROUNDS = 3, 6, 30
# The targets allow 10%, so the check's own standard error must be well below that.
_WANTED_ERROR = 0.025


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(_GRIDS), metavar="JOB")
    parser.add_argument("--python", default=sys.executable, help="one with torch and Pillow")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.jobs:
        if not (path := options.folder / f"{name}.json").exists():
            path.write_text(json.dumps(_search(name, options.python, options.folder / name)))
        result = json.loads(path.read_text())
        while _needs_round(result):
            _add_round(name, options.python, result)
            path.write_text(json.dumps(result))
    print("| Job | Change | Claimed | Separate run | Of the grid's best | Rounds | Trials | Grid |")
    print("|---|---|---|---|---|---|---|---|")
    for name in _GRIDS:
        if (path := options.folder / f"{name}.json").exists():
            print(_row(name, json.loads(path.read_text())))


def _search(name: str, python: str, output: Path) -> dict:
    tune = [sys.executable, "-m", "profiling", "tune", "--yes", "--json", "--output", str(output)]
    tuned = json.loads(subprocess.check_output([*tune, "--", python, _JOBS, name]))
    start_s = time.perf_counter()
    grid = _rates(python, name, _GRID_POINT_S, _GRIDS[name])
    grid_s = time.perf_counter() - start_s
    # The best of many short measurements is partly luck, so it is measured again.
    best = _GRIDS[name][grid.index(max(grid))]
    rates = {"before": [], "after": [], "at_best": []}
    return {"tuned": tuned, "best": best, "grid_s": grid_s, "grid": grid, **rates}


def _add_round(name: str, python: str, result: dict) -> None:
    """The settings take turns, since a machine's speed drifts."""
    settings = {"before": {}, "after": result["tuned"]["settings"], "at_best": result["best"]}
    distinct = list({json.dumps(own): own for own in settings.values()}.values())
    rates = _rates(python, name, _CHECK_S, distinct)
    for key, own in settings.items():
        result[key].append(rates[distinct.index(own)])


def _needs_round(result: dict) -> bool:
    """Only the noise decides this, not whether a target is met."""
    rounds = len(result["after"])
    if rounds < _MIN_ROUNDS:
        return True
    if rounds >= _MAX_ROUNDS:
        return False
    ratios = (_ratios(result["after"], result[key]) for key in ("before", "at_best"))
    return any(stdev(own) / mean(own) / rounds**0.5 > _WANTED_ERROR for own in ratios)


def _ratios(rates: list[float], others: list[float]) -> list[float]:
    return [rate / other for rate, other in zip(rates, others, strict=True)]


def _rates(python: str, name: str, seconds: float, settings: list[dict]) -> list[float]:
    """Each in a new process, as a user would run it. A forked copy has a different speed."""
    command = [python, "-W", "ignore", _JOBS, name, str(seconds)]
    return [float(subprocess.check_output([*command, json.dumps(own)])) for own in settings]


def _row(name: str, result: dict) -> str:
    tuned = result["tuned"]
    before, after, at_best = (result[key] for key in ("before", "after", "at_best"))
    gains = _ratios(after, before)
    cells = [
        name,
        ", ".join(f"`{key}={value}`" for key, value in tuned["settings"].items()) or "none",
        f"{tuned['speedup']:.2f}×",
        f"{mean(after) / mean(before):.2f}× ({min(gains):.2f}–{max(gains):.2f})",
        f"{mean(after) / mean(at_best):.0%}",
        str(len(after)),
        f"{len(tuned['trials'])} in {tuned['seconds']:.0f} s",
        f"{len(result['grid'])} in {result['grid_s']:.0f} s",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
