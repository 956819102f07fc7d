"""Telling damaged text from whole text, and saying so."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ...quantities import counted
from ..tree import File

_ROUNDED = r"\d[.,]?\d*[eE]\+?\d{1,2}\b"
_LINES_NAMED = 3


@dataclass(frozen=True)
class Skipped:
    """Lines that could not be read. Only the first few are remembered."""

    count: int = 0
    first_lines: tuple[int, ...] = ()
    cause: str = ""

    def plus(self, count: int, first_lines: Sequence[int], cause: str) -> "Skipped":
        lines = (*self.first_lines, *(int(line) for line in first_lines[:_LINES_NAMED]))
        return Skipped(self.count + count, lines[:_LINES_NAMED], self.cause or cause)

    def notice(self, file: File) -> str:
        if self.count == 1:
            return f"{file.label}: line {self.first_lines[0]} was skipped: {self.cause}."
        named = ", ".join(f"line {line}" for line in self.first_lines)
        more = " and later ones" if self.count > len(self.first_lines) else ""
        lines = counted(self.count, "line")
        return f"{file.label}: {lines} were skipped ({named}{more}): {self.cause}."


def rounded_cause(text: str) -> str | None:
    """The explanation, if the text holds a number that a spreadsheet has shortened."""
    if match := re.search(_ROUNDED, text[:4096]):
        return (
            f"a number was rounded to {match[0][:30]}, as spreadsheets do on saving, "
            "and its digits are lost; use the original file"
        )
    return None


class Ending(Enum):
    WHOLE = auto()
    DOUBTFUL = auto()
    CUT = auto()


def judge_last_number(last: str, earlier: Sequence[str]) -> Ending:
    """Whether the number that ends a file without a newline lost digits, by those above it."""
    shapes = [_shape(text) for text in earlier if re.fullmatch(r"-?\d+([.,]\d+)?", text)]
    if not shapes:
        return Ending.WHOLE if last == "0" else Ending.DOUBTFUL
    digits, decimals = _shape(last)
    most_decimals = max(shape[1] for shape in shapes)
    if most_decimals:
        if decimals >= most_decimals:
            return Ending.WHOLE
        fixed_decimals = len(shapes) > 2 and all(shape[1] == most_decimals for shape in shapes)
        return Ending.CUT if fixed_decimals else Ending.DOUBTFUL
    if last == "0" or digits >= max(shape[0] for shape in shapes):
        return Ending.WHOLE
    fewest_digits = min(shape[0] for shape in shapes)
    if digits < fewest_digits and fewest_digits > 3:
        return Ending.CUT
    # One more digit would make it larger than any above it.
    largest = max(float(text) for text in earlier if re.fullmatch(r"-?\d+", text))
    return Ending.WHOLE if last.isdecimal() and float(last) * 10 > largest else Ending.DOUBTFUL


def _shape(number: str) -> tuple[int, int]:
    whole, _, decimals = number.lstrip("-").replace(",", ".").partition(".")
    return len(whole), len(decimals)


def ending_notices(file: File, line: int, ending: Ending) -> list[str]:
    if ending is Ending.CUT:
        return [f"{file.label}: line {line} is cut off and was skipped."]
    if ending is Ending.DOUBTFUL:
        return [f"{file.label}: line {line} has no line end, so its last number may be cut short."]
    return []
