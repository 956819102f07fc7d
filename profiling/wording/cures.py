"""Which cure fits a finding, and what will not help. The words are its framework's.

A loader setting is advised only if the replay gains from it or cannot tell, and called useless
only if the replay gains nothing.
"""

import re

from ..analysis.figures import device_queue_counts
from ..analysis.operators import inputs_by_id
from ..analysis.steps import rows_between
from ..diagnosis import Finding, thresholds
from ..frameworks import Framework, framework_of
from ..model import Device, Facts, column
from . import replay
from .names import as_text, capitalized, device_names, line_name, operator_name

_COLLECT = "call `gc.disable()`, and `gc.collect()` every few hundred steps on all ranks at once."
_ALLOCATES = re.compile(r"malloc|free$|freehost|hostalloc|mem(map|unmap|create|release)", re.I)
_SYNCHRONISES = re.compile(r"synchronize|aten::item|_local_scalar_dense", re.I)
_BUSY_WORKER_CORES = 0.75


def cure(finding: Finding) -> str:
    words = framework_of(finding.device.facts, finding.loader_settings.get("kind"))
    if finding.shape.pattern == "stage_imbalance":
        return f"Move layers off the stage of {device_names(finding.at_fault)}."
    if finding.pattern == "warm_up":
        if finding.cause == "input":
            return "It happens once. Skip these steps when you profile."
        cache = words.cure("compile_cache")
        return f"It happens once. If it is compilation and restarts are frequent, {cache}."
    if finding.activity == "checkpoint":
        return words.cure("checkpoint")
    if finding.is_garbage_collection:
        return f"Take charge of garbage collection: {_COLLECT}"
    if finding.cause == "input":
        return _for_loader(finding, _input(finding, words))
    if finding.activity == "evaluation":
        return "Spread the evaluation over all ranks, or evaluate less often."
    if finding.cause == "transfer":
        pinned = finding.device.facts.pinned_memory
        return framework_of(Facts()).cure("pin") if pinned else words.cure("pin")
    if finding.cause == "communication":
        return _communication(finding, words)
    return _outside_input(finding, words)


def will_not_help(finding: Finding) -> str:
    """Empty where the profile rules nothing out."""
    if finding.shape.pattern == "stage_imbalance":
        return "A faster network: the lighter stages wait for compute, not for bandwidth."
    if finding.pattern == "warm_up":
        return "Tuning for the later steps, which it does not slow."
    if finding.pattern == "rotating":
        return "Replacing a device or a host: none is at fault."
    if finding.cause == "transfer":
        return "More loader workers: the batches are already there."
    if finding.cause != "input":
        if finding.device_steps.wait_ms is None and not finding.idle_is_explained:
            return "Tuning the loader blindly: this profile cannot tell if it is at fault."
        return "Loader settings: this time is not lost in the input pipeline."
    judgement, limit = finding.judgement, finding.limit
    if judgement is not None and judgement.workers.effect == "useless":
        why = {
            "cores": "there is no core for them",
            "shards": "they would have no shard to read",
            "hand_over": "the batches are ready already",
        }.get(limit.kind if limit else "", "the replay gains nothing from them")
        if finding.loader_settings.get("iterable") and not finding.loader_settings.get("shards"):
            why = "until the dataset is split among them, they would only repeat the data"
        return f"More workers: {why}."
    if finding.activity == "evaluation":
        return "Tuning the training loader: this wait is the evaluation's."
    device = finding.device
    has_queue = device.facts.uses_worker_processes or device.batches is not None
    if has_queue and judgement is not None and judgement.prefetch.effect == "useless":
        return "Deeper prefetching: a buffer cannot make up for too little throughput."
    return "A faster accelerator: it would only wait longer."


def how_to_record_waits(device: Device) -> str:
    if device.facts.workers is not None or device.facts.script:  # only a recording knows them
        return (
            "Record the wait: wrap what the training loop itself iterates in `record()`, or name "
            "the function that it calls with `--fetch`."
        )
    return f"Record the wait. {framework_of(device.facts).cure('record_waits')}"


def _for_loader(finding: Finding, advice: str) -> str:
    settings = finding.loader_settings
    if finding.activity == "training":
        return advice
    made = ""
    if "file" in settings and "line" in settings:
        made = f", made at {line_name(settings['file'], int(settings['line']))}"
    return f"For the evaluation loader{made}: {_lowered(advice)}"


