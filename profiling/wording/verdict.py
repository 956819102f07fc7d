"""The verdict in words: the costliest finding, and what the reader needs beside it."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..analysis.figures import Timing
from ..analysis.steps import BudgetPart
from ..diagnosis import Diagnosis, job_size, thresholds
from ..diagnosis.time_budget import time_budget
from ..frameworks import framework_of
from ..model import Run
from ..quantities import counted, duration, whole_percent
from .accelerator import busy_includes_waiting, how_to_see, unseen
from .cures import cure, how_to_record_waits
from .figures import empty_queue
from .findings import evidence, finding_cost, finding_title
from .headlines import headline, headline_beside
from .incidents import excerpt_words, incident_time, incidents_sentence
from .names import ACTIVITY_NAMES, accelerator_name, capitalized, device_names, device_noun
from .stops import stop_cure, stop_label, stop_sentence

_WORTH_A_MENTION = 0.2  # of a stage's time spent receiving
_MOST_HOSTS = 4


def label(diagnosis: Diagnosis) -> str:
    """The verdict in a word or two, so that its status is never colour alone."""
    if diagnosis.stop is not None:
        return stop_label(diagnosis)
    top, verdict = diagnosis.top, diagnosis.verdict
    text = {
        "healthy": "Healthy",
        "unknown": "Unknown",
        "idle": "Idle accelerator",
        "compute": "Lost outside the input pipeline",
    }.get(verdict, f"{verdict.capitalize()}-bound")
    if verdict == "unknown" and _rules_out_only_data(diagnosis):
        text = "Not waiting for data"
    elif top is not None and top.is_unused_gpu:
        text = "Unused GPU"
    elif top is not None and top.activity == "checkpoint":
        text = "Checkpoint-bound"
    elif top is not None and top.activity == "compile":
        text = "Recompiling"
    elif top is not None and (top.activity, top.cause) == ("evaluation", "compute"):
        text = "Evaluation-bound"
    elif top is None and diagnosis.incidents_cause is None and diagnosis.unread_loss is not None:
        text = f"{diagnosis.unread_loss.activity.capitalize()}-bound"
    elif verdict == "compute" and diagnosis.sees_accelerator:
        text = "Compute-bound"
    return text + (", tentative" if diagnosis.tentative else ", severe" if diagnosis.severe else "")


def sentence(diagnosis: Diagnosis) -> str:
    if stopped := stop_sentence(diagnosis):
        return stopped
    run, losses = diagnosis.run, diagnosis.losses
    timings = [own for own in diagnosis.timings_after_warm_up.values() if own.wall_ms]
    if not timings:
        return f"Whether this run waits for data is unknown: {why_no_wait(run)}."
    if diagnosis.lacks_a_rank and not losses:
        return (
            "Whether this run waits for data is unknown: a rank cannot be read, and the others "
            "may be waiting for it."
        )
    if diagnosis.tentative:
        step = duration(float(np.mean([timing.mean_step_ms or 0 for timing in timings])))
        count = diagnosis.step_count
        opening = f"Tentative, as {counted(count, 'step')} of {step} "
        opening += f"{'is' if count == 1 else 'are'} too short to judge: "
        story = [headline(f) for f in losses if not f.devices] + _shares(diagnosis, timings)
        if _lacks_step_marks(diagnosis):
            opening = f"Tentative, as the capture of {step} has no step marks: "
            story.append(empty_queue(run.devices[0]))
    elif losses:
        first = losses[0]
        opening = "After warm-up, " if first.running_share - first.cost_share > 0.005 else ""
        story = [headline(first)]
        story += [headline_beside(first, second) for second in losses[1:2]]
        if not any(finding.cause in ("input", "transfer") for finding in losses):
            story.insert(
                1 if first.cause == "idle" else len(story), _data_beside(diagnosis, timings)
            )
        if diagnosis.unseen_because is not None:
            story.append(unseen(diagnosis))
    else:
        opening, story = "", _no_loss(diagnosis, timings)
    text = capitalized(opening + "; ".join(filter(None, story)))
    if run.outline is not None and diagnosis.attribution.step_range is None:
        text += f" (judged on {excerpt_words(run, run.outline)})"
    elif run.outline is not None and len(run.devices) < job_size(run):
        text += f" (judged on {len(run.devices)} of {job_size(run):,} ranks)"
    elif len(run.devices) < job_size(run):
        text += f" ({len(run.devices):,} of {job_size(run):,} ranks captured)"
    if diagnosis.start_up is not None:
        text += f". {capitalized(headline(diagnosis.start_up))}"
    return _with_unread_losses(diagnosis, text)


def _with_unread_losses(diagnosis: Diagnosis, text: str) -> str:
    """What costs much outside an excerpt comes first."""
    incidents, costly = incidents_sentence(diagnosis.incidents), []
    if diagnosis.incidents_cause is not None:
        share = whole_percent(sum(diagnosis.unread_shares.values()))
        costly.append(f"{incidents.removesuffix('.')}, or {share} of the time.")
        incidents = ""
    if (loss := diagnosis.unread_loss) is not None:
        doing = ACTIVITY_NAMES[loss.activity].capitalize()
        costly.append(f"{doing} takes {whole_percent(loss.share)} of the time.")
    if costly:
        text = f"{' '.join(costly)} At other times, {text[0].lower()}{text[1:]}"
    return f"{text}. {incidents}".strip()


def detail(diagnosis: Diagnosis) -> str:
    """What follows the sentence: the reason and the evidence."""
    if diagnosis.top is not None:
        before = f"Until then, {headline(diagnosis.top)}. " if stop_sentence(diagnosis) else ""
        return before + evidence(diagnosis.top)
    share = time_budget(diagnosis, diagnosis.run.device(diagnosis.worst_device)).input_share
    if share is None:
        return ""
    text = f"Waiting for data takes {whole_percent(share)} of the time"
    if diagnosis.unread_shares:
        text += " outside the incidents"
    elif diagnosis.unread_loss is not None:
        text += " in the steps that were read"
    elif diagnosis.has_warm_up:
        text += " after warm-up"
    if len(diagnosis.run.devices) > 1:
        text += f" on the {device_noun(diagnosis.run.devices)} that waits longest"
    if share < thresholds.FINDING_SHARE:
        return f"{text}."
    if any(device.facts.uses_worker_processes for device in diagnosis.run.devices):
        return f"{text}, which is the hand-over of finished batches."
    return f"{text}, too little of it in any one place to be a finding."


def next_action(diagnosis: Diagnosis) -> str:
    if diagnosis.stop is not None:
        return stop_cure(diagnosis.stop)
    if _lacks_step_marks(diagnosis):
        marks = framework_of(diagnosis.run.devices[0].facts).cure("mark_steps")
        return f"Profile several whole steps, with step marks. {marks}"
    if diagnosis.tentative:
        return "Profile 20 steps or more before you change anything."
    if diagnosis.top is not None:
        return cure(diagnosis.top)
    if diagnosis.unread_loss is not None and diagnosis.incidents_cause is None:
        return framework_of(diagnosis.run.devices[0].facts).cure(diagnosis.unread_loss.activity)
    if diagnosis.incidents:
        worst = max(diagnosis.incidents, key=lambda incident: incident.lost_ms)
        told = f"Find what changed at {incident_time(worst)}."
        if worst.finding is None or worst.finding.tentative or worst.is_kept_from_its_core:
            return told
        return f"{told} For as long as that lasts, this helps: {cure(worst.finding)}"
    if diagnosis.lacks_a_rank:
        return "Mend or copy again the file that the notice names."
    if _rules_out_only_data(diagnosis):
        return f"Leave the input pipeline as it is. {how_to_see(diagnosis)}"
    if diagnosis.verdict == "unknown":
        return how_to_record_waits(diagnosis.run.devices[0])
    if diagnosis.start_up is not None:
        return f"Leave the input pipeline as it is. {cure(diagnosis.start_up)}"
    return "Leave the input pipeline as it is."


def cluster_sentence(run: Run, diagnosis: Diagnosis, show_hosts: bool = True) -> str:
    """Who holds the others up."""
    noun, team = device_noun(run.devices), diagnosis.lockstep
    told = []
    for finding in diagnosis.losses:
        if finding.holds_up_others or not finding.devices:
            hosts = sorted({host for i in finding.devices if (host := run.device(i).facts.host)})
            told.append(finding_title(finding))
            if show_hosts and hosts:
                more = " and more" * (len(hosts) > _MOST_HOSTS)
                told.append(f"Host: {', '.join(hosts[:_MOST_HOSTS])}{more}.")
            if finding.pattern == "stage_imbalance":
                told.append(f"Cost: {finding_cost(finding)}.")
    if receiving := _receiving(diagnosis):
        told.append(f"{capitalized(receiving)}.")
    if any(finding.holds_up_others or not finding.devices for finding in diagnosis.losses):
        return " ".join(told)
    sees_lateness = diagnosis.sees_accelerator or (team is not None and team.times_collectives)
    if diagnosis.tentative:
        told.append(
            f"There are too few steps to name a straggler: {noun}s start profiling at "
            "different times."
        )
    elif diagnosis.lacks_a_rank:
        told.append(f"A {noun} cannot be read, so whether it holds the others up is unknown.")
    elif not diagnosis.step_count:
        told.append(f"Without a whole step, whether a {noun} holds the others up is unknown.")
    elif team is not None and busy_includes_waiting(diagnosis):
        told.append(
            f"No {noun} holds the others up by leaving its GPU idle. A slower GPU would not show, "
            "since the others read as busy while they wait for it."
        )
    elif team is not None and sees_lateness:
        told.append(f"No {noun} holds the others up.")
    elif team is not None:
        told.append(
            f"No {noun} holds the others up by waiting for data. Whether one is slow elsewhere is "
            "unknown, as time in collectives was not recorded."
        )
    else:
        told.append(
            f"The {noun}s' steps do not line up, so each is judged on its own, and whether one "
            "holds the others up is unknown."
        )
    return " ".join(told)


def why_no_wait(run: Run) -> str:
    reasons = (device.facts.wait_unknown_because for device in run.devices)
    if "fetches" in run.tables:
        return "too few fetches were recorded to time a step"
    return next(filter(None, reasons), "the profile records no get-next times").rstrip(".")


def _rules_out_only_data(diagnosis: Diagnosis) -> bool:
    """The wait was seen, and the accelerator was not."""
    sees_wait = diagnosis.attribution.steps.wait_ms is not None
    return sees_wait and diagnosis.unseen_because is not None and not diagnosis.lacks_a_rank


def _lacks_step_marks(diagnosis: Diagnosis) -> bool:
    """The accelerator's work has no steps, or one that took many batches is the whole capture."""
    device = diagnosis.run.devices[0]
    if diagnosis.step_count == 0 and device.facts.accelerator is not None:
        return device.fetches is None
    if diagnosis.step_count != 1 or device.batches is None or device.fetches is not None:
        return False
    return len(device.batches) >= thresholds.STEPS_FOR_A_PATTERN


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


