"""What the reports on a run, a comparison and a review hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from .. import wording
from ..analysis.figures import batches_of, device_figures, fetches_of
from ..analysis.operators import bottleneck_operator
from ..analysis.ranks import align
from ..analysis.slowest import long_gaps, slowest_steps
from ..analysis.steps import StepRange, main_steps, timed_steps
from ..catalog.review_rows import ReviewRow
from ..catalog.standings import Review
from ..charts import captions, key_figures, listings, review_charts, wait_charts
from ..charts.comparison_charts import (
    comparison_table,
    overlaid_distributions,
    sources_chart,
    sources_sentence,
)
from ..charts.operator_graph import pipeline_chart
from ..charts.rank_charts import heat_map, ranks_chart, ranks_table
from ..charts.time_charts import split_of, steps_chart, time_chart
from ..diagnosis import Comparison, Diagnosis, Finding, Tone
from ..model import Device, Run
from ..quantities import counted
from ..wording import CAVEAT, capitalized, cluster_sentence, device_names
from .document import Card, Document, Section
from .privacy import Redactor

_MOST_DEVICE_ROWS = 32
_MOST_NOTICES = 50
_MOST_TRENDS = 6
_FIX_FIRST = 3
_NOTICES = "Notices about the input"


def run_document(
    run: Run,
    diagnosis: Diagnosis,
    show_hosts: bool = False,
    *,
    device: Device | None = None,
    model: int | None = None,
    step_range: StepRange | None = None,
) -> Document:
    device = device or run.device(diagnosis.worst_device)
    figures, steps = device_figures(device), main_steps(device)
    which = f": {device_names([device])}" if len(run.devices) > 1 else ""
    top = diagnosis.top
    cost = f"It costs {wording.finding_cost(top)}. " if top and not diagnosis.tentative else ""
    sections = [
        Section(
            title=f"Where the time goes{which}",
            figures=key_figures.overview_figures(device, figures),
            charts=[time_chart(split_of(diagnosis, device.id, steps))] if steps else [],
        ),
        Section(title="Findings", cards=_cards(diagnosis.findings)),
        *_cluster(run, diagnosis, show_hosts),
        *(replace(s, title=s.title + which) for s in _evidence(device, diagnosis)),
        Section(title=_NOTICES, points=run.notices[:_MOST_NOTICES]),
    ]
    return Document(
        title=run.name,
        tone=diagnosis.tone,
        sentence=wording.sentence(diagnosis),
        detail=f"{wording.label(diagnosis)}. {cost}{wording.detail(diagnosis)}",
        next_action=wording.next_action(diagnosis),
        sections=sections,
        redact=Redactor((device.facts.host for device in run.devices), show_hosts),
    )


def comparison_document(
    comparison: Comparison, runs: Sequence[Run], show_hosts: bool = False
) -> Document:
    tones: dict[str, Tone] = {"faster": "good", "slower": "bad", "no_clear_change": "neutral"}
    sections = [
        Section(
            title="Side by side",
            text=f"A is {comparison.before.name}, and B is {comparison.after.name}. "
            "Warm-up is left out.",
            table=comparison_table(comparison),
        ),
        Section(
            title="Where the change came from",
            text=sources_sentence(comparison),
            charts=[sources_chart(comparison)],
        ),
        Section(title="Distributions", charts=list(overlaid_distributions(comparison).values())),
        Section(title="Fixed findings", points=[*map(wording.finding_title, comparison.fixed)]),
        Section(title="Remaining findings", cards=_cards(comparison.remaining)),
        Section(title="New findings", cards=_cards(comparison.new)),
        Section(
            title=_NOTICES,
            points=[f"{run.name}: {text}" for run in runs for text in run.notices][:_MOST_NOTICES],
        ),
    ]
    return Document(
        title=f"{comparison.before.name} → {comparison.after.name}",
        tone=tones[comparison.verdict],
        sentence=wording.comparison_sentence(comparison),
        detail=CAVEAT,
        sections=sections,
        redact=Redactor((device.facts.host for run in runs for device in run.devices), show_hosts),
    )


def review_document(
    review: Review,
    show_hosts: bool = False,
    *,
    order: Sequence[ReviewRow] | None = None,
    sorted_by: str | None = None,
    trend: str | None = None,
) -> Document:
    """With the page's `order` of rows and its `trend`, or else ranked and with the top trends."""
    redact = Redactor((host for row in review.all_rows for host in row.hosts), show_hosts)
    rows, counts = order or review.rows, {row.run for row in review.latest}
    totals = review_charts.totals_chart(review)
    cards = [
        Card(
            review_charts.loss_title(review, row),
            [("Finding", row.finding), ("Next", row.next_action or "")],
        )
        for row in review.losing[:_FIX_FIRST]
    ]
    gains = Section(title="Since the last review")
    if review.changes:
        gains = _with_table(gains, *review_charts.gains_table(review))

    def runs(title: str, text: str, rows: Sequence[ReviewRow]) -> Iterator[Section]:
        if rows:
            section = Section(title=title, text=text, remarks=review_charts.FINDING)
            yield _with_table(section, *review_charts.review_table(review, rows))

    sections = [
        Section(title="Fix first", cards=cards),
        *runs(
            "Jobs",
            f"{review_charts.JOB_RULE} {review_charts.PROJECTION}",
            [row for row in rows if row.run in counts],
        ),
        Section(title="Totals by cause", charts=[] if totals is None else [totals]),
        gains,
        *(
            Section(
                title=f"Trend of {job}",
                charts=[review_charts.trend_chart(review.history(job), redact)],
            )
            for job in ([trend] if trend else review.jobs_with_history[:_MOST_TRENDS])
        ),
        *runs(
            "Earlier runs",
            review_charts.EARLIER_RUNS,
            [row for row in rows if row.run not in counts],
        ),
        Section(title=_NOTICES, points=review_charts.notes_faults(review)[:_MOST_NOTICES]),
    ]
    scope = review_charts.choices_text(review)
    if sorted_by:
        scope += f" · sorted by {sorted_by.lstrip('-')}" + ", descending" * (sorted_by[0] == "-")
    return Document(
        title=f"Performance review of {counted(len(rows), 'run')} in "
        f"{counted(len({row.job for row in rows}), 'job')}",
        scope=scope,
        tone="warning" if review.losing else "neutral",
        sentence=review_charts.review_sentence(review),
        detail=review_charts.gains_sentence(review),
        sections=sections,
        redact=redact,
    )


