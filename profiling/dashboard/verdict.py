"""The verdict, the flow of a batch and the findings, as the Overview shows them."""

import streamlit as st

from .. import wording
from ..charts.key_figures import TERMS
from ..charts.markdown import plain, with_code
from ..diagnosis import Diagnosis, Finding
from ..quantities import counted, duration, whole_percent
from ..wording import cause_name, finding_lines, finding_title
from . import link
from .view import View


def verdict_banner(diagnosis: Diagnosis) -> None:
    color, icon = {
        "good": ("green", "check_circle"),
        "bad": ("red", "error"),
        "warning": ("orange", "warning"),
        "neutral": ("blue", "help"),
    }[diagnosis.tone]
    with st.container(border=True, gap="xsmall"):
        st.markdown(f":{color}-badge[:material/{icon}: {wording.label(diagnosis)}]")
        st.header(plain(wording.sentence(diagnosis)), anchor=False)
        next_action = f"**Next:** {with_code(wording.next_action(diagnosis))}"
        st.markdown("\n\n".join(filter(None, (plain(wording.detail(diagnosis)), next_action))))


def flow(view: View) -> None:
    """A batch's way to the step, with the stage that loses this device's time marked."""
    figures, operators, facts = view.overall_figures, view.device.operators, view.device.facts
    host, on_device, timing = figures.device_queue, figures.get_next_queue, figures.timing
    transfer = timing.budget["transfer"]
    stages = {
        "Pipeline": (None if operators is None else counted(len(operators), "operator"), None),
        "Device queue": (
            host and f"host side, {whole_percent(host.empty / host.batches)} empty",
            TERMS["device queue"],
        ),
        "Transfer": (None if transfer is None else f"{whole_percent(transfer)} of the time", None),
        "Get-next queue": (
            on_device and f"{whole_percent(on_device.empty / on_device.batches)} empty",
            TERMS["get-next queue"],
        ),
        "Step": (duration(timing.mean_step_ms) if timing.mean_step_ms else None, None),
    }
    if operators is None and (wait := figures.get_next) is not None:
        stages["Pipeline"] = (f"{duration(wait.mean_ms)} wait a fetch", None)
    if host is None and facts.uses_worker_processes is False:
        stages["Device queue"] = ("none without workers", TERMS["device queue"])
    if on_device is None and (facts.framework == "PyTorch" or facts.sink_mode is False):
        stages["Get-next queue"] = ("in sink mode only", TERMS["get-next queue"])
    own = [finding for finding in view.diagnosis.losses if finding.concerns(view.device.id)]
    guilty = (
        {"input": "Pipeline", "transfer": "Transfer"}.get(own[0].cause, "Step") if own else None
    )
    for column, (name, (fact, term)) in zip(st.columns(len(stages)), stages.items(), strict=True):
        with column.container(border=True, height="stretch", gap="xxsmall"):
            st.markdown(f"**{name}**" + " →" * (name != "Step"), help=term)
            st.caption(fact or "not recorded")
            if name == guilty and view.diagnosis.tentative:
                st.badge("Perhaps lost here", icon=":material/help:", color="blue")
            elif name == guilty:
                st.badge("Time is lost here", icon=":material/warning:", color="red")


def finding_cards(view: View) -> None:
    # Warm-up goes last whatever it cost: it happens once.
    findings = sorted(view.diagnosis.findings, key=lambda finding: finding.pattern == "warm_up")
    seen = view.diagnosis.sees_accelerator
    for position, finding in enumerate(findings):
        with st.container(border=True, gap="xsmall"):
            tags = [cause_name(finding.cause, seen), (finding.pattern or "").replace("_", " ")]
            badges = " ".join(f":gray-badge[{tag}]" for tag in tags if tag)
            st.markdown(f"**{plain(finding_title(finding))}** {badges}")
            lines = [f"- **{label}:** {with_code(text)}" for label, text in finding_lines(finding)]
            st.markdown("\n".join(lines))
            if not finding.concerns(view.device.id) or finding.model != view.model:
                st.button(
                    "Show its steps",
                    key=f"show finding {position}",
                    icon=":material/bar_chart:",
                    help="It is on another device or in another model than the chosen one.",
                    on_click=_show,
                    args=(finding, view.device.id),
                )


def _show(finding: Finding, device_id: int) -> None:
    link.choose(device=device_id if finding.concerns(device_id) else finding.devices[0])
    link.choose(model=finding.model)
