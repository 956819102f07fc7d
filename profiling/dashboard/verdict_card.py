"""The verdict with its evidence, the flow of a batch and the findings, for the Overview."""

from collections.abc import Sequence
from functools import partial
from html import escape
from pathlib import PurePath
from textwrap import dedent

import streamlit as st

from .. import wording
from ..analysis.stacks import HotLine
from ..analysis.steps import steps_by_model
from ..charts.bars import worker_bar
from ..charts.captions import advice_lines, cost_beyond_the_verdict
from ..charts.key_figures import TERMS
from ..charts.markdown import BETWEEN_NAMES, plain, with_code
from ..diagnosis import Finding, Hang, thresholds
from ..model import Device, Ints
from ..quantities import counted, duration, whole_percent
from . import link, widgets
from .view import View

_TONES = {
    "good": ("green", "check_circle"),
    "bad": ("red", "error"),
    "warning": ("orange", "warning"),
    "neutral": ("blue", "help"),
}
_LINES_AROUND = 2


def verdict_card(view: View) -> None:
    diagnosis, top = view.diagnosis, view.diagnosis.top
    color, icon = _TONES[diagnosis.tone]
    tags = f":{color}-badge[:material/{icon}: {wording.label(diagnosis)}]"
    if view.step_range is not None:
        tags += f" :gray-badge[In {view.steps_label}]"
    if cost := cost_beyond_the_verdict(diagnosis):
        tags += f" &nbsp; :small[{plain(cost)}]"
    evidence = "" if top is None else _evidence(view, top)
    if diagnosis.stop is not None:
        evidence = _stopped_line(view, diagnosis.stop.place)
    with st.container(border=True, gap="xsmall", key="verdict"):
        st.markdown(tags)
        st.header(with_code(wording.sentence(diagnosis)), anchor=False)
        lines = [with_code(wording.detail(diagnosis))]
        for label, text in advice_lines(diagnosis, view.whole_diagnosis):
            lines.append(f"**{label}:** {with_code(text)}")
        _words_beside("\n\n".join(filter(None, lines)), evidence)
        is_elsewhere = top and (not top.concerns(view.device.id) or top.model != view.model)
        if top is not None and (is_elsewhere or len(top.steps) == 1):
            _show_its_steps(view, top, "top")


def whole_run_findings(view: View) -> None:
    """While a range is chosen, the way back to what the whole run shows."""
    for position, finding in enumerate(view.whole_diagnosis.losses):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"**Over the whole run:** {with_code(wording.finding_title(finding))}")
            if view.run.outline is None:
                _show_its_steps(view, finding, f"whole {position}")


def finding_cards(view: View, findings: Sequence[Finding]) -> None:
    # Start-up and warm-up go last whatever they cost: they happen once.
    for position, finding in enumerate(sorted(findings, key=lambda f: not f.is_a_loss_as_it_runs)):
        lines = [f"**{with_code(wording.finding_title(finding))}**", ""]
        for label, text in wording.finding_lines(finding):
            lines.append(f"- **{label}:** {with_code(text)}")
        with st.container(border=True):
            _words_beside("\n".join(lines), _evidence(view, finding))
            _show_its_steps(view, finding, str(position))


def incident_list(view: View) -> None:
    """Always of the whole run, so that one leads on to the next."""
    incidents = view.whole_diagnosis.incidents
    if not incidents:
        return
    widgets.section("Incidents", note="Stretches in which the pace fell, in time order.")
    for incident in incidents:
        title, reason = wording.incident_title(incident), wording.incident_reason(incident)
        with st.container(border=True):
            words, beside = st.columns([4, 1], vertical_alignment="center")
            words.markdown(f"**{with_code(title)}** {with_code(reason)}")
            if incident.step_range != view.step_range:
                steps = "{}-{}".format(*incident.step_range)
                beside.button(
                    "Show these steps",
                    key=f"show incident {steps}",
                    icon=":material/bar_chart:",
                    on_click=link.choose,
                    kwargs={"steps": steps},
                )


def source_html(line: HotLine) -> str:
    near = [
        (number, text) for number, text in line.source if abs(number - line.line) <= _LINES_AROUND
    ]
    texts = dedent("\n".join(" ".join(text.splitlines()) for _, text in near)).split("\n")
    rows = []
    for (number, _), text in zip(near, texts, strict=False):
        kind, code = "", escape(text)
        if number == line.line:
            kind, code = "hot", "<wbr>".join(map(escape, BETWEEN_NAMES.split(text)))
        rows.append(
            f'<div class="{kind}"><code class="number">{number}</code>'
            f'<code class="text">{code}</code></div>'
        )
    return f'<div class="source">{"".join(rows)}</div>' if rows else ""


def worker_time_html(device: Device, loader: int | None, steps: Ints | None) -> str:
    bar = worker_bar(device, loader, steps)
    return "" if bar is None else widgets.titled_bar(bar)


