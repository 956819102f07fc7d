"""How long does each step wait?"""

import streamlit as st

from profiling.analysis.figures import fetches_of
from profiling.charts.captions import wait_sentence
from profiling.charts.key_figures import TERMS, wait_figures
from profiling.charts.listings import longest_waits_table
from profiling.charts.step_charts import level_chart, wait_chart, wait_histogram
from profiling.dashboard import widgets
from profiling.dashboard.view import current_view
from profiling.wording import capitalized, how_to_record_waits

view = current_view()
fetches = fetches_of(view.device, view.model, view.step_range)
wait, queue = view.figures.get_next, view.figures.get_next_queue

if fetches is None:
    reason = view.device.facts.wait_unknown_because or "the profile has no get-next times"
    widgets.missing(
        "The wait is unknown", f"{capitalized(reason)}. {how_to_record_waits(view.device)}"
    )
elif wait is None:
    widgets.missing("These steps took no batch", "Pick another model or range in the sidebar.")
else:
    widgets.answer(wait_sentence(view.figures))
    widgets.figure_row(wait_figures(wait))
    widgets.section("Wait per step", TERMS["wait"])
    widgets.range_chart(wait_chart(fetches, wait, view.findings), "Wait in each step")
    widgets.reduction_note(len(fetches))

    left, right = st.columns(2, gap="large") if queue else (st.container(), st.container())
    with left:
        widgets.section("Distribution")
        widgets.chart(wait_histogram(fetches["wait_ms"].to_numpy(float)), "Fetches by wait")
    with right:
        if queue is None:
            st.caption("No get-next queue was recorded. Only sink mode has one.")
        else:
            widgets.section("Get-next queue", TERMS["get-next queue"])
            st.markdown(f"Empty for **{queue.empty:,}** of {queue.batches:,} fetches.")
            figure = level_chart(fetches, "queue_level").update_layout(height=230)
            widgets.range_chart(figure, "Get-next queue level in each step")

    widgets.section("Longest waits")
    widgets.table(longest_waits_table(fetches), "Longest waits")
    widgets.download(fetches, "All fetches")
