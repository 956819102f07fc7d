"""What a page draws: the selection, resolved to a run, device, model and range."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import streamlit as st

from ..analysis.figures import DeviceFigures, device_figures
from ..analysis.steps import StepRange, Steps, main_steps, steps_by_model
from ..catalog import Catalog, RunSource
from ..catalog.diagnoses import diagnosis_of
from ..charts.captions import model_title
from ..charts.clock import Clock, clock_of
from ..charts.time_charts import Split, split_of
from ..diagnosis import Diagnosis, Finding, diagnose
from ..diagnosis.time_budget import TimeBudget, time_budget
from ..model import Device, Run
from ..wording import device_noun

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class View:
    catalog: Catalog
    source: RunSource
    run: Run
    run_diagnosis: Diagnosis  # of all its steps
    whole_diagnosis: Diagnosis  # the same, unless `run` is an excerpt for this selection alone
    device: Device
    model_steps: Steps | None  # all of the chosen model's
    step_range: StepRange | None

    @property
    def run_key(self) -> str:
        """An excerpt that was let go may leave its `id` to another."""
        outline = self.run.outline
        excerpt = outline and (outline.steps_read, [device.id for device in self.run.devices])
        return f"{id(self.run)} {excerpt}"

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """Of the chosen steps."""
        if self.step_range is None:
            return self.run_diagnosis
        key = f"diagnosis {self.run_key} {self.step_range}"
        return self.catalog.remember(
            self.source, key, lambda: diagnose(self.run, self.step_range), large=True
        )

    @cached_property
    def steps(self) -> Steps | None:
        """The chosen model's steps in the chosen range."""
        return self.model_steps and self.model_steps.between(self.step_range)

    @cached_property
    def split(self) -> Split | None:
        """All of the chosen model's steps, by activity and cause."""
        steps, key = self.model_steps, f"split {self.run_key} {self.device.id} {self.model}"
        if steps is None:
            return None
        return self.catalog.remember(
            self.source, key, lambda: split_of(self.run_diagnosis, self.device.id, steps)
        )

    @cached_property
    def clock(self) -> Clock | None:
        steps, key = self.model_steps, f"clock {self.run_key} {self.device.id} {self.model}"
        if steps is None:
            return None
        return self.catalog.remember(self.source, key, lambda: clock_of(self.device, steps))

    @property
    def model(self) -> int | None:
        return None if self.model_steps is None else self.model_steps.model

    @property
    def has_models(self) -> bool:
        return len(steps_by_model(self.device)) > 1

    @property
    def model_title(self) -> str:
        """Empty where there is only one."""
        return model_title(self.model_steps) if self.model_steps and self.has_models else ""

    @property
    def lesser_model(self) -> int | None:
        """The chosen model, unless it is the training loop."""
        return None if self.model_steps is main_steps(self.device) else self.model

    @property
    def steps_label(self) -> str:
        if self.step_range is None:
            return "all steps"
        first, last = self.step_range
        return f"step {first:,}" if first == last else f"steps {first:,}–{last:,}"

    def name_of_file(self, *, device: bool = True, steps: bool = True) -> str:
        """The selection as the start of a download's name, less what the download ignores."""
        noun, ranged = device_noun(self.run.devices), steps and self.step_range
        words = [
            self.run.name,
            f"{noun}-{self.device.id}" if device else f"all-{noun}s",
            self.model_title if steps else "",
            "steps-{}-{}".format(*ranged) if ranged else "all-steps",
        ]
        return "_".join(filter(None, words))

    @property
    def file_stem(self) -> str:
        return self.name_of_file()

    def remember(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`, once for this selection and all viewers, until the run's files change."""
        key = f"{name} {self.run_key} {self.device.id} {self.model} {self.step_range}"
        return self.catalog.remember(self.source, key, compute)

    def remember_for_all_devices(self, name: str, compute: Callable[[], T]) -> T:
        """As `remember`, for what stays the same when another device is picked."""
        key = f"{name} {self.run_key} {self.lesser_model} {self.step_range}"
        return self.catalog.remember(self.source, key, compute)

    @cached_property
    def figures(self) -> DeviceFigures:
        """Of the chosen model and range."""
        return self.remember(
            "figures", lambda: device_figures(self.device, self.model, self.step_range)
        )

    @cached_property
    def budget(self) -> TimeBudget:
        """Of the chosen steps, on the basis that every share on a page has."""
        return self.remember(
            "budget", lambda: time_budget(self.diagnosis, self.device, self.lesser_model)
        )

    @property
    def overall_figures(self) -> DeviceFigures:
        """Of all models, as the verdict is, until the viewer picks a lesser model or a range."""
        is_main = self.model_steps is main_steps(self.device)
        if not (self.has_models and is_main and self.step_range is None):
            return self.figures
        return self.remember("all figures", lambda: device_figures(self.device))

    @property
    def findings(self) -> list[Finding]:
        """The run's findings in which this device is at fault, in the chosen model and range."""
        return [
            finding
            for finding in self.run_diagnosis.findings
            if finding.concerns(self.device.id)
            and finding.model == self.model
            and self.touches(finding)
        ]

    def touches(self, finding: Finding) -> bool:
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
    catalog: Catalog,
    source: RunSource,
    follow: bool = False,
    steps: StepRange | None = None,
    device: int | None = None,
) -> tuple[Run, Diagnosis]:
    """Raises ProfileError."""
    place = st.empty()

    # A refresh under Follow must not move the page.
    is_refresh = follow and st.session_state.get("followed") == (source.name, steps, device)
    st.session_state["followed"] = follow and (source.name, steps, device)

    def show(share: float) -> None:
        if not is_refresh:
            place.progress(min(share, 1.0), text=f"Reading the profile: {share:.0%}")

    try:
        run = catalog.load(source, on_progress=show, follow=follow, steps=steps, device=device)
        with place, st.spinner("Diagnosing"):
            return run, diagnosis_of(catalog, source, run)
    finally:
        place.empty()
