"""Holds a prediction made from the run before a change against the run after it."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import mean

from profiling.diagnosis.replay import Prediction, current_setup, predict

from .evidence import Known


@dataclass(frozen=True)
class Predicted:
    before: Known
    prediction: Prediction
    measured: float  # speed-up, by the stopwatch

    @property
    def error(self) -> float:
        return self.prediction.speedup / self.measured - 1

    @property
    def held(self) -> bool:
        return self.prediction.low <= self.measured <= self.prediction.high

    @property
    def width(self) -> float:
        return (self.prediction.high - self.prediction.low) / self.prediction.speedup


def predict_pairs(everything: Iterable[Known]) -> list[Predicted]:
    by_name = {known.name: known for known in everything}
    return [
        _judge(before, after)
        for name, before in by_name.items()
        if name.endswith("/before") and (after := by_name.get(name[: -len("before")] + "after"))
    ]


def _judge(before: Known, after: Known) -> Predicted:
    """Like a user, gives the current worker count only where Stallscope asks for it."""
    change, watches = before.truth["change"], before.truth["stopwatch"]
    device = max(before.run.devices, key=lambda device: watches[device.id]["wait_share"])
    asks = current_setup(device).workers is None
    prediction = predict(
        before.run,
        device,
        workers=change["workers"],
        prefetch=change["prefetch"],
        current_workers=change["current_workers"] if asks else None,
    )
    return Predicted(before, prediction, _step_ms(before) / _step_ms(after))


def _step_ms(known: Known) -> float:
    return mean(watch["mean_step_ms"] for watch in known.truth["stopwatch"])
