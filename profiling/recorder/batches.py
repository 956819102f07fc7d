"""What a batch shows of itself: its arrays' shapes, and its tokens. No value is kept."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from .files import UNKNOWN, reraise_if_signalled
from .journal import Journal

_MAX_MEMBERS, _MAX_DEPTH, _MAX_KEY_CHARACTERS = 12, 3, 40
_MAX_FORMS, _MAX_SHAPES = 1000, 4096
_ARRAY, _SEQUENCE, _MAPPING, _OTHER = "array", "sequence", "mapping", "other"
_FORMS: dict[type, str] = {}
_PLAIN_ARRAYS: set[type] = set()  # whose `shape` and `dtype` can serve as they are

# The path of keys to each array, with its type and its dimensions.
Shape = tuple[tuple[tuple[object, ...], object, tuple[int, ...]], ...]


def shape_of(batch: object) -> Shape:
    members: list[Any] = []
    try:
        _add_members(batch, (), members)
    except Exception as error:  # a shape that is symbolic, or the user's own
        reraise_if_signalled(error)
        return ()
    return tuple(members)


def leading_dimension(shape: Shape) -> int:
    """That of the first array. A list counts only if there is none."""
    for _, dtype, dims in shape:
        if dims and dtype is not list:
            return dims[0]
    return next((dims[0] for _, _, dims in shape if dims), UNKNOWN)


def count_tokens(batch: Any) -> int:
    """From an `attention_mask` in the host's memory. Reading any other would stop the GPU."""
    if (_FORMS.get(type(batch)) or _form_of(type(batch))) is not _MAPPING:
        return UNKNOWN
    try:
        if "attention_mask" not in batch:
            return UNKNOWN
        mask = batch["attention_mask"]
        if getattr(mask, "is_cpu", False) is True and mask.ndim == 2:
            return int(mask.count_nonzero())
        if type(mask).__module__ == "numpy" and mask.ndim == 2:
            return int((mask != 0).sum())
    except Exception as error:
        reraise_if_signalled(error)
    return UNKNOWN


class Shapes:
    """Numbers the shapes of a rank's batches, and writes each once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._ids: dict[Shape, int] = {(): UNKNOWN}
        self._numbers = itertools.count()

    def id_of(self, shape: Shape) -> int:
        number = self._ids.get(shape)
        if number is None:
            if self._journal.is_behind:
                return UNKNOWN
            if len(self._ids) > _MAX_SHAPES:
                self.forget()
            number = self._ids[shape] = next(self._numbers)
            members = [[_key(path), _type_name(dtype), list(dims)] for path, dtype, dims in shape]
            self._journal.define("shapes", rows=[[number, members]])
        return number

    def forget(self) -> None:
        self._ids = {(): UNKNOWN}


def _add_members(value: Any, path: tuple[object, ...], members: list[Any]) -> None:
    form = _FORMS.get(type(value)) or _form_of(type(value))
    if form is _ARRAY:
        dims, dtype = value.shape, getattr(value, "dtype", None)
        if type(value) not in _PLAIN_ARRAYS:
            dims, dtype = tuple(map(int, dims)), _type_name(dtype)
        members.append((path, dtype, dims))
    elif form is not _OTHER and len(path) < _MAX_DEPTH:
        # A list inside a batch, or a long one, holds what was not stacked.
        if form is _SEQUENCE and (len(value) > _MAX_MEMBERS or (path and type(value) is list)):
            members.append((path, list, (len(value),)))
            value = value[:1]
        for key, member in enumerate(value) if form is _SEQUENCE else value.items():
            if len(members) >= _MAX_MEMBERS:
                break
            _add_members(member, (*path, key), members)


def _form_of(kind: type) -> str:
    if hasattr(kind, "shape"):
        form = _ARRAY
        if (kind.__module__, kind.__name__) in (("torch", "Tensor"), ("numpy", "ndarray")):
            _PLAIN_ARRAYS.add(kind)
    elif issubclass(kind, (tuple, list)):
        form = _SEQUENCE
    else:
        form = _MAPPING if issubclass(kind, Mapping) else _OTHER
    if len(_FORMS) < _MAX_FORMS:
        _FORMS[kind] = form
    return form


def _key(path: tuple[object, ...]) -> str:
    """A key that is no name or position may be data, such as a file's address."""
    return ".".join(str(key) if _is_plain(key) else "?" for key in path)


def _is_plain(key: object) -> bool:
    if isinstance(key, str):
        return key.isidentifier() and len(key) <= _MAX_KEY_CHARACTERS
    return type(key) is int and key < _MAX_MEMBERS


def _type_name(dtype: object) -> str:
    if dtype is list or dtype is None:
        return "" if dtype is None else "list"
    return str(getattr(dtype, "name", dtype)).rpartition(".")[2]
