"""The buttons that download a report of what is on screen."""

from collections.abc import Callable
from dataclasses import replace

import streamlit as st

from ..report import Document, as_html, as_markdown, run_document
from . import widgets
from .view import View


def run_report_buttons(view: View) -> None:
    def build(show_hosts: bool) -> Document:
        return run_document(
            view.run,
            view.run_diagnosis,
            show_hosts,
            device=view.device,
            model=view.model if view.has_models else None,
            step_range=view.step_range,
            incidents=view.whole_diagnosis.incidents,
        )

    report_buttons(view.file_stem, build, has_source="sources" in view.run.tables)


def report_buttons(stem: str, build: Callable[[bool], Document], has_source: bool = False) -> None:
    """`build(show_hosts)` runs only when a button is pressed, and cannot see the URL then."""
    with st.container(horizontal=True, vertical_alignment="center"):
        buttons = st.container(horizontal=True, width="content")
        show_hosts = st.checkbox("Include host names", key="report_hosts")
        shows_source = has_source and st.checkbox("Include source code", True, key="report_source")
    for label, ending, mime, render in (
        ("Download report", "html", "text/html", as_html),
        ("As Markdown", "md", "text/markdown", as_markdown),
    ):

        def content(render: Callable[[Document], str] = render) -> bytes:
            document = replace(build(show_hosts), shows_source=shows_source)
            return render(document).encode(errors="replace")

        buttons.download_button(
            label,
            content,
            file_name=widgets.file_name("report", ending, stem),
            mime=mime,
            icon=":material/download:",
            on_click="ignore",
        )
