"""The third pass: what to change about a finding. Pages, reports and `tune` all take it from here.

A cure that fits every job is none, so each action rests on something that the profile holds.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from ...model import Measured
from .. import thresholds
from ..gain import LEAST_GAIN
from .action import Action, Kind
from .idle import most_gain
from .loading import for_loading
from .steps import for_the_rest

if TYPE_CHECKING:
    from ..findings import Finding

__all__ = ["Action", "Kind", "advise"]


def advise(finding: "Finding") -> list[Action]:
    """Best first."""
    if finding.cause != "input":
        actions = for_the_rest(finding)
    elif finding.pattern == "warm_up":
        actions = []
    else:
        actions = _with_trials(finding, for_loading(finding))
    if (most := most_gain(finding)) is not None:
        actions = [action.at_most(most) for action in actions]
    return [action for action in actions if _is_worth_it(action)]


def _is_worth_it(action: Action) -> bool:
    """A setting takes no work to change, so a small gain will do if it cannot be a loss."""
    least = thresholds.GAIN_THAT_MATTERS
    if action.kind == "loader_settings" and (action.low or 0) >= 1:
        least = LEAST_GAIN
    elif action.kind == "loader_settings" and "compute_threads" not in action.settings:
        # With fewer threads the range is wide anyway: the replay cannot tell what they are worth.
        least = thresholds.GAIN_WORTH_A_RISK
    return action.speedup is None or action.speedup >= least


def _with_trials(finding: "Finding", actions: list[Action]) -> list[Action]:
    """A measurement outranks the replay."""
    name = finding.loader_settings.get("name")
    trials = [trial for trial in finding.run.trials if trial.loader == name]
    actions = [a for a in actions if not any(_was_tried(a, trial) for trial in trials)]
    gains = [trial for trial in trials if trial.is_gain]
    if not gains:
        return actions
    best = max(gains, key=lambda trial: trial.speedup)
    proven = Action(kind="loader_settings", target=name, settings=dict(best.settings))
    proven = replace(proven, speedup=best.speedup, low=best.low, high=best.high, measured=True)
    return [proven, *(action for action in actions if action.kind != "loader_settings")]


def _was_tried(action: Action, trial: Measured) -> bool:
    return action.kind == "loader_settings" and dict(trial.settings) == dict(action.settings)
