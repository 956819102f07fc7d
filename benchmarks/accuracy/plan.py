"""Which runs a range of seeds stands for, where each goes and what its truth file says."""

from argparse import ArgumentParser
from dataclasses import dataclass

from .cases import CASE_KINDS, case
from .job import Job
from .pairs import PAIR_KINDS, pair

PROFILE_FOLDER = "profile"
TRUTH_FILE = "truth.json"


@dataclass(frozen=True)
class Planned:
    name: str  # its folder: runs/<seed>-<kind>, or pairs/<seed>-<kind>/{before,after}
    job: Job
    truth: dict[str, object]  # the stopwatch's readings join it after the run


def add_seed_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=3 * CASE_KINDS)
    parser.add_argument("--pairs", type=int, default=2 * PAIR_KINDS)


def plan(first_seed: int, runs: int, pairs: int) -> list[Planned]:
    planned = []
    for seed in range(first_seed, first_seed + runs):
        kind, job = case(seed)
        truth = {"kind": kind, "label": job.label.as_json(), "settings": job.settings()}
        planned.append(Planned(f"runs/{seed:04}-{kind}", job, truth))
    for seed in range(first_seed, first_seed + pairs):
        kind, both = pair(seed)
        change = {
            "current_workers": both.before.stages[both.stage].workers,
            "workers": both.workers,
            "prefetch": both.prefetch,
        }
        for side, job in (("before", both.before), ("after", both.after)):
            truth = {"kind": kind, "change": change, "settings": job.settings()}
            planned.append(Planned(f"pairs/{seed:04}-{kind}/{side}", job, truth))
    return planned
