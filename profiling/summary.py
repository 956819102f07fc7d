"""A diagnosis and a comparison as plain JSON types. Schema 1: keys are only added."""

from dataclasses import asdict
from typing import Any

import numpy as np

from . import wording
from .analysis.estimates import Estimate
from .analysis.figures import Latency, QueueCounts, Timing, latency, queue_counts
from .analysis.slowest import SlowStep, long_gaps, slowest_steps
from .analysis.stacks import HotLine
from .analysis.steps import rows_between, steps_by_model
from .analysis.workers import loader_row, worker_time
from .diagnosis import Comparison, Diagnosis, Finding, Incident, diagnose
from .diagnosis.time_budget import time_budget
from .model import Device, Run, column, column_by_device

SCHEMA = 1
_ACTION_KEYS = ("kind", "target", "settings", "speedup", "low", "high", "measured")


def summarize(run: Run) -> dict[str, Any]:
    """What `stallscope summary --json` prints. Unknown is None."""
    run = run.as_it_is_now()
    return summary_of(run, diagnose(run), run.devices)


def summary_of(run: Run, diagnosis: Diagnosis, devices: tuple[Device, ...]) -> dict[str, Any]:
    hang_keys = ("device", "worker", "since_s", "file", "line", "function")
    return {
        "schema": SCHEMA,
        "run": run.name,
        "verdict": diagnosis.verdict,
        "tentative": diagnosis.tentative,
        "sentence": wording.sentence(diagnosis),
        "next_action": wording.next_action(diagnosis),
        "devices": _devices(run, diagnosis, devices),
        "findings": [_finding(finding) for finding in diagnosis.findings],
        "incidents": [_incident(incident) for incident in diagnosis.incidents],
        "excerpt": _excerpt(run),
        "hang": diagnosis.hang and {key: getattr(diagnosis.hang, key) for key in hang_keys},
        "ended": _ended(diagnosis),
        "time": _time(diagnosis),
        "after_warm_up": _after_warm_up(diagnosis),
        "notices": [str(notice) for notice in run.notices],
        "notice_codes": [getattr(notice, "code", None) for notice in run.notices],
    }


def _excerpt(run: Run) -> dict[str, Any] | None:
    if run.outline is None:
        return None
    first, last = run.outline.steps_read
    of_all = {"of_steps": run.outline.last_step, "of_devices": len(run.outline.ranks)}
    return {"first_step": first, "last_step": last, **of_all}


def _after_warm_up(diagnosis: Diagnosis) -> dict[str, Any]:
    """The figures of the Overview, which opens on this device."""
    budget = time_budget(diagnosis, diagnosis.run.device(diagnosis.worst_device))
    return {
        "device": diagnosis.worst_device,
        "input_share": budget.input_share,
        "shares": {part.replace(" ", "_"): share for part, share in budget.shares.items()},
        "step_ms": budget.step_ms,
        "samples_per_second": budget.samples_per_second,
    }


def _ended(diagnosis: Diagnosis) -> dict[str, Any]:
    error, stop = diagnosis.error, diagnosis.stop
    keys = ("type", "message", "file", "line")
    details = {key: error and getattr(error, key) for key in keys}
    return {"how": diagnosis.ended, **details, "reason": stop and stop.reason}


def _time(diagnosis: Diagnosis) -> dict[str, float | None] | None:
    """The mean over the devices. A profile of some steps does not see a job's start and end."""
    attribution = diagnosis.attribution
    time_ms = attribution.mean_activity_ms
    if not any(time_ms.values()):
        return None
    seconds = {f"{name}_s": None if ms is None else ms / 1000 for name, ms in time_ms.items()}
    return {"total_s": sum(filter(None, seconds.values())), **seconds}


def comparison_summary(comparison: Comparison) -> dict[str, Any]:
    """What `stallscope compare --json` prints."""
    before, after = comparison.before, comparison.after
    return {
        "schema": SCHEMA,
        "a": before.name,
        "b": after.name,
        "verdict": comparison.verdict,
        "sentence": wording.comparison_sentence(comparison),
        "too_few_steps": comparison.abstains and not comparison.has_unlike_steps,
        "speedup": _interval(comparison.speedup),
        "starts": {"a": len(before.starts), "b": len(after.starts)},
        "differences": [
            {"kind": one.kind, "name": one.name, "a": one.before, "b": one.after}
            for one in comparison.differences
        ],
        "step_time_change": _interval(comparison.step_time_change),
        "time_per_sample_change": _interval(comparison.sample_time_change),
        "samples_per_second": {"a": before.samples_per_second, "b": after.samples_per_second},
        "through": comparison.main_source,
        "step_ms_change_by_cause": {s: _interval(e) for s, e in comparison.sources_ms.items()},
        "measures": {
            m.key: {"a": m.before, "b": m.after, "change": _interval(m.change)}
            for m in comparison.measures
        },
        "findings": {
            name: [{"cause": f.cause, "pattern": f.pattern} for f in findings]
            for name, findings in (
                comparison.finding_groups()
                | {"moved": comparison.moved, "undecided": comparison.undecided}
            ).items()
        },
        "caveat": wording.caveat(comparison),
    }


