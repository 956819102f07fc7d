"""Per framework: its settings' names, and the cures that apply to it, in the user's own words.

A job's row is laid together from the neutral one, its framework's, its loader's, its trainer's,
its profiler's and its parallel library's. A later row overrides an earlier one. A cure that no row
has is not given. `{num_workers}` and the like stand for the row's name of that DataLoader setting.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .model import Facts

Cure = Literal[
    "workers",  # more of them
    "first_workers",  # where there are none
    "prefetch",
    "keep_workers",  # across epochs
    "shards",
    "unsharded",  # an iterable that is not known to split its data
    "threads",  # inside workers
    "hand_over",
    "cache",
    "keep_samples",  # that every epoch makes again
    "compute_threads",
    "dispatch",
    "growth",  # loading that gets ever slower
    "pin",
    "checkpoint",
    "evaluation",
    "fixed_shapes",
    "explain_recompiles",
    "launch",
    "use_gpu",
    "allocator",
    "overlap",
    "balance",
    "compile_cache",
    "record_waits",
    "mark_steps",
]


@dataclass(frozen=True, kw_only=True)
class Framework:
    name: str = ""
    loader_kind: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)  # by DataLoader's names
    cures: Mapping[Cure, str] = field(default_factory=dict)
    has_get_next_queue: bool = False
    has_operators: bool = False
    loads_in_processes_of: str | None = None  # a library whose processes are not recorded

    def cure(self, name: Cure, operator: str = "the slowest stage", count: int | None = 1) -> str:
        return self.cures[name].format(operator=operator, count=count, **self.settings)


_NEUTRAL = Framework(
    cures={
        "workers": "Load in the background, with more workers if there are some already.",
        "first_workers": "Load the batches in the background, so that loading overlaps training.",
        "prefetch": "Keep more batches ready in the loader's buffer.",
        "keep_workers": "Keep the loader running across epochs, and move per-epoch set-up "
        "out of it.",
        "shards": "Split the data into at least as many shards as there are workers.",
        "unsharded": "Split the data among the workers first: each would otherwise yield all "
        "of it.",
        "threads": "Keep each worker to one thread, for example with `OMP_NUM_THREADS=1`.",
        "hand_over": "Send smaller batches from the workers, such as bytes instead of floats.",
        "cache": "Copy the data to a local disk, in large files.",
        "keep_samples": "Every epoch prepares the same samples again. If they fit, keep them in "
        "memory or on a local disk, as they are before any random transform.",
        "compute_threads": "`OMP_NUM_THREADS={count}`",
        "dispatch": "One rank makes the batches of all. Have each rank read its own shard.",
        "evaluation": "Evaluate less often, or on fewer batches.",
        "fixed_shapes": "New shapes make it compile again. Pad the batches to a few fixed lengths.",
        "explain_recompiles": "The shapes stay the same, so another argument changes. Have the "
        "compiler log why it compiles again.",
        "growth": "Watch the workers' memory and the storage's latency as the job goes on.",
        "pin": "Send fewer bytes: keep batches as uint8, and convert them on the device.",
        "checkpoint": "Save less often, or in the background.",
        "launch": "Give the accelerator more work per launch, for example with a larger batch.",
        "use_gpu": "Install the framework's build for GPUs, and check that it finds this one.",
        "allocator": "Lower the peak memory, or keep shapes fixed, so that memory is reused.",
        "overlap": "Exchange less often, with a larger batch per step, or use a faster link.",
        "balance": "Group samples of similar length into batches.",
        "compile_cache": "keep the compiler's cache between runs",
        "record_waits": "Run `stallscope record --output runs -- python train.py`.",
        "mark_steps": "Mark each step for the profiler.",
    }
)

_FRAMEWORKS = {
    "PyTorch": Framework(
        cures={
            "checkpoint": "Save less often, or in the background with "
            "`torch.distributed.checkpoint.async_save`.",
            "launch": 'Use a larger batch or `torch.compile(mode="reduce-overhead")`, and avoid '
            "`.item()` inside the step.",
            "use_gpu": 'Move the model and each batch to the GPU, with `.to("cuda")`.',
            "allocator": "Lower the peak memory or keep shapes fixed, and remove any "
            "`torch.cuda.empty_cache()` from the loop, so that the allocator reuses its memory.",
            "compute_threads": "`torch.set_num_threads({count})`",
            "fixed_shapes": "New shapes make it compile again. Pass `dynamic=True` to "
            "`torch.compile`, or pad the batches to a few fixed lengths.",
            "explain_recompiles": "Run with `TORCH_LOGS=recompiles`, which names the value that "
            "changes, and make that a tensor or a constant.",
            "compile_cache": "keep `TORCHINDUCTOR_CACHE_DIR` between runs",
            "record_waits": "Run `stallscope record --output runs -- python train.py`, or name "
            "your own label around the fetch with `--fetch-label`.",
            "mark_steps": "Give the profiler a `schedule`, and call its `step()` after each step.",
        }
    ),
    "MindSpore": Framework(
        has_get_next_queue=True,
        cures={
            "checkpoint": "Save less often, or in the background with "
            "`CheckpointConfig(async_save=True)`.",
            "launch": "Run several steps per launch, with `dataset_sink_mode=True` and "
            "`sink_size`.",
            "overlap": "Split the gradients into groups with `all_reduce_fusion_config`, so that "
            "their exchange overlaps the backward pass.",
            "compile_cache": "keep compiled graphs with `MS_COMPILER_CACHE_ENABLE=1`",
            "record_waits": "Profile with a `schedule` and `_ExperimentalConfig(mstx=True, "
            "data_simplification=False)`, with `dataset_sink_mode=False`.",
            "mark_steps": "Give `mindspore.profiler.profile` a `schedule`, and call its `step()` "
            "after each step.",
        },
    ),
    "JAX": Framework(
        cures={
            "launch": "Put the whole step under one `jax.jit`, and read results less often.",
            "explain_recompiles": "Set `jax_explain_cache_misses`, which names the argument that "
            "changes, and call `jax.jit` only once.",
            "compile_cache": "set `jax_compilation_cache_dir`",
            "record_waits": "Run `stallscope record --output runs -- python train.py`, or wrap the "
            'fetch in `jax.profiler.TraceAnnotation("next_batch")`.',
            "mark_steps": "Wrap each step in `jax.profiler.StepTraceAnnotation`.",
        }
    ),
    "TensorFlow": Framework(
        cures={
            "launch": "Put the whole step under one `tf.function`, or use a larger batch.",
            "mark_steps": "Wrap each step in `tf.profiler.experimental.Trace` with a `step_num`.",
        }
    ),
}

_LOADERS = {
    "DataLoader": Framework(
        settings={
            name: name
            for name in ("num_workers", "prefetch_factor", "persistent_workers", "pin_memory")
        },
        cures={
            "workers": "Raise `{num_workers}`.",
            "first_workers": "Load in worker processes: set `{num_workers}` above 0.",
            "prefetch": "Keep more batches ready, with a larger `{prefetch_factor}`.",
            "keep_workers": "Set `{persistent_workers}=True`, so that the workers do not restart "
            "with each epoch.",
            "unsharded": "Split the dataset among workers with `get_worker_info()` before you "
            "raise `{num_workers}`: each worker would otherwise yield all of the data.",
            "hand_over": "Send less from the workers: have `collate_fn` return a few tensors, not "
            "NumPy arrays or many small objects, and bytes instead of floats.",
            "growth": "Watch the workers' memory, and keep the dataset's index in arrays, "
            "not lists.",
            "pin": "Set `{pin_memory}=True`, and copy with `non_blocking=True`.",
            "balance": "Group the samples by length with a `batch_sampler`, or pack them.",
        },
    ),
    "PyDataset": Framework(
        settings={"num_workers": "workers", "prefetch_factor": "max_queue_size"},
        cures={
            "workers": "Raise `workers` on the `PyDataset`. For pure Python, also pass "
            "`use_multiprocessing=True`.",
            "first_workers": "Give the `PyDataset` `workers` above 1.",
            "prefetch": "Keep more batches ready, with a larger `max_queue_size`.",
        },
    ),
    "Ray Data": Framework(
        settings={"prefetch_factor": "prefetch_batches"},
        loads_in_processes_of="Ray",
        cures={
            "workers": "Give the slow `map_batches` more tasks or actors, and Ray more CPUs.",
            "first_workers": "Move the work out of `collate_fn`, into `map_batches`.",
            "prefetch": "Keep more batches ready, with a larger `prefetch_batches`.",
            "keep_samples": "Every epoch runs the pipeline again. Call `materialize()` before the "
            "random steps.",
        },
    ),
    "nodes": Framework(
        settings={"num_workers": "num_workers", "prefetch_factor": "prefetch_factor"},
        cures={
            "workers": "Raise `num_workers` on the `ParallelMapper` that runs the slow code. For "
            'pure Python, also pass `method="process"`.',
            "first_workers": "Run the slow code in a `ParallelMapper` with `num_workers` above 0, "
            "and end the pipeline in a `Prefetcher`.",
            "prefetch": "Keep more batches ready, with a larger `prefetch_factor` on a "
            "`Prefetcher`.",
        },
    ),
    "Grain": Framework(
        settings={"num_workers": "num_threads", "prefetch_factor": "prefetch_buffer_size"},
        has_operators=True,
        cures={
            "workers": "Raise `num_threads` in `grain.ReadOptions`. For pure Python, use "
            "processes: "
            "`mp_prefetch(grain.MultiprocessingOptions(num_workers=...))`.",
            "first_workers": "Read in the background: pass `grain.ReadOptions(num_threads=...)` to "
            "`to_iter_dataset`, or add `mp_prefetch`.",
            "prefetch": "Raise `prefetch_buffer_size` in `grain.ReadOptions`.",
        },
    ),
    "Grain processes": Framework(
        settings={"num_workers": "num_workers", "prefetch_factor": "per_worker_buffer_size"},
        has_operators=True,
        cures={
            "workers": "Raise `num_workers` in `grain.MultiprocessingOptions`, or `worker_count` "
            "on Grain's own loader.",
            "prefetch": "Raise `per_worker_buffer_size` in `grain.MultiprocessingOptions`.",
        },
    ),
    "tf.data": Framework(
        settings={"num_workers": "num_parallel_calls", "prefetch_factor": "buffer_size"},
        has_operators=True,
        cures={
            "workers": "Do the work of {operator} in a `map` or an `interleave` with "
            "`num_parallel_calls=tf.data.AUTOTUNE`.",
            "first_workers": "Give the slow `map` `num_parallel_calls=tf.data.AUTOTUNE`, and end "
            "the pipeline in `prefetch(tf.data.AUTOTUNE)`.",
            "prefetch": "End the pipeline in `prefetch` with a larger `buffer_size`.",
            "keep_workers": "Call `repeat()` on the dataset, so that it runs on across epochs.",
            "cache": "Copy the data to a local disk, or add `cache()` before the random steps.",
            "balance": "Group samples of similar length with `bucket_by_sequence_length`.",
        },
    ),
    "MindSpore": Framework(
        settings={"num_workers": "num_parallel_workers"},
        has_operators=True,
        cures={
            "workers": "Raise `num_parallel_workers` on {operator}.",
            "first_workers": "Raise `num_parallel_workers` on {operator}.",
            "prefetch": "Keep more rows ready, with `ds.config.set_prefetch_size(n)`.",
            "keep_workers": "Create one iterator with `create_dict_iterator(num_epochs=E)` outside "
            "the epoch loop, and move per-epoch set-up out of the source.",
            "balance": "Group samples of similar length with `bucket_batch_by_length`.",
        },
    ),
}

_TRAINERS = {
    "Trainer": Framework(
        settings={name: f"dataloader_{name}" for name in _LOADERS["DataLoader"].settings},
        cures={
            "pin": "Set `dataloader_pin_memory=True`, and `non_blocking` in `accelerator_config`.",
            "checkpoint": "Save less often, with a larger `save_steps`.",
            "evaluation": "Evaluate less often, with a larger `eval_steps`, or on fewer samples.",
            "keep_samples": "Every epoch prepares the same samples again. Do that once, with "
            "`Dataset.map`.",
            "dispatch": "One rank makes the batches of all. Shard the dataset by rank, and set "
            "`dispatch_batches` to `False` in `accelerator_config`.",
            "launch": "Use a larger batch, or set `torch_compile=True`.",
            "balance": "Group the samples by length: "
            '`train_sampling_strategy="group_by_length"`, '
            "or `group_by_length=True` before Transformers 5.",
            "overlap": "Exchange less often, with a larger `gradient_accumulation_steps`.",
        },
    ),
    "Accelerate": Framework(
        cures={
            "pin": "Set `pin_memory=True`, and pass `DataLoaderConfiguration(non_blocking=True)`.",
            "dispatch": "One rank makes the batches of all. Shard the dataset by rank, and pass "
            "`DataLoaderConfiguration(dispatch_batches=False)`.",
            "checkpoint": "Call `accelerator.save_state` less often.",
            "overlap": "Exchange less often, with a larger `gradient_accumulation_steps`.",
        }
    ),
    "Lightning": Framework(
        cures={
            "pin": "Set `pin_memory=True` on the DataLoader.",
            "evaluation": "Evaluate less often, with `check_val_every_n_epoch` or "
            "`val_check_interval`, or on fewer batches, with `limit_val_batches`.",
            "checkpoint": "Save less often, with `ModelCheckpoint(every_n_train_steps=...)`, or in "
            "the background with the `AsyncCheckpointIO` plugin.",
            "overlap": "Exchange less often, with a larger `accumulate_grad_batches`.",
        }
    ),
    "Keras": Framework(
        cures={
            "evaluation": "Evaluate less often, with `validation_freq`, or on fewer batches, with "
            "`validation_steps`.",
            "checkpoint": "Save less often, with `ModelCheckpoint(save_freq=...)`.",
            "launch": "Run several steps per launch, with `compile(steps_per_execution=...)`.",
        }
    ),
}

_PROFILERS = {
    "Nsight Systems": Framework(
        cures={
            "mark_steps": "Put an NVTX range named `step` around each step, or for PyTorch pass "
            "`--pytorch=autograd-nvtx` to `nsys profile`.",
            "record_waits": "Put an NVTX range named `next_batch` around the fetch, or run "
            "`stallscope record --output runs -- python train.py`.",
        }
    )
}

_PARALLEL_LIBRARIES = {
    "DDP": "Accumulate gradients under `no_sync()`, or tune DDP's `bucket_cap_mb`.",
    "FSDP": "Set `forward_prefetch=True`, or shard less, with `ShardingStrategy.SHARD_GRAD_OP` or "
    "`HYBRID_SHARD`.",
    "FSDP2": "Pass `reshard_after_forward=False` to `fully_shard` if memory allows, or prefetch "
    "further with `set_modules_to_forward_prefetch`.",
}


def loader_kind_of(facts: Facts) -> str | None:
    """The training loader's."""
    if facts.loader_kind is None and facts.framework == "MindSpore":
        return "MindSpore"
    # No other loader tells a profile whether it has worker processes.
    told = facts.framework == "PyTorch" and facts.uses_worker_processes is not None
    return facts.loader_kind or ("DataLoader" if told else None)


