"""The sidebar's pickers for run, device, model and steps."""

import streamlit as st

from ..analysis.steps import StepRange, Steps, main_steps, steps_by_model
from ..catalog import Catalog, RunSource
from ..charts.captions import model_title
from ..charts.listings import model_name
from ..diagnosis import Diagnosis
from ..errors import ProfileError
from ..model import Device
from ..quantities import id_ranges
from ..wording import capitalized, device_names, device_noun
from . import link
from .view import View, load_with_progress


def pick_run(
    catalog: Catalog, choice: str = "run", label: str = "Run", default: str | None = None
) -> RunSource:
    wanted = link.get(choice)
    if wanted is not None and catalog.source(wanted) is None:
        catalog.sources(refresh=True)
    sources = {source.name: source for source in catalog.sources()}
    names = list(sources)
    if wanted is not None and (found := catalog.source(wanted)) is not None:
        return sources[link.bound(choice, st.selectbox, label, found.name, options=names)]
    if default is None:
        # A new run that sorts first must not take the place of the one on screen.
        default = st.session_state.get("first_run")
        default = st.session_state["first_run"] = default if default in sources else names[0]
    absent = f"The link's run, {wanted}, is not here. This is {default}."
    return sources[link.pick(choice, label, names, default, absent=absent)]


def pick_view(catalog: Catalog, source: RunSource, diagnosis: Diagnosis, following: bool) -> View:
    run = diagnosis.run
    worst, noun = diagnosis.worst_device, device_noun(run.devices)
    top = None if diagnosis.tentative else diagnosis.top
    marked = worst if len(run.devices) > 1 and top is not None and top.devices else None
    ids = list(run.outline.ranks) if run.outline else [device.id for device in run.devices]

    def device_label(id_: int) -> str:
        name = f"{noun.capitalize()} {id_}"
        return f"{name} ▲ worst" if id_ == marked else name

    absent = (
        f"This run has no {noun} {link.get('device')}. Its {noun}s: {id_ranges(ids)}. "
        f"This is {noun} {worst}."
    )
    id_ = link.pick(
        "device", noun.capitalize(), ids, worst, format_func=device_label, absent=absent
    )
    if run.outline is None:
        shown, steps = diagnosis, _pick_model(run.device(id_), diagnosis)
        step_range = _pick_range(run.device(id_), steps)
    else:
        step_range = _pick_between(f"{noun.capitalize()} {id_}", (1, run.outline.last_step), None)
        shown = diagnosis
        if step_range is not None or all(device.id != id_ for device in run.devices):
            shown = load_with_progress(catalog, source, following, step_range, id_)[1]
        if all(device.id != id_ for device in shown.run.devices):
            raise ProfileError(f"{noun.capitalize()} {id_} has no readable steps here.")
        steps = _pick_model(shown.run.device(id_), shown)
    return View(
        catalog=catalog,
        source=source,
        run=shown.run,
        run_diagnosis=shown,
        whole_diagnosis=diagnosis,
        device=shown.run.device(id_),
        model_steps=steps,
        step_range=step_range,
    )


def _pick_model(device: Device, diagnosis: Diagnosis) -> Steps | None:
    """The model of the device's top finding is preselected, or else the one that takes longest."""
    main, wanted = main_steps(device), link.get("model")
    models = {steps.model: steps for steps in reversed(steps_by_model(device))}
    absent = f"{capitalized(device_names([device]))} has no model {wanted}."
    if main is None or len(models) < 2:
        if wanted is not None and wanted not in map(str, models):
            link.warn(f"{absent} All its steps are shown.", "model")
        return main
    found = (f.model for f in diagnosis.losses if f.concerns(device.id) and f.model in models)
    default = next(found, main.model)
    model = link.pick(
        "model",
        "Model",
        list(reversed(models)),
        default,
        format_func=lambda model: model_name(device, models[model]),
        absent=f"{absent} This is {model_title(models[default])}.",
    )
    # Step numbers are one model's, and another device may open on another model.
    if link.get("step") or link.get("steps"):
        link.keep("model", model)
    return models[model]


def _pick_range(device: Device, steps: Steps | None) -> StepRange | None:
    name = capitalized(device_names([device]))
    if steps is not None:
        whole = int(steps.numbers.min()), int(steps.numbers.max())
    elif device.batches is not None and len(device.batches):
        whole = int(device.batches["batch"].min()), int(device.batches["batch"].max())
    else:
        if link.get("steps") is not None:
            link.warn(f"{name} has no steps, so the link's range is not used.", "steps")
        return None
    return _pick_between(name, whole, steps)


def _pick_between(device_name: str, whole: StepRange, steps: Steps | None) -> StepRange | None:
    chosen = _linked_range(device_name, whole, steps)
    if whole[0] < whole[1]:
        with st.container(gap="xsmall"):
            link.bound(
                "steps",
                st.text_input,
                "Steps",
                link.get("steps") or "",
                _as_linked,
                placeholder=f"All, {whole[0]}-{whole[1]}. Type a range",
            )
            _range_slider(chosen, whole)
    return None if chosen == whole else chosen


def _as_linked(typed: str) -> str:
    ends = link.parse_range(typed)
    if ends is None:
        return "" if typed.strip().lower() == "all" else typed.strip()
    return "-".join("" if end is None else str(end) for end in ends)


def _linked_range(device_name: str, whole: StepRange, steps: Steps | None) -> StepRange:
    text = link.get("steps")
    if text is None:
        return whole
    ends = link.parse_range(text)
    if ends is None:
        example = "Type one as 10-30, or as 10- for all from step 10 on."
        link.warn(f"“{text}” is no range of steps, so all are shown. {example}", "steps")
        return whole
    wanted = whole[0] if ends[0] is None else ends[0], whole[1] if ends[1] is None else ends[1]
    first, last = max(wanted[0], whole[0]), min(wanted[1], whole[1])
    recorded = f"{device_name} has steps {whole[0]:,}–{whole[1]:,}"
    if first > last or (steps and not ((steps.numbers >= first) & (steps.numbers <= last)).any()):
        link.warn(f"{recorded}, and none in {text}. All its steps are shown.", "steps")
        return whole
    if (first, last) != wanted:
        link.warn(f"{recorded}, so of {text} only {first:,}–{last:,} are shown.", "steps")
    return first, last


def _range_slider(chosen: StepRange, whole: StepRange) -> None:
    end, following = whole[1], link.get("follow") == "1"
    if following:
        # A slider with a new end is a new slider, and a drag on the old one would be lost.
        end = st.session_state.get("slider_end", 0)
        if not whole[1] <= end <= 4 * whole[1]:
            end = st.session_state["slider_end"] = _round_up(2 * whole[1])
    pinned = (link.parse_range(link.get("steps") or "") or (None, None))[1] is not None
    value = chosen[0], chosen[1] if pinned and chosen != whole else end
    key = f"range {whole[0]} {end}"

    def take() -> None:
        first, last = st.session_state[key]
        first = min(first, whole[1])
        if last < whole[1]:
            link.choose(steps=f"{first}-{last}")
        else:
            link.choose(steps=None if first == whole[0] else f"{first}-")

    if st.session_state.get(key) != value:
        st.session_state[key] = value
    st.slider("Range", whole[0], end, key=key, on_change=take, label_visibility="collapsed")


def _round_up(number: int) -> int:
    unit = 10 ** (len(str(number)) - 1)
    return int(-(-number // unit) * unit)
