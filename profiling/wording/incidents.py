"""A long run in words: its slow stretches, and the part of it that was read."""

from ..diagnosis import Incident, thresholds
from ..model import Outline, Run
from ..quantities import counted, duration, whole_percent
from .names import device_names, line_name
from .reasons import reason


def incidents_sentence(incidents: list[Incident]) -> str:
    if not incidents:
        return ""
    lost = duration(sum(incident.lost_ms for incident in incidents))
    if len(incidents) >= thresholds.MOST_INCIDENTS:
        return f"The pace fell often, and the {len(incidents)} worst incidents cost {lost}."
    return f"The pace fell in {counted(len(incidents), 'incident')}, which cost {lost}."


def excerpt_words(run: Run, outline: Outline) -> str:
    text = "steps {:,}–{:,} of {:,}".format(*outline.steps_read, outline.last_step)
    if len(run.devices) < len(outline.ranks):
        text += f", on {len(run.devices)} of {len(outline.ranks):,} ranks"
    return text


def incident_time(incident: Incident) -> str:
    if incident.began_at is None:
        return f"{duration(incident.after_ms)} after the first step"
    return f"{incident.began_at:%Y-%m-%d %H:%M:%S} UTC"


def incident_title(incident: Incident) -> str:
    first, last = incident.step_range
    steps = f"step {first:,}" if first == last else f"steps {first:,}–{last:,}"
    finding, where = incident.finding, ""
    if finding is not None and finding.holds_up_others and finding.devices:
        where = f" on {device_names(finding.at_fault)}"
    return (
        f"{incident_time(incident)}, {steps}: {duration(incident.lost_ms)} of "
        f"{duration(incident.duration_ms)} went into {_lost_to(incident)}{where}."
    )


def incident_reason(incident: Incident) -> str:
    if incident.is_kept_from_its_core:
        return "The loop queued for a core, so something else was running on its machine."
    if (line := incident.grown_line) is not None:
        return f"{whole_percent(line.share)} of that is in {line_name(line.file, line.line)}."
    return "" if incident.finding is None else reason(incident.finding)


def _lost_to(incident: Incident) -> str:
    activity, cause = incident.part
    if activity == "compile":
        return "compiling"
    if incident.finding is not None and incident.finding.is_host_work:
        return "work outside the model and the loader"
    return {
        "input": "waiting for data",
        "transfer": "copying to the accelerator",
        "communication": "communication",
        "idle": "an idle accelerator",
    }.get(cause, "slower steps outside the input pipeline")
