"""Is this run waiting, and why?"""

import streamlit as st

from profiling.charts.key_figures import overview_figures
from profiling.charts.time_charts import time_chart
from profiling.dashboard import widgets
from profiling.dashboard.ranks_view import cluster_of, draw_ranks_table
from profiling.dashboard.reports import run_report_buttons
from profiling.dashboard.verdict_card import finding_cards, flow, verdict_card, whole_run_findings
from profiling.dashboard.view import current_view
from profiling.dashboard.what_if import what_if
from profiling.wording import device_noun

view = current_view()
diagnosis, noun = view.diagnosis, device_noun(view.run.devices)

verdict_card(view)
widgets.figure_row(overview_figures(view.device, view.overall_figures))

if view.split is not None:
    note = "Drag across the chart to pick steps for all pages."
    if any(f.holds_up_others and not f.concerns(view.device.id) for f in diagnosis.findings):
        note += f" Waiting for a late {noun} has the colour of that {noun}'s cause."
    with st.container(gap=None):
        widgets.section("Where the time went", note=note)
        figure = time_chart(view.split.between(view.step_range), view.findings)
        widgets.range_chart(figure, "Time along the run, by activity and cause")
if view.step_range is not None:
    whole_run_findings(view)

if others := [finding for finding in diagnosis.findings if finding is not diagnosis.top]:
    widgets.section("Other findings" if diagnosis.top else "Findings", note="Costliest first.")
    finding_cards(view, others)

what_if(view)
flow(view)

if (cluster := cluster_of(view)) is not None:
    widgets.section(f"All {noun}s", note=f"Each as it measured itself. A click selects a {noun}.")
    draw_ranks_table(view, cluster.between(view.step_range), most=8)

run_report_buttons(view)
