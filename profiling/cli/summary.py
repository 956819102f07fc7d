"""`stallscope summary`: a run's verdict, figures, findings and next action."""

from typing import Annotated

import typer

from .. import wording
from ..analysis.slowest import long_gaps, slowest_steps
from ..analysis.steps import main_steps, timed_steps
from ..diagnosis import Diagnosis, diagnose
from ..model import Device, Run
from ..summary import summary_of
from ..wording import capitalized, cluster_sentence, device_names, finding_lines, finding_title
from .common import AsJson, FetchLabel, RunPath, new_command, print_json, print_notices
from .output import chosen_device, print_table, print_text
from .ranges import STEPS_HELP, open_range, step_range

app = new_command()

_MOST_DEVICES = 16
_MOST_LINES = 3


@app.command()
def summary(
    path: RunPath,
    device: Annotated[int | None, typer.Option(help="Give only this device's figures.")] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="RANGE", help=f"Judge only these steps. {STEPS_HELP}")
    ] = None,
    as_json: AsJson = False,
    fetch_label: FetchLabel = None,
) -> None:
    """Print a run's verdict, figures, findings and next action."""
    run = open_range(path, steps, device, fetch_label)
    devices = run.devices if device is None else (chosen_device(run, device),)
    diagnosis = diagnose(run, step_range(run, steps, main_steps(devices[0]) if steps else None))
    print_notices(run.notices)
    if as_json:
        print_json(summary_of(run, diagnosis, devices))
        return

    print_text(wording.sentence(diagnosis), bold=True)
    print_text(f"Verdict: {wording.label(diagnosis)}.")
    told = wording.detail(diagnosis) if diagnosis.top is None else wording.reason(diagnosis.top)
    if told and not wording.stop_sentence(diagnosis):
        print_text(told)
    if len(run.devices) > 1:
        text = cluster_sentence(run, diagnosis)
        if diagnosis.top is not None:
            text = text.removeprefix(finding_title(diagnosis.top))
        print_text(text.strip())
    _print_figures(run, diagnosis, devices)
    for position, finding in enumerate(diagnosis.findings, start=1):
        print()
        print_text(f"{position}. {finding_title(finding)}", bold=True)
        for label, text in finding_lines(finding):
            print_text(f"   {label}: {text}")
        for hot in finding.hot_lines[:_MOST_LINES]:
            source = dict(hot.source).get(hot.line, hot.function).strip()
            print_text(f"   {hot.share:>6.0%}  {hot.file}:{hot.line}  {source}")
    for incident in diagnosis.incidents:
        print()
        print_text(f"Incident: {wording.incident_title(incident)}", bold=True)
        if reason := wording.incident_reason(incident):
            print_text(f"   {reason}")
    print()
    print_text(f"Next: {wording.next_action(diagnosis)}", bold=True)


def _print_figures(run: Run, diagnosis: Diagnosis, devices: tuple[Device, ...]) -> None:
    # Here, so that JSON does not wait for Plotly's import.
    from ..charts.captions import slowest_sentence
    from ..charts.listings import summary_table

    focus = devices[0] if len(devices) == 1 else run.device(diagnosis.worst_device)
    print()
    print_table(
        summary_table(
            diagnosis, [d for i, d in enumerate(devices) if i < _MOST_DEVICES or d is focus]
        )
    )
    if len(devices) > _MOST_DEVICES:
        print_text(f"Of {len(devices):,} devices. --device N or --json gives the others.")
    print()
    for whole in timed_steps(focus):
        steps = whole.between(diagnosis.attribution.step_range)
        if len(steps) < 2:
            continue
        slowest = diagnosis.with_culprits(focus, slowest_steps(steps))
        model = "" if steps.model is None else f", model {steps.model}"
        sentence = slowest_sentence(steps, slowest, long_gaps(steps), wording.device_noun([focus]))
        print_text(f"{capitalized(device_names([focus]))}{model}: {sentence}")
