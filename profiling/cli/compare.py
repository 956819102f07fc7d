"""`stallscope compare`: whether B is faster or slower than A."""

from typing import Annotated

import typer

from .. import wording
from ..catalog import open_run
from ..charts.comparison_charts import comparison_table, sources_sentence
from ..diagnosis import Side, diagnose, side_of
from ..diagnosis import compare as compare_sides
from ..model import Run
from ..summary import comparison_summary
from ..wording import finding_title
from .common import AsJson, FetchLabel, new_command, print_json, print_notices
from .output import chosen_device, print_table, print_text

app = new_command()


@app.command()
def compare(
    a: Annotated[str, typer.Argument(help="The run before the change.")],
    b: Annotated[str, typer.Argument(help="The run after it.")],
    device_a: Annotated[int | None, typer.Option(help="Compare this device of A.")] = None,
    device_b: Annotated[int | None, typer.Option(help="Compare this device of B.")] = None,
    as_json: AsJson = False,
    fetch_label: FetchLabel = None,
) -> None:
    """Tell whether run B is faster or slower than run A."""
    result = compare_sides(
        whole_or_device(open_run(a, fetch_label=fetch_label), device_a),
        whole_or_device(open_run(b, fetch_label=fetch_label), device_b),
    )
    if as_json:
        print_json(comparison_summary(result))
        return
    print_text(wording.comparison_sentence(result), bold=True)
    print()
    print_table(comparison_table(result))
    print()
    print_text(sources_sentence(result))
    for name, findings in result.finding_groups().items():
        for finding in findings:
            print_text(f"{name.capitalize()}: {finding_title(finding)}")
    for finding in result.undecided:
        print_text(f"Not visible in the other run: {finding_title(finding)}")
    print_text(wording.CAVEAT)


def whole_or_device(run: Run, device_id: int | None = None) -> Side:
    print_notices(f"{run.name}: {notice}" for notice in run.notices)
    if device_id is not None:
        chosen_device(run, device_id)
    return side_of(run, diagnose(run), device_id)
