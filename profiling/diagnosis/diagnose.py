"""The one result that pages, reports and commands all show."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..analysis.cluster import align
from ..analysis.figures import Timing, timing
from ..analysis.slowest import SlowStep
from ..analysis.steps import Cause, main_steps, timed_steps
from ..model import Device, Run
from ..quantities import whole_percent
from . import thresholds
from .findings import Finding, find_findings
from .lockstep import Lockstep, in_lockstep
from .verdict import verdict_sentence
from .warm_up import warm_up_steps

Verdict = Cause | Literal["healthy", "unknown"]
Tone = Literal["good", "bad", "warning", "neutral"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Diagnosis:
    verdict: Verdict
    tentative: bool
    sentence: str
    next_action: str
    findings: tuple[Finding, ...]
    timings: dict[int, Timing] = field(repr=False)
    timings_after_warm_up: dict[int, Timing] = field(repr=False)
    lockstep: Lockstep | None = field(repr=False)

    @property
    def losses(self) -> list[Finding]:
        """The findings other than warm-up."""
        return [finding for finding in self.findings if finding.pattern != "warm_up"]

    @property
    def top(self) -> Finding | None:
        return next(iter(self.losses), None)

    @property
    def sees_accelerator(self) -> bool:
        return any(timing.sees_accelerator for timing in self.timings.values())

    @property
    def severe(self) -> bool:
        top = self.top
        return (
            not self.tentative and top is not None and top.running_share >= thresholds.SEVERE_SHARE
        )

    @property
    def tone(self) -> Tone:
        if self.tentative or self.verdict == "unknown":
            return "neutral"
        return "good" if self.verdict == "healthy" else "bad" if self.severe else "warning"

    @property
    def label(self) -> str:
        """The verdict in a word or two, so that its status is never colour alone."""
        text = {
            "healthy": "Healthy",
            "unknown": "Unknown",
            "idle": "Idle accelerator",
            "compute": "Lost outside the input pipeline",
        }.get(self.verdict, f"{self.verdict.capitalize()}-bound")
        if self.verdict == "compute" and self.sees_accelerator:
            text = "Compute-bound"
        return text + (", tentative" if self.tentative else ", severe" if self.severe else "")

    @property
    def detail(self) -> str:
        """What follows the sentence: the evidence, and what the cure would gain."""
        if self.top is not None:
            return " ".join(filter(None, (self.top.evidence, self.top.gain)))
        shares = [t.wait_share for t in self.timings.values() if t.wait_share is not None]
        if not shares:
            return ""
        share = "at most " * (len(shares) > 1) + whole_percent(max(shares))
        text = f"Get-next takes {share} of the time"
        if max(shares) < thresholds.FINDING_SHARE:
            return f"{text}."
        if self.findings:
            return f"{text}, but starves no step after warm-up."
        return f"{text}, which is the hand-over of finished batches or hidden behind compute."

    @property
    def worst_device(self) -> int:
        """Among those at fault, if any, the one with the largest share of the verdict's cause."""
        top = self.top
        cause = top.cause if top else "input"
        candidates = top.devices if top and top.devices else tuple(self.timings)
        return max(
            candidates,
            key=lambda id_: (
                self.timings[id_].budget[cause] or 0,
                self.timings[id_].iterations > 0,
            ),
        )

    def starves(self, device: Device) -> bool:
        """Whether a wait for input is established on this device."""
        return any(f.cause == "input" and device.id in f.devices for f in self.losses)

    def with_culprits(self, device: Device, slow_steps: list[SlowStep]) -> list[SlowStep]:
        """A step spent waiting for a late peer takes that peer's cause."""
        lockstep, main = self.lockstep, main_steps(device)
        if lockstep is None or device not in lockstep.cluster.devices or main is None:
            return slow_steps
        return [
            _with_culprit(lockstep, device, step) if step.model == main.model else step
            for step in slow_steps
        ]


def diagnose(run: Run) -> Diagnosis:
    lockstep = in_lockstep(align(run.devices))
    findings = find_findings(run, lockstep)
    timings = {d.id: timing(timed_steps(d), main_steps(d)) for d in run.devices}
    step_count = max(len(main_steps(device) or ()) for device in run.devices)
    tentative = 0 < step_count < thresholds.STEPS_FOR_A_VERDICT
    top = next((finding for finding in findings if finding.pattern != "warm_up"), None)
    wait_known = any(own.wait_share is not None for own in timings.values())
    verdict: Verdict = top.cause if top else "healthy" if wait_known else "unknown"

    running = timings
    if any(finding.pattern == "warm_up" for finding in findings):
        running = {device.id: _timing_after_warm_up(device) for device in run.devices}
    timed = [own for own in running.values() if own.wall_ms]
    return Diagnosis(
        verdict=verdict,
        tentative=tentative,
        sentence=verdict_sentence(run, findings, timed, step_count if tentative else None),
        next_action=_next_action(run, top, wait_known, tentative),
        findings=tuple(findings),
        timings=timings,
        timings_after_warm_up=running,
        lockstep=lockstep,
    )


def how_to_record_waits(device: Device) -> str:
    if device.facts.workers is not None:  # only a recording knows them
        return "Record the wait: wrap what the training loop itself iterates in `record()`."
    if device.facts.framework == "PyTorch":
        return (
            "Record the wait: run `stallscope record --output runs -- python train.py`, or name "
            "your own label around the fetch with `--fetch-label`."
        )
    return "Record the wait: profile with `mindspore.Profiler(data_process=True)`."


def _timing_after_warm_up(device: Device) -> Timing:
    steps = main_steps(device)
    if steps is None:
        return timing([], None)
    later = replace(steps, table=steps.table.iloc[warm_up_steps(device, steps) :])
    return timing([later], later)


def _next_action(run: Run, top: Finding | None, wait_known: bool, tentative: bool) -> str:
    if tentative:
        return "Profile 20 steps or more before you change anything."
    if top is not None:
        return top.advice
    if not wait_known:
        return how_to_record_waits(run.devices[0])
    return "Leave the input pipeline as it is."


def _with_culprit(lockstep: Lockstep, device: Device, step: SlowStep) -> SlowStep:
    columns = np.flatnonzero(lockstep.numbers == step.iteration)[:1]
    # Without recorded collectives, the waiting shows as time outside the input pipeline.
    waiting = "communication" if "communication" in lockstep.parts else "compute"
    if not len(columns) or len(lockstep.cluster.numbers) < thresholds.STEPS_FOR_A_VERDICT:
        return step
    rows = lockstep.late_ms[:, columns].argmax(axis=0)
    late_ms = float(lockstep.late_ms[rows[0], columns[0]])
    latest = lockstep.cluster.devices[rows[0]]
    least_ms = max(step.excess_ms / 2, thresholds.STRAGGLER_OF_STEP * lockstep.step_ms)
    if step.cause != waiting or latest is device or late_ms < least_ms:
        return step
    return replace(step, cause=lockstep.late_causes(rows, columns)[0], held_up_by=latest.id)
