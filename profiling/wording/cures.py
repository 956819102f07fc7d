"""A finding's actions as sentences, in its framework's words, and what will not help."""

from collections.abc import Callable

from ..analysis.steps import rows_between
from ..diagnosis import Action, Finding, thresholds
from ..diagnosis.actions import Kind
from ..frameworks import Cure, Framework, framework_of
from ..model import Device, Facts, column
from . import accelerator, replay
from .names import as_text, capitalized, device_names, line_name, lowered, operator_name

_COLLECT = "call `gc.disable()`, and `gc.collect()` every few hundred steps on all ranks at once."
_BUSY_WORKER_CORES = 0.75
_BEYOND_ANY_ESTIMATE = 10  # what would remain of a step is then too little to have been measured
_ACTIONS_TOLD = 2


def cure(finding: Finding) -> str:
    """The best actions together."""
    return " ".join(cure_sentences(finding)[:_ACTIONS_TOLD])


def cure_sentences(finding: Finding) -> list[str]:
    """One for each action, best first."""
    if finding.pattern == "warm_up" and not finding.actions:
        return ["It happens once. Skip these steps when you profile."]
    if not finding.actions:
        return ["No single change is expected to gain much."]
    first, *others = (action_sentence(finding, action) for action in finding.actions)
    settings = finding.loader_settings
    if finding.cause != "input" or finding.activity == "training":
        return [first, *others]
    loader = "the loader" if settings.get("activity") == "training" else "the evaluation loader"
    if "file" in settings and "line" in settings:
        loader += f", made at {line_name(settings['file'], int(settings['line']))}"
    return [f"For {loader}: {lowered(first)}", *others]


def action_sentence(finding: Finding, action: Action) -> str:
    """The change, and what it should gain."""
    words = framework_of(finding.device.facts, finding.loader_settings.get("kind"))
    if action.kind in _FRAMEWORK_CURES:
        change = words.cure(_FRAMEWORK_CURES[action.kind])
    elif action.kind in _SENTENCES:
        change = _SENTENCES[action.kind]
    else:
        change = _PHRASERS[action.kind](finding, action, words)
    return " ".join(filter(None, (change, _gain(action, words))))


def will_not_help(finding: Finding) -> str:
    """Empty where the profile rules nothing out."""
    if finding.shape.pattern == "stage_imbalance":
        return "A faster network: the lighter stages wait for compute, not for bandwidth."
    if not finding.is_a_loss_as_it_runs:
        return "Tuning for the later steps, which it does not slow."
    if finding.pattern == "rotating":
        return "Replacing a device or a host: none is at fault."
    if finding.cause == "transfer":
        return "More loader workers: the batches are already there."
    if finding.cause != "input":
        if finding.device.facts.suggested_fetch:
            return ""
        if finding.device_steps.wait_ms is None and not finding.idle_is_explained:
            return "Tuning the loader blindly: this profile cannot tell if it is at fault."
        return "Loader settings: this time is not lost in the input pipeline."
    judgement, limit = finding.judgement, finding.limit
    advised = {name for action in finding.actions for name in action.settings}
    if limit is not None and limit.kind == "restarts":
        return "More workers: there would only be more of them to start."
    if judgement and judgement.workers.effect == "useless" and "num_workers" not in advised:
        why = {
            "cores": "there is no core for them",
            "shards": "they would have no shard to read",
            "hand_over": "the batches are ready already",
        }.get(limit.kind if limit else "", "the replay gains nothing from them")
        if finding.loader_settings.get("iterable") and not finding.loader_settings.get("shards"):
            why = "until the dataset is split among them, they would only repeat the data"
        return f"More workers: {why}."
    if finding.activity == "evaluation" and finding.loader_settings.get("activity") != "training":
        return "Tuning the training loader: this wait is the evaluation's."
    device = finding.device
    has_queue = device.facts.uses_worker_processes or device.batches is not None
    if has_queue and judgement is not None and judgement.prefetch.effect == "useless":
        return "Deeper prefetching: a buffer cannot make up for too little throughput."
    if device.facts.runs_ahead is False:
        return "A faster model: it would only wait longer."
    return "A faster accelerator: it would only wait longer."


