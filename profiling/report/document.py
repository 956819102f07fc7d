"""A report before it becomes HTML or Markdown. All its text is plain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from ..charts.key_figures import Figure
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
