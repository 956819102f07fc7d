"""`stallscope compare`: whether B is faster or slower than A."""

from typing import Annotated

import typer

from .. import wording
from ..catalog import find_runs, open_run
from ..catalog.starts import MOST_STARTS, starts_beside
from ..charts.comparison_charts import comparison_table, sources_sentence
from ..diagnosis import Side, diagnose, side_of
from ..diagnosis import compare as compare_sides
from ..diagnosis.differences import are_starts_of_one_job
from ..diagnosis.sides import with_other_starts
from ..errors import ProfileError
from ..model import Run
from ..summary import comparison_summary
from ..wording import finding_title
from .common import AsJson, FetchLabel, new_command, print_json, print_notices
from .output import chosen_device, print_table, print_text

app = new_command()


@app.command()
def compare(
    a: Annotated[str, typer.Argument(help="The run before the change, or a folder of its starts.")],
    b: Annotated[str, typer.Argument(help="The run after it.")],
    device_a: Annotated[int | None, typer.Option(help="Compare this device of A.")] = None,
    device_b: Annotated[int | None, typer.Option(help="Compare this device of B.")] = None,
    as_json: AsJson = False,
    fetch_label: FetchLabel = None,
) -> None:
    """Tell whether run B is faster or slower than run A."""
    result = compare_sides(
        side_at(a, device_a, fetch_label=fetch_label), side_at(b, device_b, fetch_label=fetch_label)
    )
    if as_json:
        print_json(comparison_summary(result))
        return
    print_text(wording.comparison_sentence(result), bold=True)
    if differences := wording.differences_sentence(result):
        print_text(differences)
    print()
    print_table(comparison_table(result))
    print()
    print_text(sources_sentence(result))
    for name, findings in result.finding_groups().items():
        for finding in findings:
            print_text(f"{name.capitalize()}: {finding_title(finding)}")
    for heading, findings in wording.other_findings(result).items():
        for finding in findings:
            print_text(f"{heading}: {finding_title(finding)}")
    print_text(wording.caveat(result))


def side_at(path: str, device_id: int | None = None, *, fetch_label: str | None = None) -> Side:
    starts = starts_at(path, fetch_label)
    print_notices(f"{starts[0].name}: {notice}" for notice in starts[0].notices)
    return side_of_starts(starts, device_id)


def starts_at(path: str, fetch_label: str | None) -> list[Run]:
    """One run, or the starts in a recording's folder if they are of one job, newest first."""
    try:
        return [open_run(path, fetch_label=fetch_label)]
    except ProfileError:
        sources = find_runs(path)
        if not sources or len(starts_beside(sources[-1], sources)) < min(len(sources), MOST_STARTS):
            raise
        starts = starts_beside(sources[-1], sources)
        runs = [open_run(start, fetch_label=fetch_label) for start in starts]
        if not all(are_starts_of_one_job(runs[0], run) for run in runs[1:]):
            raise
        return runs


def side_of_starts(starts: list[Run], device_id: int | None = None) -> Side:
    newest, *others = starts
    if device_id is not None:
        chosen_device(newest, device_id)
    side = side_of(newest, diagnose(newest), device_id)
    return with_other_starts(side, [(run, diagnose(run)) for run in others])
