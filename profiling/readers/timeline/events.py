"""Events as columns, and what an event is, told from where it ran and from its name."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from ...model import Flags, Ints


class Place(IntEnum):
    IGNORED = 0
    RUNTIME = auto()  # a call of CUDA, HIP or their like
    OPERATOR = auto()  # older traces and torch_npu put their labels here too
    PYTHON = auto()
    LABEL = auto()
    ACCELERATOR = auto()
    NO_CATEGORY = auto()  # Ascend: the name of the event's process tells


class Role(IntEnum):
    PLAIN = 0
    # Marks: few, and kept one by one.
    STEP = auto()  # its name ends in its number, if it has one
    FETCH = auto()
    USER_FETCH = auto()
    LIKELY_FETCH = auto()  # stands in where the loop has no other
    LIGHTNING_FETCH = auto()
    LIGHTNING_EVALUATION_FETCH = auto()
    EVALUATION = auto()
    CHECKPOINT = auto()
    UPDATE = auto()
    # The rest: many, and kept as unions.
    BACKWARD = auto()
    SEED = auto()
    BOOKKEEPING = auto()
    HOST_COLLECTIVE = auto()
    LAUNCH = auto()  # a call that must lead to a kernel
    COLLECTIVE = auto()
    PAGEABLE_COPY = auto()
    PINNED_COPY = auto()
    OTHER_COPY_TO_DEVICE = auto()
    NPU_COMPUTING = auto()
    NPU_COMMUNICATION = auto()
    CONTROL = auto()  # an accelerator's task that waits or signals
    NPU_COPY = auto()


# What `iter(loader)`, samplers, labels and logging run. None of it is a model's work.
_BOOKKEEPING = (
    "empty|empty_strided|zeros|zero_|fill_|resize_|randperm|randint|multinomial|arange|"
    "item|_local_scalar_dense|is_nonzero|to|detach_?|lift_fresh|resolve_conj|resolve_neg|set_"
)
_SAVE_CALLS = (
    r"(?:torch/serialization|checkpoint/state_dict_saver|safetensors/torch|transformers/trainer)"
    r"\.py\(\d+\): (?:save|save_file|_save_checkpoint)\Z"
)
# Triton names a kernel after the operators around it, so "all_gather" there is no collective.
_COLLECTIVE_KERNELS = (
    r"hcom_|(?!triton_).*?(?:(?:[nrx]|ms)ccl(?:pp|\w*Kernel)|oneccl|nvshmem|multimem_|deep_ep::"
    r"|(?:(?<![A-Za-z])all|All)[_-]?(?i:reduce|gather|to[_-]?all)|(?i:reduce[_-]?scatter))"
)
_PATTERNS = {
    Role.STEP: r"ProfilerStep#[0-9]{1,15}\Z",
    Role.FETCH: r"enumerate\(Data(?:Loader|Pipe)\)#",
    Role.LIGHTNING_FETCH: r"\[pl\]\[profile\].*train_dataloader_next\Z",
    Role.LIGHTNING_EVALUATION_FETCH: r"\[pl\]\[profile\].*\.(?:val|test)_next\Z",
    Role.CHECKPOINT: rf"(?:\[pl\]\[profile\])?(?i:save[_ ]checkpoint)\Z|[^(]*{_SAVE_CALLS}",
    Role.UPDATE: r"Optimizer\.step#",
    Role.BACKWARD: r"autograd::engine|torch::autograd::AccumulateGrad|\w+Backward\d*\Z",
    Role.SEED: r"aten::random_\Z",
    Role.BOOKKEEPING: rf"aten::(?:{_BOOKKEEPING})\Z|_?c10d|record_param_comms|nccl:",
    Role.HOST_COLLECTIVE: r"gloo:",
    Role.LAUNCH: r"(?:cuda|cu|hip)(?:\w*Launch\w*Kernel|GraphLaunch)"
    r"|(?:ur|pi)\w*Enqueue\w*KernelLaunch|runFunction - job_prep_and_submit",
    Role.PAGEABLE_COPY: r"Memcpy HtoD \(Pageable",
    Role.PINNED_COPY: r"Memcpy HtoD \(Pinned",
    # XPU calls pageable memory M and pinned memory H. MTIA does not say where a copy goes.
    Role.OTHER_COPY_TO_DEVICE: r"Memcpy ?(?:HtoD|[MHS]2D)|CopyHostToDevice|dma_request",
    Role.NPU_COMPUTING: r"Computing\Z",
    Role.NPU_COMMUNICATION: r"Communication\Z",
    Role.CONTROL: r"(?i:(?:notify|event)[ _]?(?:wait|record|reset)"
    r"|write[ _]value|place_holder|profiling_(?:en|dis)able|model_execute)",
    Role.NPU_COPY: r"(?i:[sr]dma|memcpy(?:_async)?\Z|reduce_inline)",
    Role.COLLECTIVE: _COLLECTIVE_KERNELS,
}
_ROLE = re.compile("|".join(f"(?P<{role.name}>{pattern})" for role, pattern in _PATTERNS.items()))
# What users call the range around their own fetch. "data" inside a longer name may be anything.
LIKELY_FETCH_NAME = re.compile(
    r"(?:## )?(?:(?:next|get|load|fetch|read)[ _-]?(?:next[ _-]?)?(?:batch|data)|get[ _]?next|"
    r"fetch|data(?:[ _-]?(?:load(?:er|ing)?|fetch|wait))?|batch[ _-]generator|input)(?: ##)?",
    re.I,
)
# A kernel's own name comes first. Its template arguments can run to thousands of characters.
_TELLING_CHARACTERS = 200
_MOST_NAMES = 200_000


def torch_role(name: str) -> Role:
    """By the names that PyTorch and the accelerators' libraries give."""
    found = _ROLE.match(name[:_TELLING_CHARACTERS])
    return Role[found.lastgroup] if found and found.lastgroup else Role.PLAIN