def _hot_line(finding: Finding) -> str | None:
    hot = next(iter(finding.hot_lines), None)
    return None if hot is None else line_name(hot.file, hot.line)


def _input(finding: Finding, words: Framework) -> str:
    shape, settings, limit = finding.shape, finding.loader_settings, finding.limit
    cheaper = f"make {_hot_line(finding) or 'the loading'} cheaper"
    if limit is not None and limit.kind == "hand_over":
        return words.cure("hand_over")
    if limit is not None and limit.kind == "shards":
        return words.cure("shards")
    if limit is not None and limit.kind == "cores":
        more = {
            "affinity": "Widen the job's CPU affinity (`taskset`, `os.sched_setaffinity` or the "
            "scheduler's binding)",
            "quota": "Raise the container's CPU quota",
            "neighbours": "Stop or move the other programs on this machine",
            "threads": words.cure("threads").removesuffix("."),
            None: "Give the job more cores",
        }[limit.because]
        return f"{more}, or {cheaper}."
    if finding.is_restart and settings.get("workers") != 0:
        advice = "" if settings.get("persistent_workers") else f" {words.cure('keep_workers')}"
        return (
            f"Most of the wait is for each pass's first batch.{advice} "
            f"For what remains, {cheaper}, or evaluate less often."
        )
    match finding.pattern:
        case "epoch_start" if settings.get("workers") == 0 or settings.get("persistent_workers"):
            advice = "Move per-epoch set-up, such as opening files, out of the dataset and sampler."
            if finding.gain is None:
                return advice
            return f"{advice} Otherwise: {_lowered(_loader_setting(finding, words, cheaper))}"
        case "epoch_start":
            return words.cure("keep_workers")
        case "cold_start":
            return f"This looks like a cold file cache. {words.cure('cache')}"
        case "drift":
            return f"Find what makes loading ever slower. {words.cure('growth')}"
        case "shift" | "steady" if shape.from_step is not None:
            return (
                f"Find what changed for the data at {_step(finding, shape.from_step)}: another "
                "shard, larger samples, or a neighbour on the same storage or cores."
            )
    return _loader_setting(finding, words, cheaper)


def _loader_setting(finding: Finding, words: Framework, cheaper: str) -> str:
    judgement, settings = finding.judgement, finding.loader_settings
    on_storage = finding.limit is not None and finding.limit.kind == "storage"
    instead = words.cure("cache") if on_storage else f"{capitalized(cheaper)}."
    if settings.get("kind", finding.device.facts.loader_kind) == "function":
        return f"{capitalized(cheaper)}, or prepare the next batch in the background."
    if settings.get("iterable") and not settings.get("shards") and settings.get("workers") != 0:
        return f"{instead} {words.cure('unsharded')}"
    first = None if judgement is None else judgement.first
    if first is None and judgement is not None and judgement.workers.effect == "useless":
        if judgement.prefetch.effect == "useless":
            return instead
        first = "prefetch"
    lone = finding.pattern in ("spikes", "rotating") and finding.activity == "training"
    if first == "prefetch" or (first is None and lone and settings.get("workers") != 0):
        advice = f"Some batches are far slower than the rest. {words.cure('prefetch')}"
        setting = words.settings.get("prefetch_factor")
    else:
        advice, setting = _more_workers(finding, words), words.settings.get("num_workers")
    if finding.gain is not None and not _is_stage_without_workers(finding):
        advice += f" {replay.gain(finding.gain, setting)}"
    if finding.holds_up_others and finding.devices and _peers_load_too(finding):
        what = "storage" if on_storage else "storage, cores and shard"
        advice += (
            f" The others keep up, so also check the {what} of {device_names(finding.at_fault)}."
        )
    return advice


def _more_workers(finding: Finding, words: Framework) -> str:
    device, settings = finding.device, finding.loader_settings
    if settings.get("workers") == 0:
        only_one = settings.get("iterable") and not settings.get("shards")
        return words.cure("first_workers") + f" {words.cure('unsharded')}" * bool(only_one)
    if finding.operator is None or device.operators is None:
        return words.cure("workers")
    name = operator_name(device, finding.operator)
    advice = words.cure("workers", name)
    row = rows_between(device.operators, "id", (finding.operator, finding.operator))
    cores, workers = column(row, "cpu_cores"), column(row, "workers")
    busy = cores is not None and workers is not None and cores[0] >= _BUSY_WORKER_CORES * workers[0]
    if busy and "Map" in name:
        advice += " If it runs Python code, also set `python_multiprocessing=True`."
    return advice


