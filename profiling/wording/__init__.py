"""Results in, sentences out. No other package makes one for a finding."""

from .comparisons import (
    caveat,
    comparison_sentence,
    differences_sentence,
    other_findings,
    source_name,
)
from .cures import action_sentence, cure, cure_sentences, how_to_record_waits, will_not_help
from .findings import evidence, finding_cost, finding_lines, finding_title
from .incidents import excerpt_words, incident_reason, incident_title
from .names import capitalized, cause_name, device_names, device_noun, line_name, operator_name
from .reasons import reason, stage_name
from .stops import stop_sentence
from .verdict import (
    cluster_sentence,
    detail,
    label,
    next_action,
    sentence,
    why_no_wait,
)

__all__ = [
    "action_sentence",
    "capitalized",
    "cause_name",
    "caveat",
    "cluster_sentence",
    "comparison_sentence",
    "cure",
    "cure_sentences",
    "detail",
    "device_names",
    "device_noun",
    "differences_sentence",
    "evidence",
    "excerpt_words",
    "finding_cost",
    "finding_lines",
    "finding_title",
    "how_to_record_waits",
    "incident_reason",
    "incident_title",
    "label",
    "line_name",
    "next_action",
    "operator_name",
    "other_findings",
    "reason",
    "sentence",
    "source_name",
    "stage_name",
    "stop_sentence",
    "why_no_wait",
    "will_not_help",
]
