"""One-file reports, made of the pages' own sentences, charts and tables."""

from .contents import comparison_document, review_document, run_document
from .document import Document, as_html, as_markdown

__all__ = [
    "Document",
    "as_html",
    "as_markdown",
    "comparison_document",
    "review_document",
    "run_document",
]
