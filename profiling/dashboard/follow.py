"""The Follow switch, and what it says of the job: its last data, its death and its restart."""

import time
from datetime import UTC, datetime

import streamlit as st

from ..catalog import Catalog, RunSource, source_key
from ..catalog.starts import later_start, written_s
from ..charts.markdown import plain
from ..quantities import duration
from . import link, widgets

INTERVAL_S = 3
# A recorder writes every few seconds, even in a hang. A network disk may show that late.
_SILENT_FROM_S = 90
_ENDS = {"finished": "finished", "failed": "failed", "killed": "was killed"}


def switch(catalog: Catalog, source: RunSource) -> tuple[RunSource, bool]:
    """The run as it is now, if the viewer follows it."""
    if not link.switch("follow", "Follow"):
        st.session_state.pop("runs_before", None)
        return source, False
    source = catalog.refreshed(source)
    st.session_state["just_drawn"] = True
    _watch(catalog, source, _names(catalog), _is_silent(source))
    return source, True


def tell_of_the_job(catalog: Catalog, shown: RunSource, ended: str | None) -> None:
    """From the files alone, so that it says the same after a reload."""
    last = f"{datetime.fromtimestamp(written_s(shown), UTC):%Y-%m-%d %H:%M:%S} UTC"
    restart = later_start(shown, catalog.sources())
    if ended == "finished":
        st.info(f"The job finished. Its last data came at {last}.", icon=":material/flag:")
    elif ended in _ENDS:
        st.error(f"The job {_ENDS[ended]}. Its last data came at {last}.", icon=":material/error:")
    elif ended == "running" and _is_silent(shown):
        st.warning(
            f"No data has come since {last}. The job has died, is suspended, or cannot write.",
            icon=":material/warning:",
        )
    if restart is not None:
        has_died = ended != "finished" and written_s(shown) <= written_s(restart)
        what = "The job has restarted" if has_died else "A new run has started"
        _offer(f"{what}: {plain(restart.name)}.", restart.name)
    elif (name := _new_run(catalog, shown)) is not None:
        _offer(f"A new run has started: {plain(name)}.", name)


def _offer(text: str, run_name: str) -> None:
    """The viewer decides when to go there."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.info(text, icon=":material/fiber_new:")
        st.button("Open it", on_click=lambda: link.choose(run=run_name))


def _new_run(catalog: Catalog, shown: RunSource) -> str | None:
    """A profiler's runs do not say which job they belong to, so only watching tells."""
    before = st.session_state.get("runs_before")
    if before is None or before[0] != shown.name:
        before = st.session_state["runs_before"] = shown.name, _names(catalog)
    new = sorted(_names(catalog) - before[1], reverse=True)
    return max(new, key=lambda name: _folder(name) == _folder(shown.name), default=None)


def _is_silent(source: RunSource) -> bool:
    return time.time() - written_s(source) >= _SILENT_FROM_S


def _names(catalog: Catalog) -> set[str]:
    return {source.name for source in catalog.sources()}


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


@st.fragment
def _watch(catalog: Catalog, shown: RunSource, names: set[str], was_silent: bool) -> None:
    widgets.tick_every(INTERVAL_S)
    # Not in the page's own run: files that never stop growing would never get drawn.
    if not st.session_state.pop("just_drawn", False):
        has_grown = source_key(catalog.refreshed(shown)) != source_key(shown)
        if has_grown or _names(catalog) != names or _is_silent(shown) != was_silent:
            st.rerun()
    age_s = max(round(time.time() - written_s(shown)), 0)
    age = f"{age_s} s" if age_s < _SILENT_FROM_S else duration(1000 * age_s)
    st.caption(f"The last data came {age} ago.")
