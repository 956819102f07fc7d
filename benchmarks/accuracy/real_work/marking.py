"""Holds each recorded job's summary against its answer, and says so in Markdown."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from profiling import open_run, summarize

from ..markdown import share, table

TRUTH_FILE, STOPWATCH_FILE, DONE_FILE = "truth.json", "stopwatch.txt", "done"
_SHARE_POINTS = 5


@dataclass(frozen=True)
class Marked:
    name: str
    said: dict[str, Any]
    right: dict[str, bool]  # only the questions that this job asks
    share_error_points: float | None


def mark(truth: dict[str, Any], summary: dict[str, Any], stopwatch_share: float | None) -> Marked:
    plan, answer = truth["plan"], truth["answer"]
    top = next((f for f in summary["findings"] if f["pattern"] != "warm_up"), {})
    lines = {f"{Path(hot['file']).name}:{hot['line']}": hot for hot in top.get("hot_lines") or []}
    said = {key: top.get(key) for key in ("activity", "limit", "devices")}
    said |= {"verdict": summary["verdict"], "line": next(iter(lines), None)}
    said["steps"] = summary["devices"][0]["iterations"]
    right = {
        "Verdict": said["verdict"] in answer["verdicts"],
        "Steps, exactly": said["steps"] == plan["epochs"] * plan["epoch_steps"],
    }
    if answer["activity"] is None:
        right["No finding in a healthy run"] = not top
    else:
        right["Activity"] = said["activity"] == answer["activity"]
        if plan["framework"] == "ddp":
            right["Slow rank"] = said["devices"] == [plan["slow_rank"]]
    if answer["limit"]:
        right["Limit"] = said["limit"] == answer["limit"]
    error_points = None
    if answer["line"]:
        line = "{}:{}".format(*answer["line"])
        right["Line"] = said["line"] == line
        if stopwatch_share is not None:
            error_points = 100 * (lines.get(line, {"share": 0})["share"] - stopwatch_share)
            right[f"Line's share, within {_SHARE_POINTS} points"] = (
                abs(error_points) <= _SHARE_POINTS
            )
    return Marked(truth["name"], said, right, error_points)


def mark_folder(folder: Path) -> Marked:
    readings = np.array((folder / STOPWATCH_FILE).read_text().split(), float).reshape(-1, 2)
    hot_s, all_s = readings.sum(axis=0)
    truth = json.loads((folder / TRUTH_FILE).read_text())
    return mark(truth, summarize(open_run(folder / "recording")), hot_s / all_s if all_s else None)


def report(runs: Sequence[Marked]) -> str:
    questions = dict.fromkeys(question for run in runs for question in run.right)
    results = [(q, share([run.right[q] for run in runs if q in run.right])) for q in questions]
    sections = [f"{len(runs)} runs.", table(["Question", "Right"], results)]
    if errors := [r.share_error_points for r in runs if r.share_error_points is not None]:
        sections.append(
            f"A line's share is off by {median(map(abs, errors)):.1f} points in the median, "
            f"and by {max(map(abs, errors)):.1f} at most. The mean error is {mean(errors):+.1f}."
        )
    misses = [
        (
            run.name,
            "; ".join(question for question, right in run.right.items() if not right),
            ", ".join(f"{key} {value}" for key, value in run.said.items() if value is not None),
            "" if run.share_error_points is None else f"{run.share_error_points:+.1f}",
        )
        for run in runs
        if not all(run.right.values())
    ]
    header = ["Run", "Wrong", "Said", "Share's error, points"]
    return "\n\n".join([*sections, table(header, misses) if misses else "No misses."])