def how_to_record_waits(device: Device) -> str:
    if (name := device.facts.suggested_fetch) is not None:
        return f"If `{as_text(name)}` makes the batches, record with `--fetch {as_text(name)}`."
    if device.facts.workers is not None or device.facts.script:  # only a recording knows them
        return (
            "Record the wait: wrap what the training loop itself iterates in `record()`, or name "
            "the function that it calls with `--fetch`."
        )
    return f"Record the wait. {framework_of(device.facts).cure('record_waits')}"


def _gain(action: Action, words: Framework) -> str:
    if action.speedup is None:
        return ""
    expected = f"about {action.speedup:.1f}× the throughput"
    if action.measured:
        return f"A trial measured {action.speedup:.2f}× the throughput."
    if action.kind in ("cheaper_line", "cheaper_stage") and not action.upper_bound:
        if action.high is None or action.high >= _BEYOND_ANY_ESTIMATE:
            return f"At half the cost, expect {expected}."
        return f"At half the cost, expect {expected}, and at most {action.high:.1f}× without it."
    if action.upper_bound:
        expected = f"up to {action.speedup:.1f}× the throughput"
    elif f"{action.low:.1f}" != f"{action.high:.1f}":
        expected += f" ({action.low:.1f}–{action.high:.1f}×)"
    if action.kind in ("cheaper_line", "cheaper_stage", "less_cpu_work"):
        return f"At half the cost, expect {expected}."
    if action.kind in ("rarer_evaluation", "rarer_checkpoints"):
        return f"At half as often, expect {expected}."
    if action.kind == "loader_settings" and action.prediction is not None:
        return f"Expect {expected}{replay.condition(action.prediction)}."
    return f"Expect {expected}."


def _loader_settings(finding: Finding, action: Action, words: Framework) -> str:
    settings = action.settings
    opening = ""
    if "prefetch_factor" in settings and not action.measured:
        opening = "Some batches are far slower than the rest. "
    elif finding.cause != "input":
        opening = "The empty queue points to the input pipeline. "
    elif finding.is_restart:
        opening = "Most of the wait is for each pass's first batch. "
    # These have no single setting, so the framework's sentence says where the number goes.
    is_plain = finding.loader_settings.get("kind", words.loader_kind) in ("DataLoader", "PyDataset")
    if None in settings.values() or not is_plain:
        if "prefetch_factor" in settings:
            opening += f"{words.cure('prefetch')} "
        elif "persistent_workers" in settings:
            return opening + words.cure("keep_workers")
        elif "num_workers" in settings and _wants_more_workers(finding, action):
            opening += f"{_more_workers(finding, words)} "
    changes = [
        f"`{words.settings[name]}={value}`" if name in words.settings else f"{value} {_NOUNS[name]}"
        for name, value in settings.items()
        if name in _NOUNS and value is not None
    ]
    told = [f"{'set' if is_plain else 'use'} {' and '.join(changes)}"] if changes else []
    if "persistent_workers" in settings and len(settings) == 1:
        told[0] += ", so that the workers do not restart with each epoch"
    if "compute_threads" in settings:
        threads = words.cure("compute_threads", count=settings["compute_threads"])
        told.append(f"leave the workers their cores with {threads}")
    if "opencv_threads" in settings:
        told.append("call `cv2.setNumThreads(0)`, so that each worker stays on one core")
    if "worker_threads" in settings:
        told.append(lowered(words.cure("threads")).removesuffix("."))
    text = opening + (f"{capitalized(', and '.join(told))}." if told else "")
    loader = finding.loader_settings
    may_repeat = loader.get("iterable") and not loader.get("shards")
    if may_repeat and loader.get("workers") == 0 and settings.get("num_workers") != 1:
        text = f"{text.strip()} {words.cure('unsharded')}"
    return text.strip()


