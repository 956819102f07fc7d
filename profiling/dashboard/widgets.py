"""The elements that pages are made of."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd
import plotly.graph_objects as go
import streamlit as st
from pandas.api.types import is_numeric_dtype

from ..charts.drawing import MOST_POINTS
from ..charts.export import as_csv, cell_text
from ..charts.key_figures import Figure
from ..charts.markdown import plain, with_code
from ..quantities import UNKNOWN
from . import link

T = TypeVar("T")

_PLOTLY = {"displayModeBar": False}
_LONG_WORD = 24  # characters: such a word may break anywhere, so that its table fits the page
_MORE_ROWS = 100
_MOST_NOTICES = 200


def answer(sentence: str) -> None:
    st.markdown(f"#### {plain(sentence)}", anchors=False)


def missing(what: str, how_to_record: str) -> None:
    st.info(with_code(how_to_record), title=plain(what), icon=":material/info:")


def section(title: str, explanation: str | None = None) -> None:
    st.subheader(title, help=explanation, anchor=False)


def notices(texts: Sequence[str]) -> None:
    if texts:
        title = f"Notices about the input ({len(texts):,})"
        with st.expander(title, icon=":material/info:", expanded=len(texts) <= 3):
            st.markdown("\n".join(f"- {plain(text)}" for text in texts[:_MOST_NOTICES]))


def figure_row(figures: Sequence[Figure]) -> None:
    with st.container(horizontal=True):
        for figure in figures:
            st.metric(figure.label, figure.value, help=plain(figure.help), border=True)


def chart(figure: go.Figure, description: str) -> None:
    st.plotly_chart(figure, config=_PLOTLY, alt=description, key=description)


def range_chart(figure: go.Figure, description: str) -> None:
    """Dragging across it selects a range of steps."""
    steps = st.session_state["view"].model_steps
    within = steps and (int(steps.numbers.min()), int(steps.numbers.max()))

    def choose_range(selection: dict[str, Any]) -> None:
        for box in selection["box"][:1]:
            first, last = math.ceil(min(box["x"])), math.floor(max(box["x"]))
            if within is not None:
                first, last = max(first, within[0]), min(last, within[1])
            if first <= last:
                link.choose(steps=f"{first}-{last}")

    figure.update_layout(dragmode="select", selectdirection="h")
    _selectable(figure, description, "box", choose_range)


def click_chart(
    figure: go.Figure, description: str, on_click: Callable[[dict[str, Any]], None]
) -> None:
    """A chart takes clicks or ranges: Streamlit reports no clicks where a drag selects."""

    def click(selection: dict[str, Any]) -> None:
        for point in selection["points"][:1]:
            on_click(point)

    figure.update_layout(dragmode="pan").update_xaxes(fixedrange=True).update_yaxes(fixedrange=True)
    _selectable(figure, description, "points", click)


def _selectable(
    figure: go.Figure,
    description: str,
    mode: Literal["box", "points"],
    on_select: Callable[[dict[str, Any]], None],
) -> None:
    # A new key after each use drops the old selection, which would grey the rest out.
    uses = f"uses of {description}"
    key = f"{description} {mode} {st.session_state.get(uses, 0)}"

    def selected() -> None:
        st.session_state[uses] = st.session_state.get(uses, 0) + 1
        on_select(st.session_state[key]["selection"])

    st.plotly_chart(
        figure, config=_PLOTLY, alt=description, key=key, on_select=selected, selection_mode=mode
    )


def clicked(point: dict[str, Any]) -> list[int]:
    """A point's customdata, which arrives as a list or as a mapping by position."""
    data = point.get("customdata") or [point["x"]]
    return [int(value) for value in (data.values() if isinstance(data, dict) else data)]


def reduction_note(count: int) -> None:
    if count > MOST_POINTS:
        st.caption(
            f"{count:,} points are drawn as the lowest and highest of each stretch, so no spike "
            "is lost. Drag across the chart to see a range in full."
        )


