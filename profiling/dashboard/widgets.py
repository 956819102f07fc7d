"""The elements that pages are made of."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from ..charts.export import as_csv, cell_text
from ..charts.key_figures import Figure
from ..charts.markdown import plain, with_code
from ..charts.reduction import MOST_POINTS
from ..wording import UNKNOWN
from . import link

_PLOTLY = {"displayModeBar": False}
_MOST_STYLED_CELLS = 3000


def answer(sentence: str) -> None:
    st.markdown(f"#### {plain(sentence)}", anchors=False)


def missing(what: str, how_to_record: str) -> None:
    st.info(with_code(how_to_record), title=plain(what), icon=":material/info:")


def section(title: str, explanation: str | None = None) -> None:
    st.subheader(title, help=explanation, anchor=False)


def figure_row(figures: Sequence[Figure]) -> None:
    with st.container(horizontal=True):
        for figure in figures:
            st.metric(figure.label, figure.value, help=plain(figure.help), border=True)


def chart(figure: go.Figure, description: str) -> None:
    st.plotly_chart(figure, config=_PLOTLY, alt=description, key=description)


def step_chart(
    figure: go.Figure, description: str, on_click: Callable[[dict[str, Any]], None] | None = None
) -> None:
    """Dragging across it selects a range of steps. A click calls `on_click` with the point."""
    # A new key after each use drops the old selection, which would grey the rest out.
    key = f"{description} {st.session_state.get('selections', 0)}"

    def selected() -> None:
        selection = st.session_state[key]["selection"]
        st.session_state["selections"] = st.session_state.get("selections", 0) + 1
        if selection["box"] and figure.layout.dragmode == "select":
            low, high = sorted(selection["box"][0]["x"])
            link.choose_range(math.ceil(low), math.floor(high))
        elif selection["points"] and on_click is not None:
            on_click(selection["points"][0])

    modes: Any = ("box",) if on_click is None else ("box", "points")
    st.plotly_chart(
        figure, config=_PLOTLY, alt=description, key=key, on_select=selected, selection_mode=modes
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


def table(rows: pd.DataFrame, name: str, **arguments: Any) -> None:
    """With a CSV download of the unrounded values."""
    decimals = list(rows.select_dtypes("floating"))
    shown: Any = rows
    if rows.size <= _MOST_STYLED_CELLS:
        shown = rows.style.format(cell_text, subset=decimals, na_rep=UNKNOWN)
    else:
        rounded = {column: st.column_config.NumberColumn(format="%.2f") for column in decimals}
        arguments["column_config"] = rounded | arguments.get("column_config", {})
    st.dataframe(shown, hide_index=True, placeholder=UNKNOWN, alt=name, **arguments)
    download(rows, name)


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
