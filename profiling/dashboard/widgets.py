"""The elements that pages are made of."""

import math
import re
import time
from collections.abc import Callable, Sequence
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from ..charts.bars import Bar
from ..charts.clock import add_time_axis
from ..charts.drawing import MOST_POINTS, Share
from ..charts.export import as_csv
from ..charts.key_figures import Figure
from ..charts.markdown import plain, with_code
from . import link
from .table_data import Order, TableView

T = TypeVar("T")

_PLOTLY = {"displayModeBar": False}
_MORE_ROWS = 100
_MOST_NOTICES = 200
_VISIBLE_SHARE = 0.0005


def answer(sentence: str) -> None:
    st.markdown(f"#### {with_code(sentence)}", anchors=False)


def missing(what: str, how_to_record: str) -> None:
    st.info(with_code(how_to_record), title=plain(what), icon=":material/info:")


def section(title: str, explanation: str | None = None, note: str | None = None) -> None:
    """`explanation` is a tooltip, and `note` stands beside the title."""
    if note is None:
        st.subheader(title, help=explanation, anchor=False)
    else:
        st.html(f'<div class="section"><h3>{escape(title)}</h3><small>{escape(note)}</small></div>')


def notices(texts: Sequence[str]) -> None:
    if texts:
        title = f"Notices about the input ({len(texts):,})"
        with st.expander(title, icon=":material/info:", expanded=len(texts) <= 3):
            st.markdown("\n".join(f"- {plain(text)}" for text in texts[:_MOST_NOTICES]))


def figure_row(figures: Sequence[Figure]) -> None:
    with st.container(horizontal=True):
        for figure in figures:
            st.metric(figure.label, figure.value, help=plain(figure.help), border=True)


def share_bar(parts: Sequence[Share]) -> str:
    """HTML for one bar of shares with its legend. A chart would take ten times as long to draw."""
    parts = [part for part in parts if part.share >= _VISIBLE_SHARE]
    bar = "".join(f'<i style="flex: {p.share:.4f}; background: {p.color}"></i>' for p in parts)
    legend = " ".join(
        f'<span><i style="background: {p.color}"></i>{escape(p.label)}</span>' for p in parts
    )
    return f'<div class="shares"><div>{bar}</div>{legend}</div>'


def titled_bar(bar: Bar) -> str:
    return f"<p><b>{escape(bar.title)}</b> {escape(bar.total)}</p>{share_bar(bar.shares)}"


def scroll_here() -> None:
    """After a click that called `then_scroll`, brings the container that this is in into view."""
    if st.session_state.pop("scrolls", False):
        name = f"scroll-{time.monotonic_ns()}"  # a script runs only when it is new
        st.html(
            f'<span id="{name}"></span><script>setTimeout(() => document.getElementById("{name}")'
            '?.closest(".stVerticalBlock").scrollIntoView({block: "nearest"}), 100)</script>',
            unsafe_allow_javascript=True,
        )


def then_scroll() -> None:
    st.session_state["scrolls"] = True


def chart(figure: go.Figure, description: str) -> None:
    st.plotly_chart(_timed(figure), config=_PLOTLY, alt=description, key=description)


def _timed(figure: go.Figure) -> go.Figure:
    view = st.session_state.get("view")
    return figure if view is None else add_time_axis(figure, view.clock)


def range_chart(figure: go.Figure, description: str) -> None:
    """Dragging across it selects a range of steps."""
    view = st.session_state["view"]
    steps, outline = view.model_steps, view.run.outline
    within = steps and (int(steps.numbers.min()), int(steps.numbers.max()))
    within = within if outline is None else (1, outline.last_step)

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

    figure.layout.update(dragmode="pan", xaxis_fixedrange=True, yaxis_fixedrange=True)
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
        _timed(figure),
        config=_PLOTLY,
        alt=description,
        key=key,
        on_select=selected,
        selection_mode=mode,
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
    bars: dict[str, str] | None = None,
    stem: str | None = None,
) -> None:
    """With a CSV download of the unrounded rows, or of `values` where the rows are text.

    A click gives the id of the row that was on screen, whatever has arrived since. `sort` is the
    name under which the URL holds the order. The column `remarks` is a line under each row, and
    what follows a newline in a cell is a second, smaller line. The columns of `texts` are shown in
    place of those of `rows`, which still give the order. `bars` gives a colour to columns of
    percentages, which are then also drawn as one bar per row.
    """
    key = f"table {name}"
    sort_choice = sort or "sort_" + _slug(name.lower()).replace("-", "_")
    rows = rows.reset_index(drop=True)
    order = Order.from_link(link.get(sort_choice), rows)
    ordered = order.apply(rows)
    extra_rows = st.session_state.get(f"more of {key}", 0)
    shown = ordered.head(most + extra_rows)

    shown_ids = [None if ids is None else ids[row] for row in shown.index]
    ids_ever_sent = st.session_state.setdefault(f"ids of {key}", {})
    ids_ever_sent.update({repr(id_): id_ for id_ in shown_ids})

    def click() -> None:
        sent = st.session_state[key]["click"]
        if on_click is not None and sent in ids_ever_sent:
            on_click(ids_ever_sent[sent])

    def reorder() -> None:
        column = st.session_state[key]["sort"]
        link.choose(**{sort_choice: order.link_after_click(column, rows)})

    def show_more() -> None:
        st.session_state[f"more of {key}"] = extra_rows + _MORE_ROWS

    view = TableView(
        shown=shown,
        order=order,
        texts=texts,
        remarks=remarks,
        code=code,
        help=help or {},
        bars=bars or {},
    )
    data = view.data(
        ids=[None if on_click is None else repr(id_) for id_ in shown_ids],
        marked=[marked is not None and bool(id_ == marked) for id_ in shown_ids],
    )
    data["name"] = name
    if hidden := len(rows) - len(shown):
        data["more"] = f"Show {min(hidden, _MORE_ROWS)} more of {len(rows):,} rows"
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
        download(ordered if values is None else values, name, stem)


def lines_table(rows: pd.DataFrame, name: str, stem: str) -> None:
    """Whole paths are left to the CSV."""
    code = ("Line", "Function", "Calls", "Source")
    table(rows.drop(columns="File"), name, rows, most=10, code=code, stem=stem)


def sorted_rows(rows: pd.DataFrame, sort: str) -> pd.DataFrame:
    """In the order that the URL holds under this name: a column, with "-" for descending."""
    return Order.from_link(link.get(sort), rows).apply(rows)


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


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-.")
