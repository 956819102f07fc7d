"""Did the change help?"""

import streamlit as st

from profiling.charts.comparison import overlaid_distributions, sources_chart
from profiling.charts.key_figures import finding_title
from profiling.charts.markdown import plain
from profiling.charts.tables import comparison_table
from profiling.dashboard import link, widgets
from profiling.dashboard.reports import report_buttons
from profiling.dashboard.view import current_catalog, load_with_progress
from profiling.diagnosis.comparison import CAVEAT, compare
from profiling.diagnosis.names import device_noun
from profiling.diagnosis.sides import Side, side_of
from profiling.model import Run
from profiling.report import comparison_document

catalog = current_catalog()
sources = {source.name: source for source in catalog.sources()}
names = list(sources)
first = names.index(link.get("run") or "") if link.get("run") in names else 0
columns = st.columns(2, gap="large")
chosen = []
for column, key, label, default in zip(
    columns, "ab", ("A: before", "B: after"), (first, (first + 1) % len(names)), strict=True
):
    with column:
        chosen.append(sources[link.pick(key, label, names, names[default])])

sides: list[Side] = []
runs: list[Run] = []
for column, key, source in zip(columns, "ab", chosen, strict=True):
    run, diagnosis = load_with_progress(catalog, source)
    with column:
        options: list[int | str] = ["all", *(device.id for device in run.devices)]
        noun = device_noun(run.devices).capitalize()
        labels = {id_: "Whole run" if id_ == "all" else f"{noun} {id_}" for id_ in options}
        device = link.pick(
            f"{key}_device", f"Device of {key.upper()}", options, "all", format_func=labels.get
        )
    sides.append(side_of(run, diagnosis, device if isinstance(device, int) else None))
    runs.append(run)

comparison = compare(*sides)
alert, icon = {
    "faster": (st.success, "trending_up"),
    "slower": (st.error, "trending_down"),
    "no_clear_change": (st.info, "trending_flat"),
}[comparison.verdict]
alert(CAVEAT, title=plain(comparison.sentence), icon=f":material/{icon}:")

widgets.section("Side by side", "Warm-up is left out. Waits and queues are the worst device's.")
widgets.table(comparison_table(comparison), "Comparison")

widgets.section("Where the change came from", "Waiting for a straggler counts as its cause.")
widgets.chart(sources_chart(comparison), "The change in step time by cause")

distributions = overlaid_distributions(comparison)
for column, (title, figure) in zip(
    st.columns(len(distributions), gap="large"), distributions.items(), strict=True
):
    with column:
        widgets.section(title)
        widgets.chart(figure, f"{title} in A and B")

widgets.section("Findings")
for column, (title, findings) in zip(
    st.columns(3), comparison.finding_groups().items(), strict=True
):
    with column.container(border=True, height="stretch"):
        lines = [f"- {plain(finding_title(finding))}" for finding in findings]
        st.markdown(f"**{title.capitalize()}**\n\n" + ("\n".join(lines) or "None."))

report_buttons("comparison", lambda show_hosts: comparison_document(comparison, runs, show_hosts))
