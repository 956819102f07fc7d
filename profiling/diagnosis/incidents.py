"""Stretches of a long run in which the pace fell. They may be too short to move its verdict."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from ..analysis import stacks
from ..analysis.stacks import HotLine
from ..analysis.steps import Part, StepRange
from ..model import Device, Floats, Ints, SlowStretch
from . import thresholds
from .attribute import Attribution, attribute
from .findings import Finding
from .long_runs import slow_margin_ms
from .search import find_findings
from .team import COMPUTE, IDLE, Team, training_ms

_MOST_WINDOWS, _LINES_COMPARED = 5000, 10


@dataclass(frozen=True, kw_only=True)
class Incident:
    step_range: StepRange
    began_at: datetime | None
    after_ms: float  # since the first step
    duration_ms: float
    lost_ms: float
    part: Part  # that grew most
    finding: Finding | None  # of these steps alone, for the reason and the line
    # Where no finding has a line: the loop's that grew most, with its share of the lost time.
    grown_line: HotLine | None
    is_kept_from_its_core: bool  # the loop queued for one for most of the lost time

    @property
    def hot_lines(self) -> tuple[HotLine, ...]:
        if self.grown_line is not None:
            return (self.grown_line,)
        return () if self.finding is None else self.finding.hot_lines


def find_incidents(attribution: Attribution) -> list[Incident]:
    """The costliest ones, in time order."""
    if (outline := attribution.run.outline) is not None:
        return list(filter(None, map(_incident_in, outline.slow_stretches)))
    team = _main_team(attribution)
    if team is None or team.span_ms.sum() < thresholds.LONG_RUN_MS:
        return []
    step_ms = training_ms(team.cluster, team.own)[team.warm_up :]
    stretches = _slow_stretches(step_ms)
    stretches = sorted(stretches, key=lambda stretch: -stretch[2])[: thresholds.MOST_INCIDENTS]
    return [_incident(attribution, team, *stretch) for stretch in sorted(stretches)]


def _main_team(attribution: Attribution) -> Team | None:
    teams = [team for team in attribution.teams if attribution.is_main[team.cluster.rows[0, 0]]]
    if attribution.lockstep is not None:
        return attribution.lockstep
    return max(teams, key=lambda team: len(team.numbers), default=None)


def is_incident(stretch: SlowStretch) -> bool:
    """Its own steps may show that it was a warm-up, a pause or an evaluation."""
    return _slow_rows(stretch) is not None


def _slow_rows(stretch: SlowStretch) -> tuple[Attribution, Team, int, int, float] | None:
    attribution = None if stretch.run is None else attribute(stretch.run)
    if attribution is None or (team := _main_team(attribution)) is None:
        return None
    step_ms = training_ms(team.cluster, team.own)[team.warm_up :]
    first, end, lost_ms = _slowest_together(step_ms, stretch.usual_step_ms, stretch.margin_ms)
    is_costly = lost_ms >= thresholds.LEAST_INCIDENT_MS
    return (attribution, team, first, end, lost_ms) if is_costly else None


def _incident_in(stretch: SlowStretch) -> Incident | None:
    if (found := _slow_rows(stretch)) is None:
        return None
    attribution, team, first, end, lost_ms = found
    incident = _incident(attribution, team, first, end, lost_ms)
    if stretch.steps[1] <= team.numbers[-1]:
        return incident
    usual_before_ms = stretch.usual_step_ms * (incident.step_range[0] - stretch.steps[0])
    return replace(
        incident,
        step_range=(incident.step_range[0], stretch.steps[1]),
        duration_ms=stretch.duration_ms - usual_before_ms,
        lost_ms=stretch.lost_ms,
    )


def _slow_stretches(step_ms: Floats) -> list[tuple[int, int, float]]:
    """The first row of each, the row after its last, and the time lost.

    Windows of equal work average out what comes in turns, such as a round of workers.
    """
    size = max(
        round(thresholds.INCIDENT_WINDOW_MS / max(float(np.median(step_ms)), 1e-3)),
        thresholds.STEPS_FOR_A_PATTERN,
        len(step_ms) // _MOST_WINDOWS,
    )
    firsts = np.arange(0, len(step_ms), size)
    window_ms = np.add.reduceat(step_ms, firsts) / np.diff(firsts, append=len(step_ms))
    usual_ms = float(np.median(window_ms))
    margin_ms = slow_margin_ms(window_ms, usual_ms)
    edges = np.flatnonzero(np.diff(window_ms > usual_ms + margin_ms, prepend=False, append=False))
    stretches = []
    for opening, closing in edges.reshape(-1, 2).tolist():
        offset = max(opening * size - size // 2, 0)
        near_ms = step_ms[offset : closing * size + size // 2]
        first, end, lost_ms = _slowest_together(near_ms, usual_ms, margin_ms)
        if lost_ms >= thresholds.LEAST_INCIDENT_MS:
            stretches.append((offset + first, offset + end, lost_ms))
    return stretches


def _slowest_together(step_ms: Floats, usual_ms: float, margin_ms: float) -> tuple[int, int, float]:
    total_ms = np.append(0, np.cumsum(step_ms - usual_ms - margin_ms / 2))
    end = int((total_ms - np.minimum.accumulate(total_ms)).argmax())
    first = int(total_ms[: end + 1].argmin())
    return first, end, float((step_ms[first:end] - usual_ms).sum())


def _incident(
    attribution: Attribution, team: Team, first: int, end: int, lost_ms: float
) -> Incident:
    def growth_ms(part: Part) -> float:
        time_ms = team.running(part).max(axis=0)
        return float(time_ms[first:end].mean() - time_ms.mean())

    part = max((p for p in team.own if p[0] in ("training", "compile")), key=growth_ms)
    step_range = int(team.numbers[first]), int(team.numbers[end - 1])
    alone = attribute(attribution.run, step_range)
    findings = find_findings(alone, [own for own in alone.teams if own.span_ms.any()])
    fitting = (f for f in findings if (f.activity, f.cause) == part and f.is_a_loss_as_it_runs)
    finding = next(fitting, None)
    is_in_the_loop = part in (COMPUTE, IDLE)
    queued_ms = np.nan_to_num(team.cluster.column("queued_ms"))[:, team.warm_up :].max(axis=0)
    more_queued_ms = (queued_ms[first:end] - np.quantile(queued_ms, 0.1)).sum()
    is_kept_from_its_core = bool(is_in_the_loop and 2 * more_queued_ms >= lost_ms)
    grown_line = None
    if is_in_the_loop and not is_kept_from_its_core and not (finding and finding.hot_lines):
        device = finding.device if finding else team.devices[0]
        grown_line = _grown_line(device, team.numbers, team.numbers[first:end], lost_ms)
    rows = team.cluster.rows[0]
    before = slice(int(rows[0]), int(rows[team.warm_up + first]))
    paused_ms = attribution.steps.known("paused_ms")
    after_ms = float(attribution.steps.span_ms[before].sum())
    after_ms += 0.0 if paused_ms is None else float(paused_ms[before].sum())
    first_step_at = first_step_time(team.devices[0])
    return Incident(
        step_range=step_range,
        began_at=first_step_at and first_step_at + timedelta(milliseconds=after_ms),
        after_ms=after_ms,
        duration_ms=float(team.span_ms[first:end].sum()),
        lost_ms=lost_ms,
        part=part,
        finding=finding,
        grown_line=grown_line,
        is_kept_from_its_core=is_kept_from_its_core,
    )


def _grown_line(device: Device, numbers: Ints, slow: Ints, lost_ms: float) -> HotLine | None:
    """None unless one line holds most of the loss: a machine that slows down slows them all."""

    def ms_per_step(steps: Ints) -> dict[HotLine, float]:
        sampled = stacks.samples(device, steps, "training", in_workers=False)
        step_ms = 0.0 if sampled is None else sampled["time_ms"].sum() / len(steps)
        lines = stacks.hot_lines(device, sampled, _LINES_COMPARED)
        return {replace(line, share=0, call=None): line.share * step_ms for line in lines}

    usual_ms = ms_per_step(np.setdiff1d(numbers, slow))
    grown_ms = {line: ms - usual_ms.get(line, 0) for line, ms in ms_per_step(slow).items()}
    line = max(grown_ms, key=lambda line: grown_ms[line], default=None)
    share = 0.0 if line is None else min(grown_ms[line] * len(slow) / lost_ms, 1.0)
    return replace(line, share=share) if line and share >= thresholds.MOSTLY else None


def first_step_time(device: Device) -> datetime | None:
    started_s, outside = device.facts.started_unix_s, device.outside_steps
    if started_s is None:
        return None
    before_ms = 0.0 if outside is None else outside.loc[outside["is_before"], "time_ms"].sum()
    return datetime.fromtimestamp(started_s + before_ms / 1000, UTC)
