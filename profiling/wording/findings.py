"""A finding in words, put together: its title, cost, evidence and cure."""

from ..diagnosis import Finding
from ..quantities import duration, number, whole_percent
from .cures import cure, will_not_help
from .figures import figures
from .headlines import headline
from .names import (
    capitalized,
)
from .reasons import reason


def finding_title(finding: Finding) -> str:
    return f"{capitalized(headline(finding))}."


def finding_cost(finding: Finding) -> str:
    if finding.activity == "start_up":
        return f"{duration(finding.lost_ms)} at every start"
    text = f"{whole_percent(finding.running_share)} of the time"
    if finding.upper_bound:
        text = f"up to {text}"
    if finding.is_a_loss_as_it_runs and not finding.tentative and not finding.recurs:
        text += f", or {duration(finding.lost_ms)} that has not come back"
    if finding.device_hours_per_day is not None:
        text += f", or a projected {number(finding.device_hours_per_day)} device-hours a day"
    return text


def finding_lines(finding: Finding) -> list[tuple[str, str]]:
    lines = [
        ("Cost", f"{capitalized(finding_cost(finding))}."),
        ("Evidence", evidence(finding)),
        ("Cure", cure(finding)),
        ("Will not help", will_not_help(finding)),
    ]
    return [(label, text) for label, text in lines if text]


def evidence(finding: Finding) -> str:
    """Why and where, as far as they were recorded, and then the figures."""
    if finding.activity == "start_up":
        return reason(finding)
    return " ".join(filter(None, (reason(finding), figures(finding))))
