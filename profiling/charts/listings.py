"""Tables as pages, reports and commands show them. Units are in the column names."""

from collections.abc import Sequence

import pandas as pd

from ..analysis.figures import device_figures
from ..analysis.slowest import SlowStep, top_rows
from ..analysis.steps import Steps, steps_by_model
from ..diagnosis import Diagnosis
from ..diagnosis.time_budget import time_budget
from ..model import Device, column
from ..quantities import UNKNOWN
from ..wording import device_noun
from .captions import step_cause
from .export import without_unknown_columns
from .key_figures import overview_figures

_MOST_LISTED_TIES = 20


def model_name(device: Device, steps: Steps) -> str:
    if steps.overlay:
        return "framework steps"
    if steps.model is None:
        return "unnamed"
    return f"{steps.model}" + " (msprof drops it)" * (steps.model in device.facts.dropped_models)


def job_table(device: Device, count: int) -> pd.DataFrame:
    rows = []
    for steps in steps_by_model(device):
        top = steps.numbers[top_rows(steps.duration_ms, count)]
        listed = ", ".join(map(str, top[: max(count, _MOST_LISTED_TIES)]))
        tied = len(top) - max(count, _MOST_LISTED_TIES)
        rows.append(
            {
                "Model": model_name(device, steps),
                "Iterations": len(steps),
                "Last iteration": int(steps.numbers.max()),
                "Median (ms)": steps.median_duration_ms,
                "Top iterations": listed + f" and {tied:,} more, tied" * (tied > 0),
                "Device number": device.facts.device_number,
                "Rank": device.facts.rank,
                "Job": device.facts.job_info,
                "Collected": (device.facts.collected_at or "")[:19].replace("T", " ") or None,
            }
        )
    return without_unknown_columns(pd.DataFrame(rows))


def slow_steps_table(device: Device, steps: Steps, slow_steps: Sequence[SlowStep]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "Model": None if steps.model is None else model_name(device, steps),
            "Step": [step.iteration for step in slow_steps],
            "Duration (ms)": [step.duration_ms for step in slow_steps],
            "Over median (ms)": [step.excess_ms for step in slow_steps],
            "Gap before (ms)": [step.gap_ms for step in slow_steps],
            "Cause": [_cause_if_slow(device, steps, step) for step in slow_steps],
        }
    )
    return without_unknown_columns(table)


def long_gaps_table(device: Device, steps: Steps, gaps: Sequence[SlowStep]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "Model": None if steps.model is None else model_name(device, steps),
            "Before step": [step.iteration for step in gaps],
            "Gap (ms)": [step.gap_ms for step in gaps],
            "Over the usual gap (ms)": [step.excess_ms for step in gaps],
            "Cause": [_cause(device, steps, step) for step in gaps],
        }
    )
    return without_unknown_columns(table)


def _cause(device: Device, steps: Steps, step: SlowStep) -> str:
    return step_cause(step, steps.sees_accelerator, device_noun([device]))


def _cause_if_slow(device: Device, steps: Steps, step: SlowStep) -> str:
    cause = _cause(device, steps, step)
    return cause if step.stands_out else f"{cause} (a usual duration)"


def longest_waits_table(fetches: pd.DataFrame, count: int = 10) -> pd.DataFrame:
    wait_ms = column(fetches, "wait_ms")
    assert wait_ms is not None
    names = {
        "iteration": "Step",
        "activity": "For",
        "wait_ms": "Wait (ms)",
        "start_ms": "Start (ms)",
        "queue_level": "Get-next queue level",
    }
    longest = fetches.iloc[top_rows(wait_ms, count)[:count]]
    if (evaluation := column(longest, "evaluation")) is not None and evaluation.any():
        longest = longest.assign(activity=["evaluation" if e else "training" for e in evaluation])
    return without_unknown_columns(longest.filter(items=list(names)).rename(columns=names))


def summary_table(diagnosis: Diagnosis, devices: Sequence[Device]) -> pd.DataFrame:
    """The Overview's figures, a row per device."""
    noun, rows = device_noun(diagnosis.run.devices).capitalize(), []
    for device in devices:
        budget = time_budget(diagnosis, device)
        own = device_figures(device, step_range=diagnosis.attribution.step_range)
        figures = overview_figures(diagnosis, device, budget, own)
        rows.append({noun: str(device.id)} | {figure.label: figure.value for figure in figures})
    return pd.DataFrame(rows).fillna(UNKNOWN)


def operators_table(operators: pd.DataFrame, bottleneck: int | None) -> pd.DataFrame:
    use = column(operators, "queue_use")
    table = pd.DataFrame(
        {
            "Id": operators["id"],
            "Operator": operators["name"],
            "Inputs": [", ".join(map(str, ids)) or "source" for ids in operators["inputs"]],
            "Own time (ms)": operators.get("own_ms"),
            "Workers": operators.get("workers"),
            "Queue capacity": operators.get("queue_capacity"),
            "Queue use (%)": None if use is None else 100 * use,
            "CPU (cores)": operators.get("cpu_cores"),
        }
    )
    if bottleneck is not None:
        table["Bottleneck"] = ["yes" if id_ == bottleneck else "" for id_ in operators["id"]]
    return without_unknown_columns(table.sort_values("Id"))
