"""The verdict's sentence: the costliest finding, and what the reader needs beside it."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..analysis.figures import BudgetPart, Timing
from ..analysis.steps import main_steps
from ..model import Run
from ..quantities import counted, duration, whole_percent
from .findings import Finding, job_size
from .names import accelerator_name, capitalized, device_names

_WORTH_A_MENTION = 0.2  # of a stage's time spent receiving


def verdict_sentence(
    run: Run, findings: Sequence[Finding], timings: Sequence[Timing], few_steps: int | None
) -> str:
    """`timings` are the devices' that have steps; `few_steps` is their count if too small."""
    losses = [finding for finding in findings if finding.pattern != "warm_up"]
    if not timings:
        return f"Whether this run waits for data is unknown: {why_no_wait(run)}."
    if few_steps is not None:
        step = duration(float(np.mean([timing.mean_step_ms or 0 for timing in timings])))
        opening = f"Tentative, as {counted(few_steps, 'step')} of {step} "
        opening += f"{'is' if few_steps == 1 else 'are'} too short to judge: "
        story = [f.headline for f in losses if not f.devices] + _shares(run, timings)
    elif losses:
        after_warm_up = losses[0].running_share - losses[0].cost_share > 0.005
        opening = "After warm-up, " if after_warm_up else ""
        story = [losses[0].headline, *(_beside(losses[0], finding) for finding in losses[1:2])]
        if not any(finding.cause in ("input", "transfer") for finding in losses):
            idle_leads = losses[0].cause == "idle"
            story.insert(1 if idle_leads else len(story), _data(timings, idle_leads))
    else:
        opening, story = "", _no_loss(run, timings, warm_up=len(findings) > 0)
    # Two findings may end on the same bottleneck.
    clauses = dict.fromkeys(clause for told in story if told for clause in told.split("; "))
    sentence = capitalized(opening + "; ".join(clauses))
    if len(run.devices) < job_size(run):
        sentence += f" ({len(run.devices):,} of {job_size(run):,} ranks captured)"
    return f"{sentence}."


def why_no_wait(run: Run) -> str:
    reasons = (device.facts.wait_unknown_because for device in run.devices)
    if any(device.fetches is not None for device in run.devices):
        return "too few fetches were recorded to time a step"
    return next(filter(None, reasons), "the profile records no get-next times").rstrip(".")


def _beside(first: Finding, second: Finding) -> str:
    """Two shares of one cause on the same devices add up, and must not read as rivals."""
    if (first.cause, first.devices) != (second.cause, second.devices):
        return second.headline
    share = f"{whole_percent(second.running_share)} of the time"
    return second.headline.replace(share, f"another {share}", 1)


def _span(shares: Iterable[float | None]) -> str | None:
    """One share, or its range over the devices."""
    known = [share for share in shares if share is not None]
    if not known:
        return None
    low, high = whole_percent(min(known)), whole_percent(max(known))
    if max(known) - min(known) < 0.015 or low.startswith("under"):
        return high if low.startswith("under") else whole_percent(float(np.mean(known)))
    return f"{low[:-1]}–{high}"


def _part(timings: Sequence[Timing], part: BudgetPart) -> str | None:
    return _span(timing.budget[part] for timing in timings)


def _data(timings: Sequence[Timing], idle_is_told: bool = False) -> str:
    if cost := _part(timings, "input"):
        return f"data costs {cost}"
    if idle_is_told:
        return "whether for data or other host work was not recorded"
    budgets = [timing.budget for timing in timings if timing.budget["idle"] is not None]
    if len(budgets) == len(timings):
        # Whatever was not seen to be work may have been a wait.
        bound = max((budget["idle"] or 0) + (budget["unmeasured"] or 0) for budget in budgets)
        return f"data costs at most {whole_percent(max(bound, 0.001))}"
    return "the wait for data was not recorded"


def _shares(run: Run, timings: Sequence[Timing]) -> list[str]:
    """The time budget in words, largest part first."""
    device = run.devices[0]
    seen = any(timing.sees_accelerator for timing in timings)
    clauses: list[tuple[float, str]] = []

    def add(part: BudgetPart, template: str) -> None:
        mean = float(np.mean([timing.budget[part] or 0 for timing in timings]))
        if mean >= 0.01:
            clauses.append((mean, template.format(_part(timings, part))))

    add("compute", "compute takes {}" if seen else "{} passes outside the input pipeline")
    exchange = device.facts.communication_includes_update
    add("communication", "exchange and update take {}" if exchange else "communication takes {}")
    add("transfer", "transfer takes {}")
    idle = [
        timing.budget["idle"] + (timing.budget["input"] or 0)
        for timing in timings
        if timing.budget["idle"] is not None
    ]
    data = _data(timings)
    if max(idle, default=0) >= 0.05:
        text = f"the {accelerator_name(device)} idles {_span(idle)}"
        if (cost := _part(timings, "input")) is None:
            text, data = f"{text} (its cause was not recorded)", ""
        elif max(timing.budget["input"] or 0 for timing in timings) >= 0.02:
            text, data = f"{text}, and data explains {cost.removesuffix('%')} points of that", ""
        clauses.append((float(np.mean(idle)), text))
    return [*(text for _, text in sorted(clauses, reverse=True)), _receiving(run), data]


def _receiving(run: Run) -> str:
    shares = {
        device: float(np.nansum(receive_ms)) / steps.wall_ms
        for device in run.devices
        if (steps := main_steps(device))
        and steps.wall_ms > 0
        and (receive_ms := steps.column("receive_ms")) is not None
    }
    waiting = [device for device, share in shares.items() if share >= _WORTH_A_MENTION]
    if not waiting:
        return ""
    share = whole_percent(float(np.mean([shares[device] for device in waiting])))
    return f"receiving from another stage takes {share} on {device_names(waiting)}"


def _no_loss(run: Run, timings: Sequence[Timing], warm_up: bool) -> list[str]:
    if all(timing.wait_share is None for timing in timings):
        unknown = f"whether this run waits for data is unknown, as {why_no_wait(run)}"
        return [unknown, *(_shares(run, timings) if timings[0].sees_accelerator else [])]
    if not any(timing.sees_accelerator for timing in timings):
        return ["not waiting for data", "the rest was not measured"]
    opening = "healthy after warm-up" if warm_up else "healthy"
    shares = [clause for clause in _shares(run, timings) if clause]
    return [f"{opening}, and not waiting for data: {shares[0]}", *shares[1:]]
