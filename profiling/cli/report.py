"""`stallscope report`: one HTML or Markdown file, or a review's JSON."""

import math
import os
import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ..analysis.steps import main_steps, steps_by_model
from ..catalog import Catalog, find_runs, no_profile_error
from ..charts.review_words import ONLY_TRIALS, notes_faults
from ..diagnosis import compare, diagnose
from ..errors import ProfileError
from ..model import Run
from ..report import (
    Document,
    as_html,
    as_markdown,
    comparison_document,
    review_document,
    review_json,
    run_document,
)
from ..review import Choices, Review, review_row, stored_speedups
from .common import FetchLabel, new_command, print_notices
from .compare import side_of_starts, starts_at
from .output import chosen_device, print_text, progress_bar
from .ranges import STEPS_HELP, open_range, step_range

app = new_command()

_RENDERERS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".markdown": as_markdown}


def _of_a_run(text: str, metavar: str = "N") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="One run")


def _of_a_review(name: str, text: str, **arguments: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="A review", **arguments)


def _day(name: str, text: str) -> Any:
    return _of_a_review(name, text, formats=["%Y-%m-%d"], metavar="YYYY-MM-DD")


@app.command()
def report(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="One run; two runs, to compare them; or more, for a review."
        ),
    ],
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="Ends in .html or .md, or for a review in .json.")
    ],
    review: Annotated[bool, typer.Option("--review", help="Write a review in any case.")] = False,
    hosts: Annotated[bool, typer.Option("--hosts", help="Include host names.")] = False,
    no_source: Annotated[
        bool, typer.Option("--no-source", help="Leave out the lines of source code.")
    ] = False,
    fetch_label: FetchLabel = None,
    device: Annotated[int | None, _of_a_run("This device, instead of the worst.")] = None,
    model: Annotated[int | None, _of_a_run("This model's steps.")] = None,
    steps: Annotated[str | None, _of_a_run(STEPS_HELP, "RANGE")] = None,
    first_day: Annotated[datetime | None, _day("--from", "The period's first day.")] = None,
    last_day: Annotated[datetime | None, _day("--to", "The period's last day.")] = None,
    since: Annotated[datetime | None, _day("--since", "The last review, for the gains.")] = None,
    latest: Annotated[bool, _of_a_review("--latest", "Leave out the list of runs.")] = False,
    search: Annotated[str, _of_a_review("--search", "Only jobs with all these words.")] = "",
    job: Annotated[list[str] | None, _of_a_review("--job", "Only these jobs.")] = None,
    owner: Annotated[list[str] | None, _of_a_review("--owner", "Only these owners.")] = None,
    verdict: Annotated[list[str] | None, _of_a_review("--verdict", "Only these verdicts.")] = None,
    framework: Annotated[
        list[str] | None, _of_a_review("--framework", "Only these frameworks.")
    ] = None,
    price: Annotated[
        float | None, _of_a_review("--price", "Per device-hour, unless run.json gives one.")
    ] = None,
    currency: Annotated[str, _of_a_review("--currency", "The prices' sign or code.")] = "$",
) -> None:
    """Write one HTML or Markdown file on a run, a comparison or a review."""
    ending = output.suffix.lower()
    if ending not in (*_RENDERERS, ".json"):
        raise ProfileError(
            f"{output}: the name must end in .html or .md, or for a review in .json."
        )
    if price is not None and not 0 < price < math.inf:
        raise ProfileError(f"--price {price:g}: give a price above 0, such as 2.50.")
    choices = Choices(
        search=search,
        verdicts=tuple(verdict or ()),
        frameworks=tuple(framework or ()),
        jobs=tuple(job or ()),
        owners=tuple(owner or ()),
        first_day=first_day and first_day.date(),
        last_day=last_day and last_day.date(),
        latest_only=latest,
        last_review=since and since.date(),
        price_per_device_hour=price,
        currency=currency,
    )
    review = review or choices != Choices() or len(paths) > 2
    pair = None if review or len(paths) != 2 or ending == ".json" else _pair(paths, fetch_label)
    review = review or (pair is None and any(len(find_runs(path)) > 1 for path in paths))
    if (review or len(paths) > 1) and (device, model, steps) != (None, None, None):
        raise ProfileError("--device, --model and --steps apply to the report of one run only.")

    if ending == ".json":
        if not review:
            raise ProfileError(
                f"{output}: only a review is written as JSON. Add --review, or use "
                "`stallscope summary --json` or `stallscope compare --json`."
            )
        text = review_json(_review(paths, choices, fetch_label), hosts)
    elif review:
        text = _RENDERERS[ending](review_document(_review(paths, choices, fetch_label), hosts))
    else:
        runs = [
            starts[0] for starts in pair or [[open_range(paths[0], steps, device, fetch_label)]]
        ]
        print_notices(notice for run in runs for notice in run.notices)
        if pair is not None:
            document = comparison_document(compare(*map(side_of_starts, pair)), runs, hosts)
        else:
            document = _run_document(runs[0], device, model, steps, hosts)
        text = _RENDERERS[ending](replace(document, shows_source=not no_source))
    _write(output, text)
    print_text(f"Wrote {output}")


def _pair(paths: list[str], fetch_label: str | None) -> list[list[Run]] | None:
    """Each side's starts. None if a path holds several jobs."""
    try:
        return [starts_at(path, fetch_label) for path in paths]
    except ProfileError:
        if any(len(find_runs(path)) > 1 for path in paths):
            return None
        raise


def _review(paths: list[str], choices: Choices, fetch_label: str | None) -> Review:
    catalog = Catalog(paths, fetch_label=fetch_label)
    if not catalog.sources():
        raise no_profile_error(", ".join(paths), catalog.notices)
    print_notices(catalog.notices)
    sources, rows = catalog.sources(), []
    with progress_bar("Reading the runs") as show:
        for source in sources:
            rows.append(review_row(catalog, source))
            show(len(rows) / len(sources))
    review = Review(rows, choices, stored_speedups(catalog))
    if not review.runs_by_job:
        raise ProfileError(f"{', '.join(paths)}: {ONLY_TRIALS}")
    if not review.all_jobs:
        first_day, last_day = Review(rows).period
        raise ProfileError(
            f"No run matches these filters. The runs are from {first_day} to {last_day}."
        )
    print_notices(notes_faults(review))
    return review


def _run_document(
    run: Run, device_id: int | None, model: int | None, steps: str | None, hosts: bool
) -> Document:
    diagnosis = diagnose(run)
    device = chosen_device(run, diagnosis.worst_device if device_id is None else device_id)
    models = {each.model: each for each in steps_by_model(device)}
    if model is not None and model not in models:
        known = ", ".join(str(each) for each in models if each is not None) or "none"
        raise ProfileError(f"{run.name} has no model {model}. Its models: {known}.")
    chosen = step_range(run, steps, main_steps(device) if model is None else models[model])
    return run_document(run, diagnosis, hosts, device=device, model=model, step_range=chosen)


def _write(output: Path, text: str) -> None:
    """Whole or not at all, so that a full disk leaves the report that was there."""
    target = Path(os.path.realpath(output))
    draft = target.with_name(f".stallscope-{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():  # a pipe or a device must stay one
            target.write_text(text, encoding="utf-8", errors="replace")
            return
        try:
            with draft.open("w", encoding="utf-8", errors="replace") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())  # a network disk may tell only now that it is full
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ProfileError(f"{output}: cannot be written ({error.strerror}).") from error
