"""Which piece of code to make cheaper: a line of the user's, or a stage."""

from typing import TYPE_CHECKING

from .action import Action

if TYPE_CHECKING:
    from ..findings import Finding

_WORTH_NAMING_SHARE = 0.2


def cheaper_code(finding: "Finding") -> tuple[Action, float] | None:
    """With its share of the finding's time. A line that only calls the transforms gives way."""
    line, stage = next(iter(finding.hot_lines), None), next(iter(finding.stages), None)
    is_a_part = stage is not None and stage.kind in ("transform", "fixed_transform", "tokenising")
    if line is not None and not (is_a_part and line.call is not None):
        return Action(kind="cheaper_line").at_line(line.file, line.line), line.share
    if stage is None or stage.share < _WORTH_NAMING_SHARE:
        return None
    return Action(kind="cheaper_stage", target=stage.name), stage.share
