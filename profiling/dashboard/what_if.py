"""The Overview's answer to "what would more workers, or a faster line, gain?"."""

from contextlib import suppress

import streamlit as st

from ..analysis.workers import loader_row
from ..charts.markdown import with_code
from ..charts.what_if_chart import curve_chart
from ..diagnosis import replay
from ..errors import ProfileError
from ..model import Device
from ..tuning import TrialPoint, trials_beside
from ..wording import device_names, line_name, operator_name
from ..wording import replay as words
from . import link, widgets
from .view import View


def what_if(view: View) -> None:
    """For a run that waits for input, and for a tuning's trial even if it no longer does."""
    finding = next((loss for loss in view.run_diagnosis.losses if loss.cause == "input"), None)
    run, device, loader = view.run, view.device, finding.loader if finding else None
    # More workers on a device that is only held up would change nothing.
    if finding and not finding.concerns(device.id):
        device = run.device(finding.devices[0])
    trials = _trials(view, device, loader)
    if device.fetches is None or not (finding or trials):
        return
    title = "What if" if device is view.device else f"What if, on {device_names([device])}"
    setup = replay.current_setup(device, loader=loader)
    widgets.section(title, note=_scope(view, device, setup))
    chart, controls = st.columns([3, 2], gap="medium")
    fields = controls.container(horizontal=True)
    given = None
    with fields:
        if setup.workers_from not in ("profile", "operator"):
            now = link.whole_number(
                "workers_now", "Workers now", 0, replay.MAX_WORKERS, setup.workers
            )
            given = None if now == setup.workers else now
            if now is None:
                chart.markdown("This profile does not hold the worker count. Enter it for a curve.")
                return
        workers = link.whole_number("workers", "Workers to try", 0, replay.MAX_WORKERS, None)
        prefetch = link.whole_number(
            "prefetch",
            "Prefetch depth",
            1,
            replay.MAX_PREFETCH,
            None,
            placeholder=str(setup.prefetch),
        )

    known = {"current_workers": given, "loader": loader}
    try:
        today = replay.predict(run, device, **known)
        tried = None
        if workers is not None or prefetch is not None:
            tried = replay.predict(run, device, workers=workers, prefetch=prefetch, **known)
    except ProfileError as error:
        chart.info(with_code(str(error)))
        return
    judgement = replay.judge(run, device, **known)
    curve = view.remember(f"curve {device.id} {known}", lambda: replay.curve(run, device, **known))
    marks = {"Today": today}
    # Trials of the same settings share one pooled result.
    measured = {
        trial.workers: trial
        for trial in trials
        if not trial.has_other_changes and trial.workers != today.workers
    }
    refuted = _refutes(measured, judgement.best)
    if judgement.first == "workers" and judgement.best is not None and not refuted:
        marks["Recommended"] = judgement.best
    if tried is not None and all(mark.workers != tried.workers for mark in marks.values()):
        marks["Yours"] = tried
    with chart:
        widgets.click_chart(
            curve_chart(curve, marks, trials),
            "Predicted throughput against workers",
            lambda point: link.choose(workers=widgets.clicked(point)[0]),
        )

    shown = tried or judgement.best or curve[-1]
    lines = [f"**{with_code(' '.join(words.outcome(tried)))}**"] if tried else []
    if not refuted:
        lines.append(with_code(words.recommendation(judgement) or ""))
    lines += [
        words.measured(count, trial.measured, trial.is_gain)
        for count, trial in sorted(measured.items())
    ]
    for line in finding.hot_lines[:1] if finding else ():
        with suppress(ProfileError):
            halved = replay.predict_line(run, device, line.file, line.line, loader)
            lines.append(with_code(words.outcome(halved, line_name(line.file, line.line))[0]))
    lines += [f":orange[:material/warning:] {with_code(text)}" for text in words.warnings(shown)]
    controls.markdown("\n\n".join(filter(None, lines)))
    with controls.expander("Assumptions"):
        st.markdown("\n".join(f"- {with_code(text)}" for text in words.assumptions(shown)))


def _trials(view: View, device: Device, loader: int | None) -> list[TrialPoint]:
    """What `tune` measured lies beside the run, which may be outside the served folders."""
    path, name = view.source.path, loader_row(device, loader).get("name")
    if name is None or not any(path.parent.is_relative_to(f) for f in view.catalog.folders):
        return []
    return trials_beside(path, str(name))


def _refutes(measured: dict[int, TrialPoint], best: replay.Prediction | None) -> bool:
    """A measurement outranks the replay: what a trial showed no gain from is not advised."""
    if best is None or best.workers is None or best.prefetch != best.current.prefetch:
        return False
    return best.workers in measured and not measured[best.workers].is_gain


def _scope(view: View, device: Device, setup: replay.Setup) -> str:
    text = "The whole run's measured times, replayed with another setting."
    if view.step_range is not None:
        text += " This does not follow the chosen steps."
    if setup.workers_from == "operator" and setup.operator is not None:
        text += f" The workers are those of {operator_name(device, setup.operator)}."
    elif setup.workers_from == "period":
        text += " Today's worker count is a guess from the stalls: correct it if you know it."
    if device.loaders is not None and len(device.loaders) > 1:
        text += f" {words.which_loader(loader_row(device, setup.loader))}"
    return text
