"""Loading and filtering the Review's rows."""

import time
from datetime import date
from typing import Any

import streamlit as st

from ..catalog import Catalog
from ..catalog.review_rows import ReviewRow, latest_of_each_job, ranked, review_row
from ..charts.review_charts import review_table
from ..quantities import UNKNOWN

_REDRAW_S = 0.5


def rows_as_they_load(catalog: Catalog) -> list[ReviewRow]:
    """Ranked. Small runs go first, and the rows so far are shown while large ones are read."""
    sources = sorted(catalog.sources(), key=lambda source: sum(p.size for p in source.parts))
    place, rows, drawn_at = st.empty(), [], time.monotonic()
    for source in sources:
        rows.append(review_row(catalog, source))
        if time.monotonic() - drawn_at > _REDRAW_S:
            with place.container():
                st.progress(len(rows) / len(sources), f"Read {len(rows)} of {len(sources)} runs")
                st.dataframe(
                    review_table(ranked(rows)).round(1), hide_index=True, placeholder=UNKNOWN
                )
            drawn_at = time.monotonic()
    place.empty()
    return ranked(rows)


def filtered(rows: list[ReviewRow]) -> list[ReviewRow]:
    """The filters hold while the viewer looks at a run and comes back."""
    search, *pickers, dates = st.columns([3, 2, 2, 2, 3.2])
    text = search.text_input("Search", placeholder="Run, owner, commit, finding", **_held("search"))
    latest = st.toggle(
        "Only the latest run of each job",
        help="Leaves out faults that were mended since, and counts each job once.",
        **_held("latest"),
    )
    kept = [
        row
        for row in (latest_of_each_job(rows) if latest else rows)
        if all(word in _text_of(row) for word in text.lower().split())
    ]
    for column, name in zip(pickers, ("verdict", "framework", "job"), strict=True):
        options = sorted({getattr(row, name) for row in rows})
        wanted = column.multiselect(name.capitalize(), options, placeholder="All", **_held(name))
        if wanted:
            kept = [row for row in kept if getattr(row, name) in wanted]
    days = [_day(row) for row in rows]
    first, last = min(days), max(*days, date.today())
    span = dates.date_input("Dates", [], first, last, format="YYYY-MM-DD", **_held("dates"))
    if span:
        kept = [row for row in kept if span[0] <= _day(row) <= (*span, date.max)[1]]
    return kept


def _held(name: str) -> dict[str, Any]:
    return {"key": f"review_{name}", "persist_state": "session"}


def _day(row: ReviewRow) -> date:
    return date.fromisoformat(row.date[:10])


def _text_of(row: ReviewRow) -> str:
    fields = (row.run, row.job, row.owner, row.commit, row.framework, row.verdict, row.finding)
    return " ".join(filter(None, fields)).lower()
