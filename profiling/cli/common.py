"""What the commands share: their set-up, common arguments and output."""

import json
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

import msgspec
import typer

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

RunPath = Annotated[
    str,
    typer.Argument(
        metavar="PATH",
        help="A run's folder, its parent, one file in it, a .zip or .tar.gz, or a bucket's URL.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print strict JSON.")]
FetchLabel = Annotated[
    str | None, typer.Option(help="Your own record_function label around get-next in a trace.")
]


def new_command() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def print_json(value: object) -> None:
    # With `indent`, the standard library encodes in Python, which takes seconds for many ranks.
    text = json.dumps(value, allow_nan=False)
    with suppress(msgspec.DecodeError):  # a file's name may be no Unicode
        text = msgspec.json.format(text, indent=1)
    print(text)


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        print_message(f"Notice: {notice}")


def print_message(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr)


def printable(text: str) -> str:
    """A name from a profile must not reach the terminal as an escape code."""
    return _CONTROL_CHARACTERS.sub("?", text)
