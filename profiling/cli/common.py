"""What the commands share: their set-up, common arguments and output."""

import json
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

RunPath = Annotated[
    str,
    typer.Argument(
        metavar="PATH", help="A run's folder, its parent, one file in it, or a .zip or .tar.gz."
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
    print(json.dumps(value, indent=1, allow_nan=False))


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"Notice: {notice}", file=sys.stderr)
