"""The one result that pages, reports and commands all show."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ..analysis.figures import Timing, timings
from ..analysis.slowest import SlowStep
from ..analysis.steps import Cause, Part, StepRange
from ..model import Device, Flags, Outline, Run
from . import long_runs, thresholds
from .attribute import Attribution, attribute
from .findings import Finding
from .incidents import Incident, find_incidents
from .search import find_findings
from .stops import Hang, Stop, ended, stop_of, stopped_at
from .team import Team

Verdict = Cause | Literal["healthy", "unknown", "stopped"]
Tone = Literal["good", "bad", "warning", "neutral"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Diagnosis:
    run: Run = field(repr=False)
    attribution: Attribution = field(repr=False)
    findings: tuple[Finding, ...]
    step_count: int  # of the longest training loop
    after_warm_up: Flags = field(repr=False)  # rows of the attribution's steps

    @property
    def lockstep(self) -> Team | None:
        return self.attribution.lockstep

    @property
    def tentative(self) -> bool:
        return 0 < self.step_count < thresholds.STEPS_FOR_A_VERDICT

    @property
    def losses(self) -> list[Finding]:
        """The findings other than start-up and warm-up."""
        return [finding for finding in self.findings if finding.is_a_loss_as_it_runs]

    @property
    def start_up(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.activity == "start_up"), None)

    @property
    def lacks_a_rank(self) -> bool:
        return _lacks_a_rank(self.run)

    @property
    def has_warm_up(self) -> bool:
        return any(finding.pattern == "warm_up" for finding in self.findings)

    @property
    def top(self) -> Finding | None:
        return next(iter(self.losses), None)

    @property
    def verdict(self) -> Verdict:
        if self.is_stopped:
            return "stopped"
        if self.top is not None:
            return self.top.cause
        if self.incidents_cause is not None:
            return self.incidents_cause
        if self.unread_loss is not None:
            return "compute"
        if self.lacks_a_rank or self.unseen_because is not None:
            return "unknown"
        is_polled = all(device.facts.accelerator_polled for device in self.run.devices)
        return "healthy" if self.attribution.steps.wait_ms is not None or is_polled else "unknown"

    @cached_property
    def unseen_because(self) -> str | None:
        """Why a recording does not show how busy the job's accelerator was, on any device."""
        reasons = (device.facts.accelerator_unknown_because for device in self.run.devices)
        return next(filter(None, reasons), None)

    @cached_property
    def incidents(self) -> list[Incident]:
        """Of a whole run. A chosen range is too likely to be one itself."""
        return find_incidents(self.attribution) if self.attribution.step_range is None else []

    @property
    def stands_for(self) -> Outline | None:
        """The long recording, where these steps are an excerpt that is to speak for all of it."""
        outline = self.run.outline
        is_whole = self.attribution.step_range is None
        return outline if outline is not None and outline.is_typical and is_whole else None

    @cached_property
    def unread_shares(self) -> dict[Part, float]:
        """Of a long recording's time, what its incidents lost. The excerpt holds none of that."""
        outline, shares = self.stands_for, dict[Part, float]()
        if outline is not None:
            for incident in self.incidents:
                share = incident.lost_ms / float(outline.minutes["span_ms"].sum())
                shares[incident.part] = shares.get(incident.part, 0.0) + share
        return shares

    @property
    def incidents_cause(self) -> Cause | None:
        """Where those cost as much as a finding would."""
        shares = self.unread_shares
        if sum(shares.values()) < thresholds.FINDING_SHARE:
            return None
        _, cause = max(shares, key=lambda part: shares[part])
        return "compute" if cause == "unmeasured" else cause

    @cached_property
    def unread_loss(self) -> long_runs.RareLoss | None:
        """Costly saves or evaluations of which the excerpt holds too few for a finding."""
        if (outline := self.stands_for) is None:
            return None
        found = {finding.activity for finding in self.losses}
        losses = long_runs.rare_losses(outline.minutes)
        return next((loss for loss in losses if loss.activity not in found), None)

    @cached_property
    def hang(self) -> Hang | None:
        return stopped_at(self.run, "hang")

    @cached_property
    def killed(self) -> Hang | None:
        return stopped_at(self.run, "killed")

    @cached_property
    def error(self) -> Hang | None:
        return stopped_at(self.run, "error")

    @cached_property
    def stop(self) -> Stop | None:
        """Why the job failed, lost a worker or hangs."""
        return stop_of(self.run, self.hang, self.killed, self.error)

    @property
    def ended(self) -> str | None:
        return ended(self.run)

    @property
    def is_stopped(self) -> bool:
        return self.stop is not None

    @cached_property
    def timings(self) -> dict[int, Timing]:
        return self._timings(None)

    @cached_property
    def timings_after_warm_up(self) -> dict[int, Timing]:
        if not self.has_warm_up:
            return self.timings
        return self._timings(self.after_warm_up & self.attribution.is_main)

    @property
    def sees_accelerator(self) -> bool:
        return self.attribution.steps.sees_accelerator

    @property
    def severe(self) -> bool:
        top = self.top
        costly = top is not None and top.running_share >= thresholds.SEVERE_SHARE
        if top is not None and top.device.facts.accelerator_unknown_because is not None:
            # Workers that cannot keep up set the pace. Any other host time may be hidden.
            costly &= top.cause == "input" and bool(top.loader_settings.get("workers"))
        return self.is_stopped or (costly and not self.tentative)

    @property
    def tone(self) -> Tone:
        if self.severe:
            return "bad"
        if self.tentative or self.verdict == "unknown":
            return "neutral"
        return "good" if self.verdict == "healthy" else "warning"

    @cached_property
    def worst_device(self) -> int:
        """Among those at fault, if any, the one with the largest share of the verdict's cause."""
        top = self.top
        if self.stop is not None:
            return self.stop.place.device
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
        team = self.lockstep
        row = None if team is None else team.row_of(device.id)
        if team is None or team.meeting is None or row is None:
            return slow_steps
        held_ms, model = team.held_up_ms(row), team.cluster.model_of(row)
        found = []
        for step in slow_steps:
            columns = np.flatnonzero(team.numbers == step.iteration)[:1]
            least_ms = max(step.excess_ms / 2, thresholds.STRAGGLER_OF_STEP * team.step_ms)
            waited = step.model == model and step.cause in (team.meeting[1], None)
            if waited and len(columns) and held_ms[columns[0]] >= least_ms:
                cause: Any = team.late_part(columns[0])[1]
                latest = team.devices[team.latest[columns[0]]]
                step = replace(step, cause=cause, held_up_by=latest.id)
            found.append(step)
        return found

    def _timings(self, counted: Flags | None) -> dict[int, Timing]:
        own = timings(self.attribution.steps, self.attribution.is_main, counted)
        timed = dict(zip(self.attribution.ids.tolist(), own, strict=True))
        return {device.id: timed.get(device.id) or Timing() for device in self.run.devices}


def diagnose(run: Run, step_range: StepRange | None = None) -> Diagnosis:
    attribution = attribute(run, step_range)
    steps = attribution.steps
    teams = [team for team in attribution.teams if team.span_ms.any()]
    after_warm_up = np.ones(len(steps), dtype=bool)
    for team in teams:
        after_warm_up[team.cluster.rows[:, : team.warm_up]] = False
    counts = (
        np.add.reduceat(attribution.is_main, steps.firsts, dtype=np.int64) if len(steps) else [0]
    )
    findings = find_findings(attribution, teams)
    if _lacks_a_rank(run):
        findings = [finding for finding in findings if finding.cause != "communication"]
    return Diagnosis(
        run=run,
        attribution=attribution,
        findings=tuple(findings),
        step_count=int(max(counts)),
        after_warm_up=after_warm_up,
    )


def _lacks_a_rank(run: Run) -> bool:
    """The others may be waiting for it, and it may be waiting for data."""
    return any(getattr(notice, "code", None) == "rank_unreadable" for notice in run.notices)
