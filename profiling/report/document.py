"""A report, whose text is all plain, as one HTML file that needs no network or as Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from pandas.api.types import is_numeric_dtype
from plotly.offline import get_plotlyjs

from ..charts.drawing import Share
from ..charts.export import as_cells
from ..charts.key_figures import Figure
from ..charts.markdown import plain, with_code
from ..diagnosis import Tone
from .privacy import Redactor


@dataclass(frozen=True)
class Card:
    title: str
    lines: Sequence[tuple[str, str]]  # a label, and text in which backticks mark parameters


@dataclass(frozen=True)
class Source:
    lines: Sequence[tuple[int, str]]
    hot_line: int


@dataclass(frozen=True, kw_only=True)
class Section:
    title: str
    text: str = ""
    figures: Sequence[Figure] = ()
    cards: Sequence[Card] = ()
    points: Sequence[str] = ()
    source: Source | None = None
    shares: Sequence[Share] = ()  # of one bar
    charts: Sequence[go.Figure] = ()
    table: pd.DataFrame | None = None  # a newline in a cell starts a lesser line
    numbers: Sequence[str] = ()  # columns of text that are set as numbers are
    remarks: str | None = None  # a column of sentences, which HTML sets beneath each row


@dataclass(frozen=True, kw_only=True)
class Document:
    title: str
    scope: str = ""  # the choices that it was made with
    tone: Tone
    sentence: str
    detail: str
    next_action: str = ""
    will_not_help: str = ""
    sections: Sequence[Section]
    redact: Redactor  # applied to all text as it is written
    shows_source: bool = True


_MOST_NOTICES = 50
_LONG_WORD = 14  # characters
_THEME = {
    "font": {"family": "system-ui, sans-serif", "color": "#1B2530", "size": 12},
    "xaxis": {"gridcolor": "#E6EAEE", "ticklabelstandoff": 4},
    "yaxis": {"gridcolor": "#E6EAEE", "ticklabelstandoff": 6, "title": {"standoff": 10}},
}


def notices_section(notices: Sequence[str]) -> Section:
    left_out = len(notices) - _MOST_NOTICES
    more = [f"And {left_out:,} more."] if left_out > 0 else []
    return Section(title="Notices about the input", points=[*notices[:_MOST_NOTICES], *more])


def as_html(document: Document) -> str:
    def text(value: str) -> Markup:
        return escape(document.redact(value))

    def advice(value: str) -> Markup:
        pieces = map(escape, re.split(r"`([^`]+)`", document.redact(value)))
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
    parts = (
        section.text,
        section.figures,
        section.cards,
        section.points,
        section.source,
        section.shares,
    )
    return any(parts) or section.table is not None


def _column_kinds(section: Section, table: pd.DataFrame) -> list[str]:
    """Only a column of long words may break inside them, and it must, or print would cut it."""
    kinds = []
    for name in table.columns:
        longest = max((len(word) for cell in table[name] for word in str(cell).split()), default=0)
        is_number = name in section.numbers or is_numeric_dtype(table[name])
        kinds.append("number" if is_number else "long" if longest > _LONG_WORD else "words")
    return kinds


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
    environment.globals.update(column_kinds=_column_kinds)
    return environment
