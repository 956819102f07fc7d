"""What another worker count or prefetch depth would gain: measured times, replayed."""

from .current import Setup, current_setup
from .prediction import MAX_PREFETCH, MAX_WORKERS, Prediction, predict, recommend

__all__ = [
    "MAX_PREFETCH",
    "MAX_WORKERS",
    "Prediction",
    "Setup",
    "current_setup",
    "predict",
    "recommend",
]