def _with_table(section: Section, values: pd.DataFrame, texts: pd.DataFrame) -> Section:
    return replace(section, table=texts, numbers=list(values.select_dtypes("number").columns))


def _cards(findings: Sequence[Finding]) -> list[Card]:
    return [Card(wording.finding_title(f), wording.finding_lines(f)) for f in findings]


def _cluster(run: Run, diagnosis: Diagnosis, show_hosts: bool) -> Iterator[Section]:
    if (cluster := align(run.devices)) is None:
        return
    charts = [ranks_chart(cluster, np.arange(len(cluster.devices)), diagnosis.worst_device)]
    if diagnosis.top and diagnosis.top.cause in cluster.causes and not diagnosis.tentative:
        everyone = np.arange(len(cluster.devices))
        figure = heat_map(cluster, diagnosis.top.cause, everyone, show_hosts)
        title = f"{capitalized(diagnosis.top.cause)} (ms)"
        charts.append(figure.update_traces(colorbar_title_text=title, selector=0))
    few = len(run.devices) <= _MOST_DEVICE_ROWS
    yield Section(
        title="All devices",
        text=cluster_sentence(run, diagnosis, show_hosts),
        charts=charts,
        table=ranks_table(cluster, show_hosts=show_hosts) if few else None,
    )


def _evidence(device: Device, diagnosis: Diagnosis) -> Iterator[Section]:
    steps = main_steps(device)
    model = None if steps is None else steps.model
    own = [finding for finding in diagnosis.findings if finding.concerns(device.id)]
    findings = [finding for finding in own if finding.model == model]
    figures = device_figures(device, model)
    shown = [s for s in timed_steps(device) if s is steps or any(f.model == s.model for f in own)]
    for each in shown:
        slowest = diagnosis.with_culprits(device, slowest_steps(each, most=20))
        yield Section(
            title="Steps" + f" of model {each.model}" * (len(shown) > 1),
            text=captions.slowest_sentence(each, slowest, long_gaps(each)),
            charts=[
                steps_chart(
                    split_of(diagnosis, device.id, each), [f for f in own if f.model == each.model]
                )
            ],
            table=listings.slow_steps_table(device, each, slowest),
        )
    fetches, batches = fetches_of(device, model, None), batches_of(device, model, None)
    if fetches is not None and figures.get_next is not None:
        yield Section(
            title="Get-next",
            text=captions.wait_sentence(figures),
            charts=[wait_charts.wait_chart(fetches, figures.get_next, findings)],
        )
    if batches is not None and figures.device_queue is not None:
        yield Section(
            title="Device queue (host side)",
            text=captions.queue_sentence(figures.device_queue, findings, fetches is not None),
            charts=[wait_charts.level_chart(batches, "level")],
        )
    if device.operators is not None and diagnosis.starves(device):
        bottleneck = bottleneck_operator(device.operators)
        yield Section(
            title="Operators",
            text=captions.operators_sentence(device, True, bottleneck),
            charts=[pipeline_chart(device.operators, bottleneck)],
        )
