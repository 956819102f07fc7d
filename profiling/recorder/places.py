"""Whose code a frame is, and what a stack is doing: the model's work, the loop's own, or none.

The loop's own work can become a finding, so a stack counts as that only on evidence.
"""

from __future__ import annotations

import builtins
import dis
import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

# The first six are the format's places. A stack passes through the others on its way to one.
LOADER, MODEL, OPTIMIZER, COLLECTIVE, HOST, CHECKPOINT = range(6)
BACKWARD, TRAINER, STEP_METHOD, TENSOR_CALL, UNMARKED = range(6, 11)

_RECORDER_FOLDER = str(Path(__file__).parent) + os.sep
_STANDARD_LIBRARY = str(Path(os.__file__).parent) + os.sep
_TENSOR_LIBRARIES = {
    *("torch", "triton", "jax", "jaxlib", "flax", "optax", "equinox"),
    *("tensorflow", "keras", "mindspore", "torch_npu", "torch_xla"),
}
_HOST_LIBRARIES = {
    *("numpy", "scipy", "pandas", "sklearn", "PIL", "cv2", "matplotlib", "yaml", "tqdm", "rich"),
    *("wandb", "mlflow", "tensorboard", "tensorboardX", "requests", "urllib3"),
}
# Libraries, even where they are installed from a checkout.
_FRAMEWORKS = {
    *_TENSOR_LIBRARIES,
    *("transformers", "accelerate", "lightning", "pytorch_lightning", "torchdata", "grain"),
}
# By the longest module name that fits.
_MODULE_PLACES = {
    **dict.fromkeys(_TENSOR_LIBRARIES, MODEL),
    **dict.fromkeys(("torch._tensor", "torch._tensor_str", "torch.functional"), TENSOR_CALL),
    **dict.fromkeys(
        ("torch.optim", "torch.nn.utils.clip_grad", "torch.amp.grad_scaler"), OPTIMIZER
    ),
    **dict.fromkeys(("torch.utils.data", "torchdata", "grain", "accelerate.data_loader"), LOADER),
    **dict.fromkeys(("torch.utils.tensorboard", "torch.serialization"), UNMARKED),
    **dict.fromkeys(("torch.utils._contextlib", "torch.multiprocessing"), None),
    **dict.fromkeys(("torch.distributed.elastic", "keras.src.utils.traceback_utils"), None),
    **dict.fromkeys(("torch.amp.autocast_mode", "torch.cuda.nvtx"), None),
    **dict.fromkeys(("lightning", "pytorch_lightning", "lightning_fabric", "accelerate"), TRAINER),
    **dict.fromkeys(("transformers.trainer", "transformers.trainer_callback"), TRAINER),
    **dict.fromkeys(("keras.src.callbacks", "mindspore.train"), TRAINER),
    "torch.distributed.distributed_c10d": COLLECTIVE,
    "torch.distributed._functional_collectives": COLLECTIVE,
    "jax.experimental.multihost_utils": COLLECTIVE,
    "horovod": COLLECTIVE,
}
_STEP_METHODS = {"training_step", "validation_step", "test_step", "compute_loss"}
_DDP_EXCHANGES = ("_pre_forward", "_post_forward", "_sync_")
# What a local name may be called that holds a compiled function or a tensor's method.
_MODEL_WORDS = re.compile(r"step|apply|update|fn|func|loss|model|net|forward|grad|block_until")
_COPIES_TO_HOST = {"asarray", "array", "float", "int", "bool", "print"}
_NEUTRAL_BUILTINS = {"len", "range", "zip", "enumerate", "super", "isinstance", "sum", "max", "min"}
_PURE_PYTHON_OPCODES = ("JUMP", "POP_JUMP", "RESUME", "FOR_ITER", "YIELD", "RETURN", "LIST_APPEND")
_WAITING_MODULES = ("threading", "queue", "selectors", "concurrent.futures", "multiprocessing")
# With what they use to start workers and to send the dataset to them.
_PIPELINE_MODULES = ("grain", "torchdata", "torch.utils.data", "cloudpickle", "dill", "absl")


def module_of(frame: FrameType) -> str:
    return module_in(frame.f_globals)


def module_in(global_names: dict[str, Any]) -> str:
    name = global_names.get("__name__")
    return name if isinstance(name, str) else ""


def is_recorders(file: str) -> bool:
    return file.startswith(_RECORDER_FOLDER)


@lru_cache(maxsize=4096)
def is_own(file: str, module: str) -> bool:
    """True for the user's own files."""
    if file.startswith("<"):
        return module == "__main__" and file != "<string>"  # a notebook's cell
    return not (
        _is_installed(file)
        or _is_standard(file)
        or is_recorders(file)
        or module.partition(".")[0] in _FRAMEWORKS
    )


def place_within(outer: int, module: str, function: str, own: bool) -> int:
    """The place of a stack whose callers have the place `outer`."""
    marked = None if own else _marked_place(module)
    if COLLECTIVE in (outer, marked):
        return COLLECTIVE
    if module == "torch.nn.parallel.distributed" and function.startswith(_DDP_EXCHANGES):
        return COLLECTIVE
    if module.startswith("torch.autograd") and function == "backward":
        return BACKWARD
    if outer == BACKWARD:
        return outer
    # A trainer runs the step inside the optimizer's or DDP's call, and callbacks inside that.
    if marked == TRAINER or (module.startswith("keras.") and function in ("fit", "evaluate")):
        return TRAINER
    if marked == MODEL:
        return OPTIMIZER if outer == OPTIMIZER and "torch.nn" not in module else MODEL
    if marked in (OPTIMIZER, LOADER):
        return marked
    if function == "forward":
        return MODEL
    if own and function in _STEP_METHODS:
        return STEP_METHOD
    if outer in (MODEL, OPTIMIZER, LOADER):
        return outer
    if marked is not None:
        return outer if marked == TENSOR_CALL and outer in (TRAINER, STEP_METHOD) else marked
    if module.partition(".")[0] in _HOST_LIBRARIES or (own and outer == TRAINER):
        return UNMARKED
    return outer


