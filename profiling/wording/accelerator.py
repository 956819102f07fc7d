"""An accelerator's idle time in words: why it idles, the cures, and what could not be seen."""

from collections.abc import Callable

from ..analysis.accelerator import busy_share
from ..analysis.steps import Steps
from ..diagnosis import Action, Diagnosis, Finding, job_size
from ..diagnosis.actions import Kind
from ..frameworks import Framework
from ..model import IdleReason
from ..quantities import counted, whole_percent
from .names import accelerator_name, as_text, line_name, lowered

_MOST_OF_IT = 0.5
_WORTH_NAMING = 0.1
_WHILE_THE_HOST: dict[IdleReason, str] = {
    "cpu_work": "works on the CPU",
    "collecting": "is in `gc.collect()`",
    "emptying_cache": "is in `empty_cache()`",
    "detecting_anomalies": "keeps notes for anomaly detection",
    "launching": "steps through small operators",
    "waiting": "copies tensors or reads their values",
}


def why_idle(finding: Finding) -> str:
    """What follows "the GPU idles 40% of the time". Empty where no stack samples tell."""
    if finding.idle_reasons and finding.device.facts.detects_anomalies:
        return ", with PyTorch's anomaly detection on"
    for reason, share in finding.idle_reasons.items():
        if share >= _MOST_OF_IT:
            return f", mostly while the host {_WHILE_THE_HOST[reason]}"
    return ""


def idle_evidence(finding: Finding) -> list[str]:
    shares = {r: share for r, share in finding.idle_reasons.items() if share >= _WORTH_NAMING}
    clauses = []
    if len(shares) > 1:
        parts = [f"{_WHILE_THE_HOST[r]} for {whole_percent(share)}" for r, share in shares.items()]
        clauses.append(f"of that time, the host {', and '.join(parts)}")
    if (gaps := finding.gaps) is not None:
        where = (
            "it comes" if finding.device.traced_steps is None else "in the traced steps it comes"
        )
        if gaps.short_share >= _MOST_OF_IT:
            clauses.append(f"{where} mostly in many short gaps, {gaps.short:,.0f} a step")
        else:
            many = counted(max(round(gaps.long), 1), "long gap")
            clauses.append(f"{where} mostly in {many} a step")
    return clauses


def unused_gpu(finding: Finding, cost: str) -> str:
    name = as_text(finding.device.facts.unused_gpu)
    return f"the machine's GPU ({name}) is unused, while the model runs on the CPU {cost}"


def unseen(diagnosis: Diagnosis) -> str:
    """A clause, for a recording that does not show how busy its accelerator was."""
    device = next(d for d in diagnosis.run.devices if d.facts.accelerator_unknown_because)
    text = f"how busy the {accelerator_name(device)} is was not seen, as {diagnosis.unseen_because}"
    traced = None if device.traced_steps is None else Steps(None, device.traced_steps)
    if traced is not None and (busy := busy_share(traced)) is not None:
        steps = counted(len(traced), "traced step")
        return f"{text}; in {steps} it was busy {whole_percent(busy)} of the time"
    return text


def how_to_see(diagnosis: Diagnosis) -> str:
    device = diagnosis.run.devices[0]
    way = "Open a trace from the framework's own profiler"
    if device.facts.framework == "PyTorch" and device.facts.backend not in ("mps", "xla", "npu"):
        if device.traced_steps is not None:
            return "To see why it idles, open the trace in the recording's folder by itself."
        way = "Record with `--trace`"
    return f"{way} to see whether the {accelerator_name(device)} idles."


def busy_includes_waiting(diagnosis: Diagnosis) -> bool:
    return job_size(diagnosis.run) > 1 and bool(diagnosis.run.devices[0].facts.accelerator_polled)


def _at(action: Action) -> str:
    return "" if action.source_line is None else f" at {line_name(*action.source_line)}"


def _launch_less(finding: Finding, action: Action, words: Framework) -> str:
    if action.target is None:
        return f"The host probably cannot launch work fast enough. {words.cure('launch')}"
    return (
        f"The kernels{_at(action)} are probably over before the host has launched the next. "
        f"{words.cure('launch')} If that line loops, make it one operator on the whole batch, and "
        "if its tensors are on the CPU, move them."
    )


def _less_cpu_work(finding: Finding, action: Action, words: Framework) -> str:
    return (
        f"The GPU waits for the CPU work{_at(action)}. Do it with tensors on the GPU, move it "
        "into the loader if it needs only the batch, or run it less often."
    )


def _use_the_gpu(finding: Finding, action: Action, words: Framework) -> str:
    if finding.device.facts.framework_supports_gpus is False:
        opening = "This PyTorch is built for the CPU alone. Install a build with CUDA."
        return f"{opening} {words.cure('use_gpu')}"
    return words.cure("use_gpu")


PHRASERS: dict[Kind, Callable[[Finding, Action, Framework], str]] = {
    "launch_less": _launch_less,
    "less_cpu_work": _less_cpu_work,
    "use_the_gpu": _use_the_gpu,
    "fewer_collections": lambda finding, action, words: (
        f"Take `gc.collect()`{_at(action)} out of the step, or call it every few hundred steps."
    ),
    "keep_cache": lambda finding, action, words: (
        f"Take `empty_cache()`{_at(action)} out of the step: the next step only has to allocate "
        "that memory again."
    ),
    "no_anomaly_detection": lambda finding, action, words: (
        "Turn anomaly detection off: remove `set_detect_anomaly(True)` or `detect_anomaly`. It is "
        "meant for debugging."
    ),
    "fewer_device_waits": lambda finding, action, words: (
        f"The copies or reads{_at(action)} take longer than the GPU's work. Read many values at "
        f"once, and not one by one. For a batch's copy: {lowered(words.cure('pin'))}"
    ),
    "find_long_gaps": lambda finding, action, words: (
        "A few long gaps point to work on the host, not to its launches. Run the job under "
        "`stallscope record`, which names the line."
    ),
}
