"""Results in, sentences out. No other package makes one for a finding."""

from ..diagnosis import Comparison, Diagnosis
from ..diagnosis.comparison import CAVEAT
from ..diagnosis.diagnose import how_to_record_waits
from ..diagnosis.names import capitalized, cause_name, device_names, device_noun, operator_name
from ..diagnosis.verdict import why_no_wait
from .cluster_sentence import cluster_sentence
from .findings import cure, finding_cost, finding_lines, finding_title

__all__ = [
    "CAVEAT",
    "capitalized",
    "cause_name",
    "cluster_sentence",
    "comparison_sentence",
    "cure",
    "detail",
    "device_names",
    "device_noun",
    "finding_cost",
    "finding_lines",
    "finding_title",
    "how_to_record_waits",
    "label",
    "next_action",
    "operator_name",
    "sentence",
    "why_no_wait",
]


def sentence(diagnosis: Diagnosis) -> str:
    return diagnosis.sentence


def next_action(diagnosis: Diagnosis) -> str:
    return diagnosis.next_action


def label(diagnosis: Diagnosis) -> str:
    return diagnosis.label


def detail(diagnosis: Diagnosis) -> str:
    return diagnosis.detail


def comparison_sentence(comparison: Comparison) -> str:
    return comparison.sentence
