"""What a page draws: the chosen run, device, model and range, with the run's diagnosis."""

from dataclasses import dataclass
from functools import cached_property

import streamlit as st

from ..analysis.figures import DeviceFigures, device_figures
from ..analysis.steps import StepRange, Steps, main_steps
from ..catalog import Catalog, RunSource
from ..catalog.review_rows import diagnosis_of
from ..diagnosis import Diagnosis, Finding
from ..model import Device, Run


@dataclass(frozen=True, kw_only=True)
class View:
    catalog: Catalog
    source: RunSource
    run: Run
    diagnosis: Diagnosis
    device: Device
    model_steps: Steps | None  # all of the chosen model's
    step_range: StepRange | None

    @cached_property
    def steps(self) -> Steps | None:
        """The chosen model's steps in the chosen range."""
        return self.model_steps and self.model_steps.between(self.step_range)

    @property
    def model(self) -> int | None:
        return None if self.model_steps is None else self.model_steps.model

    @cached_property
    def figures(self) -> DeviceFigures:
        """Of the chosen model and range."""
        return self._figures_of(self.model)

    @property
    def overall_figures(self) -> DeviceFigures:
        """Of all models, as the verdict is, until the viewer picks a lesser model or a range."""
        is_main = self.model_steps is main_steps(self.device)
        return self._figures_of(None) if is_main else self.figures

    def _figures_of(self, model: int | None) -> DeviceFigures:
        if self.step_range is not None:
            return device_figures(self.device, self.model, self.step_range)
        key = f"figures {self.device.id} {model}"
        return self.catalog.remember(self.source, key, lambda: device_figures(self.device, model))

    @property
    def findings(self) -> list[Finding]:
        """Those in which this device is at fault, in the chosen model and range."""
        return [
            finding
            for finding in self.diagnosis.findings
            if finding.concerns(self.device.id)
            and finding.model == self.model
            and self._in_range(finding)
        ]

    def _in_range(self, finding: Finding) -> bool:
        if self.step_range is None or not len(finding.steps):
            return True
        first, last = self.step_range
        return bool(((finding.steps >= first) & (finding.steps <= last)).any())


def current_view() -> View:
    view: View = st.session_state["view"]
    return view


def current_catalog() -> Catalog:
    catalog: Catalog = st.session_state["catalog"]
    return catalog


def load_with_progress(
    catalog: Catalog, source: RunSource, follow: bool = False
) -> tuple[Run, Diagnosis]:
    """Raises ProfileError."""
    place = st.empty()

    def show(share: float) -> None:
        place.progress(min(share, 1.0), text=f"Reading the profile: {share:.0%}")

    try:
        run = catalog.load(source, on_progress=show, follow=follow)
        with place, st.spinner("Diagnosing"):
            return run, diagnosis_of(catalog, source, run)
    finally:
        place.empty()
