"""Did the change help?"""

import streamlit as st

from profiling import wording
from profiling.charts.comparison_charts import (
    comparison_table,
    comparison_values,
    overlaid_distributions,
    sources_chart,
    sources_sentence,
)
from profiling.charts.markdown import plain
from profiling.dashboard import widgets
from profiling.dashboard.pair import pick_pair
from profiling.dashboard.reports import report_buttons
from profiling.dashboard.view import current_catalog
from profiling.diagnosis import Comparison, compare, side_of
from profiling.errors import ProfileError
from profiling.report import comparison_document
from profiling.wording import CAVEAT, finding_title


def draw(comparison: Comparison) -> None:
    alert, icon = {
        "faster": (st.success, "trending_up"),
        "slower": (st.error, "trending_down"),
        "no_clear_change": (st.info, "trending_flat"),
    }[comparison.verdict]
    alert(CAVEAT, title=plain(wording.comparison_sentence(comparison)), icon=f":material/{icon}:")

    widgets.section("Side by side", "Warm-up is left out. Waits and queues are the worst device's.")
    widgets.table(comparison_table(comparison), "Comparison", comparison_values(comparison))

    widgets.section("Findings")
    for column, (title, findings) in zip(
        st.columns(3), comparison.finding_groups().items(), strict=True
    ):
        with column.container(border=True, height="stretch"):
            lines = [f"- {plain(finding_title(finding))}" for finding in findings]
            st.markdown(f"**{title.capitalize()}**\n\n" + ("\n".join(lines) or "None."))

    widgets.section("Where the change came from", "Waiting for a straggler counts as its cause.")
    st.markdown(sources_sentence(comparison))
    widgets.chart(sources_chart(comparison), "The change in step time by cause")

    distributions = overlaid_distributions(comparison)
    for column, (title, figure) in zip(
        st.columns(len(distributions), gap="large"), distributions.items(), strict=True
    ):
        with column:
            widgets.section(title)
            widgets.chart(figure, f"{title} in A and B")


pair = pick_pair(current_catalog())
runs = [run for run, _, _ in pair]

try:
    before, after = (side_of(*side) for side in pair)
except ProfileError as error:
    widgets.missing("These cannot be compared", f"{error} Pick another run or device.")
else:
    if before.name == after.name:
        widgets.missing(
            "A and B are the same",
            "Pick two runs, or two devices of one run. To see several runs here, serve the "
            "folder that holds them.",
        )
    else:
        comparison = compare(before, after)
        draw(comparison)
        report_buttons("comparison", lambda hosts: comparison_document(comparison, runs, hosts))
        widgets.notices([f"{run.name}: {n}" for run in dict.fromkeys(runs) for n in run.notices])
