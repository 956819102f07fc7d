"""A run's verdict, figures and findings as plain JSON types. Schema 1: keys are only added."""

from typing import Any

from .analysis.figures import device_figures
from .analysis.slowest import SlowStep, long_gaps, slowest_steps
from .analysis.steps import steps_by_model
from .diagnosis import Diagnosis, Finding, diagnose
from .model import Device, Run

SCHEMA = 1


def summarize(run: Run) -> dict[str, Any]:
    """What `stallscope summary --json` prints. Unknown is None."""
    return summary_of(run, diagnose(run), run.devices)


def summary_of(run: Run, diagnosis: Diagnosis, devices: tuple[Device, ...]) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "run": run.name,
        "verdict": diagnosis.verdict,
        "tentative": diagnosis.tentative,
        "sentence": diagnosis.sentence,
        "next_action": diagnosis.next_action,
        "devices": [_device(device, diagnosis) for device in devices],
        "findings": [_finding(finding) for finding in diagnosis.findings],
        "notices": list(run.notices),
    }


def _device(device: Device, diagnosis: Diagnosis) -> dict[str, Any]:
    figures = device_figures(device)
    timing, wait, queue = figures.timing, figures.get_next, figures.device_queue
    models = steps_by_model(device)
    slowest = [step for steps in models for step in slowest_steps(steps)]
    return {
        "id": device.id,
        "host": device.facts.host,
        "stage": device.facts.stage,
        "iterations": timing.iterations or None,
        "mean_step_ms": timing.mean_step_ms,
        "wait_share": timing.wait_share,
        "exposed_wait_share": timing.exposed_wait_share,
        "budget": timing.budget,
        "get_next": {
            "count": wait and wait.count,
            "mean_ms": wait and wait.mean_ms,
            "p50_ms": wait and wait.p50_ms,
            "p95_ms": wait and wait.p95_ms,
            "p99_ms": wait and wait.p99_ms,
            "max_ms": wait and wait.max_ms,
            "empty_batches": figures.get_next_queue and figures.get_next_queue.empty,
        },
        "device_queue": {
            "batches": queue and queue.batches,
            "capacity": queue and queue.capacity,
            "empty_batches": queue and queue.empty,
            "full_batches": queue and queue.full,
        },
        "slowest": [_step(step) for step in diagnosis.with_culprits(device, slowest)],
        "long_gaps": [_step(step) for steps in models for step in long_gaps(steps)],
    }


def _step(step: SlowStep) -> dict[str, Any]:
    return {
        "model": step.model,
        "iteration": step.iteration,
        "duration_ms": step.duration_ms,
        "gap_ms": step.gap_ms,
        "excess_ms": step.excess_ms,
        "stands_out": step.stands_out,
        "cause": step.cause,
        "held_up_by": step.held_up_by,
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "cause": finding.cause,
        "pattern": finding.pattern,
        "devices": list(finding.devices),
        "operator": finding.operator,
        "period": finding.period,
        "from_step": finding.from_step,
        "cost_share": finding.cost_share,
        "share_after_warm_up": None if finding.pattern == "warm_up" else finding.running_share,
        "device_hours_per_day": finding.device_hours_per_day,
        "evidence": finding.evidence,
        "advice": finding.cure,
        "will_not_help": finding.will_not_help,
    }