def _devices(run: Run, diagnosis: Diagnosis, devices: tuple[Device, ...]) -> list[dict[str, Any]]:
    """From the long tables: cutting a DataFrame for each of 10,000 devices takes minutes."""
    fetches, batches = (
        rows_between(run.tables[name], "iteration", diagnosis.attribution.step_range)
        if name in run.tables
        else None
        for name in ("fetches", "batches")
    )
    waits, on_device = (column_by_device(fetches, name) for name in ("wait_ms", "queue_level"))
    levels, capacities = (column_by_device(batches, name) for name in ("level", "capacity"))
    return [
        _device(
            device,
            diagnosis,
            latency(waits.get(device.id)),
            queue_counts(on_device.get(device.id)),
            queue_counts(levels.get(device.id), capacities.get(device.id)),
        )
        for device in devices
    ]


def _device(
    device: Device,
    diagnosis: Diagnosis,
    wait: Latency | None,
    on_device: QueueCounts | None,
    queue: QueueCounts | None,
) -> dict[str, Any]:
    timing, step_range = diagnosis.timings[device.id], diagnosis.attribution.step_range
    models = [steps.between(step_range) for steps in steps_by_model(device)]
    slowest = [step for steps in models for step in slowest_steps(steps)]
    return {
        "id": device.id,
        "host": device.facts.host,
        "stage": device.facts.stage,
        "iterations": timing.iterations or None,
        "mean_step_ms": timing.mean_step_ms,
        "samples": timing.samples,
        "samples_per_second": timing.samples_per_second,
        "tokens_per_second": timing.tokens_per_second,
        "padding_share": timing.padding_share,
        "wait_share": timing.wait_share,
        "exposed_wait_share": timing.exposed_wait_share,
        "accelerator_busy_share": timing.accelerator_busy_share,
        "budget": timing.budget,
        "activities": _activities(timing),
        "loaders": _loaders(device, timing.wall_ms),
        "get_next": {
            "count": wait and wait.count,
            "mean_ms": wait and wait.mean_ms,
            "p50_ms": wait and wait.p50_ms,
            "p95_ms": wait and wait.p95_ms,
            "p99_ms": wait and wait.p99_ms,
            "max_ms": wait and wait.max_ms,
            "empty_batches": on_device and on_device.empty,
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


def _activities(timing: Timing) -> dict[str, float | None]:
    """These three sum to the steps' time, so compiling is a part of training here."""
    shares = timing.activities
    training = shares["training"] and shares["training"] + (shares["compile"] or 0)
    return {"training": training, **{name: shares[name] for name in ("evaluation", "checkpoint")}}


def _loaders(device: Device, wall_ms: float | None) -> list[dict[str, Any]]:
    if device.loaders is None:
        return []
    ids, wait_ms = column(device.fetches, "loader"), column(device.fetches, "wait_ms")
    found = []
    for id_ in device.loaders["id"].tolist():
        row, time = loader_row(device, id_), worker_time(device, id_)
        share = None
        if wall_ms and ids is not None and wait_ms is not None and (ids == id_).any():
            share = min(float(np.nansum(wait_ms[ids == id_])) / wall_ms, 1.0)
        found.append(
            {
                "name": row.get("name"),
                "activity": row.get("activity"),
                "wait_share": share,
                "workers": int(float(str(row["workers"]))) if "workers" in row else None,
                "worker_time": time and asdict(time),
            }
        )
    return found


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
        "share_after_warm_up": finding.running_share if finding.is_a_loss_as_it_runs else None,
        "device_hours_per_day": finding.device_hours_per_day,
        "activity": finding.activity,
        "limit": finding.limit and finding.limit.kind,
        "upper_bound": finding.upper_bound,
        "hot_lines": _hot_lines(finding.hot_lines),
        "stages": [
            {"name": stage.name, "share": stage.share, "ms_per_sample": stage.ms_per_sample}
            for stage in finding.stages
        ],
        "actions": [
            {key: getattr(action, key) for key in _ACTION_KEYS} for action in finding.actions
        ],
        "evidence": wording.evidence(finding),
        "advice": wording.cure(finding),
        "will_not_help": wording.will_not_help(finding),
    }


def _hot_lines(lines: tuple[HotLine, ...]) -> list[dict[str, Any]]:
    return [
        {"file": hot.file, "line": hot.line, "function": hot.function, "share": hot.share}
        for hot in lines
    ]


def _incident(incident: Incident) -> dict[str, Any]:
    finding = incident.finding
    return {
        "first_step": incident.step_range[0],
        "last_step": incident.step_range[1],
        "began_at": incident.began_at and incident.began_at.isoformat(timespec="seconds"),
        "duration_s": incident.duration_ms / 1000,
        "lost_s": incident.lost_ms / 1000,
        "activity": incident.part[0],
        "cause": incident.part[1],
        "limit": finding and finding.limit and finding.limit.kind,
        "hot_lines": _hot_lines(incident.hot_lines),
        "evidence": wording.incident_reason(incident),
    }


def _interval(estimate: Estimate | None) -> dict[str, float | None] | None:
    if estimate is None:
        return None
    return {"estimate": estimate.value, "low": estimate.low, "high": estimate.high}
