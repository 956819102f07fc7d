"""MindSpore's JSON files, checked against the shape that each should have."""

from typing import Annotated, TypeVar

import msgspec

from ...errors import ProfileError
from ..text import read_json
from ..tree import File

T = TypeVar("T")
SmallInt = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


def read_document(file: File, shape: type[T]) -> T:
    try:
        return msgspec.convert(read_json(file), shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ProfileError(f"{file.label}: not as MindSpore writes it ({error}).") from error
