"""A finding in words."""

from ..diagnosis import Finding
from ..diagnosis.names import capitalized
from ..quantities import number, percent


def finding_title(finding: Finding) -> str:
    return f"{capitalized(finding.headline)}."


def finding_cost(finding: Finding) -> str:
    text = f"{percent(finding.cost_share)} of wall time"
    if finding.running_share - finding.cost_share > 0.005:
        text += f" ({percent(finding.running_share)} after warm-up)"
    if finding.device_hours_per_day is not None:
        text += f", or a projected {number(finding.device_hours_per_day)} device-hours a day"
    return text


def finding_lines(finding: Finding) -> list[tuple[str, str]]:
    return [
        ("Cost", f"{finding_cost(finding)}."),
        ("Evidence", finding.evidence),
        ("Cure", finding.cure),
        ("Will not help", finding.will_not_help),
    ]


def cure(finding: Finding) -> str:
    return finding.cure
