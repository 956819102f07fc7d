"""Is this run waiting, and why?"""

import streamlit as st

from profiling.charts.bars import time_bars
from profiling.charts.busy_chart import busy_chart, busy_label
from profiling.charts.captions import shares_note
from profiling.charts.key_figures import overview_figures
from profiling.charts.outline_chart import outline_chart
from profiling.charts.resource_chart import resources_chart
from profiling.charts.time_charts import Split, time_chart
from profiling.dashboard import widgets
from profiling.dashboard.ranks_view import cluster_of, draw_ranks_table, table_note
from profiling.dashboard.reports import run_report_buttons
from profiling.dashboard.verdict_card import (
    finding_cards,
    flow,
    incident_list,
    verdict_card,
    whole_run_findings,
)
from profiling.dashboard.view import current_view
from profiling.dashboard.what_if import draw_what_if
from profiling.wording import device_noun

view = current_view()
diagnosis, noun = view.diagnosis, device_noun(view.run.devices)


def draw_time(split: Split) -> None:
    note = shares_note(diagnosis, view.device, view.budget)
    bars = view.remember("bars", lambda: time_bars(diagnosis, view.device))
    with st.container(gap=None):
        widgets.section("Where the time went", note=f"{note} Drag across the chart to pick steps.")
        chart, beside = st.columns([3, 2], gap="medium") if bars else (st.container(), None)
    with chart:
        figure = time_chart(split.between(view.step_range), view.budget.shares, view.findings)
        widgets.range_chart(figure, "Time along the run, by activity and cause")
    if beside is not None:
        beside.html(f'<div class="evidence bars">{"".join(map(widgets.titled_bar, bars))}</div>')


verdict_card(view)
widgets.figure_row(overview_figures(diagnosis, view.device, view.budget, view.overall_figures))
if diagnosis.stop is not None and (held := resources_chart(view.run, diagnosis.stop)) is not None:
    widgets.section("What the job held until it stopped")
    widgets.chart(held, "What the job held along the run")
if (outline := view.run.outline) is not None:
    with st.container(gap=None):
        widgets.section("The whole run", note="Minute by minute. Drag across it to open any steps.")
        widgets.range_chart(outline_chart(outline, view.whole_diagnosis.incidents), "The whole run")
elif view.split is not None:
    draw_time(view.split)
incident_list(view)
if outline is not None and view.split is not None:
    draw_time(view.split)
if view.steps is not None and (busy := busy_chart(view.device, view.steps)) is not None:
    widgets.section(f"{busy_label(view.device)} along the run")
    widgets.chart(busy, "How busy the accelerator was along the run")
if view.step_range is not None:
    whole_run_findings(view)

if others := [finding for finding in diagnosis.findings if finding is not diagnosis.top]:
    widgets.section("Other findings" if diagnosis.top else "Findings", note="Costliest first.")
    finding_cards(view, others)

draw_what_if(view)
flow(view)

if (cluster := cluster_of(view)) is not None:
    widgets.section(f"All {noun}s", note=table_note(noun))
    draw_ranks_table(view, cluster.between(view.step_range), most=8)

run_report_buttons(view)
