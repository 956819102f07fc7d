"""Which steps were slow, and why?"""

import numpy as np
import pandas as pd
import streamlit as st

from profiling.analysis.slowest import long_gaps, slowest_steps
from profiling.analysis.steps import steps_by_model
from profiling.charts.captions import slowest_sentence, step_sentence
from profiling.charts.listings import job_table, long_gaps_table, model_name, slow_steps_table
from profiling.charts.step_charts import MOST_BARS, steps_chart
from profiling.dashboard import link, widgets
from profiling.dashboard.view import current_view

NEIGHBOURS = 10
MOST_ROWS = 500  # ties at the cut can be many

view = current_view()
device, steps = view.device, view.steps

if steps is None or view.model_steps is None:
    widgets.missing(
        "No steps were recorded",
        "MindSpore and msprof write a step trace for graph-mode jobs. In PyTorch, call "
        "`prof.step()` in each step.",
    )
else:
    count = min(max(link.get_number("top") or 5, 1), MOST_ROWS)
    models = [steps if own is view.model_steps else own for own in steps_by_model(device)]
    slowest = {
        own: view.diagnosis.with_culprits(device, slowest_steps(own, count, most=MOST_ROWS))
        for own in models
    }
    gaps = {own: found for own in models if (found := long_gaps(own, count))}
    which = f"Model {model_name(device, steps)}. " if len(models) > 1 else ""
    all_gaps = [gap for found in gaps.values() for gap in found]
    widgets.answer(which + slowest_sentence(steps, slowest[steps], all_gaps))
    if device.facts.steps_inferred:
        st.caption("This profile marks no steps, so they are inferred from its fetches.")

    whole, opened = view.model_steps, link.get_number("step")
    if opened is None or not (whole.numbers == opened).any():
        opened = slowest[steps][0].iteration
    few = len(whole) <= 2 * NEIGHBOURS  # then the first chart shows the neighbours already

    widgets.section("Time per step", "Each step's time by cause, with the gap before it.")
    figure = steps_chart(steps, view.findings, opened if few and len(whole) > 1 else None)
    if st.session_state.get("drag"):
        widgets.range_chart(figure, "Time per step by cause")
    else:
        widgets.click_chart(
            figure,
            "Time per step by cause",
            lambda point: link.choose(step=widgets.clicked(point)[0]),
        )
    if len(whole) > 1:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.toggle("Drag to select a range", key="drag")
            st.caption(
                "Otherwise, a click on a bar opens that step."
                + " Each bar is the longest step of its stretch." * (len(steps) > MOST_BARS)
            )

    widgets.section(f"Step {opened}" + " among its neighbours" * (not few))
    st.markdown(step_sentence(whole, opened))
    if not few:
        row = int(np.argmax(whole.numbers == opened))
        near = whole.numbers[max(row - NEIGHBOURS, 0) : row + NEIGHBOURS + 1]
        figure = steps_chart(whole.between((near.min(), near.max())), highlight=opened)
        widgets.chart(figure.update_layout(height=260, dragmode=False), "The opened step")

    widgets.section(
        "Slowest steps", "By duration, with ties at the cut kept. Click one to open it."
    )
    counts = sorted({3, 5, 10, 20, 50, count})
    link.pick("top", "Steps per model", counts, count, st.segmented_control, required=True)
    chosen_first = sorted(models, key=lambda own: own is not steps)
    listed = pd.concat(slow_steps_table(device, own, slowest[own]) for own in chosen_first)

    widgets.table(
        listed,
        "Slowest steps",
        ids=[(step.model, step.iteration) for own in chosen_first for step in slowest[own]],
        on_click=lambda id_: link.choose(model=id_[0], step=id_[1]),
    )
    if gaps:
        widgets.section("Long gaps between steps", "A ranking by duration cannot see these.")
        tables = [long_gaps_table(device, own, found) for own, found in gaps.items()]
        widgets.table(pd.concat(tables, ignore_index=True), "Long gaps")

    widgets.section("Job table", "msprof's table of the whole run, with the models that it drops.")
    widgets.table(job_table(device, count), "Job table")
    widgets.download(steps.table, "All steps")
