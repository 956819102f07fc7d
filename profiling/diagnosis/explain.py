"""The one result that pages, reports and commands all show."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ..analysis.figures import Timing, timings
from ..analysis.slowest import SlowStep
from ..analysis.steps import Cause, StepRange
from ..model import Device, Flags, Run
from . import thresholds
from .attribute import Attribution, Team, attribute
from .findings import Finding, find_findings

Verdict = Cause | Literal["healthy", "unknown"]
Tone = Literal["good", "bad", "warning", "neutral"]


@dataclass(frozen=True, kw_only=True)
class Hang:
    """A fetch that has not returned, or a worker that was killed."""

    device: int
    worker: int | None = None  # None for the loop's own thread
    since_s: float | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None
    memory_bytes: int | None = None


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
        """The findings other than warm-up."""
        return [finding for finding in self.findings if finding.pattern != "warm_up"]

    @property
    def top(self) -> Finding | None:
        return next(iter(self.losses), None)

    @property
    def verdict(self) -> Verdict:
        if self.is_stopped:
            return "input"
        if self.top is not None:
            return self.top.cause
        return "healthy" if self.attribution.steps.wait_ms is not None else "unknown"

    @cached_property
    def hang(self) -> Hang | None:
        return _stop(self.run, "hang")

    @cached_property
    def killed(self) -> Hang | None:
        return _stop(self.run, "killed")

    @property
    def is_stopped(self) -> bool:
        return bool(self.hang or self.killed)

    @cached_property
    def timings(self) -> dict[int, Timing]:
        return self._timings(None)

    @cached_property
    def timings_after_warm_up(self) -> dict[int, Timing]:
        if len(self.losses) == len(self.findings):
            return self.timings
        return self._timings(self.after_warm_up & self.attribution.is_main)

    @property
    def sees_accelerator(self) -> bool:
        return self.attribution.steps.sees_accelerator

    @property
    def severe(self) -> bool:
        top = self.top
        costly = top is not None and top.running_share >= thresholds.SEVERE_SHARE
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
        if stop := self.hang or self.killed:
            return stop.device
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
                latest = team.latest[columns]
                parts, which = team.late_parts(latest, columns)
                cause: Any = parts[which[0]][1]
                step = replace(step, cause=cause, held_up_by=team.devices[latest[0]].id)
            found.append(step)
        return found

    def _timings(self, counted: Flags | None) -> dict[int, Timing]:
        own = timings(self.attribution.steps, self.attribution.is_main, counted)
        timed = dict(zip(self.attribution.ids.tolist(), own, strict=True))
        return {device.id: timed.get(device.id) or Timing() for device in self.run.devices}


def diagnose(run: Run, step_range: StepRange | None = None) -> Diagnosis:
    attribution = attribute(run, step_range)
    steps = attribution.steps
    teams = [team for team in attribution.teams() if team.span_ms.any()]
    after_warm_up = np.ones(len(steps), dtype=bool)
    for team in teams:
        after_warm_up[team.cluster.rows[:, : team.warm_up]] = False
    counts = (
        np.add.reduceat(attribution.is_main, steps.firsts, dtype=np.int64) if len(steps) else [0]
    )
    return Diagnosis(
        run=run,
        attribution=attribution,
        findings=tuple(find_findings(attribution, teams)),
        step_count=int(max(counts)),
        after_warm_up=after_warm_up,
    )


def _stop(run: Run, kind: str) -> Hang | None:
    stops = run.tables.get("stops")
    if stops is None or not (stops["kind"] == kind).any():
        return None
    rows = stops[stops["kind"] == kind]
    if "since_s" in rows:  # the others may only be waiting for the first
        rows = rows.sort_values("since_s", ascending=False, kind="stable")
    known: dict[str, Any] = {str(name): value for name, value in rows.iloc[0].dropna().items()}
    whole = {n: int(known[n]) for n in ("device", "worker", "line", "memory_bytes") if n in known}
    if whole.get("worker", 0) < 0:
        del whole["worker"]
    return Hang(
        since_s=float(known["since_s"]) if "since_s" in known else None,
        file=known.get("file"),
        function=known.get("function"),
        **whole,
    )
