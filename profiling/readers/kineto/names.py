"""What an event is, told from its category and its name."""

import re
from enum import IntEnum


class Place(IntEnum):
    IGNORED = 0
    OPERATOR = 1  # older traces and torch_npu put their labels here too
    LABEL = 2
    KERNEL = 3
    COPY = 4
    NO_CATEGORY = 5  # Ascend: the name of the event's process tells


class Role(IntEnum):
    PLAIN = 0
    # Marks: few, and kept one by one.
    STEP = 1
    FETCH = 2
    USER_FETCH = 3
    LIGHTNING_FETCH = 4
    LIGHTNING_EVALUATION_FETCH = 5
    OPTIMIZER = 6
    # The rest: many, and kept as unions.
    BACKWARD = 7
    BOOKKEEPING = 8
    HOST_COLLECTIVE = 9
    DEVICE_COLLECTIVE = 10
    PAGEABLE_COPY = 11
    PINNED_COPY = 12
    OTHER_COPY_TO_DEVICE = 13
    NPU_COMPUTING = 14
    NPU_COMMUNICATION = 15
    NPU_CONTROL = 16
    SEED = 17


STEP_PREFIX = "ProfilerStep#"

_PLACES = {
    "cpu_op": Place.OPERATOR,
    "operator": Place.OPERATOR,
    "user_annotation": Place.LABEL,
    "kernel": Place.KERNEL,
    "gpu_memset": Place.KERNEL,
    "memset": Place.KERNEL,
    "gpu_memcpy": Place.COPY,
    "memcpy": Place.COPY,
    "": Place.NO_CATEGORY,
}

# What `iter(loader)`, samplers, labels and logging run. None of it is a model's work.
_BOOKKEEPING = (
    "empty|empty_strided|zeros|zero_|fill_|resize_|randperm|randint|multinomial|arange|"
    "item|_local_scalar_dense|is_nonzero|to|detach_?|lift_fresh|resolve_conj|resolve_neg|set_"
)
_PATTERNS = {
    Role.STEP: r"ProfilerStep#[0-9]{1,15}\Z",
    Role.FETCH: r"enumerate\(Data(?:Loader|Pipe)\)#",
    Role.LIGHTNING_FETCH: r"\[pl\]\[profile\].*train_dataloader_next\Z",
    Role.LIGHTNING_EVALUATION_FETCH: r"\[pl\]\[profile\].*\.(?:val|test)_next\Z",
    Role.OPTIMIZER: r"Optimizer\.step#",
    Role.BACKWARD: r"autograd::engine|torch::autograd::AccumulateGrad|\w+Backward\d*\Z",
    Role.SEED: r"aten::random_\Z",
    Role.BOOKKEEPING: rf"aten::(?:{_BOOKKEEPING})\Z|_?c10d|record_param_comms|nccl:",
    Role.HOST_COLLECTIVE: r"gloo:",
    Role.DEVICE_COLLECTIVE: r"(?:void )?[nr]ccl\w*Kernel|hcom_",
    Role.PAGEABLE_COPY: r"Memcpy HtoD \(Pageable",
    Role.PINNED_COPY: r"Memcpy HtoD \(Pinned",
    Role.OTHER_COPY_TO_DEVICE: r"Memcpy HtoD|CopyHostToDevice",
    Role.NPU_COMPUTING: r"Computing\Z",
    Role.NPU_COMMUNICATION: r"Communication\Z",
    Role.NPU_CONTROL: r"(?i:(?:notify|event)[ _]?(?:wait|record|reset)|[sr]dma|memcpy(?:_async)?\Z"
    r"|write[ _]value|reduce_inline|place_holder|profiling_(?:en|dis)able|model_execute)",
}
_ROLE = re.compile("|".join(f"(?P<{role.name}>{pattern})" for role, pattern in _PATTERNS.items()))
_MOST_REMEMBERED = 50_000


class Places(dict[str | None, int]):
    """Category -> Place. Looking up a dictionary is all the time that one event may cost."""

    def __missing__(self, category: str | None) -> int:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        self[category] = int(_PLACES.get((category or "").lower(), Place.IGNORED))
        return self[category]


class Roles(dict[str, int]):
    """Name -> Role."""

    def __init__(self, fetch_label: str | None) -> None:
        self._fetch_label = fetch_label

    def __missing__(self, name: str) -> int:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        found = _ROLE.match(name)
        role = Role[found.lastgroup] if found and found.lastgroup else Role.PLAIN
        if name and name == self._fetch_label and role is not Role.FETCH:
            role = Role.USER_FETCH
        self[name] = int(role)
        return self[name]
