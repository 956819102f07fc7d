"""Where does the team lose most?"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import pandas as pd
import streamlit as st

from profiling.catalog import Catalog
from profiling.catalog.review_rows import ReviewRow, review_row
from profiling.catalog.standings import Choices, Review
from profiling.charts import review_charts
from profiling.charts.markdown import plain, with_code
from profiling.charts.review_charts import FINDING, JOB_RULE, PROJECTION
from profiling.dashboard import link, widgets
from profiling.dashboard.reports import report_buttons
from profiling.dashboard.view import current_catalog
from profiling.report import review_document

REDRAW_S = 0.5
JOBS_IN_SIGHT, EARLIER_RUNS_IN_SIGHT = 20, 8
COLUMN_HELP = {
    "Cost/day": "Device-hours a day × the price of one.",
    "Device-h/day": PROJECTION,
    "Lost": "Of all the job's device time.",
    "Samples/s": "Of the whole job, after warm-up.",
    "Devices": "And how long the capture lasts.",
}


def rows_as_they_load(catalog: Catalog) -> list[ReviewRow]:
    """Small runs go first, and the answer so far is shown while large ones are read."""
    sources = sorted(catalog.sources(), key=lambda source: sum(p.size for p in source.parts))
    place, rows, drawn_at = st.empty(), [], time.monotonic()
    for source in sources:
        rows.append(review_row(catalog, source))
        if time.monotonic() - drawn_at > REDRAW_S:
            so_far = plain(review_charts.review_sentence(Review(rows)))
            text = f"Read {len(rows):,} of {len(sources):,} runs. So far: {so_far}"
            place.progress(len(rows) / len(sources), text)
            drawn_at = time.monotonic()
    place.empty()
    return rows


def pick_choices(rows: Sequence[ReviewRow]) -> Choices:
    def several(name: str) -> list[str]:
        options = sorted({getattr(row, name) for row in rows})
        return link.several(name, name.capitalize(), options, placeholder="All")

    with st.container(horizontal=True, vertical_alignment="center"):
        hint = "Search jobs, owners, commits and findings"
        search = link.text("q", "Search", placeholder=hint, label_visibility="collapsed")
        latest_only = link.switch("latest", "Only the latest run of each job")
    with st.session_state.get("page_controls", st.sidebar):
        since_help = "Gains count from this day. If it is empty, from the start of the period."
        choices = Choices(
            search=search,
            latest_only=latest_only,
            first_day=pick_day("from", "From", min(row.day for row in rows)),
            last_day=pick_day("to", "To", date.today()),
            last_review=pick_day("since", "Last review", None, help=since_help),
            jobs=several("job"),
            verdicts=several("verdict"),
            frameworks=several("framework"),
            price_per_device_hour=pick_price(),
        )
        return replace(choices, currency=link.text("currency", "Currency", placeholder="$") or "$")


def pick_day(name: str, label: str, default: date | None, **arguments: Any) -> date | None:
    """None while it is left as it was."""
    day = None
    if (text := link.get(name)) is not None:
        try:
            day = date.fromisoformat(text)
        except ValueError:
            link.warn(f"The link's “{label}” is {text}, which is no date, so it is not used.", name)

    def field(label: str, **others: Any) -> None:
        ends = (date(2000, 1, 1), date.today(), day or date.today())
        st.date_input(label, None, min(ends), max(ends), format="YYYY-MM-DD", **others)

    link.bound(name, field, label, day or default, **arguments)
    return day


def pick_price() -> float | None:
    text = link.get("price")
    try:
        price = float(text or 0)
    except ValueError:
        price = math.nan
    if not 0 <= price < 1e9:
        link.warn(f"The link's price is {text}, which is no price, so it is not used.", "price")
        price = 0

    def field(label: str, **others: Any) -> None:
        st.number_input(label, 0.0, 1e9, None, 0.5, "%g", **others)

    explanation = "Ranks the jobs by money. A job's price_per_device_hour in run.json comes first."
    return link.bound("price", field, "Price per device-hour", price or None, help=explanation)


def runs_table(review: Review, rows: Sequence[ReviewRow], name: str, sort: str, most: int) -> None:
    values, texts = review_charts.review_table(review, rows)
    widgets.table(
        values,
        name,
        review_charts.review_values(review, in_order(review, rows, sort)),
        texts=texts.drop(columns=FINDING),
        remarks=FINDING,
        ids=[row.run for row in rows],
        on_click=lambda run: link.open_page("overview", run=run),
        most=most,
        sort=sort,
        help=COLUMN_HELP,
        stem=review_charts.file_stem(review),
    )


def in_order(review: Review, rows: Sequence[ReviewRow], sort: str) -> list[ReviewRow]:
    values: pd.DataFrame = review_charts.review_table(review, rows)[0]
    return [rows[position] for position in widgets.sorted_rows(values, sort).index]


def draw_lead(review: Review) -> None:
    st.caption(plain(review_charts.choices_text(review)))
    widgets.answer(review_charts.review_sentence(review))
    for top in review.losing[:1]:
        st.markdown(f"{with_code(top.finding)} **Next:** {with_code(top.next_action or '')}")
    if gains := review_charts.gains_sentence(review):
        gained = any(change.saved_hours_per_day > 0 for change in review.changes)
        st.markdown(f"{':green[:material/trending_up:] ' * gained}{plain(gains)}")
    if faults := review_charts.notes_faults(review):
        lines = "\n".join(f"- {plain(fault)}" for fault in faults)
        st.warning(lines, title="A run.json was not used", icon=":material/warning:")


def draw_trend(review: Review) -> str | None:
    if not (jobs := review.jobs_with_history):
        return None
    widgets.section("Trend", "All of the job's runs up to the last day, whatever the filters.")
    job = link.pick(
        "trend", "Job to follow", jobs, jobs[0], label_visibility="collapsed", width=400
    )
    widgets.chart(review_charts.trend_chart(review.history(job)), "A job's step time by date")
    return job


def draw(review: Review) -> None:
    if review.latest:
        runs_table(review, review.latest, "Review", "sort", JOBS_IN_SIGHT)
        st.caption(f"Click a row to open its run. {JOB_RULE} {PROJECTION}")
    if (totals := review_charts.totals_chart(review)) is not None:
        widgets.section("Totals by cause")
        widgets.chart(totals, "Projected device-hours lost a day, by cause")
    if review.changes:
        widgets.section("Since the last review", "The change in lost share, at today's job size.")
        values, texts = review_charts.gains_table(review)
        widgets.table(
            values,
            "Gains",
            texts=texts,
            ids=[(change.before.run, change.after.run) for change in review.changes],
            on_click=lambda pair: link.open_page("compare", a=pair[0], b=pair[1]),
            stem=review_charts.file_stem(review),
        )
    trend = draw_trend(review)
    if review.earlier:
        widgets.section("Earlier runs", review_charts.EARLIER_RUNS)
        runs_table(review, review.earlier, "Earlier runs", "sort_earlier", EARLIER_RUNS_IN_SIGHT)

    # Read now: a download is made in another thread, which cannot see the URL.
    rows = in_order(review, review.latest, "sort")
    rows += in_order(review, review.earlier, "sort_earlier")
    sort = link.get("sort")
    report_buttons(
        f"review {review_charts.file_stem(review)}",
        lambda hosts: review_document(review, hosts, order=rows, sorted_by=sort, trend=trend),
    )


everything = Review(rows_as_they_load(current_catalog())).all_rows
lead = st.container()
chosen = Review(everything, pick_choices(everything))
with lead:
    draw_lead(chosen)
if chosen.rows:
    draw(chosen)