def _data_beside(diagnosis: Diagnosis, timings: Sequence[Timing]) -> str:
    top = diagnosis.losses[0]
    if top.cause != "idle" or _part(timings, "input"):
        return _data(timings)
    if top.rules_out_data:
        return "data is ruled out"
    return "" if top.idle_is_explained else "whether for data or other host work was not recorded"


def _data(timings: Sequence[Timing]) -> str:
    if cost := _part(timings, "input"):
        return f"data costs {cost}"
    budgets = [timing.budget for timing in timings if timing.budget["idle"] is not None]
    if len(budgets) == len(timings):
        # Whatever was not seen to be work may have been a wait.
        bound = max((budget["idle"] or 0) + (budget["unmeasured"] or 0) for budget in budgets)
        return f"data costs at most {whole_percent(max(bound, 0.001))}"
    return "the wait for data was not recorded"


def _shares(diagnosis: Diagnosis, timings: Sequence[Timing]) -> list[str]:
    """The time budget in words, largest part first."""
    device = diagnosis.run.devices[0]
    clauses: list[tuple[float, str]] = []

    def add(part: BudgetPart, template: str, least: float = 0.01) -> None:
        mean = float(np.mean([timing.budget[part] or 0 for timing in timings]))
        if mean >= least:
            clauses.append((mean, template.format(_part(timings, part))))

    seen = diagnosis.sees_accelerator
    add("compute", "compute takes {}" if seen else "{} passes outside the input pipeline")
    exchange = device.facts.communication_includes_update
    add("communication", "exchange and update take {}" if exchange else "communication takes {}")
    add("transfer", "transfer takes {}")
    if seen:
        add("unmeasured", "{} was not measured", thresholds.OVERHEAD_SHARE)
    idle = [
        timing.budget["idle"] + (timing.budget["input"] or 0)
        for timing in timings
        if timing.budget["idle"] is not None
    ]
    data = _data(timings)
    if max(idle, default=0) >= thresholds.FINDING_SHARE:
        text = f"the {accelerator_name(device)} idles {_span(idle)}"
        if (cost := _part(timings, "input")) is None:
            in_model = any(finding.rules_out_data for finding in diagnosis.losses)
            why = (
                "inside the model, so data is ruled out"
                if in_model
                else "its cause was not recorded"
            )
            text, data = f"{text} ({why})", ""
        elif max(timing.budget["input"] or 0 for timing in timings) >= 0.02:
            text, data = f"{text}, and data explains {cost.removesuffix('%')} points of that", ""
        clauses.append((float(np.mean(idle)), text))
    return [*(text for _, text in sorted(clauses, reverse=True)), _receiving(diagnosis), data]


