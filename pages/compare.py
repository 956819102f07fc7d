"""Did the change help?"""

from collections.abc import Sequence

import streamlit as st

from profiling import wording
from profiling.catalog import Catalog, RunSource
from profiling.charts import comparison_charts
from profiling.charts.markdown import with_code
from profiling.dashboard import link, widgets
from profiling.dashboard.reports import report_buttons
from profiling.dashboard.sidebar import pick_run
from profiling.dashboard.view import current_catalog, load_with_progress
from profiling.diagnosis import Comparison, Diagnosis, compare, side_of
from profiling.errors import ProfileError
from profiling.model import Run
from profiling.report import comparison_document
from profiling.tuning import trials_beside


def pick_pair(catalog: Catalog) -> list[tuple[Run, Diagnosis, int | None]]:
    """A and B, each with its device, or None for the whole run. Raises ProfileError."""
    columns = dict(zip("ab", st.columns(2, gap="large"), strict=True))
    in_view = catalog.source(link.get("run") or "")
    defaults = likely_pair(catalog.sources(), in_view or catalog.sources()[0])
    sources = {}
    for side, label, default in zip("ab", ("A: before", "B: after"), defaults, strict=True):
        with columns[side]:
            sources[side] = pick_run(catalog, side, label, default)
    # Loaded only now, so that a run that cannot be read leaves both pickers in place.
    pair = []
    for side, source in sources.items():
        with columns[side]:
            run, diagnosis = load_with_progress(catalog, source)
            pair.append((run, diagnosis, pick_device(run, side)))
    return pair


def likely_pair(sources: Sequence[RunSource], in_view: RunSource) -> tuple[str, str]:
    """The run in view and the one written before it, in its own folder if that has several."""

    def written_s(source: RunSource) -> int:
        return max(file.mtime_ns for part in source.parts for file in part.files) // 10**9

    chosen = in_view.name
    near = [s for s in sources if s.name.rpartition("/")[0] == chosen.rpartition("/")[0]]
    if len(near) < 2:
        near = [s for s in sources if s.name == chosen or not trials_beside(s.path)]
    among = [source.name for source in sorted(near, key=written_s)]
    before = max(among.index(chosen) - 1, 0)
    return among[before], among[min(before + 1, len(among) - 1)]


def pick_device(run: Run, side: str) -> int | None:
    if len(run.devices) == 1:
        return None
    noun = wording.device_noun(run.devices).capitalize()
    options: list[int | str] = ["all", *(device.id for device in run.devices)]
    device = link.pick(
        f"{side}_device",
        f"Device of {side.upper()}",
        options,
        "all",
        format_func=lambda id_: "Whole run" if id_ == "all" else f"{noun} {id_}",
    )
    return device if isinstance(device, int) else None


def draw(comparison: Comparison, stem: str) -> None:
    alert, icon = {
        "faster": (st.success, "trending_up"),
        "slower": (st.error, "trending_down"),
        "no_clear_change": (st.info, "trending_flat"),
    }[comparison.verdict]
    sentence = wording.comparison_sentence(comparison)
    alert(wording.CAVEAT, title=with_code(sentence), icon=f":material/{icon}:")
    widgets.figure_row(comparison_charts.comparison_figures(comparison))

    for column, (title, findings) in zip(
        st.columns(3), comparison.finding_groups().items(), strict=True
    ):
        with column.container(border=True, height="stretch"):
            lines = [f"- {with_code(wording.finding_title(finding))}" for finding in findings]
            st.markdown(f"**{title.capitalize()}**\n\n" + ("\n".join(lines) or "None."))

    widgets.section("Where the change came from", "Waiting for a straggler counts as its cause.")
    st.markdown(comparison_charts.sources_sentence(comparison))
    widgets.chart(comparison_charts.sources_chart(comparison), "The change in step time by cause")

    distributions = comparison_charts.overlaid_distributions(comparison)
    for column, (title, figure) in zip(
        st.columns(len(distributions), gap="large"), distributions.items(), strict=True
    ):
        with column:
            widgets.section(title)
            widgets.chart(figure, f"{title} in A and B")

    widgets.section("Side by side", "Warm-up is left out. Waits and queues are the worst device's.")
    widgets.table(
        comparison_charts.comparison_table(comparison),
        "Comparison",
        comparison_charts.comparison_values(comparison),
        stem=stem,
    )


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
        comparison, stem = compare(before, after), f"{before.name} vs {after.name}"
        draw(comparison, stem)
        report_buttons(stem, lambda hosts: comparison_document(comparison, runs, hosts))
        widgets.notices([f"{run.name}: {n}" for run in dict.fromkeys(runs) for n in run.notices])
