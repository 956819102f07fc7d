"""The one cure that fits a finding, in its framework's own parameters, and what will not help."""

from typing import NamedTuple

import numpy as np

from . import thresholds
from .context import Context
from .names import device_names, operator_name

_NOT_THE_LOADER = "More loader workers: the time is not lost in the input pipeline."
_NOT_PREFETCH = "Deeper prefetching: a buffer cannot make up for too little throughput."


class Advice(NamedTuple):
    cure: str
    will_not_help: str


def advice(context: Context) -> Advice:
    loss = context.loss
    if loss.shape.pattern == "stage_imbalance":
        return Advice(
            f"Move layers off the stage of {device_names(loss.devices)}"
            + _either(context, " in the pipeline split.", " (each cell's `pipeline_stage`)."),
            "A faster network: the lighter stages wait for compute, not for bandwidth.",
        )
    if context.pattern == "warm_up":
        return _warm_up(context)
    if context.is_garbage_collection:
        return Advice(f"Take charge of garbage collection: {_COLLECT}", _NOT_THE_LOADER)
    if context.pattern == "rotating":
        return _rotating(context)
    return {
        "input": _input,
        "transfer": _transfer,
        "compute": _outside_input,
        "idle": _outside_input,
        "communication": _communication,
    }[loss.cause](context)


def needs_more_workers(context: Context) -> bool:
    """Whether the loss is a plain shortfall in the pipeline's throughput."""
    shape = context.loss.shape
    return (
        context.loss.cause == "input"
        and context.pattern in ("steady", "periodic", None)
        and shape.marked is None
        and shape.to_step is None
        and not _is_long_period(context)
        and not context.is_hand_over
        and not context.is_garbage_collection
    )


_COLLECT = "call `gc.disable()`, and `gc.collect()` every few hundred steps on all ranks at once."


def _either(context: Context, pytorch: str, mindspore: str) -> str:
    return mindspore if context.is_mindspore else pytorch


def _is_long_period(context: Context) -> bool:
    period, workers = context.loss.shape.period, context.device.facts.workers
    if context.device.facts.uses_worker_processes is False and not context.is_mindspore:
        return period is not None
    return period is not None and period > max(thresholds.LONGEST_WORKER_PERIOD, workers or 0)


def _input(context: Context) -> Advice:
    shape, facts = context.loss.shape, context.device.facts
    no_workers = facts.uses_worker_processes is False and not context.is_mindspore
    if needs_more_workers(context):
        return _more_workers(context)
    if shape.marked == "evaluation":
        return Advice(
            "Raise the evaluation DataLoader's `num_workers`, and keep them alive with "
            "`persistent_workers=True`.",
            "Tuning the training loader: this wait is the evaluation's.",
        )
    if context.is_hand_over:
        return Advice(
            "Batches are ready but slow to hand over: have `collate_fn` return a few large "
            "tensors, not NumPy arrays or many small objects.",
            "More workers or deeper prefetching: the queue is already full.",
        )
    match context.pattern:
        case "epoch_start":
            return _epoch_start(context, no_workers)
        case "cold_start":
            guess = "This looks like a cold file cache:"
            if not context.begins_at_once:
                guess = (
                    f"Find what slowed the data from step {shape.from_step}. If prefetching hid "
                    "the first steps of a cold file cache,"
                )
            return Advice(
                f"{guess} stage the data on local disk, in large shards"
                + _either(context, ".", ", or add `cache=ds.DatasetCache(...)` to the reader."),
                "Tuning for the later steps, which are fed well.",
            )
        case "drift":
            return Advice(
                "Loading gets ever slower, probably from growing memory or degrading storage: "
                + _either(
                    context,
                    "watch the workers' memory, and hold dataset indexes in arrays, not lists.",
                    "watch shared memory, which `num_parallel_workers` and `max_rowsize` raise.",
                ),
                "More workers: they only put off the stall.",
            )
        case "shift" | "steady":
            return Advice(
                f"Find what changed at step {shape.from_step} for the data: another shard, larger "
                "samples, or a neighbour on the same storage or cores.",
                "Deeper prefetching: the slower stretch outlasts any buffer.",
            )
    if no_workers:
        return Advice(
            "Some batches are far slower than the rest: set `num_workers` above 0, so that "
            "prefetching can hide them.",
            "A faster accelerator: it would only wait longer.",
        )
    return Advice(
        "Some batches are far slower than the rest: buffer more of them with "
        + _either(context, "a larger `prefetch_factor`.", "`ds.config.set_prefetch_size(n)`."),
        "Faster loading of the usual batch: on average, supply is ample.",
    )


def _more_workers(context: Context) -> Advice:
    facts, row = context.device.facts, context.operator_row
    if not context.is_mindspore:
        cure = "Raise the DataLoader's `num_workers`."
        if facts.uses_worker_processes is False:
            cure = "Load in worker processes: set the DataLoader's `num_workers` above 0."
    elif row is None or context.operator is None:
        cure = "Raise `num_parallel_workers` on the slowest dataset operator."
    else:
        name = operator_name(context.device, context.operator)
        cure = f"Raise `num_parallel_workers` on {name}."
        cores, workers = (
            row.reindex(["cpu_cores", "workers"]).astype("Float64").to_numpy(float, na_value=np.nan)
        )
        if cores >= thresholds.BUSY_WORKER_CORES * workers and "Map" in name:
            cure += " If it runs Python code, also set `python_multiprocessing=True`."
    if context.loss.holds_up_others:
        cure += (
            f" Its peers do not wait, so first check the storage, cores and shard of "
            f"{device_names(context.loss.devices)}."
        )
    return Advice(cure, _NOT_PREFETCH)


