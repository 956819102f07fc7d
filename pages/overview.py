"""Is this run waiting, and why?"""

import streamlit as st

from profiling.charts.budget import budget_chart, devices_chart
from profiling.charts.key_figures import TERMS, overview_figures
from profiling.charts.listings import devices_table
from profiling.charts.step_charts import steps_chart
from profiling.dashboard import link, widgets
from profiling.dashboard.reports import run_report_buttons
from profiling.dashboard.verdict import finding_cards, flow, verdict_banner
from profiling.dashboard.view import current_view
from profiling.dashboard.what_if import what_if
from profiling.wording import device_names, device_noun

view = current_view()
run, device, diagnosis = view.run, view.device, view.diagnosis
figures = view.overall_figures

verdict_banner(diagnosis)
if view.step_range is not None:
    st.caption("The verdict is the whole run's. The figures below follow the selected steps.")
widgets.figure_row(overview_figures(device, figures))
flow(view)

if figures.timing.wall_ms:
    widgets.section("Time budget", TERMS["time budget"])
    widgets.chart(budget_chart(figures.timing), "Wall time by cause")

if diagnosis.findings:
    widgets.section("Findings", "Costliest first, and warm-up last. No time is counted twice.")
    finding_cards(view)
    if view.steps and len(view.steps) > 1:
        widgets.range_chart(steps_chart(view.steps, view.findings), "Time per step by cause")

starving = [finding for finding in diagnosis.losses if finding.cause == "input"]
if starving:
    # More workers on a device that is only held up would change nothing.
    own = any(finding.concerns(device.id) for finding in starving)
    starved = device if own else run.device(starving[0].devices[0])
    if starved.fetches is not None:
        title = "What if" if own else f"What if, on {device_names([starved])}"
        widgets.section(title, "The measured times, replayed through the loader's queue.")
        what_if(run, starved)

if len(run.devices) > 1 and any(timing.wall_ms for timing in diagnosis.timings.values()):
    widgets.section("All devices", "Over the whole run. Click a bar to select that device.")
    widgets.click_chart(
        devices_chart(diagnosis.timings, device_noun(run.devices), device.id),
        "Each device's wall time by cause",
        on_click=lambda point: link.choose(device=point["x"]),
    )
    widgets.table(devices_table(run, diagnosis), "Devices")

run_report_buttons(view)