def unrecorded_processes_of(loader_kind: str | None) -> str | None:
    """The library in whose own processes such a loader makes its batches, if any."""
    return _LOADERS.get(loader_kind or "", _NEUTRAL).loads_in_processes_of


def framework_of(facts: Facts, loader_kind: str | None = None) -> Framework:
    """For the training loader, unless another kind is given."""
    kind = loader_kind or loader_kind_of(facts)
    if kind == "Grain" and facts.uses_worker_processes:
        kind = "Grain processes"
    trainer = _TRAINERS.get(facts.trainer or "")
    rows = [_NEUTRAL, _FRAMEWORKS.get(facts.framework or ""), _LOADERS.get(kind or ""), trainer]
    rows.append(_PROFILERS.get(facts.profiler or ""))
    known = [row for row in rows if row is not None]
    cures = {name: words for row in known for name, words in row.cures.items()}
    # A trainer handles DDP's accumulation itself.
    library = facts.parallel_library or ""
    if library in _PARALLEL_LIBRARIES and not (trainer and library == "DDP"):
        cures["overlap"] = _PARALLEL_LIBRARIES[library]
    # A trainer renames only the settings of the DataLoader that it makes.
    naming = [row for row in known if row is not trainer or kind == "DataLoader"]
    return Framework(
        name=facts.trainer or facts.framework or "",
        loader_kind=kind,
        settings={name: words for row in naming for name, words in row.settings.items()},
        cures=cures,
        has_get_next_queue=any(row.has_get_next_queue for row in known),
        has_operators=any(row.has_operators for row in known),
    )
