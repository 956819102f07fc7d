"""Why and where a finding's time is lost: the limit, the stages and the hot line."""

from ..analysis.stacks import Stage
from ..diagnosis import Finding
from ..frameworks import unrecorded_processes_of
from ..quantities import counted, duration, whole_percent
from .names import (
    as_text,
    capitalized,
    device_names,
    line_name,
)

_STAGES_TOLD, _WORTH_A_STAGE = 3, 0.04


def reason(finding: Finding) -> str:
    """The limit, the stages and the hot line. Empty where none was recorded."""
    why = _limit(finding)
    return " ".join(filter(None, (why and f"{why}.", _stages(finding), _hot_line(finding))))


def _stages(finding: Finding) -> str:
    """Of one stage, a line of the user's says more than the stage's name."""
    stages = finding.stages
    told = [s for s in stages[:_STAGES_TOLD] if s.share >= _WORTH_A_STAGE]
    if not told or (len(told) == 1 and (finding.hot_lines or finding.activity == "checkpoint")):
        return ""
    names = [stage_name(stage) for stage in told]
    # A function's decoding is a stage of its own, beside what else the function does.
    names = [f"the rest of {n}" if f"({n})" in " ".join(names) else n for n in names]
    if told[0].ms_per_sample is None or finding.cause != "input":
        parts = [f"{whole_percent(s.share)} in {name}" for s, name in zip(told, names, strict=True)]
        return f"That time is spent {_listed(parts)}."
    sample_ms = told[0].ms_per_sample / told[0].share
    parts = [f"{duration(s.ms_per_sample)} in {name}" for s, name in zip(told, names, strict=True)]
    return f"A sample takes {duration(sample_ms)}: {_listed(parts)}."


def stage_name(stage: Stage) -> str:
    """Code goes in backticks, and words do not."""
    work, within, code = stage.name.rpartition(" in ")
    if within:
        return f"{work} (`{as_text(code)}`)"
    is_code = stage.kind in ("transform", "fixed_transform", "dataset", "function", "collating")
    return f"`{as_text(stage.name)}`" if is_code and stage.name != stage.kind else stage.name


def _listed(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def _hot_line(finding: Finding) -> str:
    settings = finding.loader_settings
    if finding.hot_lines:
        hot = finding.hot_lines[0]
        calling = f", calling `{as_text(hot.call)}`" if hot.call else ""
        work = "the loading" if finding.cause == "input" else "that work"
        return (
            f"{whole_percent(hot.share)} of {work} is in {line_name(hot.file, hot.line)}{calling}."
        )
    if finding.stages and finding.activity == "training" and {"file", "line"} <= settings.keys():
        return f"The loader is made at {line_name(settings['file'], int(settings['line']))}."
    return ""


def _limit(finding: Finding) -> str:
    limit, facts = finding.limit, finding.device.facts
    if finding.loads_out_of_sight:
        library = unrecorded_processes_of(finding.loader_settings["kind"])
        return f"The batches are made in {library}'s own processes, which were not recorded"
    if limit is None:
        return ""
    count = int(finding.loader_settings.get("workers") or 0)
    noun = "thread" if finding.loader_settings.get("uses_threads") else "worker"
    who = "The loop itself is" if not count else f"The loader's {counted(count, noun)} are"
    who = f"The loader's one {noun} is" if count == 1 else who
    if finding.loader_settings.get("in_background") and not count:
        who = "The thread that loads is"
    if finding.loading_device is not finding.device or finding.loader_settings.get("dispatches"):
        who = f"{capitalized(device_names([finding.loading_device]))}, which loads for all, is"
    match limit.kind:
        case "restarts" if finding.abandons_passes:
            return "The loader is started again for nearly every batch"
        case "restarts":
            return f"{who} started again with each epoch"
        case "cpu" if limit.because == "lock":
            return f"{who} busy in Python, and so holds the interpreter's lock"
        case "cpu":
            return f"{who} busy on the CPU"
        case "storage":
            return f"{who} mostly blocked, as when waiting for storage"
        case "hand_over":
            return "The batches are ready in time, but slow to pass from the workers to the loop"
        case "shards":
            has = "has" if limit.busy_workers == 1 else "have"
            return (
                f"Only {limit.busy_workers:,} of the loader's {count:,} workers {has} a "
                "shard to read"
            )
    because = {
        "affinity": f": the job's CPU affinity allows {facts.affinity_cores} of the machine's "
        f"{facts.host_cores} cores",
        "quota": f": the container's CPU quota is {facts.quota_cores or 0:g}, and it is throttled",
        "neighbours": ": other programs are using them",
        "compute_threads": f": the model's {facts.compute_threads} threads use the same ones",
        "lock": "",
        "threads": ": each starts threads of its own",
        None: f": this process has {facts.cores} to use" if facts.cores else "",
    }[limit.because]
    return f"{who} short of cores{because}"
