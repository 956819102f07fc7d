"""What the report on one run holds: the pages' sentences, charts and tables for one selection."""

from collections.abc import Iterator, Sequence
from textwrap import dedent

import numpy as np
import pandas as pd

from .. import wording
from ..analysis.figures import batches_of, device_figures, fetches_of
from ..analysis.operators import bottleneck_operator
from ..analysis.slowest import long_gaps, slowest_steps
from ..analysis.steps import StepRange, Steps, main_steps, steps_by_model
from ..charts import captions, key_figures, listings, rank_charts, wait_charts
from ..charts.bars import Bar, time_bars, worker_bar
from ..charts.clock import add_time_axis, clock_of
from ..charts.operator_graph import pipeline_chart
from ..charts.outline_chart import outline_chart
from ..charts.time_charts import split_of, time_chart
from ..charts.what_if import what_if_of
from ..diagnosis import Diagnosis, Finding, Incident, diagnose
from ..diagnosis.time_budget import TimeBudget, time_budget
from ..errors import ProfileError
from ..model import Device, Run
from ..quantities import whole_percent
from ..wording import replay as words
from .document import Card, Document, Section, Source, notices_section
from .privacy import Redactor

_MOST_DEVICE_ROWS = 32
_MOST_SLOW_STEPS = 10
_MOST_HOT_LINES = 3


def run_document(
    run: Run,
    whole: Diagnosis,
    show_hosts: bool = False,
    *,
    device: Device | None = None,
    model: int | None = None,
    step_range: StepRange | None = None,
    incidents: Sequence[Incident] | None = None,
) -> Document:
    """`whole` is the diagnosis of all steps. The device and model default to the finding's."""
    diagnosis = whole if step_range is None else diagnose(run, step_range)
    device = device or run.device(whole.worst_device)
    models = {steps.model: steps for steps in reversed(steps_by_model(device))}
    if model is None:
        found = (f.model for f in whole.losses if f.concerns(device.id) and f.model in models)
        model = next(found, None)
    steps = models[model] if model in models else main_steps(device)
    # As the verdict is, the figures are of all models until a lesser one or a range is picked.
    overall = steps is main_steps(device) and step_range is None
    figures = device_figures(device, None if overall or not steps else steps.model, step_range)
    marked = [
        f for f in whole.findings if f.concerns(device.id) and steps and f.model == steps.model
    ]
    split = split_of(whole, device.id, steps).between(step_range) if steps else None

    incidents = whole.incidents if incidents is None else incidents
    top = diagnosis.top
    others = [finding for finding in diagnosis.findings if finding is not top]
    lesser_model = None if steps is None or steps is main_steps(device) else steps.model
    budget = time_budget(diagnosis, device, lesser_model)
    advice = captions.advice_lines(diagnosis, whole)
    sections = [
        *(() if top is None else _hot_lines_and_workers(top)),
        Section(
            title="Where the time went",
            text="" if split is None else captions.shares_note(diagnosis, device, budget),
            figures=key_figures.overview_figures(diagnosis, device, budget, figures),
            charts=[] if split is None else [time_chart(split, budget.shares, marked)],
        ),
        *map(_bar_section, time_bars(diagnosis, device)),
        Section(
            title="The whole run",
            charts=[] if run.outline is None else [outline_chart(run.outline, incidents)],
        ),
        Section(
            title="Incidents",
            points=[
                f"{wording.incident_title(incident)} {wording.incident_reason(incident)}".strip()
                for incident in incidents
            ],
        ),
        Section(title="Other findings" if top else "Findings", cards=finding_cards(others)),
        Section(
            title="Over the whole run",
            points=[wording.finding_title(f) for f in whole.losses if step_range is not None],
        ),
        *_what_if(whole, device, step_range),
        *_ranks(whole, diagnosis, device, lesser_model, step_range, show_hosts),
        *_evidence(diagnosis, device, steps, step_range, marked, budget),
        notices_section(run.notices),
    ]
    clock = None if steps is None else clock_of(device, steps)
    for figure in (figure for section in sections for figure in section.charts):
        add_time_axis(figure, clock)
    all_steps = "all steps" if run.outline is None else wording.excerpt_words(run, run.outline)
    scope = [
        wording.capitalized(wording.device_names([device])),
        captions.model_title(steps) if steps and len(models) > 1 else "",
        all_steps if step_range is None else "steps {:,}–{:,}".format(*step_range),
    ]
    cost, detail = captions.cost_beyond_the_verdict(diagnosis), wording.detail(diagnosis)
    return Document(
        title=run.name,
        scope=" · ".join(filter(None, scope)),
        tone=diagnosis.tone,
        sentence=wording.sentence(diagnosis),
        detail=" ".join(
            filter(None, (f"{wording.label(diagnosis)}.", cost and f"{cost}.", detail))
        ),
        next_action=" ".join(text for label, text in advice if label != "Will not help"),
        will_not_help=dict(advice).get("Will not help", ""),
        sections=sections,
        redact=Redactor((each.facts.host for each in run.devices), show_hosts),
    )


def finding_cards(findings: Sequence[Finding]) -> list[Card]:
    return [Card(wording.finding_title(f), wording.finding_lines(f)) for f in findings]


