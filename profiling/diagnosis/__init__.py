"""Why training waits, in three passes: attribute the time, explain the losses, replay the cure."""

from .comparison import Comparison, Measure, compare
from .diagnose import Diagnosis, Tone, diagnose
from .findings import Finding, job_size
from .sides import Side, side_of

__all__ = [
    "Comparison",
    "Diagnosis",
    "Finding",
    "Measure",
    "Side",
    "Tone",
    "compare",
    "diagnose",
    "job_size",
    "side_of",
]
