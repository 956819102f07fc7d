"""Prints, as Markdown, how Stallscope's answers compare with what was planted."""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from .evidence import Known, recorded, simulated
from .job import MINDSPORE
from .judge_diagnosis import NO_FINDING, Diagnosed, diagnose, mindinsight_blames_input
from .judge_whatif import Predicted, predict_pairs
from .markdown import share, table
from .plan import add_seed_arguments

# MindInsight warns of the data pipeline above these shares of empty host-queue readings.
_MINDINSIGHT_RULES = {"MindInsight 1.1 to 1.5": 0.7, "MindInsight 1.6 to 2.3": 0.3}
_FINDING_KEYS = ("cause", "pattern", "devices", "operator", "period", "from_step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="recorded runs; else simulates")
    add_seed_arguments(parser)
    options = parser.parse_args()
    if options.folder is None:
        everything = list(simulated(options.first_seed, options.runs, options.pairs))
    elif not (everything := list(recorded(options.folder))):
        parser.error(f"{options.folder} holds no finished run")
    print(report(everything))


def report(everything: Sequence[Known]) -> str:
    runs = [diagnose(known) for known in everything if "label" in known.truth]
    pipelines = [run for run in runs if run.known.truth["settings"]["capture"] == MINDSPORE]
    sections = [*_diagnosis(runs)] if runs else []
    if pipelines:
        sections += ["## MindInsight's rule on the MindSpore runs", _mindinsight(pipelines)]
    if pairs := predict_pairs(everything):
        sections += what_if(pairs)
    return "\n\n".join(sections)


def _diagnosis(runs: list[Diagnosed]) -> list[str]:
    captures = Counter(run.known.truth["settings"]["capture"] for run in runs)
    patterned = [run for run in runs if run.has_pattern]
    measures = {
        "Cause and culprit right": [run.cause_and_culprit_right for run in runs],
        "Pattern right, with its period or first step": [run.pattern_right for run in patterned],
        "Healthy runs with an input finding": [r.false_input_finding for r in runs if r.is_healthy],
        "Mixed runs whose second cause is named too": [
            run.lesser_found for run in runs if "lesser" in run.label
        ],
    }
    misses = [_miss(run) for run in runs if run.is_miss]
    return [
        "## Diagnosis",
        f"{len(runs)} runs: {', '.join(f'{n} {name}' for name, n in sorted(captures.items()))}.",
        table(["Measure", "Result"], [(name, share(hits)) for name, hits in measures.items()]),
        "### Verdicts",
        _confusion((run.label["verdict"][0], run.verdict) for run in runs),
        "### Patterns",
        _confusion(
            (" or ".join(run.label.get("pattern", [NO_FINDING])), run.pattern) for run in runs
        ),
        "### Misses",
        table(["Run", "Capture", "Planted", "Said", "Stopwatch wait"], misses)
        if misses
        else "None.",
    ]


def _miss(run: Diagnosed) -> list[str]:
    def described(verdict: str, finding: dict[str, object]) -> str:
        known = [f"{key} {finding[key]}" for key in _FINDING_KEYS if finding.get(key) is not None]
        return "; ".join([verdict, *known]).replace("'", "")

    truth = run.known.truth
    return [
        Path(run.known.name).name,
        truth["settings"]["capture"],
        described(run.label["verdict"][0], run.label),
        described(run.verdict, run.main),
        ", ".join(f"{watch['wait_share']:.1%}" for watch in truth["stopwatch"]),
    ]


def _mindinsight(runs: list[Diagnosed]) -> str:
    """It only tells whether a device's pipeline is slow, so that is all that either is asked."""
    planted = [run.label["devices"] if run.label["verdict"] == ["input"] else [] for run in runs]
    answers = {
        "Stallscope": [run.main["devices"] if run.verdict == "input" else [] for run in runs]
    }
    for name, empty_share in _MINDINSIGHT_RULES.items():
        answers[name] = [mindinsight_blames_input(run.known, empty_share) for run in runs]
    rows = []
    for name, blamed in answers.items():
        both = list(zip(planted, blamed, strict=True))
        rows.append(
            [
                name,
                share([right == said for right, said in both]),
                share([not said for right, said in both if right]),
                share([bool(said) for right, said in both if not right]),
            ]
        )
    return table(["Rule", "Starved devices right", "Input stalls missed", "False alarms"], rows)


def what_if(pairs: list[Predicted]) -> list[str]:
    errors = [abs(pair.error) for pair in pairs]
    measures = [
        ("Median error of the speed-up", f"{median(errors):.1%}"),
        ("Largest error", f"{max(errors):.1%}"),
        ("Range holds the measured speed-up", share([pair.held for pair in pairs])),
        (
            "Median width of the range",
            f"{median(pair.width for pair in pairs):.0%} of the estimate",
        ),
    ]
    header = ["Pair", "Change", "Count from", "Predicted", "Range", "Measured", "Error", "Held"]
    return [
        "## What if",
        table(["Measure", "Result"], measures),
        table(header, [_pair_row(pair) for pair in pairs]),
    ]


def _pair_row(pair: Predicted) -> list[str]:
    change, said = pair.before.truth["change"], pair.prediction
    now = change["current_workers"]
    source = str(said.current.workers_from)
    return [
        Path(pair.before.name).parent.name,
        f"prefetch {change['prefetch']}" if change["prefetch"] else f"{now} → {change['workers']}",
        source if said.current.workers == now else f"{source} (wrong: {said.current.workers})",
        f"{said.speedup:.2f}×",
        f"{said.low:.2f}–{said.high:.2f}",
        f"{pair.measured:.2f}×",
        f"{pair.error:+.1%}",
        "yes" if pair.held else "**no**",
    ]


def _confusion(planted_and_said: Iterable[tuple[str, str]]) -> str:
    counts = Counter(planted_and_said)
    planted, said = (sorted(set(side)) for side in zip(*counts, strict=True))
    rows = [[row, *(counts[row, answer] or "" for answer in said)] for row in planted]
    return table(["Planted ↓, said →", *said], rows)


if __name__ == "__main__":
    main()