def _epoch_start(context: Context, no_workers: bool) -> Advice:
    if context.is_mindspore:
        cure = (
            "Keep the pipeline running across epochs: create one iterator with "
            "`create_dict_iterator(num_epochs=E)` outside the epoch loop, and move any per-epoch "
            "set-up out of the source."
        )
    elif no_workers or context.device.facts.persistent_workers:
        cure = "Move per-epoch set-up (opening files, shuffling) out of the dataset and sampler."
    else:
        cure = "Set `persistent_workers=True`, so that workers do not restart with each epoch."
    return Advice(cure, "More workers: between the stalls the pipeline keeps up.")


def _transfer(context: Context) -> Advice:
    if context.is_mindspore or context.device.facts.pinned_memory:
        cure = "Send fewer bytes: keep batches as uint8, and cast and normalise on the device."
    else:
        cure = "Set `pin_memory=True` on the DataLoader, and copy with `non_blocking=True`."
    return Advice(cure, "More loader workers: the batches are already there.")


def _outside_input(context: Context) -> Advice:
    loss, shape = context.loss, context.loss.shape
    will_not_help = _NOT_THE_LOADER
    if context.steps.wait_ms is None:
        will_not_help = "Tuning the loader blindly: this profile cannot tell if it is at fault."
    match context.pattern:
        case "periodic" | "spikes" if context.is_between_epochs:
            cure = _checkpoint(context, "A pause between epochs")
        case "periodic":
            cure = _checkpoint(context, "A pause this regular")
        case "spikes" if len(shape.steps) >= thresholds.REPEATS_FOR_A_PERIOD:
            cure = f"Irregular pauses may be garbage collection. To find out, {_COLLECT}"
        case "spikes":
            cure = f"Look up what the job did at step {shape.steps[0]}; it may be a checkpoint."
        case "drift":
            cure = (
                "Steps get slower as they go, perhaps from retained state or throttling: "
                + _either(context, "`detach()` the tensors you log", "drop the tensors you log")
                + ", and watch the device's clocks."
            )
        case "shift" | "steady" if shape.from_step is not None:
            cure = (
                f"Find what changed at step {shape.from_step}: longer sequences, unfrozen layers, "
                "a neighbouring job or lower clocks."
            )
        case _ if loss.holds_up_others:
            cure = (
                f"Move the work of {device_names(loss.devices)} to another device: if the lag "
                "stays behind it is the hardware, and if it follows, the shard."
            )
        case _ if context.steps.wait_ms is None:
            cure = "Record the wait, to tell data from other host work: " + _either(
                context, "run `stallscope record`.", "profile with `data_process=True`."
            )
        case _:
            cure = "The host probably cannot launch work fast enough: " + _either(
                context,
                'use a larger batch or `torch.compile(mode="reduce-overhead")`, and avoid '
                "`.item()` in the step.",
                "run several steps per launch with `dataset_sink_mode=True` and `sink_size`.",
            )
    return Advice(cure, will_not_help)


def _checkpoint(context: Context, pause: str) -> str:
    return (
        f"{pause} is probably a checkpoint or an evaluation: do it less often, or save in the "
        "background with "
    ) + _either(
        context,
        "`torch.distributed.checkpoint.async_save`.",
        "`CheckpointConfig(async_save=True)`.",
    )


def _communication(context: Context) -> Advice:
    if context.pattern not in ("steady", None):
        cure = "Check the network, and any ranks that were not captured, in the marked steps."
    elif len({device.facts.stage for device in context.run.devices}) > 1:
        cure = "Use more micro-batches a step, so that stages spend less of it waiting."
    else:
        cure = "Exchange less, or hide more of it: " + _either(
            context,
            "accumulate gradients under `no_sync()`, or tune DDP's `bucket_cap_mb`.",
            "split the gradients into groups with `all_reduce_fusion_config`.",
        )
    return Advice(cure, _NOT_THE_LOADER)


def _rotating(context: Context) -> Advice:
    if context.loss.cause in ("input", "transfer"):
        cure = "Slow batches hit each rank in turn: buffer more of them with " + _either(
            context, "a larger `prefetch_factor`.", "`ds.config.set_prefetch_size(n)`."
        )
    elif context.is_every_step:
        cure = "Batches are probably uneven in length: balance them with " + _either(
            context, "a length-grouping `batch_sampler`.", "`bucket_batch_by_length`."
        )
    else:
        cure = f"Our guess is garbage collection, which pauses each rank on its own: {_COLLECT}"
    return Advice(cure, "Replacing a device or a host: none is at fault.")


def _warm_up(context: Context) -> Advice:
    cure = "The pipeline takes this long to start, once. Skip these steps when you profile."
    if context.loss.cause != "input":
        cure = "It happens once. If it is compilation and restarts are frequent, keep " + _either(
            context,
            "`TORCHINDUCTOR_CACHE_DIR` between runs.",
            "compiled graphs with `MS_COMPILER_CACHE_ENABLE=1`.",
        )
    return Advice(cure, "Tuning for the later steps, which it does not slow.")
