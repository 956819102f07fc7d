"""Cuts a stack at the boundaries that its author knows: the sampler, a transform, the optimizer.

The innermost frame is too fine, as it mostly lies in some library's helper. The user's own line is
too coarse, as it is often the `for` or `trainer.train()`.
"""

import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import NamedTuple

from ...model import StageKind


class Call(NamedTuple):
    file: str
    function: str  # with its class, from version 3 on
    module: str | None
    own: bool


class Stage(NamedTuple):
    name: str
    kind: StageKind


_IMPORTING = Stage("importing", "importing")

# Libraries whose code moves batches, and calls the code that makes them.
_LOADER_MODULES = (
    *("torch.utils.data", "torchdata", "accelerate.data_loader", "grain", "fastai.data.load"),
    *("keras.src.trainers.data_adapters", "ray.data", "monai.data.thread_buffer"),
)
_ITERATES = {"__next__", "__iter__", "next", "_next_data", "_get_iterator", "_worker_loop"}
# These only pass a call on, so the stage is whatever they call.
_PASSING_MODULES = (
    *_LOADER_MODULES,
    *("torch.nn.modules.module", "torch.utils._contextlib", "torch.utils._pytree"),
    *("fastai.data.core", "fastcore", "fasttransform", "plum", "datasets", "webdataset"),
)
_WRAPPERS = {
    "wrapper",
    "wrapped",
    "inner",
    "decorate_context",
    "wrapped_call_impl",
    "call_impl",
    "torch_function",
}
_DATASET_METHODS = {"__getitem__", "__getitems__", "__iter__", "__next__"}
_CONTAINER = re.compile(r"Compose|Sequential|Pipeline|OneOf|SomeOf|Random(Apply|Choice|Order)$")
_TRANSFORM_METHODS = {"__call__", "forward", "transform", "_transform", "encodes", "apply"}
# MONAI names each random transform so, and its pipelines have the others first.
_FIXED_TRANSFORM = re.compile(r"^monai\.transforms\.[\w.]+:(?!Rand)[A-Z]")

# Work that is a stage of its own whoever asks for it. A picture is decoded by whichever call
# first needs its pixels, so the resize would otherwise take the blame. Each is `module:function`.
_OPERATIONS: dict[StageKind, re.Pattern[str]] = {
    "decoding": re.compile(
        r"^PIL\.ImageFile:.*load$|^PIL\.\w+ImagePlugin:.*load"
        r"|[:.](imread|imdecode|read_image|read_video|decode_(jpeg|png|webp|image))$"
        r"|^(soundfile|audioread|av|decord|torchcodec|nibabel|pydicom|imageio|tifffile|gzip)[.:]"
    ),
    "reading": re.compile(
        r"^PIL\.Image:open$|^(numpy\.lib\.\w*npyio\w*|torch\.serialization):load$"
        r"|^(socket|ssl|http|urllib3?|requests|botocore|fsspec|s3fs|gcsfs|h5py|tarfile|zipfile)[.:]"
        r"|^pathlib[\w.]*:.*read_(bytes|text)$"
    ),
    "tokenising": re.compile(
        r"^(tokenizers|sentencepiece|tiktoken)[.:]|^transformers\..*tokenization\w*:.*"
        r"(encode\w*|tokenize)$"
    ),
}
_HANDS_OVER = re.compile(
    r"^(torch\.)?multiprocessing\.(queues|reductions?|connection|resource_sharer):"
    r"|^torch\.utils\.data\._utils\.pin_memory:"
)
_BROADCASTS = re.compile(r"^torch\.distributed\.distributed_c10d:|^accelerate\..*broadcast")
_FETCHES = re.compile(r"^torch\.utils\.data\._utils\.fetch:.*fetch$")
_STARTS_WORKERS = re.compile(
    r"^multiprocessing\.(popen_\w+|spawn):|MultiProcessing\w*Iter\.(__init__|_shutdown_workers)$|:_worker_loop$"
)
_SAMPLES = re.compile(r"^torch\.utils\.data\.sampler:|Sampler\.__iter__|[:.]_next_index$")

