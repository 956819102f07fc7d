"""A query's arguments, and the ways in which it can fail."""

from dataclasses import dataclass
from enum import IntEnum

from ...errors import ProfileError

ALL = -1
MISSING = "N/A"


class ExitCode(IntEnum):
    NO_DATA = 0  # msprof says so in its status line, and succeeds
    ARGUMENT = 1
    PATH = 2
    NOT_A_CLUSTER = 11
    DATABASE = 12


class QueryError(ProfileError):
    def __init__(self, code: ExitCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Request:
    """None is an omitted argument, which is not the same as ALL."""

    id: int | None = None
    model_id: int | None = None
    iteration_id: int | None = None


def bad_argument(flag: str, value: int | None, expected: str) -> QueryError:
    given = "it was not given" if value is None else f"got {value}"
    return QueryError(ExitCode.ARGUMENT, f"'{flag}' should be {expected}; {given}.")


def check_ranges(request: Request) -> None:
    """For the arguments that a query has no more exact message about, even those it ignores."""
    for flag, value, lowest in (
        ("--id", request.id, ALL),
        ("--model-id", request.model_id, 0),
        ("--iteration-id", request.iteration_id, 1),
    ):
        if value not in (None, ALL):
            at_least(flag, value, lowest)


def at_least(flag: str, value: int | None, lowest: int) -> int:
    if value is None or value < lowest:
        raise bad_argument(flag, value, f"an integer from {lowest}")
    return value
