"""The options of every benchmark that starts the public libraries."""

import argparse
from pathlib import Path

from .starting import ROOT, Launcher

_WORK = ROOT / "benchmarks/work/programs"


def add_places(parser: argparse.ArgumentParser, results: str) -> None:
    python = _WORK / "venv/bin/python"
    parser.add_argument("--python", type=Path, default=python, help="one that has the libraries")
    parser.add_argument("--data", type=Path, default=_WORK / "data", help="for the made data")
    parser.add_argument("--runs", type=Path, default=_WORK / results, help="for the results")


def launcher_of(options: argparse.Namespace, seconds: float) -> Launcher:
    return Launcher(options.python.absolute(), options.data.resolve(), seconds)
