"""Where does the team lose most?"""

import streamlit as st

from profiling.charts.markdown import plain, with_code
from profiling.charts.review_charts import (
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
        if rows[0].device_hours_per_day:
            st.markdown(
                f"{plain(rows[0].finding)} **Next:** {with_code(rows[0].next_action or '')}"
            )
    table = review_table(rows)
    widgets.table(
        table,
        "Review",
        ids=[row.run for row in rows],
        on_click=lambda name: link.open_page("overview", run=name),
    )
    st.caption(f"Click a row to open its run; scroll right for what was captured. {PROJECTION}")

    if (totals := totals_chart(rows)) is not None:
        widgets.section("Totals by cause")
        widgets.chart(totals, "Projected device-hours lost per day, by cause")
    # A trend needs all of a job's runs, and above all the healthy one after the fix.
    listed = {row.job for row in rows}
    if jobs := [job for job in jobs_with_history(everything) if job in listed]:
        widgets.section("Trend", "The job is named in run.json, or else is the parent folder.")
        job = st.selectbox("Job to follow", jobs, label_visibility="collapsed", width=400)
        widgets.chart(trend_chart(everything, job), "Step time and wait of a job's runs by date")

    report_buttons("review", lambda show_hosts: review_document(rows, show_hosts))
