"""The answer to "what would more workers, or a faster stage, gain?", for a page and a report."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import plotly.graph_objects as go

from ..analysis.workers import loader_row
from ..diagnosis import Diagnosis, Finding, replay
from ..errors import ProfileError
from ..model import Device, Measured, Run
from ..wording import device_names, line_name, operator_name, stage_name
from ..wording import replay as words
from .what_if_chart import curve_chart, only_changes_workers, workers_of

_MOST_STAGES = 3
_WORTH_HALVING = 0.1  # of the loading


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """Its predictions raise ProfileError, with the reason, where the replay cannot tell."""

    run: Run
    device: Device
    finding: Finding | None
    current_workers: int | None = None  # as the viewer corrected them

    @property
    def loader(self) -> int | None:
        return self.finding.loader if self.finding else None

    @cached_property
    def setup(self) -> replay.Setup:
        return replay.current_setup(self.device, loader=self.loader)

    @property
    def trials(self) -> list[Measured]:
        name = loader_row(self.device, self.loader).get("name")
        return [trial for trial in self.run.trials if trial.loader == name]

    @cached_property
    def curve(self) -> tuple[replay.Prediction, ...]:
        return replay.curve(
            self.run, self.device, current_workers=self.current_workers, loader=self.loader
        )

    def predict(self, workers: int | None, prefetch: int | None = None) -> replay.Prediction:
        """With the compute threads that the curve has at this count."""
        on_curve = (point for point in self.curve if point.workers == workers)
        return replay.predict(
            self.run,
            self.device,
            workers=workers,
            prefetch=prefetch,
            current_workers=self.current_workers,
            loader=self.loader,
            compute_threads=next((point.compute_threads for point in on_curve), None),
        )

    @cached_property
    def advised(self) -> replay.Prediction | None:
        """The advice's own setting. Only a corrected worker count asks the replay again."""
        if self.current_workers is not None:
            return self._judgement.best
        actions = self.finding.actions if self.finding else ()
        for action in actions:
            if action.kind == "loader_settings" and action.prediction is not None:
                return action.prediction
        return None

    def title(self, shown: Device) -> str:
        return "What if" if self.device is shown else f"What if, on {device_names([self.device])}"

    def scope(self, has_range: bool) -> str:
        whose = "The whole run's" if self.run.outline is None else "These steps'"
        sentences = [f"{whose} measured times, replayed with another setting."]
        if has_range and self.run.outline is None:
            sentences.append("This does not follow the chosen steps.")
        if self.setup.workers_from == "operator" and self.setup.operator is not None:
            operator = operator_name(self.device, self.setup.operator)
            sentences.append(f"The workers are those of {operator}.")
        elif self.setup.workers_from == "period":
            sentences.append("Today's worker count is a guess from the rhythm of the stalls.")
        if self.device.loaders is not None and len(self.device.loaders) > 1:
            sentences.append(words.which_loader(loader_row(self.device, self.setup.loader)))
        return " ".join(sentences)

    def chart(self, tried: replay.Prediction | None = None) -> go.Figure:
        today = self.predict(None)
        marks = {"Today": today}
        if self.advised is not None and self.advised.workers != today.workers:
            marks["Recommended"] = self.advised
        if tried is not None and all(mark.workers != tried.workers for mark in marks.values()):
            marks["Yours"] = tried
        return curve_chart(self.curve, marks, self.trials)

    @cached_property
    def sentences(self) -> list[str]:
        """What the cure does not say already."""
        told = []
        if self.current_workers is not None or self._judgement.best is None:
            told.append(words.recommendation(self._judgement) or "")
        for trial in filter(only_changes_workers, self.trials):
            told.append(words.measured(workers_of(trial, 0), trial.speedup, trial.is_gain))
        return [sentence for sentence in (*told, *self._halvings()) if sentence]

    def caveats_of(self, tried: replay.Prediction | None) -> replay.Prediction:
        """The prediction whose warnings and assumptions are shown."""
        return tried or self.advised or self.curve[-1]

    @cached_property
    def _judgement(self) -> replay.Judgement:
        return replay.judge(
            self.run, self.device, current_workers=self.current_workers, loader=self.loader
        )

    def _halvings(self) -> list[str]:
        if self.finding is None:
            return []
        advised = {action.target for action in self.finding.actions}
        told = []
        with suppress(ProfileError):
            for stage in self.finding.stages[:_MOST_STAGES]:
                if stage.share >= _WORTH_HALVING and stage.name not in advised:
                    halved = replay.predict_stage(self.run, self.device, stage.name, self.loader)
                    told.append(words.outcome(halved, stage_name(stage))[0])
            for hot in () if self.finding.stages else self.finding.hot_lines[:1]:
                halved = replay.predict_line(self.run, self.device, hot.file, hot.line, self.loader)
                told.append(words.outcome(halved, line_name(hot.file, hot.line))[0])
        return told


def what_if_of(whole: Diagnosis, device: Device) -> WhatIf | None:
    """For a run that waits for input, and for a tuning's trial even if it no longer does."""
    finding = next((loss for loss in whole.losses if loss.cause == "input"), None)
    # More workers on a device that is only held up would change nothing.
    if finding is not None and not finding.concerns(device.id):
        device = finding.device
    what_if = WhatIf(run=whole.run, device=device, finding=finding)
    if device.fetches is None or (finding is None and not what_if.trials):
        return None
    return what_if
