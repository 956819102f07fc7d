"""What surrounds every page: navigation, the sidebar, loading and errors."""

import logging
from pathlib import Path

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from ..catalog import Catalog
from ..charts.markdown import plain
from ..errors import ProfileError
from ..readers.discovery import LOOKED_FOR
from ..wording import device_names
from . import link, sidebar, sources, widgets
from .settings import Settings
from .view import load_with_progress

# File, title, icon and the question that the page answers.
_RUN_PAGES = (
    ("overview", "Overview", "dashboard", "Is this run waiting, and why?"),
    ("get_next", "Get-next", "hourglass_top", "How long does each step wait?"),
    ("device_queue", "Device queue", "stacks", "Does the pipeline keep up?"),
    ("iterations", "Iterations", "bar_chart", "Which steps were slow, and why?"),
    ("operators", "Operators", "account_tree", "Which operator starves it?"),
    ("cluster", "Cluster", "grid_on", "Who holds the others up?"),
)
_TEAM_PAGES = (
    ("compare", "Compare", "compare_arrows", "Did the change help?"),
    ("review", "Review", "leaderboard", "Where does the team lose most?"),
)

# Drawn here: Streamlit would fetch a named page icon from a font service.
_SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} 32" width="{0}">{1}</svg>'
_BARS = (
    '<path d="M3 17h7v12H3zM12 17h7v12h-7zM21 17h7v12h-7z" fill="#2B8CCB"/>'
    '<path d="M12 3h7v13h-7z" fill="#E69F00"/>'
)
_NAME = '<text x="36" y="26" style="font: 700 20px sans-serif" fill="#2B8CCB">Stallscope</text>'
_ICON, _LOGO = _SVG.format(32, _BARS), _SVG.format(165, _BARS + _NAME)
# The theme has no setting for them, and on a laptop the Review's table needs the room.
_NARROW_MARGINS = "<style>.stMainBlockContainer { padding-inline: min(2.5rem, 4vw) }</style>"


def run_dashboard(pages_folder: Path, settings: Settings) -> None:
    st.set_page_config(page_icon=_ICON, layout="wide", initial_sidebar_state=320)
    st.logo(_LOGO, size="large")
    st.html(_NARROW_MARGINS)
    pages = [
        st.Page(
            pages_folder / f"{file}.py",
            title=title,
            icon=f":material/{icon}:",
            url_path=file,
            default=file == "overview",
            help=question,
        )
        for file, title, icon, question in (*_RUN_PAGES, *_TEAM_PAGES)
    ]
    st.session_state["overview_page"] = pages[0]
    page = st.navigation(pages, expanded=True)
    st.set_page_config(page_title=f"{page.title} · Stallscope")
    link.adopt_url()
    try:
        _draw(page, settings, about_one_run=pages.index(page) < len(_RUN_PAGES))
    except ProfileError as error:
        st.error(plain(str(error)), title="This cannot be read", icon=":material/error:")
    link.write_url()


def show_failure(error: Exception) -> bool:
    """For st.App: a fault of ours reaches the page as a sentence, and the log as a traceback."""
    logging.getLogger("stallscope").error("A page failed", exc_info=error)
    st.error(
        f"Stallscope failed on this view ({type(error).__name__}). The server's log has the "
        "details. Other pages and runs are not affected.",
        icon=":material/error:",
    )
    return True


def _draw(page: StreamlitPage, settings: Settings, about_one_run: bool) -> None:
    run_picker, view_pickers, switches = (st.sidebar.container() for _ in range(3))
    st.title(page.title, anchor=False)
    with st.sidebar:
        catalog = st.session_state["catalog"] = sources.viewer_catalog(settings)
    if not catalog.sources():
        _no_runs(catalog)
        return
    context = ":violet-badge[Synthetic demo data] " * sources.is_demo(catalog, settings)
    if not about_one_run:
        _caption(context)
        page.run()
        widgets.notices(catalog.notices)
        return

    with run_picker:
        source = sidebar.pick_run(catalog)
    with switches:
        source, following = sidebar.follow_switch(catalog, source)
    run, diagnosis = load_with_progress(catalog, source, following)
    with view_pickers:
        view = st.session_state["view"] = sidebar.pick_view(catalog, source, run, diagnosis)
    link.write_url()

    words = [run.name, " + ".join(source.formats), device_names([view.device])]
    with st.container(horizontal=True, vertical_alignment="center"):
        _caption(context + plain(" · ".join(words)))
        if view.step_range is not None:
            label = "Steps {:,}–{:,} · Reset".format(*view.step_range)
            st.button(label, icon=":material/close:", on_click=link.choose, args=("steps", None))
    page.run()
    widgets.notices([*run.notices, *catalog.notices])


def _caption(text: str) -> None:
    if text:
        st.caption(text)


def _no_runs(catalog: Catalog) -> None:
    st.info(
        f"Looked for {plain(LOOKED_FOR)}. Runs show up here as soon as they are written.",
        title="No profile was found",
    )
    widgets.notices(catalog.notices)
    _wait_for_runs(catalog)


@st.fragment(run_every=sidebar.FOLLOW_INTERVAL_S)
def _wait_for_runs(catalog: Catalog) -> None:
    if catalog.sources():
        st.rerun()