# Of the rest of a step. The innermost frame that fits one of them decides.
_STEP_PARTS: dict[StageKind, re.Pattern[str]] = {
    "logging": re.compile(
        r"^(logging|wandb|mlflow|tqdm|rich|fastprogress|tensorboardX?|torch\.utils\.tensorboard)[.:]"
    ),
    "backward": re.compile(r"^torch\.(autograd[\w.]*|_tensor):.*backward$"),
    "collective": re.compile(r"^torch\.distributed\.(distributed_c10d|_functional_collectives):"),
    "forward": re.compile(r"[:.](forward|_call_impl|training_step|compute_loss)$"),
    "optimizer": re.compile(r"^torch\.(optim|amp\.grad_scaler|nn\.utils\.clip_grad)[.:]|^optax\."),
    "callback": re.compile(r"Callback\w*\.\w+$|^[\w.]*\.callbacks?[.:]"),
}
_INNER_SCOPE = re.compile(r"((\.<locals>)?\.?<(listcomp|dictcomp|setcomp|genexpr)>)+$")


def first_loader_call(stack: Sequence[Call]) -> int | None:
    """Where a library's loader takes over from the loop, outermost first."""
    for depth, call in enumerate(stack):
        if _is_in(call, _LOADER_MODULES) and _method(call) in _ITERATES:
            return depth
    return None


def stage_of_loading(stack: Sequence[Call]) -> Stage:
    """`stack` begins inside the fetch, so it is the same with and without workers."""
    names = [_full_name(call) for call in stack]
    stack = [call for call in stack if _function(call)]
    if any(map(_SAMPLES.search, names)):
        return Stage("sampling", "sampling")
    if any(map(_BROADCASTS.search, names)):
        return Stage("passing batches between ranks", "hand_over")
    owner = _first_worker_of_data(stack)
    collates = any("collat" in name.lower() for name in names) or _is_collate_fn(stack, owner)
    # The socket that carries a batch's file descriptors is no storage.
    is_sending = _innermost_dataset(stack) is None and any(map(_HANDS_OVER.search, names))
    for name in () if is_sending else reversed(names):
        for kind, rule in _OPERATIONS.items():
            if rule.search(name):
                asker = owner or _innermost_dataset(stack)
                if asker is None or (rule.search(_full_name(asker)) and not asker.own):
                    return Stage(kind, kind)
                return Stage(f"{kind} in {_shown(asker)}", kind)
    if collates:
        is_default = owner is None or _is_in(owner, ("torch",))
        return Stage("collating" if is_default or owner is None else _shown(owner), "collating")
    dataset = _innermost_dataset(stack)
    if dataset is None and not any(map(_FETCHES.search, names)):
        is_ending = any(name.endswith("._shutdown_workers") for name in names)
        if any(map(_HANDS_OVER.search, names)) and not is_ending:
            return Stage("handing batches over", "hand_over")
        if any(map(_STARTS_WORKERS.search, names)):
            return Stage("starting workers", "worker_start")
    if any(map(_is_import, stack)):
        return _IMPORTING
    if owner is not None:
        if _FIXED_TRANSFORM.search(_full_name(owner)):
            return Stage(_shown(owner), "fixed_transform")
        return Stage(_shown(owner), "transform" if _is_transform(owner) else "dataset")
    if dataset is not None and _is_in(dataset, ("datasets",)):
        return Stage("reading rows", "reading")
    if dataset is not None:
        return Stage(_shown(dataset), "dataset")
    return Stage("the loader's own work", "hand_over")


def stage_of_step(stack: Sequence[Call], place: str) -> Stage:
    """For the loop's thread outside a fetch."""
    for call in reversed(stack):
        for kind, rule in _STEP_PARTS.items():
            # A trainer's step also calls the user's own code, such as a reward function.
            if rule.search(_full_name(call)) and (kind, place) != ("forward", "host"):
                return Stage("callbacks" if kind == "callback" else kind, kind)
    if place == "optimizer":
        return Stage("optimizer", "optimizer")
    if place == "collective":
        return Stage("collective", "collective")
    own = [depth for depth, call in enumerate(stack) if call.own and _function(call)]
    called = stack[own[-1] + 1 :] if own else stack
    library = next((call for call in called if not _is_plumbing(call) and _function(call)), None)
    if library is not None and not _is_in(library, ("torch",)):
        return Stage(f"other work in {_shown(library)}", "function")
    if place == "model" or not own:
        return Stage("other tensor work", "forward")
    return Stage(_shown(stack[own[-1]]), "function")