def _wants_more_workers(finding: Finding, action: Action) -> bool:
    count = action.settings["num_workers"]
    return count is None or count > finding.loader_settings.get("workers", 0)


def _more_workers(finding: Finding, words: Framework) -> str:
    device = finding.device
    if finding.loader_settings.get("workers") == 0:
        return words.cure("first_workers")
    if finding.operator is None or device.operators is None:
        return words.cure("workers")
    name = operator_name(device, finding.operator)
    advice = words.cure("workers", operator=name)
    row = rows_between(device.operators, "id", (finding.operator, finding.operator))
    cores, workers = column(row, "cpu_cores"), column(row, "workers")
    busy = cores is not None and workers is not None and cores[0] >= _BUSY_WORKER_CORES * workers[0]
    if busy and "Map" in name:
        advice += " If it runs Python code, also set `python_multiprocessing=True`."
    return advice


def _iterator_once(finding: Finding, action: Action, words: Framework) -> str:
    where = "The loop" if action.source_line is None else line_name(*action.source_line)
    return (
        f"{where} starts the loader again for each batch. Make the iterator once, before the "
        "loop, and again only when it runs out."
    )


def _cheaper(finding: Finding, action: Action, words: Framework) -> str:
    if action.target is None:
        return "Make the loading cheaper."
    code = line_name(*action.source_line) if action.source_line else f"`{as_text(action.target)}`"
    if finding.cause == "input":
        return f"Make {code} cheaper."
    return f"Run {code} less often, make it cheaper, or move it to a background process."


def _more_cores(finding: Finding, action: Action, words: Framework) -> str:
    return {
        "affinity": "Widen the job's CPU affinity (`taskset`, `os.sched_setaffinity` or the "
        "scheduler's binding).",
        "quota": "Raise the container's CPU quota.",
        "neighbours": "Stop or move the other programs on this machine.",
    }.get(str(finding.limit and finding.limit.because), "Give the job more cores.")


def _local_copy(finding: Finding, action: Action, words: Framework) -> str:
    opening = "This looks like a cold file cache. " if finding.pattern == "cold_start" else ""
    return opening + words.cure("cache")


def _compile_cache(finding: Finding, action: Action, words: Framework) -> str:
    condition = "" if finding.activity == "compile" else "it is compilation and "
    return f"It happens once. If {condition}restarts are frequent, {words.cure('compile_cache')}."


def _group_by_length(finding: Finding, action: Action, words: Framework) -> str:
    opening = "Batches are" if finding.is_uneven_batches else "Batches are probably"
    return f"{opening} uneven in length. {words.cure('balance')}"


def _find_change(finding: Finding, action: Action, words: Framework) -> str:
    step = _step(finding, finding.from_step or 0)
    if finding.cause == "input":
        return (
            f"Find what changed for the data at {step}: another shard, larger samples, or a "
            "neighbour on the same storage or cores."
        )
    return (
        f"Find what changed at {step}: longer sequences, unfrozen layers, a neighbouring job or "
        "lower clocks."
    )


def _find_growth(finding: Finding, action: Action, words: Framework) -> str:
    if finding.cause == "input":
        return f"Find what makes loading ever slower. {words.cure('growth')}"
    return (
        "Steps get slower as they go. Look for state that grows, such as tensors kept for "
        "logging, and watch the device's clocks."
    )


def _find_pause(finding: Finding, action: Action, words: Framework) -> str:
    """The profile does not hold the reason, so each cure here is a guess and says so."""
    steps, first = finding.device_steps, _step(finding, int(finding.steps[0]))
    if finding.pattern == "periodic" or (finding.mean_of("epoch_start") or 0) > 0.5:
        if steps.column("checkpoint_ms") is None:
            return (
                "The profile does not say what happens in these pauses; a new recording would. "
                f"If it is a checkpoint: {lowered(words.cure('checkpoint'))}"
            )
    elif len(finding.steps) >= thresholds.REPEATS and steps.column("gc_ms") is None:
        return f"Irregular pauses may be garbage collection. To find out, {_COLLECT}"
    if finding.is_kept_from_its_core:
        return "The loop queues for a core. Stop or move the other programs on this machine."
    return f"Look up what the job did at {first}."


