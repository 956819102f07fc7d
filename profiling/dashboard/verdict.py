"""The verdict, the flow of a batch and the findings, as the Overview shows them."""

from collections.abc import Sequence

import streamlit as st

from ..charts.key_figures import TERMS, finding_lines, finding_title
from ..charts.markdown import plain, with_code
from ..diagnosis.diagnose import Diagnosis
from ..diagnosis.findings import Finding
from ..wording import counted, duration, whole_percent
from .view import View


def verdict_banner(diagnosis: Diagnosis) -> None:
    color, icon = {
        "good": ("green", "check_circle"),
        "bad": ("red", "error"),
        "warning": ("orange", "warning"),
        "neutral": ("blue", "help"),
    }[diagnosis.tone]
    with st.container(border=True, gap="xsmall"):
        st.markdown(f":{color}-badge[:material/{icon}: {diagnosis.label}]")
        st.header(plain(diagnosis.sentence), anchor=False)
        next_action = f"**Next:** {with_code(diagnosis.next_action)}"
        st.markdown("\n\n".join(filter(None, (plain(diagnosis.detail), next_action))))


def flow(view: View) -> None:
    """A batch's way to the step, with the stage that loses this device's time marked."""
    figures, operators = view.figures, view.device.operators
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
    own = [finding for finding in view.findings if finding.pattern != "warm_up"]
    guilty = (
        {"input": "Pipeline", "transfer": "Transfer"}.get(own[0].cause, "Step") if own else None
    )
    for column, (name, (fact, term)) in zip(st.columns(len(stages)), stages.items(), strict=True):
        with column.container(border=True, height="stretch", gap="xxsmall"):
            st.markdown(f"**{name}**" + " →" * (name != "Step"), help=term)
            st.caption(fact or "not recorded")
            if name == guilty:
                st.badge("Time is lost here", icon=":material/warning:", color="red")


def finding_cards(findings: Sequence[Finding]) -> None:
    # Warm-up goes last whatever it cost: it happens once.
    for finding in sorted(findings, key=lambda finding: finding.pattern == "warm_up"):
        with st.container(border=True, gap="xsmall"):
            tags = [finding.cause, (finding.pattern or "").replace("_", " ")]
            badges = " ".join(f":gray-badge[{tag}]" for tag in tags if tag)
            st.markdown(f"**{plain(finding_title(finding))}** {badges}")
            lines = [f"- **{label}:** {with_code(text)}" for label, text in finding_lines(finding)]
            st.markdown("\n".join(lines))
