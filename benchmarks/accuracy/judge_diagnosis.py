"""Holds a run's summary against its label."""

from dataclasses import dataclass
from typing import Any

from profiling import summarize

from .evidence import Known

# Formats number steps from 0 or from 1, and a queue delays what a slower loader does.
_STEP_TOLERANCE = 3
NO_FINDING = "none"


@dataclass(frozen=True)
class Diagnosed:
    known: Known
    verdict: str
    findings: list[dict[str, Any]]

    @property
    def label(self) -> dict[str, Any]:
        return self.known.truth["label"]

    @property
    def is_healthy(self) -> bool:
        return self.label["verdict"] == ["healthy"]

    @property
    def has_pattern(self) -> bool:
        return "pattern" in self.label

    @property
    def main(self) -> dict[str, Any]:
        """The costliest finding. Warm-up never makes a verdict, so it yields to any other."""
        behind_verdict = [f for f in self.findings if f["pattern"] != "warm_up"]
        shown = self.findings if self.verdict == "healthy" else behind_verdict
        return shown[0] if shown else {}

    @property
    def pattern(self) -> str:
        return self.main.get("pattern") or NO_FINDING

    @property
    def cause_and_culprit_right(self) -> bool:
        if self.verdict not in self.label["verdict"]:
            return False
        return "cause" not in self.label or (
            self.main.get("cause") in self.label["cause"]
            and self.main["devices"] == self.label["devices"]
            and ("operator" not in self.label or self.main["operator"] == self.label["operator"])
        )

    @property
    def pattern_right(self) -> bool:
        """With its period, or the step where it began."""
        if self.pattern not in self.label["pattern"]:
            return False
        if "period" in self.label and self.main["period"] != self.label["period"]:
            return False
        began, planted = self.main["from_step"], self.label.get("from_step")
        return planted is None or (began is not None and abs(began - planted) <= _STEP_TOLERANCE)

    @property
    def false_input_finding(self) -> bool:
        return self.is_healthy and any(finding["cause"] == "input" for finding in self.findings)

    @property
    def lesser_found(self) -> bool:
        return self.label["lesser"] in [[f["cause"], f["pattern"]] for f in self.findings]

    @property
    def is_miss(self) -> bool:
        wrong_pattern = self.has_pattern and not self.pattern_right
        return not self.cause_and_culprit_right or wrong_pattern or self.false_input_finding


def diagnose(known: Known) -> Diagnosed:
    summary = summarize(known.run)
    return Diagnosed(known, summary["verdict"], summary["findings"])


def mindinsight_blames_input(known: Known, empty_share: float) -> list[int]:
    """The devices whose host queue was empty for more than this share of the batches."""
    return [
        device.id
        for device in known.run.devices
        if device.batches is not None and (device.batches["level"] == 0).mean() > empty_share
    ]
