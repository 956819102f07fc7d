"""The sidebar's pickers for run, device, model and range, and the Follow switch."""

import streamlit as st

from ..analysis.steps import StepRange, Steps, main_steps, steps_by_model
from ..catalog import Catalog, RunSource
from ..catalog.identity import source_key
from ..charts.listings import model_name
from ..charts.markdown import plain
from ..diagnosis import Diagnosis
from ..model import Device, Run
from ..quantities import id_ranges
from ..wording import device_noun
from . import link
from .view import View

FOLLOW_INTERVAL_S = 3


def pick_run(
    catalog: Catalog, choice: str = "run", label: str = "Run", default: str | None = None
) -> RunSource:
    names = [source.name for source in catalog.sources()]
    wanted = link.get(choice)
    if wanted is not None and wanted not in names:
        names = [source.name for source in catalog.sources(refresh=True)] or names
    if wanted is not None and wanted not in names:
        st.warning(f"The link's run, {plain(wanted)}, is not here. This is another.")
        link.choose(choice, None)
    name = link.pick(choice, label, names, default or names[0], help="One profiled job.")
    return catalog.source(name) or catalog.sources()[0]


def follow_switch(catalog: Catalog, source: RunSource) -> tuple[RunSource, bool]:
    """The run as it is now, if the viewer follows it."""
    st.session_state["follow"] = following = link.get("follow") == "1"
    st.toggle(
        "Follow",
        key="follow",
        help="Refresh every few seconds while the run's files grow.",
        on_change=lambda: link.keep("follow", 1 if st.session_state["follow"] else None),
    )
    if following:
        source = catalog.refreshed(source)
        st.session_state["just_drawn"] = True
        _watch(catalog, source)
    return source, following


def pick_view(catalog: Catalog, source: RunSource, run: Run, diagnosis: Diagnosis) -> View:
    worst, noun = diagnosis.worst_device, device_noun(run.devices).capitalize()
    top = None if diagnosis.tentative else diagnosis.top
    marked = len(run.devices) > 1 and top is not None and bool(top.devices)
    ids, wanted = [device.id for device in run.devices], link.get("device")
    if wanted is not None and wanted not in map(str, ids):
        st.warning(f"This run has no device {plain(wanted)}. Its devices: {id_ranges(ids)}.")
    device = run.device(
        link.pick(
            "device",
            "Device",
            ids,
            worst,
            format_func=lambda id_: f"{noun} {id_}" + " ▲ worst" * (marked and id_ == worst),
            help="The rank where the profile gives one, else the device number.",
        )
    )
    steps = _pick_model(device)
    return View(
        catalog=catalog,
        source=source,
        run=run,
        diagnosis=diagnosis,
        device=device,
        model_steps=steps,
        step_range=_pick_range(device, steps),
    )


@st.fragment(run_every=FOLLOW_INTERVAL_S)
def _watch(catalog: Catalog, shown: RunSource) -> None:
    # Not in the page's own run: files that never stop growing would never get drawn.
    if st.session_state.pop("just_drawn", False):
        return
    if source_key(catalog.refreshed(shown)) != source_key(shown):
        st.rerun()


def _pick_model(device: Device) -> Steps | None:
    main = main_steps(device)
    models = {steps.model: steps for steps in reversed(steps_by_model(device))}
    if main is None or len(models) < 2:
        link.keep("model", None)
        return main
    return models[
        link.pick(
            "model",
            "Model",
            list(reversed(models)),
            main.model,
            format_func=lambda model: model_name(device, models[model]),
            help="A compiled graph. The one that takes most time is preselected.",
        )
    ]


def _pick_range(device: Device, steps: Steps | None) -> StepRange | None:
    if steps is not None:
        whole = int(steps.numbers.min()), int(steps.numbers.max())
    elif device.batches is not None and len(device.batches):
        whole = int(device.batches["batch"].min()), int(device.batches["batch"].max())
    else:
        return None
    first, last = link.get_range() or whole
    chosen = max(first, whole[0]), min(last, whole[1])
    if chosen[0] > chosen[1] or (chosen != whole and steps and not len(steps.between(chosen))):
        chosen = whole
    if chosen == whole:
        link.keep("steps", None)
    if whole[0] < whole[1]:
        key = f"range_{whole}"
        st.session_state[key] = chosen
        st.slider(
            "Steps",
            *whole,
            key=key,
            help="Figures and charts follow this range. You can also drag across a chart.",
            on_change=lambda: _take_range(st.session_state.get(key, chosen), chosen, whole),
        )
    return None if chosen == whole else chosen


def _take_range(sent: StepRange, drawn: StepRange, whole: StepRange) -> None:
    """While a run grows, the browser may send a slider that is out of date, touched or not."""
    if sent == drawn:
        return
    if sent == whole:
        link.choose("steps", None)
    else:
        link.choose_range(*sent)
