"""A report, whose text is all plain, as one HTML file that needs no network or as Markdown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from ..charts.export import as_cells
from ..charts.key_figures import Figure
from ..charts.markdown import plain, with_code
from ..diagnosis import Tone


@dataclass(frozen=True)
class Card:
    title: str
    lines: Sequence[tuple[str, str]]  # a label, and text in which backticks mark parameters


@dataclass(frozen=True, kw_only=True)
class Section:
    title: str
    text: str = ""
    figures: Sequence[Figure] = ()
    cards: Sequence[Card] = ()
    points: Sequence[str] = ()
    charts: Sequence[go.Figure] = ()
    table: pd.DataFrame | None = None
    remarks: str | None = None  # a column of sentences, which HTML sets beneath each row


@dataclass(frozen=True, kw_only=True)
class Document:
    title: str
    tone: Tone
    sentence: str
    detail: str
    next_action: str = ""
    sections: Sequence[Section]
    redact: Callable[[str], str]  # applied to all text as it is written


_THEME = {
    "font": {"family": "system-ui, sans-serif", "color": "#1B2530", "size": 12},
    "xaxis": {"gridcolor": "#E6EAEE", "ticklabelstandoff": 4},
    "yaxis": {"gridcolor": "#E6EAEE", "ticklabelstandoff": 6, "title": {"standoff": 10}},
}


def as_html(document: Document) -> str:
    def text(value: str) -> Markup:
        return escape(document.redact(value))

    def advice(value: str) -> Markup:
        pieces = [text(piece) for piece in value.split("`")]
        return Markup("").join(
            Markup("<code>{}</code>").format(piece) if index % 2 else piece
            for index, piece in enumerate(pieces)
        )

    template = _environment(True, text=text, advice=advice).get_template("report.html.jinja")
    sections = [s for s in document.sections if s.charts or _has_text(s)]
    return template.render(document=document, sections=sections, plotly_js=Markup(get_plotlyjs()))


def as_markdown(document: Document) -> str:
    environment = _environment(
        False,
        text=lambda value: plain(document.redact(value)),
        advice=lambda value: with_code(document.redact(value)),
    )
    sections = [section for section in document.sections if _has_text(section)]
    return environment.get_template("report.md.jinja").render(document=document, sections=sections)


def _has_text(section: Section) -> bool:
    parts = (section.text, section.figures, section.cards, section.points)
    return any(parts) or section.table is not None


def _chart_json(figure: go.Figure) -> Markup:
    """Plotly's JSON escapes "<", so no name can close the script element."""
    return Markup(figure.update_layout(_THEME, dragmode="zoom").to_json())


def _environment(autoescape: bool, **filters: object) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=autoescape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cells=as_cells, chart_json=_chart_json, **filters)
    return environment
