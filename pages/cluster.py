"""Who holds the others up?"""

from functools import partial
from typing import Any

import numpy as np
import streamlit as st

from profiling.analysis.ranks import Cluster
from profiling.charts import rank_charts
from profiling.charts.captions import ranks_sentence
from profiling.charts.drawing import part_name
from profiling.charts.time_charts import steps_chart
from profiling.dashboard import link, widgets
from profiling.dashboard.ranks_view import cluster_of, draw_ranks_table, select_device, table_note
from profiling.dashboard.view import current_view
from profiling.model import Ints
from profiling.wording import capitalized, device_names, device_noun

view = current_view()
noun = device_noun(view.run.devices)


def select_cell(cluster: Cluster, point: dict[str, Any]) -> None:
    device, step = widgets.clicked(point)
    select_device(view, cluster, device, step=step)


def draw_heat_map(cluster: Cluster, at_fault: list[int]) -> Ints:
    """Returns the rows of the ranks that the viewer looks at."""
    rows = np.arange(len(cluster.devices))
    losses = rank_charts.losses_in(view.diagnosis, view.lesser_model)
    if not cluster.causes:
        return rows
    with st.container(horizontal=True, vertical_alignment="bottom"):
        usual = losses[0].cause if losses else "input"
        measure = link.pick(
            "measure",
            "Time per step in",
            cluster.causes,
            usual if usual in cluster.causes else cluster.causes[0],
            st.segmented_control,
            format_func=lambda cause: part_name(cause, rank_charts.sees_accelerator(cluster)),
            required=True,
        )
        if len(rows) > rank_charts.MOST_ROWS:
            groups = rank_charts.rank_groups(cluster)
            rows = groups[
                link.pick("group", f"{noun.capitalize()}s", list(groups), "all", width=260)
            ]
    figure = view.remember(
        f"heat map {measure} {link.get('group')}",
        lambda: rank_charts.heat_map(cluster, measure, rows, True, view.device.id, at_fault),
    )
    with st.container(gap=None):
        widgets.click_chart(figure, f"Heat map of {noun}s and steps", partial(select_cell, cluster))
        how_to_read = (
            f"A click selects a {noun} for all pages, and its row is outlined. A cell that "
            f"covers several {noun}s or steps shows the most unusual of them."
        )
        if at_fault:
            how_to_read = f"▲ marks those named in a finding on the Overview. {how_to_read}"
        st.caption(how_to_read)
    return rows


def draw_one_step(cluster: Cluster, rows: Ints, at_fault: list[int]) -> None:
    step = link.get_number("step")
    if step is None or step not in cluster.numbers:
        step = view.remember_for_all_devices(
            "telling", lambda: rank_charts.telling_step(cluster, view.diagnosis)
        )
        if (wanted := link.get("step")) is not None:
            link.warn(
                f"There is no step {wanted} among {view.steps_label}. This is step {step}.", "step"
            )
    with st.container(gap=None):
        note = "A straggler communicates least, since it waits for nobody."
        if cluster.hidden_wait is not None:
            note = "A straggler waits least for its peers."
        elif "communication" not in cluster.causes:
            note = "Waiting for a straggler lies outside the input pipeline, often a step later."
        widgets.section(f"All {noun}s in step {step}", note=note)
        widgets.click_chart(
            rank_charts.ranks_chart(cluster.between((step, step)), rows, view.device.id, at_fault),
            f"All {noun}s in one step",
            lambda point: select_device(view, cluster, int(point["x"])),
        )


whole = cluster_of(view)
if whole is None and view.has_models and len(view.run.devices) > 1:
    widgets.missing(f"No other {noun} has this model", "Pick another model in the sidebar.")
elif whole is None:
    widgets.missing(
        f"This page needs steps from several {noun}s",
        "Profile every rank, and put their files or folders side by side in one folder.",
    )
else:
    cluster = whole.between(view.step_range)
    at_fault = rank_charts.culprits(view.diagnosis, view.lesser_model)
    scope = "" if view.step_range is None else f"In {view.steps_label}: "
    widgets.answer(scope + ranks_sentence(view.diagnosis, cluster, view.lesser_model))
    draw_one_step(cluster, draw_heat_map(cluster, at_fault), at_fault)
    # Until a rank is picked, this would repeat the Overview's chart.
    split = link.get("device") and rank_charts.split_of_device(cluster, view.device.id)
    if split:
        with st.container(gap=None):
            widgets.section(f"{capitalized(device_names([view.device]))} over {view.steps_label}")
            widgets.click_chart(
                steps_chart(split, view.findings, height=260),
                f"One {noun} over the steps",
                lambda point: link.choose(step=widgets.clicked(point)[0]),
            )
            widgets.scroll_here()
    widgets.section(f"All {noun}s over {view.steps_label}", note=table_note(noun))
    draw_ranks_table(view, cluster, most=16, then=widgets.then_scroll)