def _receiving(diagnosis: Diagnosis) -> str:
    attribution = diagnosis.attribution
    steps, receive_ms = attribution.steps, attribution.steps.known("receive_ms")
    if receive_ms is None:
        return ""
    received_ms, wall_ms = (np.add.reduceat(ms, steps.firsts) for ms in (receive_ms, steps.span_ms))
    waiting = received_ms > _WORTH_A_MENTION * wall_ms
    if not waiting.any():
        return ""
    share = whole_percent(float(np.mean(received_ms[waiting] / wall_ms[waiting])))
    devices = [diagnosis.run.device(id_) for id_ in attribution.ids[waiting].tolist()]
    spend = "spends" if len(devices) == 1 else "spend"
    return f"{device_names(devices)} {spend} {share} of the time receiving from another stage"


def _no_loss(diagnosis: Diagnosis, timings: Sequence[Timing]) -> list[str]:
    if _rules_out_only_data(diagnosis):
        return ["the job does not wait for data", unseen(diagnosis)]
    if diagnosis.verdict == "unknown":
        why = why_no_wait(diagnosis.run).removeprefix("the wait was not recorded: ")
        state = "unknown" if "fetches" in diagnosis.run.tables else "not recorded"
        unknown = f"the wait for data is {state}, as {why}"
        return [unknown, *(_shares(diagnosis, timings) if diagnosis.sees_accelerator else [])]
    opening = "healthy after warm-up" if diagnosis.has_warm_up else "healthy"
    device = diagnosis.run.devices[0]
    if device.facts.accelerator_polled:
        busy = _span(timing.accelerator_busy_share for timing in timings)
        text = f"{opening}: the {accelerator_name(device)} is busy {busy} of the time"
        if busy_includes_waiting(diagnosis):
            text += ", any waiting in collectives included"
        return [text, _data(timings)]
    if diagnosis.sees_accelerator:
        shares = [clause for clause in _shares(diagnosis, timings) if clause]
        return [f"{opening}, and not waiting for data: {shares[0]}", *shares[1:]]
    resuming = [headline(f) for f in diagnosis.findings if len(f.steps) and f.mean_of("resume_ms")]
    if diagnosis.attribution.steps.column("host_ms") is not None:
        return [f"{opening}: the job loses little to data, checkpoints or host work", *resuming]
    return ["not waiting for data", *resuming, "the rest was not measured"]