def flow(view: View) -> None:
    """A batch's way to the step, by the stages that this run has. The one at fault is marked."""
    figures, operators = view.overall_figures, view.device.operators
    host, on_device, budget = figures.device_queue, figures.get_next_queue, view.budget
    own = [f for f in view.diagnosis.losses if f.concerns(view.device.id)]
    own = [finding for finding in own[:1] if finding.activity == "training"]
    guilty = own and {"input": "Pipeline", "transfer": "Transfer"}.get(own[0].cause, "Step")
    stages = {}
    if operators is not None:
        stages["Pipeline"] = counted(len(operators), "operator")
    elif figures.get_next is not None:
        stages["Pipeline"] = f"{duration(figures.get_next.mean_ms)} wait a fetch"
    if host is not None:
        stages["Device queue"] = f"host side, {whole_percent(host.empty / host.batches)} empty"
    if (transfer := budget.shares.get("transfer")) is not None:
        stages["Transfer"] = f"{whole_percent(transfer)} of the time"
    if on_device is not None:
        stages["Get-next queue"] = f"{whole_percent(on_device.empty / on_device.batches)} empty"
    if budget.step_ms:
        stages["Step"] = duration(budget.step_ms)
    if len(stages) < 3:
        return
    lost = "Perhaps lost here" if view.diagnosis.tentative else "Time is lost here"
    boxes = []
    for name, fact in stages.items():
        kind, mark = ("lost", f"<small><b>▲ {lost}</b></small>") if name == guilty else ("", "")
        boxes.append(
            f'<div class="{kind}" title="{escape(TERMS.get(name.lower(), ""))}">'
            f"<b>{name}</b><small>{escape(fact)}</small>{mark}</div>"
        )
    widgets.section("The way of a batch")
    st.html(f'<div class="flow">{"→".join(boxes)}</div>')


def _words_beside(markdown: str, evidence_html: str) -> None:
    if not evidence_html:
        st.markdown(markdown)
        return
    has_code = 'class="source"' in evidence_html
    words, beside = st.columns([3, 2] if has_code else [3, 1], gap="medium")
    words.markdown(markdown)
    beside.html(f'<div class="evidence">{evidence_html}</div>')


def _stopped_line(view: View, stop: Hang) -> str:
    sources = view.run.device(stop.device).sources
    if sources is None or stop.file is None or stop.line is None:
        return ""
    own = sources[sources["file"] == stop.file].drop_duplicates("line").sort_values("line")
    source = tuple(zip(own["line"].tolist(), own["text"].tolist(), strict=True))
    line = HotLine(stop.file, stop.line, stop.function or "", 1.0, source=source)
    return _source_card("Raised in" if stop.type else "Last seen in", line)


def _source_card(title: str, line: HotLine) -> str:
    """The sentence beside it has the line's number and share."""
    if not (code := source_html(line)):
        return ""
    place = escape(f"{PurePath(line.file).name}, {line.function}".removesuffix(", "))
    return f'<p title="{escape(line.file)}"><b>{title}</b> {place}</p>{code}'


def _evidence(view: View, finding: Finding) -> str:
    html = _source_card("Hot line in", finding.hot_lines[0]) if finding.hot_lines else ""
    if finding.cause == "input" and finding.pattern != "warm_up":
        html += worker_time_html(finding.loading_device, finding.loader, finding.own_steps)
    if html and finding.loading_device.id != view.device.id:
        html = f"<p><b>On {escape(wording.device_names([finding.loading_device]))}</b></p>{html}"
    return html


def _show_its_steps(view: View, finding: Finding, key: str) -> None:
    device = (
        view.device if finding.concerns(view.device.id) else view.run.device(finding.devices[0])
    )
    models = {steps.model: steps for steps in reversed(steps_by_model(device))}
    choices = {"device": device.id, "model": finding.model if len(models) > 1 else None}
    button = partial(st.button, key=f"show finding {key}", icon=":material/bar_chart:")
    own_range = None
    if len(finding.steps) and finding.model in models:
        steps = models[finding.model]
        own_range = int(finding.steps.min()), int(finding.steps.max())
        own = steps.between(own_range)
        if len(own) == len(steps):
            own_range = None
        elif len(own) < thresholds.STEPS_FOR_A_VERDICT:
            # Too few to be judged alone: their evidence is how they differ from their neighbours.
            choices |= {"steps": None, "step": int(own.numbers[own.span_ms.argmax()])}
            button("Show its steps", on_click=lambda: link.open_page("iterations", **choices))
            return
    if (device.id, finding.model, own_range) != (view.device.id, view.model, view.step_range):
        steps_text = own_range and "{}-{}".format(*own_range)
        button("Show its steps", on_click=lambda: link.choose(steps=steps_text, **choices))
