"""The dashboard and its HTTP routes: `streamlit run app.py [-- PATH...]`."""

from pathlib import Path

import streamlit as st

from profiling.compat.mindinsight import mindinsight_routes
from profiling.dashboard.access import access_middleware
from profiling.dashboard.settings import current_settings
from profiling.dashboard.shell import run_dashboard, show_failure
from profiling.dashboard.sources import served_roots

PAGES = Path(__file__).resolve().parent / "pages"

# Read once: Streamlit changes sys.argv while it runs a page.
settings = current_settings()


def main() -> None:
    run_dashboard(PAGES, settings)


# A callable, not a script path: with a path, a cold link to a page opens it without the sidebar.
app = st.App(
    main,
    routes=mindinsight_routes(
        lambda: served_roots(settings), settings.mindinsight_api, settings.base_path
    ),
    middleware=access_middleware(settings),
    on_script_error=show_failure,
)
