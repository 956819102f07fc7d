"""Text from profiles stays text wherever Markdown is rendered."""

import re

# An underscore inside a word means nothing to Markdown, and names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]<>$~|#&]|(?<![^\W_])_|_(?![^\W_])")
# Links, e-mail addresses and :emoji: are found after escapes are undone; a word joiner stops it.
_FOUND_LATER = re.compile(r"(?<=:)(?=[A-Za-z/+-])|(?<=www)(?=\.)|(?<=@)(?=\w)", re.IGNORECASE)
_CODE = r"(?<!`)`[^`\r\n]+`(?!`)"
# Where a long line of code may break. JavaScript reads this pattern too.
BETWEEN_NAMES = re.compile(r"(?<=[(\[{,=/])(?=\w)|(?<=[\w)\]])(?=\.[^\W\d])")


def plain(text: str) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))
    return _FOUND_LATER.sub("\u2060", escaped)


def with_code(text: str) -> str:
    """For our own advice, in which backticks mark parameters."""
    pieces = re.split(f"( *{_CODE} *)", text)
    return "".join(piece if index % 2 else plain(piece) for index, piece in enumerate(pieces))


def words_and_code(text: str) -> list[str]:
    """In turns and without the backticks, where no Markdown is rendered."""
    pieces = re.split(f"({_CODE})", text)
    return [piece[1:-1] if index % 2 else piece for index, piece in enumerate(pieces)]
