"""Who holds the others up, in a sentence."""

from ..diagnosis.diagnose import Diagnosis
from ..diagnosis.names import device_noun
from ..model import Run
from .findings import finding_cost, finding_title

_MOST_HOSTS = 4


def cluster_sentence(run: Run, diagnosis: Diagnosis, show_hosts: bool = True) -> str:
    noun = device_noun(run.devices)
    found = [f for f in diagnosis.losses if f.holds_up_others or not f.devices]
    if found:
        finding = found[0]
        hosts = sorted({host for id_ in finding.devices if (host := run.device(id_).facts.host)})
        text = f"{finding_title(finding)} Cause: {finding.cause}."
        if show_hosts and hosts:
            more = " and more" * (len(hosts) > _MOST_HOSTS)
            text += f" Host: {', '.join(hosts[:_MOST_HOSTS])}{more}."
        return f"{text} Cost: {finding_cost(finding)}."
    if diagnosis.tentative:
        return f"Too few steps to name a straggler: {noun}s start profiling at different times."
    if diagnosis.lockstep is None:
        own = f" {finding_title(diagnosis.top)}" if diagnosis.top else ""
        return f"These {noun}s do not move in step, so none holds the others up.{own}"
    return f"No {noun} holds the others up."
