"""A recording's loaders: which are one and the same, what each serves, and how it is used."""

import numpy as np
import pandas as pd

from ...model import Ints
from . import activities, batches
from .calls import FETCH, Calls
from .events import LoaderFacts
from .log import Log
from .timeline import known_columns

_AS_RECORDED = (
    *("kind", "file", "line", "workers", "prefetch_factor", "persistent_workers", "batch_size"),
    *("uses_threads", "iterable", "shards", "dataset", "length", "dispatches"),
)


class LoaderIds:
    """From the ids in a rank's file to those of its `loaders` table."""

    def __init__(self, ids: dict[int, int], evaluating: list[int], training: list[int]) -> None:
        self.ids, self.evaluating, self.training = ids, evaluating, training

    def __call__(self, own: Ints) -> Ints:
        """-1 for none."""
        known = np.full(max(*self.ids, int(own.max(initial=0)), 0) + 2, -1)
        known[list(self.ids)] = list(self.ids.values())
        return known[own]


def group_loaders(
    log: Log, calls: Calls, in_background: Ints
) -> tuple[list[LoaderFacts], LoaderIds]:
    """Training's busiest comes first, so that ranks agree. One that is made anew is one loader."""
    fetches = calls.kind == FETCH
    used, evaluation = calls.loader[fetches], calls.evaluation[fetches]
    sites = activities.sites(log, np.append(used, in_background))
    trained, evaluated = (
        np.bincount(used, flags, len(sites)) for flags in (~evaluation, evaluation)
    )
    waited_on = np.union1d(np.append(used, in_background), log["waiting"].ints("loader")[-1:])
    groups: dict[tuple[int, bool], list[int]] = {}
    for id_ in waited_on[(waited_on >= 0) & (waited_on < len(sites))].tolist():
        only_evaluates = evaluated[id_] > 0 and trained[id_] == 0
        groups.setdefault((sites[id_], only_evaluates), []).append(id_)
    order = sorted(groups, key=lambda key: (key[1], -trained[groups[key]].sum(), key[0]))
    members = [groups[key] for key in order]
    ids = LoaderIds(
        {own: id_ for id_, group in enumerate(members) for own in group},
        evaluating=[id_ for id_, key in enumerate(order) if key[1]],
        training=[id_ for id_, group in enumerate(members) if not evaluated[group].any()],
    )
    return [log.loaders.get(group[0], LoaderFacts(id=group[0])) for group in members], ids


def loader_table(
    log: Log, loaders: list[LoaderFacts], ids: LoaderIds, in_background: Ints
) -> pd.DataFrame | None:
    starts, fetches = log["epoch_start"], log["fetches"]
    rows = []
    for id_, loader in enumerate(loaders):
        passes = starts.where(ids(starts.ints("loader")) == id_)
        row: dict[str, object] = {
            "id": id_,
            "name": loader.name or f"loader-{id_}",
            "activity": "evaluation" if id_ in ids.evaluating else "training",
            "pinned_memory": loader.pin_memory,
            **{name: getattr(loader, name) for name in _AS_RECORDED},
            "passes": len(passes),
            "whole_passes": int((ids(log["epoch_end"].ints("loader")) == id_).sum()),
            "in_background": bool((ids(in_background) == id_).any()),
            "picture_pixels": batches.picture_pixels(
                log, fetches.where(np.flatnonzero(fetches["loader"] == loader.id)[:1])
            ),
        }
        if len(passes):
            own, place = own_place(log, int(np.bincount(passes.ints("frame") + 1).argmax()) - 1)
            row |= {"pass_file": place["file"], "pass_line": place["line"]} if own else {}
        rows.append(row)
    return known_columns(rows) if rows else None


def own_place(log: Log, frame: int) -> tuple[bool, dict[str, object]]:
    """The innermost of the user's own lines in the frame's stack, or else the innermost."""
    keys, stack = list(log.frames), []
    while frame >= 0:
        frame, (file, function, _, own), line = keys[frame]
        place: dict[str, object] = {"file": file, "line": line, "function": function}
        stack.append((bool(own), place))
    return max(stack, key=lambda entry: entry[0], default=(False, {}))
