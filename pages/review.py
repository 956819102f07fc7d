"""Where does the team lose most?"""

import streamlit as st

from profiling.charts.review import (
    PROJECTION,
    jobs_with_history,
    review_sentence,
    review_table,
    totals_chart,
    trend_chart,
)
from profiling.dashboard import link, widgets
from profiling.dashboard.reports import report_buttons
from profiling.dashboard.review import filtered, rows_as_they_load
from profiling.dashboard.view import current_catalog
from profiling.report import review_document

everything = rows_as_they_load(current_catalog())
lead = st.container()
rows = filtered(everything)

if not rows:
    st.info("No run matches these filters.")
else:
    with lead:
        widgets.answer(review_sentence(rows))
    widgets.table(
        review_table(rows),
        "Review",
        key="review",
        row_height=52,
        height=min(52 * len(rows) + 38, 610),
        on_select="rerun",
        selection_mode=["single-row", "single-cell"],
        column_config={
            "Run": st.column_config.TextColumn(pinned=True),
            "Device-h/day": st.column_config.NumberColumn(help=PROJECTION),
            "Loss (%)": st.column_config.NumberColumn(help="Of all the job's device time."),
            "Wait (%)": st.column_config.NumberColumn(help="The worst device's wait share."),
            "Top finding": st.column_config.TextColumn(width="large"),
        },
    )
    selection = st.session_state["review"]["selection"]
    if picked := [*selection["rows"], *(cell[0] for cell in selection["cells"])]:
        link.choose("run", rows[min(picked[0], len(rows) - 1)].run)
        st.switch_page(st.session_state["overview_page"])
    st.caption(f"Click a row to open its run. {PROJECTION}")

    left, right = st.columns(2, gap="large")
    if (totals := totals_chart(rows)) is not None:
        with left:
            widgets.section("Totals by cause")
            widgets.chart(totals, "Projected device-hours lost per day, by cause")
    if jobs := jobs_with_history(rows):
        with right:
            widgets.section("Trend", "The job is named in run.json, or else is the parent folder.")
            job = st.selectbox("Job to follow", jobs, label_visibility="collapsed")
            widgets.chart(trend_chart(rows, job), "Step time and wait of a job's runs by date")

    report_buttons("review", lambda show_hosts: review_document(rows, show_hosts))