def _hot_lines_and_workers(finding: Finding) -> Iterator[Section]:
    if finding.hot_lines:
        first, *others = (
            f"{whole_percent(line.share)} in {wording.line_name(line.file, line.line)}, "
            f"function `{line.function}`"
            for line in finding.hot_lines[:_MOST_HOT_LINES]
        )
        hot = finding.hot_lines[0]
        texts = dedent("\n".join(" ".join(text.splitlines()) for _, text in hot.source))
        lines = list(zip((number for number, _ in hot.source), texts.split("\n"), strict=False))
        yield Section(
            title="Hot line",
            text=f"{first}." + f" Then {'; '.join(others)}." * bool(others),
            source=Source(lines, hot.line) if lines else None,
        )
    if finding.cause == "input":
        bar = worker_bar(finding.loading_device, finding.loader, finding.own_steps)
        if bar is not None:
            yield _bar_section(bar)


def _bar_section(bar: Bar) -> Section:
    return Section(title=bar.title, text=f"{wording.capitalized(bar.total)}.", shares=bar.shares)


def _what_if(whole: Diagnosis, device: Device, step_range: StepRange | None) -> Iterator[Section]:
    what_if = what_if_of(whole, device)
    if what_if is None or what_if.setup.workers is None:
        return
    title, scope = what_if.title(device), what_if.scope(step_range is not None)
    try:
        chart, caveats = what_if.chart(), what_if.caveats_of(None)
    except ProfileError as error:
        yield Section(title=title, text=str(error))
        return
    # Markdown has no chart, so the curve is also there in figures.
    curve = {
        "Workers": [point.workers for point in what_if.curve],
        "At most (×)" if caveats.upper_bound else "Throughput (×)": [
            point.speedup for point in what_if.curve
        ],
        "Low (×)": [point.low for point in what_if.curve],
        "High (×)": [point.high for point in what_if.curve],
    }
    points = [*what_if.sentences, *words.warnings(caveats), *words.assumptions(caveats)]
    yield Section(title=title, text=scope, points=points, charts=[chart], table=pd.DataFrame(curve))


def _ranks(
    whole: Diagnosis,
    diagnosis: Diagnosis,
    device: Device,
    model: int | None,
    step_range: StepRange | None,
    show_hosts: bool,
) -> Iterator[Section]:
    if (all_steps := rank_charts.cluster_of_run(whole, model)) is None:
        return
    cluster = all_steps.between(step_range)
    top = next(iter(rank_charts.losses_in(diagnosis, model)), None)
    everyone, at_fault = np.arange(len(cluster.devices)), rank_charts.culprits(diagnosis, model)
    charts = [rank_charts.ranks_chart(cluster, everyone, device.id, at_fault)]
    if top and top.cause in cluster.causes and not diagnosis.tentative:
        charts.append(
            rank_charts.heat_map(cluster, top.cause, everyone, show_hosts, device.id, at_fault)
        )
    running = rank_charts.after_warm_up(cluster, diagnosis, model)
    table = rank_charts.ranks_table(running, at_fault, show_hosts)
    text = captions.ranks_sentence(diagnosis, cluster, model, show_hosts)
    if len(table) > _MOST_DEVICE_ROWS:
        text += f" The table has {_MOST_DEVICE_ROWS} of the {len(table):,}, those at fault first."
    yield Section(
        title=f"All {wording.device_noun(cluster.devices)}s",
        text=text,
        charts=charts,
        table=table.head(_MOST_DEVICE_ROWS),
    )


def _evidence(
    diagnosis: Diagnosis,
    device: Device,
    whole: Steps | None,
    step_range: StepRange | None,
    findings: Sequence[Finding],
    budget: TimeBudget,
) -> Iterator[Section]:
    model = None if whole is None else whole.model
    figures = device_figures(device, model, step_range)
    if whole is not None and (steps := whole.between(step_range)).wall_ms:
        slowest = diagnosis.with_culprits(device, slowest_steps(steps, most=_MOST_SLOW_STEPS))
        yield Section(
            title="Slowest steps",
            text=captions.slowest_sentence(
                steps, slowest, long_gaps(steps), wording.device_noun([device])
            ),
            table=listings.slow_steps_table(device, steps, slowest),
        )
    fetches, batches = fetches_of(device, model, step_range), batches_of(device, model, step_range)
    if fetches is not None and figures.get_next is not None:
        yield Section(
            title="Waits for data",
            text=captions.wait_sentence(diagnosis, device, figures, budget),
            charts=[wait_charts.wait_chart(fetches, figures.get_next, findings)],
        )
    if batches is not None and figures.device_queue is not None:
        yield Section(
            title="Device queue (host side)",
            text=captions.queue_sentence(figures, findings, diagnosis.is_stopped),
            charts=[wait_charts.level_chart(batches, "level")],
        )
    if device.operators is not None and diagnosis.starves(device):
        bottleneck = bottleneck_operator(device.operators)
        yield Section(
            title="Operators" + ", over the whole run" * (step_range is not None),
            text=captions.operators_sentence(device, True, bottleneck),
            charts=[pipeline_chart(device.operators, bottleneck)],
        )