def _is_stage_without_workers(finding: Finding) -> bool:
    """A timed source has no setting to raise, so a gain for one would promise too much."""
    operators = finding.device.operators
    if finding.operator is None or operators is None or "own_ms" not in operators:
        return False
    is_source = not inputs_by_id(operators)[finding.operator]
    return is_source and finding.device.facts.loader_kind == "tf.data"


def _peers_load_too(finding: Finding) -> bool:
    """A rank without a loader of its own does not wait, which proves nothing."""
    peers = (device for device in finding.run.devices if device.id not in finding.devices)
    return any(column(peer.iterations, "wait_ms") is not None for peer in peers)


def _step(finding: Finding, number: int) -> str:
    return f"step {number}" + ("" if finding.is_main_model else f" of model {finding.model}")


def _outside_input(finding: Finding, words: Framework) -> str:
    shape, line = finding.shape, _hot_line(finding)
    if finding.is_host_work and line is not None:
        return f"Run {line} less often, make it cheaper, or move it to a background process."
    match finding.pattern:
        case "rotating" if 2 * len(shape.steps) >= finding.step_count:
            return f"Batches are probably uneven in length. {words.cure('balance')}"
        case "periodic" | "spikes" | "rotating" if line is not None:
            return f"Look at what {line} does differently in these steps."
        case "periodic" | "spikes" | "rotating":
            return _unrecorded_pause(finding, words)
        case "drift":
            return (
                "Steps get slower as they go. Look for state that grows, such as tensors kept for "
                "logging, and watch the device's clocks."
            )
        case "shift" | "steady" if shape.from_step is not None:
            return (
                f"Find what changed at {_step(finding, shape.from_step)}: longer sequences, "
                "unfrozen layers, a neighbouring job or lower clocks."
            )
    if finding.holds_up_others:
        return (
            f"Move the work of {device_names(finding.at_fault)} to another device: if the lag "
            "stays behind it is the hardware, and if it follows, the shard or that rank's code."
        )
    return _idle(finding, words)


def _unrecorded_pause(finding: Finding, words: Framework) -> str:
    """The profile does not say what happens in it, so each cure here is a guess and says so."""
    steps = finding.device_steps
    if finding.cause == "compute" and steps.sees_accelerator:  # a pause of the host would be idle
        return (
            "The accelerator has more to do in these steps. Look for longer sequences or an "
            f"evaluation, first at {_step(finding, int(finding.steps[0]))}."
        )
    if finding.pattern == "periodic" or (finding.mean_of("epoch_start") or 0) > 0.5:
        if steps.column("checkpoint_ms") is None:
            return (
                "The profile does not say what happens in these pauses; a new recording would. "
                f"If it is a checkpoint: {_lowered(words.cure('checkpoint'))}"
            )
    elif len(finding.steps) >= thresholds.REPEATS and steps.column("gc_ms") is None:
        return f"Irregular pauses may be garbage collection. To find out, {_COLLECT}"
    return f"Look up what the job did at {_step(finding, int(finding.steps[0]))}."


def _lowered(text: str) -> str:
    return text[:1].lower() + text[1:]


def _idle(finding: Finding, words: Framework) -> str:
    if finding.launched_share >= 0.5:
        return (
            "Look on the device's timeline for what its streams wait for, such as an event of "
            "another stream or another process on the same device."
        )
    name, share = finding.idle_call or ("", 0.0)
    if share >= 0.5 and _ALLOCATES.search(name):
        return words.cure("allocator")
    if share >= 0.5 and not _SYNCHRONISES.search(name):
        return f"Make `{as_text(name)}` cheaper, or take it out of the training step."
    if finding.device_steps.wait_ms is None:
        queue = device_queue_counts(finding.device.batches)
        enough = queue is not None and queue.batches >= thresholds.STEPS_FOR_A_VERDICT
        if queue is not None and enough and queue.empty > thresholds.MOSTLY * queue.batches:
            return f"The empty queue points to the input pipeline. {words.cure('workers')}"
        return how_to_record_waits(finding.device)
    return f"The host probably cannot launch work fast enough. {words.cure('launch')}"


def _communication(finding: Finding, words: Framework) -> str:
    if finding.pattern not in ("steady", None):
        return "Check the network, and any ranks that were not captured, in the marked steps."
    if len({device.facts.stage for device in finding.run.devices}) > 1:
        return "Use more micro-batches a step, so that stages spend less of it waiting."
    return words.cure("overlap")
