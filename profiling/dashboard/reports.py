"""The buttons that download a report."""

from collections.abc import Callable

import streamlit as st

from ..report import Document, as_html, as_markdown, run_document
from .view import View


def run_report_buttons(view: View) -> None:
    report_buttons("run", lambda hosts: run_document(view.run, view.diagnosis, hosts))


def report_buttons(name: str, build: Callable[[bool], Document]) -> None:
    """`build(show_hosts)` runs only when a button is pressed."""
    with st.container(horizontal=True, vertical_alignment="center"):
        buttons = st.container(horizontal=True, width="content")
        show_hosts = st.checkbox("Include host names", key=f"hosts {name}")
    for label, ending, mime, render in (
        ("Download report", "html", "text/html", as_html),
        ("As Markdown", "md", "text/markdown", as_markdown),
    ):

        def content(render: Callable[[Document], str] = render) -> bytes:
            return render(build(show_hosts)).encode(errors="replace")

        buttons.download_button(
            label,
            content,
            file_name=f"stallscope-{name}.{ending}",
            mime=mime,
            icon=":material/download:",
            on_click="ignore",
        )
