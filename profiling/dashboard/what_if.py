"""The Overview's control for another worker count or prefetch depth."""

import streamlit as st

from ..charts.key_figures import Figure
from ..charts.markdown import plain, with_code
from ..diagnosis.replay import MAX_PREFETCH, MAX_WORKERS, current_setup, predict, recommend
from ..errors import ProfileError
from ..model import Device, Run
from ..quantities import counted, duration
from ..wording import operator_name
from ..wording.replay import assumptions, warnings
from .widgets import figure_row


@st.fragment
def what_if(run: Run, device: Device) -> None:
    setup, key = current_setup(device), f"{run.name} {device.id}"
    if setup.workers_from == "operator" and setup.operator is not None:
        st.caption(f"The workers are those of {plain(operator_name(device, setup.operator))}.")
    elif setup.workers_from == "period":
        st.caption("The current worker count is a guess from the stalls. Correct it if you know.")
    inputs = st.columns(3)
    from_profile = setup.workers_from in ("profile", "operator")
    current = inputs[0].number_input(
        "Workers now",
        0,
        MAX_WORKERS,
        setup.workers if setup.workers is None else min(setup.workers, MAX_WORKERS),
        disabled=from_profile,
        key=f"current {key}",
        help="From the profile where it says, else from the period of the stalls, else from you.",
    )
    if current is None:
        st.caption("This profile does not hold the worker count. Enter it to get a prediction.")
        return
    given = None if current == setup.workers else int(current)
    best = recommend(run, device, current_workers=given)
    suggested = best.workers if best and best.workers else max(2 * int(current), 1)
    workers = inputs[1].number_input(
        "Workers to try", 0, MAX_WORKERS, min(suggested, MAX_WORKERS), key=f"try {key} {current}"
    )
    prefetch = inputs[2].number_input(
        "Prefetch depth",
        1,
        MAX_PREFETCH,
        min(setup.prefetch, MAX_PREFETCH),
        key=f"prefetch {key}",
        help="PyTorch's prefetch_factor, or MindSpore's prefetch size.",
    )
    try:
        prediction = predict(run, device, workers=workers, prefetch=prefetch, current_workers=given)
    except ProfileError as error:
        st.info(with_code(str(error)))
        return
    figure_row(
        [
            Figure("Throughput", f"{prediction.speedup:.2f}×", "Step time now ÷ predicted."),
            Figure(
                "Range",
                f"{prediction.low:.2f}–{prediction.high:.2f}×",
                "Wider where a hidden stage or host work may take over.",
            ),
            Figure("Step now", duration(prediction.step_ms_before), "The mean, in the replay."),
            Figure("Predicted step", duration(prediction.step_ms_after), "The mean step time."),
            Figure(
                "Recommended",
                counted(best.workers, "worker") if best and best.workers else "no more",
                "The fewest workers that end the stall, within the rank's cores.",
            ),
        ]
    )
    for warning in warnings(prediction):
        st.markdown(f":orange[:material/warning:] {with_code(warning)}")
    with st.expander("Assumptions"):
        st.markdown("\n".join(f"- {with_code(text)}" for text in assumptions(prediction)))
