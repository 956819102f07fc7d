"""The pickers for the two sides of a comparison."""

import streamlit as st

from ..catalog import Catalog
from ..diagnosis import Diagnosis
from ..model import Run
from ..wording import device_noun
from . import link
from .sidebar import pick_run
from .view import load_with_progress


def pick_pair(catalog: Catalog) -> list[tuple[Run, Diagnosis, int | None]]:
    """A and B, each with its device, or None for the whole run. Raises ProfileError."""
    columns = dict(zip("ab", st.columns(2, gap="large"), strict=True))
    defaults = _likely_pair([source.name for source in catalog.sources()], link.get("run"))
    sources = {}
    for side, label, default in zip("ab", ("A: before", "B: after"), defaults, strict=True):
        with columns[side]:
            sources[side] = pick_run(catalog, side, label, default)
    # Loaded only now, so that a run that cannot be read leaves both pickers in place.
    pair = []
    for side, source in sources.items():
        with columns[side]:
            run, diagnosis = load_with_progress(catalog, source)
            pair.append((run, diagnosis, _pick_device(run, side)))
    return pair


def _likely_pair(names: list[str], current: str | None) -> tuple[str, str]:
    """The run in view and its neighbour, in its own folder if that has several."""
    chosen = current if current in names else names[0]
    siblings = [name for name in names if name.rpartition("/")[0] == chosen.rpartition("/")[0]]
    among = siblings if len(siblings) > 1 else names
    after = min(among.index(chosen) + 1, len(among) - 1)
    return among[max(after - 1, 0)], among[after]


def _pick_device(run: Run, side: str) -> int | None:
    if len(run.devices) == 1:
        return None
    noun = device_noun(run.devices).capitalize()
    options: list[int | str] = ["all", *(device.id for device in run.devices)]
    device = link.pick(
        f"{side}_device",
        f"Device of {side.upper()}",
        options,
        "all",
        format_func=lambda id_: "Whole run" if id_ == "all" else f"{noun} {id_}",
    )
    return device if isinstance(device, int) else None