def settle(
    place: int, code: CodeType, offset: int, global_names: dict[str, Any], runs_ahead: bool
) -> int:
    """The place of a whole stack, given its innermost frame. TENSOR_CALL is left undecided."""
    file, module = code.co_filename, module_in(global_names)
    if place == STEP_METHOD and _is_standard(file):
        return HOST
    if place in (TRAINER, STEP_METHOD):
        return MODEL
    if place != UNMARKED:
        return place
    if is_recorders(file):
        return MODEL
    if _is_standard(file) or module.partition(".")[0] in _HOST_LIBRARIES:
        return HOST
    return _place_of_line(code, offset, global_names, runs_ahead)


def is_waiting(module: str) -> bool:
    """True for the standard library's locks, queues and pools."""
    return module.startswith(_WAITING_MODULES)


def is_dataset_code(file: str, module: str, function: str) -> bool:
    """False for the machinery that only moves batches between a loader's threads."""
    if module.startswith(_PIPELINE_MODULES):
        return function == "__getitem__"
    return not (_is_standard(file) or is_recorders(file))


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or "torchinductor_" in file


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and not _is_installed(file)


def _marked_place(module: str) -> int | None:
    while module and module not in _MODULE_PLACES:
        module = module.rpartition(".")[0]
    return _MODULE_PLACES.get(module)


def _place_of_line(
    code: CodeType, offset: int, global_names: dict[str, Any], runs_ahead: bool
) -> int:
    """A call into C has no frame, so the names on the calling line must tell what it is."""
    instructions, current = _line_at(code, offset)
    if current.startswith(_PURE_PYTHON_OPCODES):
        return HOST
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", None)
    place = TENSOR_CALL
    unknown_calls = sum(one.opname.startswith("CALL") for one in instructions)
    for is_global, names in _dotted_names(instructions):
        last = names[-1]
        found = _resolve(names, global_names) if is_global else None
        if runs_ahead and last in _COPIES_TO_HOST:
            return TENSOR_CALL
        if found is not None:
            library = _library_of(found)
            if library in _TENSOR_LIBRARIES:
                return TENSOR_CALL
            if callable(found) and last not in _COPIES_TO_HOST - {"array", "asarray"}:
                unknown_calls -= 1
                if last not in _NEUTRAL_BUILTINS and not hasattr(found, "__code__"):
                    place = HOST
        elif len(names) > 1:
            if last == "wait" and "torch.distributed" in sys.modules:
                return COLLECTIVE
            if (tensor is not None and hasattr(tensor, last)) or _MODEL_WORDS.search(last):
                return TENSOR_CALL
            if "CALL" in current and names[0] != "self":
                place = HOST
    return HOST if "CALL" in current and unknown_calls <= 0 else place


def _line_at(code: CodeType, offset: int) -> tuple[list[dis.Instruction], str]:
    """The instructions of the line that is running, and the name of the one that it is at."""
    starts = dict(dis.findlinestarts(code))
    by_line: dict[int | None, list[dis.Instruction]] = {}
    line = running_line = None
    current = ""
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        by_line.setdefault(line, []).append(instruction)
        if instruction.offset <= offset:
            running_line, current = line, instruction.opname
        elif current == "COMPARE_OP" and instruction.opname.startswith("POP_JUMP_BACKWARD"):
            # Python 3.11 runs the test of a `while` and its jump as one instruction.
            current = instruction.opname if line == running_line else current
    return by_line.get(running_line, []), current


def _dotted_names(instructions: list[dis.Instruction]) -> Iterator[tuple[bool, list[str]]]:
    """Each `a.b.c`, and whether `a` is global. What follows a call or an index begins with ""."""
    is_global, names = False, [""]
    for instruction in instructions:
        name = instruction.opname
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            names.append(instruction.argval)
        elif name != "EXTENDED_ARG":
            yield is_global, names
            is_global = name in ("LOAD_GLOBAL", "LOAD_NAME")
            is_named = is_global or name.startswith(("LOAD_FAST", "LOAD_DEREF"))
            names = [str(instruction.argval) if is_named else ""]
    yield is_global, names


def _resolve(names: list[str], global_names: dict[str, Any]) -> object:
    """Through modules only: any other attribute may run the user's code."""
    found = global_names.get(names[0], vars(builtins).get(names[0]))
    for name in names[1:]:
        if not issubclass(type(found), ModuleType):
            return found if _library_of(found) in _TENSOR_LIBRARIES else None
        if _library_of(found) in _TENSOR_LIBRARIES:
            return found
        found = vars(found).get(name)
    return found


def _library_of(found: object) -> str:
    kind = type(found)
    if issubclass(kind, ModuleType):
        name = vars(found).get("__name__")
    elif kind is type(len):
        name = found.__module__
    else:
        name = kind.__module__
    return str(name).partition(".")[0]
