"""Where does the team lose most?"""

from textwrap import shorten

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

ROW_PX = 66  # Streamlit wraps a cell's text only in rows over 4 rem
ROWS_IN_SIGHT = 8
FINDING_CHARACTERS = 140  # the three lines of a row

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
    brief = [shorten(row.finding, FINDING_CHARACTERS, placeholder=" …") for row in rows]
    widgets.table(
        table.assign(**{"Top finding": brief}),
        "Review",
        table,
        key="review",
        row_height=ROW_PX,
        height=ROW_PX * min(len(rows), ROWS_IN_SIGHT) + 36,
        on_select="rerun",
        selection_mode="single-cell",
        column_config={
            "Run": st.column_config.TextColumn(pinned=True),
            "Device-h/day": st.column_config.NumberColumn(help=PROJECTION),
            "Loss (%)": st.column_config.NumberColumn(help="Of all the job's device time."),
            "Wait (%)": st.column_config.NumberColumn(help="The worst device's wait share."),
            "Top finding": st.column_config.TextColumn(width=335),
        },
    )
    if (picked := widgets.clicked_row("review")) is not None:
        link.choose("run", rows[min(picked, len(rows) - 1)].run)
        st.switch_page(st.session_state["overview_page"])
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
