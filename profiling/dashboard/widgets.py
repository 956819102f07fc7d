"""The elements that pages are made of."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import pandas as pd
import plotly.graph_objects as go
import streamlit as st
from pandas.api.types import is_float_dtype

from ..charts.drawing import MOST_POINTS
from ..charts.export import as_csv, cell_text
from ..charts.key_figures import Figure
from ..charts.markdown import plain, with_code
from ..quantities import UNKNOWN
from . import link

_PLOTLY = {"displayModeBar": False}
_MOST_STYLED_CELLS = 3000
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

    def choose_range(selection: dict[str, Any]) -> None:
        for box in selection["box"][:1]:
            first, last = math.ceil(min(box["x"])), math.floor(max(box["x"]))
            if first <= last:
                link.choose_range(first, last)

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


def clicked_row(key: str) -> int | None:
    """In the table with this key, whose selection mode is "single-cell"."""
    return next((row for row, _ in st.session_state[key]["selection"]["cells"]), None)


def reduction_note(count: int) -> None:
    if count > MOST_POINTS:
        st.caption(
            f"{count:,} points are drawn as the lowest and highest of each stretch, so no spike "
            "is lost. Drag across the chart to see a range in full."
        )


def table(
    rows: pd.DataFrame, name: str, values: pd.DataFrame | None = None, **arguments: Any
) -> None:
    """With a CSV download of the unrounded rows, or of `values` where the rows are text."""
    decimals: list[Any] = [name for name in rows.columns if is_float_dtype(rows[name])]
    shown: Any = rows
    if rows.size <= _MOST_STYLED_CELLS:
        shown = rows.style.format(cell_text, subset=decimals, na_rep=UNKNOWN)
    else:
        rounded = {column: st.column_config.NumberColumn(format="%.2f") for column in decimals}
        arguments["column_config"] = rounded | arguments.get("column_config", {})
    st.dataframe(shown, hide_index=True, placeholder=UNKNOWN, alt=name, **arguments)
    download(rows if values is None else values, name)


def download(rows: pd.DataFrame, name: str) -> None:
    st.download_button(
        f"{name} as CSV",
        lambda: as_csv(rows),
        file_name=f"{name.lower().replace(' ', '_')}.csv",
        mime="text/csv",
        icon=":material/download:",
        type="tertiary",
        on_click="ignore",
    )
