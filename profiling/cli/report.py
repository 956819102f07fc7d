"""`stallscope report`: one HTML or Markdown file."""

from pathlib import Path
from typing import Annotated

import typer

from ..catalog import Catalog, find_runs, no_profile_error, open_run
from ..catalog.review_rows import ranked, review_row
from ..diagnosis import compare, diagnose
from ..errors import ProfileError
from ..report import (
    Document,
    as_html,
    as_markdown,
    comparison_document,
    review_document,
    run_document,
)
from .common import FetchLabel, new_command, print_notices
from .compare import whole_or_device
from .output import progress_bar

app = new_command()

_RENDERERS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".markdown": as_markdown}


@app.command()
def report(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="One run; two runs, to compare them; or more, for a review."
        ),
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .html or .md.")],
    review: Annotated[bool, typer.Option("--review", help="Write a review in any case.")] = False,
    hosts: Annotated[bool, typer.Option("--hosts", help="Include host names.")] = False,
    fetch_label: FetchLabel = None,
) -> None:
    """Write one HTML or Markdown file on a run, a comparison or a review."""
    render = _RENDERERS.get(output.suffix.lower())
    if render is None:
        raise ProfileError(f"{output}: the name must end in .html or .md.")
    text = render(_document(paths, review, hosts, fetch_label))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise ProfileError(f"{output}: cannot be written ({error.strerror}).") from error
    print(f"Wrote {output}")


def _document(paths: list[str], review: bool, hosts: bool, fetch_label: str | None) -> Document:
    if not review and len(paths) <= 2 and all(len(find_runs(path)) <= 1 for path in paths):
        runs = [open_run(path, fetch_label=fetch_label) for path in paths]
        if len(runs) == 2:
            return comparison_document(compare(*map(whole_or_device, runs)), runs, hosts)
        print_notices(runs[0].notices)
        return run_document(runs[0], diagnose(runs[0]), hosts)
    catalog = Catalog(paths, fetch_label=fetch_label)
    if not catalog.sources():
        raise no_profile_error(", ".join(paths), catalog.notices)
    print_notices(catalog.notices)
    sources, rows = catalog.sources(), []
    with progress_bar("Reading the runs") as show:
        for source in sources:
            rows.append(review_row(catalog, source))
            show(len(rows) / len(sources))
    return review_document(ranked(rows), hosts)
