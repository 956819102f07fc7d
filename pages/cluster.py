"""Who holds the others up?"""

from typing import Any

import numpy as np
import streamlit as st

from profiling.analysis.ranks import align
from profiling.analysis.steps import main_steps
from profiling.charts.listings import devices_table
from profiling.charts.rank_charts import (
    MOST_ROWS,
    heat_map,
    one_step_chart,
    rank_groups,
    telling_step,
)
from profiling.charts.step_charts import steps_chart
from profiling.dashboard import link, widgets
from profiling.dashboard.view import current_view
from profiling.wording import capitalized, cause_name, cluster_sentence, device_names, device_noun

view = current_view()
run, diagnosis = view.run, view.diagnosis
cluster = view.catalog.remember(view.source, f"cluster {id(run)}", lambda: align(run.devices))


def select_cell(point: dict[str, Any]) -> None:
    device, step = widgets.clicked(point)
    link.choose(device=device)
    link.choose(step=step)


if cluster is None:
    widgets.missing(
        "This page needs steps from several devices",
        "Profile every rank, and put their files or folders side by side in one folder.",
    )
else:
    own_steps = main_steps(view.device)
    # Ranks are aligned by their main model, so another model's range and findings do not apply.
    is_main = view.model_steps is own_steps
    step_range, findings = (view.step_range, view.findings) if is_main else (None, [])
    cluster, noun = cluster.between(step_range), device_noun(run.devices)
    widgets.answer(cluster_sentence(run, diagnosis))

    rows = np.arange(len(cluster.devices))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        seen = any(steps.sees_accelerator for steps in cluster.steps)
        usual = diagnosis.top.cause if diagnosis.top else "input"
        causes = cluster.causes or [usual]
        measure = link.pick(
            "measure",
            "Time per step in",
            causes,
            usual if usual in causes else causes[0],
            st.segmented_control,
            format_func=lambda c: "Wait" if c == "input" else capitalized(cause_name(c, seen)),
            required=True,
            help="In synchronous training the straggler communicates least: it waits for nobody.",
        )
        if len(rows) > MOST_ROWS:
            groups = rank_groups(cluster)
            rows = groups[link.pick("group", f"{noun.capitalize()}s", list(groups), "all")]
    if cluster.causes:
        figure = heat_map(cluster, measure, rows, selected=view.device.id)
        widgets.click_chart(figure, f"Heat map of {noun}s and steps", on_click=select_cell)
        st.caption(
            f"Click a cell to select its {noun} on all pages; the selected one is outlined. A cell "
            f"that covers several {noun}s or steps shows the most unusual of them."
        )

    step = link.get_number("step")
    if step is None or step not in cluster.numbers:
        step = telling_step(cluster, diagnosis)
    widgets.section(
        f"All {noun}s in step {step}",
        "The step that you clicked, or else the longest of the top finding's steps.",
    )
    widgets.click_chart(
        one_step_chart(cluster, step, rows, view.device.id),
        f"All {noun}s in one step",
        on_click=lambda point: link.choose(device=point["x"]),
    )
    if own_steps is not None:
        widgets.section(f"{capitalized(device_names([view.device]))} over all steps")
        widgets.click_chart(
            steps_chart(own_steps.between(step_range), findings),
            f"One {noun} over all steps",
            on_click=lambda point: link.choose(step=widgets.clicked(point)[0]),
        )
    widgets.table(devices_table(run, diagnosis), "Devices")