def table(
    rows: pd.DataFrame,
    name: str,
    values: pd.DataFrame | None = None,
    *,
    ids: Sequence[T] | None = None,
    on_click: Callable[[T], object] | None = None,
    marked: T | None = None,
    most: int = 20,
    sort: str | None = None,
    help: dict[str, str] | None = None,
    code: Sequence[str] = (),
    remarks: str | None = None,
    texts: pd.DataFrame | None = None,
    stem: str | None = None,
) -> None:
    """With a CSV download of the unrounded rows, or of `values` where the rows are text.

    A click gives the id of the row that was on screen, whatever has arrived since. `sort` is the
    name under which the URL holds the order. The column `remarks` is a line under each row, and
    what follows a newline in a cell is a second, smaller line. The columns of `texts` are shown in
    place of those of `rows`, which still give the order.
    """
    key, sort = f"table {name}", sort or f"sort_{_slug(name).replace('-', '_')}"
    rows = rows.reset_index(drop=True)
    by, descending = _order(rows, sort)
    count = most + st.session_state.get(f"more of {key}", 0)
    shown = sorted_rows(rows, sort).iloc[:count]
    cells = {column: _cells(shown[column]) for column in shown.columns if column != remarks}
    if texts is not None:
        cells |= {column: _cells(texts[column].iloc[shown.index]) for column in texts.columns}
    notes = [""] * len(shown) if remarks is None else shown[remarks].fillna("").tolist()
    known = st.session_state.setdefault(f"ids of {key}", {})
    own_ids = [None if ids is None else ids[row] for row in shown.index]
    known.update({repr(id_): id_ for id_ in own_ids})

    def kind(column: str) -> str:
        if column in code or is_numeric_dtype(rows[column]):
            return "code" if column in code else "number"
        words = (word for text in cells[column] for word in text.split())
        return "long" if any(len(word) > _LONG_WORD for word in words) else ""

    def click() -> None:
        if on_click is not None and (sent := st.session_state[key]["click"]) in known:
            on_click(known[sent])

    def reorder() -> None:
        column = st.session_state[key]["sort"]
        down = not descending if column == by else column in rows and kind(column) == "number"
        link.choose(**{sort: "-" * down + column})

    def show_more() -> None:
        st.session_state[f"more of {key}"] = count - most + _MORE_ROWS

    direction = "descending" if descending else "ascending"
    left = len(rows) - len(shown)
    data = {
        "name": name,
        "columns": [
            {
                "name": column,
                "kind": kind(column),
                "help": (help or {}).get(column, ""),
                "sorted": direction if column == by else None,
            }
            for column in cells
        ],
        "rows": [
            {
                "id": None if on_click is None else repr(id_),
                "cells": row,
                "remark": note,
                "marked": bool(marked is not None and id_ == marked),
            }
            for id_, note, *row in zip(own_ids, notes, *cells.values(), strict=True)
        ],
        "more": left and f"Show {min(left, _MORE_ROWS)} more of {len(rows):,} rows",
    }
    component = st.components.v2.component(
        "table", js=web_file("table.js"), css=web_file("table.css")
    )
    with st.container(gap=None):
        component(
            key=key,
            data=data,
            on_click_change=click,
            on_sort_change=reorder,
            on_more_change=show_more,
        )
        download(sorted_rows(rows, sort) if values is None else values, name, stem)


def sorted_rows(rows: pd.DataFrame, sort: str) -> pd.DataFrame:
    """In the order that the URL holds under this name: a column, with "-" for descending."""
    by, descending = _order(rows, sort)
    return rows if by is None else rows.sort_values(by, ascending=not descending, kind="stable")


def download(rows: pd.DataFrame, name: str, stem: str | None = None) -> None:
    st.download_button(
        f"{name} as CSV",
        lambda: as_csv(rows),
        file_name=file_name(name, "csv", stem),
        mime="text/csv",
        icon=":material/download:",
        type="tertiary",
        on_click="ignore",
    )


def file_name(name: str, ending: str, stem: str | None = None) -> str:
    """On a page about one run, it starts with the selection."""
    if stem is None and (view := st.session_state.get("view")) is not None:
        stem = view.file_stem
    # The end of a long name tells runs apart, and file systems stop at 255 bytes.
    start = _slug(stem or "").encode()[-180:].decode(errors="ignore")
    return "_".join(filter(None, (start, _slug(name.lower())))) + f".{ending}"


def tick_every(interval_s: float) -> None:
    """Reruns the fragment that it is in."""
    component = st.components.v2.component("tick", js=web_file("tick.js"))
    component(key="tick", data={"interval_ms": 1000 * interval_s}, on_tick_change=lambda: None)


@cache
def web_file(name: str) -> str:
    return (Path(__file__).parent / "web" / name).read_text(encoding="utf-8")


def _order(rows: pd.DataFrame, sort: str) -> tuple[str | None, bool]:
    wanted = link.get(sort) or ""
    column = wanted.removeprefix("-")
    return column if column in rows else None, wanted != column


def _cells(values: "pd.Series[Any]") -> list[str]:
    if str(values.name).startswith("Start") and is_numeric_dtype(values):
        # A position in time keeps the digits that tell rows apart.
        for decimals in range(7):
            texts = [UNKNOWN if pd.isna(v) else f"{v:,.{decimals}f}" for v in values.tolist()]
            if len(set(texts)) >= values.nunique(dropna=False):
                return texts
    return [cell_text(value) for value in values.tolist()]


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-.")
