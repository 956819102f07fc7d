"""Why training waits, in three passes: attribute the time, explain the losses, replay the cure."""

from .comparison import Comparison, Measure, Side, compare, side_of
from .explain import Diagnosis, Hang, Tone, diagnose
from .findings import Finding, job_size

__all__ = [
    "Comparison",
    "Diagnosis",
    "Finding",
    "Hang",
    "Measure",
    "Side",
    "Tone",
    "compare",
    "diagnose",
    "job_size",
    "side_of",
]