def is_mark(role: np.ndarray) -> Flags:
    return (role >= Role.STEP) & (role <= Role.UPDATE)


class Names(dict[str, int]):
    """Numbers names from 0. Looking up a dictionary is all the time that one event may cost."""

    def __init__(self, role_of: Callable[[str], Role], fetch_label: str | None = None) -> None:
        self.texts: list[str] = []
        self._roles = bytearray()
        self._role_of, self._fetch_label = role_of, fetch_label
        self[""]

    def __missing__(self, name: str) -> int:
        role = self._role_of(name)
        if name and name == self._fetch_label and role is not Role.FETCH:
            role = Role.USER_FETCH
        # Python calls can be named after their object's address, and then never repeat.
        if role is Role.PLAIN and len(self) > _MOST_NAMES:
            return 0
        self[name] = len(self.texts)
        self.texts.append(name)
        self._roles.append(role)
        return self[name]

    def roles(self, numbers: Ints) -> np.ndarray:
        return np.frombuffer(self._roles, np.uint8)[numbers]


@dataclass(frozen=True, kw_only=True, eq=False)
class Events:
    name: Ints  # numbers from `Names`
    place: np.ndarray
    role: np.ndarray
    thread: Ints
    start_ns: Ints
    end_ns: Ints
    launch_id: Ints | None = None  # the same for a runtime call and its work; else negative

    def times(self, rows: Flags | Ints) -> tuple[Ints, Ints]:
        return self.start_ns[rows], self.end_ns[rows]


def groups(keys: np.ndarray, chosen: Flags) -> Iterator[tuple[int, Ints]]:
    """Each key among the chosen rows, with its rows."""
    rows = np.flatnonzero(chosen)
    if len(rows):
        rows = rows[np.argsort(keys[rows], kind="stable")]
        for group in np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1):
            yield int(keys[group[0]]), group