def _check_device(finding: Finding, action: Action, words: Framework) -> str:
    is_on_storage = finding.limit is not None and finding.limit.kind == "storage"
    what = "storage" if is_on_storage else "storage, cores and shard"
    return f"The others keep up, so also check the {what} of {device_names(finding.at_fault)}."


def _step(finding: Finding, number: int) -> str:
    return f"step {number}" + ("" if finding.is_main_model else f" of model {finding.model}")


_NOUNS = {
    "num_workers": "workers",
    "prefetch_factor": "batches of prefetch",
    "persistent_workers": "",
    "pin_memory": "",
}
_FRAMEWORK_CURES: dict[Kind, Cure] = {
    "cache_data": "keep_samples",
    "dispatch_batches": "dispatch",
    "split_dataset": "unsharded",
    "more_shards": "shards",
    "smaller_batches": "hand_over",
    "fixed_shapes": "fixed_shapes",
    "find_recompile": "explain_recompiles",
    "rarer_evaluation": "evaluation",
    "rarer_checkpoints": "checkpoint",
    "overlap_transfers": "pin",
    "overlap_communication": "overlap",
    "steady_allocator": "allocator",
}
_SENTENCES: dict[Kind, str] = {
    "resize_offline": "The pictures take far longer to decode than small ones would. "
    "Resize them once, offline, to a little over the model's size.",
    "load_in_background": "Prepare the next batch in the background.",
    "load_in_process": "Load in a worker process, not in a thread: a thread that runs Python takes "
    "the interpreter's lock (the GIL) from the loop.",
    "cheaper_epoch_start": "Move per-epoch set-up, such as opening files, out of the dataset and "
    "sampler.",
    "spread_evaluation": "Spread the evaluation over all ranks.",
    "manage_garbage": f"Take charge of garbage collection: {_COLLECT}",
    "smaller_transfers": framework_of(Facts()).cure("pin"),
    "more_micro_batches": "Use more micro-batches a step, so that stages spend less of it waiting.",
    "check_network": "Check the network, and any ranks that were not captured, in the marked "
    "steps.",
    "check_streams": "Look on the device's timeline for what its streams wait for, such as an "
    "event of another stream or another process on the same device.",
}
_PHRASERS: dict[Kind, Callable[[Finding, Action, Framework], str]] = {
    **accelerator.PHRASERS,
    "loader_settings": _loader_settings,
    "iterator_once": _iterator_once,
    "local_copy": _local_copy,
    "more_cores": _more_cores,
    "cheaper_stage": _cheaper,
    "cheaper_line": _cheaper,
    "compile_cache": _compile_cache,
    "group_by_length": _group_by_length,
    "find_change": _find_change,
    "find_growth": _find_growth,
    "find_pause": _find_pause,
    "check_device": _check_device,
    "cache_start_up": lambda finding, action, words: (
        f"If `{as_text(action.target)}` gives the same at every start, save its result and load it."
    ),
    "rebalance_stages": lambda finding, action, words: (
        f"Move layers off the stage of {device_names(finding.at_fault)}."
    ),
    "cheaper_call": lambda finding, action, words: (
        f"Make `{as_text(action.target)}` cheaper, or take it out of the training step."
    ),
    "find_extra_work": lambda finding, action, words: (
        "The accelerator has more to do in these steps. Look for longer sequences or an "
        f"evaluation, first at {_step(finding, int(finding.steps[0]))}."
    ),
    "swap_device": lambda finding, action, words: (
        f"Move the work of {device_names(finding.at_fault)} to another device: if the lag stays "
        "behind it is the hardware, and if it follows, the shard or that rank's code."
    ),
    "record_waits": lambda finding, action, words: how_to_record_waits(finding.device),
    "name_fetch": lambda finding, action, words: how_to_record_waits(finding.device),
}
