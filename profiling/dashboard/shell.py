"""What surrounds every page: navigation, the sidebar, loading and errors."""

import logging
from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from ..catalog import Catalog
from ..charts.markdown import plain, with_code
from ..errors import ProfileError
from ..quantities import number
from ..readers.discovery import LOOKED_FOR
from ..wording import device_names, excerpt_words, stop_sentence
from . import follow, link, sidebar, sources, widgets
from .settings import Settings
from .view import View, load_with_progress

# File, title and the menu's icon.
_RUN_PAGES = (
    ("overview", "Overview", "dashboard"),
    ("get_next", "Get-next", "hourglass_top"),
    ("device_queue", "Device queue", "stacks"),
    ("iterations", "Iterations", "bar_chart"),
    ("operators", "Operators", "account_tree"),
    ("cluster", "Cluster", "grid_on"),
)
_TEAM_PAGES = (("compare", "Compare", "compare_arrows"), ("review", "Review", "leaderboard"))

# Drawn here: Streamlit would fetch a named icon of the app, or of a page, from a font service.
_SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} 32" width="{0}">{1}</svg>'
_BARS = (
    '<path d="M3 17h7v12H3zM12 17h7v12h-7zM21 17h7v12h-7z" fill="#2B8CCB"/>'
    '<path d="M12 3h7v13h-7z" fill="#E69F00"/>'
)
_NAME = '<text x="36" y="26" style="font: 700 20px sans-serif" fill="#2B8CCB">Stallscope</text>'
_ICON, _LOGO = _SVG.format(32, _BARS), _SVG.format(165, _BARS + _NAME)
# These change what the figures mean, so they stand beside the answer.
_URGENT = ("unreadable", "damaged", "cut_off", "bad_notes", "lost_events", "trial")
_MOST_URGENT = 2


def run_dashboard(pages_folder: Path, settings: Settings) -> None:
    pages = st.session_state["pages"] = {
        file: st.Page(
            pages_folder / f"{file}.py", title=title, url_path=file, default=file == "overview"
        )
        for file, title, _ in (*_RUN_PAGES, *_TEAM_PAGES)
    }
    # Streamlit's own menu drops the selection from the URL, and restoring it costs Back a press.
    page = st.navigation(list(pages.values()), position="hidden")
    st.set_page_config(f"{page.title} · Stallscope", _ICON, "wide", initial_sidebar_state=320)
    st.logo(_LOGO, size="large")
    st.html(f"<style>{widgets.web_file('page.css')}</style>")
    try:
        _draw(page, list(pages.values()), settings)
    except ProfileError as error:
        st.error(plain(str(error)), title="This cannot be read", icon=":material/error:")


def show_failure(error: Exception) -> bool:
    """For st.App: a fault of ours reaches the page as a sentence, and the log as a traceback."""
    logging.getLogger("stallscope").error("A page failed", exc_info=error)
    st.error(
        f"Stallscope failed on this view ({type(error).__name__}). The server's log has the "
        "details. Other pages and runs are not affected.",
        icon=":material/error:",
    )
    return True


def _draw(page: st.Page, pages: list[st.Page], settings: Settings) -> None:
    menu, run_picker, view_pickers, switches, controls, unseen = (
        st.sidebar.container(gap="xxsmall" if position == 0 else "small") for position in range(6)
    )
    st.session_state.pop("view", None)
    st.session_state["page_controls"] = view_pickers
    heading = st.container(horizontal=True, vertical_alignment="center", gap="medium")
    heading.title(page.title, anchor=False, width="content")
    # One block for all that comes and goes, so that the page below it keeps its place.
    with (alerts := st.container(key="alerts")):
        link.begin()
        with controls:
            sources.source_controls(settings)
        catalog = st.session_state["catalog"] = sources.viewer_catalog(settings)
    source = None
    if catalog is not None and catalog.sources() and pages.index(page) < len(_RUN_PAGES):
        with run_picker:
            source = sidebar.pick_run(catalog)
        with unseen:
            link.assume("run", source.name)
    for each, (_, _, icon) in zip(pages, (*_RUN_PAGES, *_TEAM_PAGES), strict=True):
        icon = f":material/{icon}:"
        menu.page_link(each, icon=icon, query_params=link.choices(), width="stretch")
    if catalog is None:
        return
    if not catalog.sources():
        _no_runs(catalog)
        return
    demo = ":violet-badge[Synthetic demo data] " * (not settings.paths and sources.is_served())
    if source is None:
        if demo:
            heading.markdown(demo)
        page.run()
        widgets.notices(catalog.notices)
        return

    with switches:
        source, following = follow.switch(catalog, source)
    with alerts:
        of_the_job = st.container() if following else None
        ended = None
        try:
            diagnosis = load_with_progress(catalog, source, following)[1]
            ended = diagnosis.ended
        finally:  # a start that died before its first step has restarts too
            if of_the_job is not None:
                with of_the_job:
                    follow.tell_of_the_job(catalog, source, ended)
    with view_pickers:
        view = st.session_state["view"] = sidebar.pick_view(catalog, source, diagnosis, following)
    with heading:
        _selection_line(view, demo, with_throughput=page is not pages[0])
    with alerts:
        # On the Overview, this is the verdict.
        if page is not pages[0] and (stopped := stop_sentence(diagnosis)):
            st.error(with_code(stopped), icon=":material/pause_circle:")
        of_the_search = [] if sources.is_served() else catalog.notices
        lesser = _urgent_notices([*view.run.notices, *of_the_search])
    page.run()
    widgets.notices([*lesser, *(catalog.notices if sources.is_served() else [])])


def _selection_line(view: View, badge: str, with_throughput: bool) -> None:
    words = [view.run.name, " + ".join(view.source.formats), device_names([view.device])]
    if view.model_title:
        words.append(view.model_title)
    knows_samples = view.steps is not None and view.steps.column("samples") is not None
    if with_throughput and knows_samples and (rate := view.budget.samples_per_second):
        words.append(f"{number(rate)} samples a second")
    if (outline := view.run.outline) is not None and view.step_range is None:
        words.append(excerpt_words(view.run, outline))
    upload = ":violet-badge[Your upload] " * (link.get("upload") is not None)
    st.caption(badge + upload + plain(" · ".join(words)), width="content")
    if view.step_range is not None:
        st.button(
            f"{view.steps_label.capitalize()} · Reset",
            icon=":material/close:",
            on_click=lambda: link.choose(steps=None),
        )


def _urgent_notices(notices: Sequence[str]) -> list[str]:
    """Shows the first few, and returns all others."""
    urgent = [notice for notice in notices if getattr(notice, "code", None) in _URGENT]
    if shown := urgent[:_MOST_URGENT]:
        more = len(urgent) - len(shown)
        lines = [*shown, *[f"{more:,} more like these are listed at the foot."] * (more > 0)]
        st.warning("  \n".join(map(plain, lines)), icon=":material/warning:")
    return [notice for notice in notices if notice not in shown]


def _no_runs(catalog: Catalog) -> None:
    st.info(
        f"Looked for {plain(LOOKED_FOR)}. Runs show up here as soon as they are written.",
        title="No profile was found",
    )
    widgets.notices(catalog.notices)
    _wait_for_runs(catalog)


@st.fragment(run_every=follow.INTERVAL_S)
def _wait_for_runs(catalog: Catalog) -> None:
    if catalog.sources():
        st.rerun()