def stage_of_start_up(stack: Sequence[Call]) -> Stage:
    """The user's innermost function, or the library call that their line makes."""
    own = [depth for depth, call in enumerate(stack) if call.own and _function(call)]
    called = stack[own[-1] + 1 :] if own else stack
    if not own or any(map(_is_import, called)):
        return _IMPORTING
    library = next((call for call in called if not _is_plumbing(call) and _function(call)), None)
    return Stage(_shown(library or stack[own[-1]]), "function")


def _first_worker_of_data(stack: Sequence[Call]) -> Call | None:
    """The outermost call that is neither the loader, nor the dataset, nor a list of transforms."""
    fallback = None
    in_container = False
    for call in stack:
        class_name = _class(call)
        if _CONTAINER.search(class_name) or (call.function == "__call__" and _is_compose(call)):
            in_container, fallback = True, None
        elif _is_plumbing(call) or _is_in(call, _PASSING_MODULES) or _is_dataset(call):
            continue
        elif call.own:
            return call
        elif class_name.endswith("Transform") or (in_container and not class_name):
            # A base class or a helper. The transform's own class may follow.
            if fallback is None or (class_name and not _class(fallback)):
                fallback = call
        elif fallback is None or _package(call) == _package(fallback):
            return call
        else:
            break
    return fallback


def _is_import(call: Call) -> bool:
    return call.file.startswith("<frozen importlib")


def _is_transform(call: Call) -> bool:
    return _method(call) in _TRANSFORM_METHODS or "transforms" in (call.module or "").split(".")


def _is_compose(call: Call) -> bool:
    """Version 2 holds no class names, so only the module tells."""
    return (call.module or "").endswith(("transforms.transforms", "compose", "_container"))


def _is_collate_fn(stack: Sequence[Call], owner: Call | None) -> bool:
    """An indexed dataset's fetcher calls nothing else."""
    depth = stack.index(owner) if owner is not None else 0
    return depth > 0 and _function(stack[depth - 1]) == "_MapDatasetFetcher.fetch"


def _innermost_dataset(stack: Sequence[Call]) -> Call | None:
    datasets = (c for c in reversed(stack) if _is_dataset(c) and not _is_loaders_iterator(c))
    return next(datasets, None)


def _is_loaders_iterator(call: Call) -> bool:
    return _is_in(call, _LOADER_MODULES) and _method(call) not in ("__getitem__", "__getitems__")


def _is_dataset(call: Call) -> bool:
    return _method(call) in _DATASET_METHODS or (not call.own and "Dataset" in _class(call))


def _is_plumbing(call: Call) -> bool:
    """Python's own code, or a library's decorator."""
    is_plain = call.file.startswith("<frozen") or _package(call) in sys.stdlib_module_names
    return not call.own and (is_plain or _method(call).strip("_") in _WRAPPERS)


def _is_in(call: Call, modules: tuple[str, ...]) -> bool:
    return not call.own and f"{call.module}.".startswith(_with_dots(modules))


@lru_cache
def _with_dots(modules: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{module}." for module in modules)


def _package(call: Call) -> str:
    return (call.module or "").partition(".")[0]


def _function(call: Call) -> str:
    """A comprehension belongs to the function around it. Empty where that is not named."""
    return _INNER_SCOPE.sub("", call.function)


def _method(call: Call) -> str:
    return _function(call).rpartition(".")[2]


def _class(call: Call) -> str:
    class_name = _function(call).rpartition(".")[0].rpartition(".")[2]
    return "" if class_name == "<locals>" else class_name


def _full_name(call: Call) -> str:
    return f"{call.module or ''}:{_function(call)}"


def _shown(call: Call) -> str:
    """A transform goes by its class, and a script's top level by its file."""
    class_name, method = _class(call), _method(call)
    if method in ("<module>", "<lambda>"):
        file = PureWindowsPath(call.file).name
        return file if method == "<module>" else f"a lambda of {file}"
    if not class_name:
        is_vague = method in _TRANSFORM_METHODS and call.module and not call.own
        return f"{call.module}.{method}" if is_vague else method
    return class_name if _is_transform(call) else f"{class_name}.{method}"
