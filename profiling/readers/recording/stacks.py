"""A recording's samples as tables: each stack's time in each step, with its stage."""

from collections import Counter
from functools import cached_property
from itertools import groupby
from typing import get_args

import numpy as np
import pandas as pd

from ...model import Floats, IdleReason, Ints
from ...recorder.redaction import blank_fragment
from . import host_activity, places, stages
from .activities import Marks
from .loaders import LoaderIds
from .log import Log, Table
from .stages import Call, Stage
from .timeline import Steps

_PLACES = np.array(["loader", "model", "optimizer", "collective", "host", "host"], dtype=object)
_ACTIVITIES = ("training", "evaluation", "checkpoint", "compile", "start_up", "shut_down")
_TRAINING, _EVALUATION, _CHECKPOINT, _COMPILE, _START_UP, _SHUT_DOWN = range(6)
_MODEL_OUTWEIGHS = 3  # so that the function around the whole step is not suggested
_TAKING_TURNS = 0.5  # of one core, by threads that share Python's lock


class StackReader:
    """What follows from a rank's stacks together, such as which frames hold its loop."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._parents = [parent for parent, _, _ in log.frames]
        self._calls = [Call(*code) for _, code, _ in log.frames]

    def frame_table(self) -> pd.DataFrame | None:
        rows = [
            (id_, parent, file, line or 0, function, module, own, id_ in self._holds_loop)
            for (parent, (file, function, module, own), line), id_ in self._log.frames.items()
        ]
        names = ["id", "parent", "file", "line", "function", "module", "own", "holds_loop"]
        return pd.DataFrame(rows, columns=names).astype({"module": "str"}) if rows else None

    def stack_table(self, steps: Steps, marks: Marks, ids: LoaderIds) -> pd.DataFrame | None:
        loop, workers = self._log["samples"], inside(self._log["worker_samples"], steps)
        if self._log.since_us is not None:
            loop = inside(loop, steps)
        at_ns = np.append(loop.ns("at_us"), workers.ns("at_us"))
        loader = ids(np.append(loop.ints("loader"), workers.ints("loader")))
        place = np.append(loop.ints("place"), np.full(len(workers), places.LOADER))
        worker = np.append(np.full(len(loop), -1), workers.ints("worker"))
        # Workers read ahead, so a loader's own use tells more than the moment does.
        evaluates = marks.evaluation.holds(at_ns) & ~np.isin(loader, ids.training)
        activities = {
            _START_UP: at_ns <= steps.origin_ns,
            _SHUT_DOWN: at_ns > steps.spans.end_ns[-1],
            _CHECKPOINT: (place == places.CHECKPOINT) | (marks.saves.holds(at_ns) & (worker < 0)),
            _COMPILE: marks.compiles.holds(at_ns) & (worker < 0),
            _EVALUATION: evaluates | np.isin(loader, ids.evaluating),
        }
        keys = {
            "iteration": steps.numbers[steps.rows_at(at_ns - 1)],
            "activity": np.select(list(activities.values()), list(activities), _TRAINING),
            "worker": worker,
            "loader": loader,
            "place": np.clip(place, 0, places.CHECKPOINT),
            "frame": np.append(loop.ints("frame"), workers.ints("frame")),
        }
        if len(self._log["gpu_busy"]):
            kinds = host_activity.doing(self._log, loop)
            keys["doing"] = np.append(kinds, np.full(len(workers), -1))
        time_ms = np.append(loop["weight_us"], _worker_weights_us(self._log, workers)) / 1e3
        table = pd.DataFrame(keys | {"time_ms": time_ms})[(keys["frame"] >= 0) & (time_ms > 0)]
        if table.empty:
            return None
        table = table.groupby(list(keys), as_index=False, sort=False).sum()
        table = table.sort_values("iteration", kind="stable", ignore_index=True)
        if "doing" in table:
            reasons = pd.array(get_args(IdleReason), "str")
            table["doing"] = reasons.take(table["doing"].to_numpy(), allow_fill=True)
        return table.assign(
            **self._stage_columns(table),
            iteration=table["iteration"].astype("Int64").where(table["activity"] < _START_UP),
            activity=pd.array(_ACTIVITIES, "str").take(table["activity"].to_numpy()),
            place=pd.array(_PLACES, "str").take(table["place"].to_numpy()),
            loader=table["loader"].astype("Int64").where(table["loader"] >= 0),
        )

    def suggested_fetch(self, steps: Steps) -> str | None:
        """The user's outermost function that takes longest in a step, apart from the model."""
        samples = inside(self._log["samples"], steps)
        frames, rows = np.unique(samples.ints("frame"), return_inverse=True)
        is_host = samples["place"] == places.HOST
        host_us = np.bincount(rows, samples["weight_us"] * is_host)
        model_us = np.bincount(rows, samples["weight_us"] * ~is_host)
        time_us: Counter[str] = Counter()
        for frame, own_us in zip(frames, host_us - _MODEL_OUTWEIGHS * model_us, strict=True):
            for call in dict.fromkeys(self._calls[id_] for id_ in self._path(frame)):
                if call.own and "<" not in call.function:
                    time_us[call.function] += own_us
        return next((name for name, own_us in time_us.most_common(1) if own_us > 0), None)

    def _stage_columns(self, table: pd.DataFrame) -> dict[str, pd.api.extensions.ExtensionArray]:
        is_outside = table["activity"].to_numpy() >= _START_UP
        places_and_start_up = np.where(is_outside, len(_PLACES), table["place"].to_numpy())
        width = len(_PLACES) + 1
        keys = table["frame"].to_numpy() * width + places_and_start_up
        keys, rows = np.unique(keys, return_inverse=True)
        found = [self._stage_of(*divmod(key, width)) for key in keys.tolist()]
        return {
            "stage": pd.array([stage.name for stage, _ in found], "str").take(rows),
            "stage_kind": pd.array([stage.kind for stage, _ in found], "str").take(rows),
            "root": pd.array([root for _, root in found], "Int64").take(rows),
        }

    def _stage_of(self, frame: int, place: int) -> tuple[Stage, int | None]:
        path = self._path(frame)
        stack = tuple(self._calls[id_] for id_ in path)
        if place == places.LOADER:
            depth = self._depth_of_fetch(stack)
            # Without a frame inside the fetch, no line of the stack is the loading's.
            root = path[depth] if depth < len(path) else frame + 1
            return stages.stage_of_loading(stack[depth:]), root
        # Under `trainer.train()`, it is the call that the trainer's own loop makes that tells.
        holding = sum(id_ in self._holds_loop for id_ in path)
        own = max((depth for depth, call in enumerate(stack) if call.own), default=-1)
        if 0 <= own < holding:
            stack = stack[: own + 1] + stack[min(holding + 1, len(stack) - 1) :]
        if place == len(_PLACES):
            return stages.stage_of_start_up(stack), None
        return stages.stage_of_step(stack, _PLACES[place]), None

    def _depth_of_fetch(self, stack: tuple[Call, ...]) -> int:
        """A fetch of no known library begins at the first call that the model never runs under."""
        depth = stages.first_loader_call(stack)
        if depth is not None and not self._has_named_fetch:
            return depth
        outer = self._calls_above_the_model
        inner = (
            d for d, call in enumerate(stack) if call not in outer and call.function != "<module>"
        )
        return min(next(inner, len(stack)), len(stack) if depth is None else depth)

    @cached_property
    def _has_named_fetch(self) -> bool:
        return any(loader.kind in ("function", None) for loader in self._log.loaders.values())

    @cached_property
    def _above_the_model(self) -> set[int]:
        samples = self._log["samples"]
        in_model = np.isin(samples["place"], (places.MODEL, places.OPTIMIZER))
        begun_us = np.append(
            self._log["fetches"]["start_us"][:1], self._log["updates"]["at_us"][:1]
        )
        in_model &= samples["at_us"] >= begun_us.min(initial=np.inf)
        return self._ancestors(samples.ints("frame")[in_model])

    @cached_property
    def _calls_above_the_model(self) -> set[Call]:
        return {self._calls[frame] for frame in self._above_the_model if self._calls[frame].own}

    @cached_property
    def _holds_loop(self) -> set[int]:
        samples = self._log["samples"]
        fetching = samples.ints("frame")[samples["place"] == places.LOADER]
        fetching = np.append(fetching, self._log["epoch_start"].ints("frame"))
        above_fetches = self._ancestors(fetching)
        return {self._parents[frame] for frame in self._above_the_model} & above_fetches

    def _ancestors(self, frames: Ints) -> set[int]:
        """With the frames themselves."""
        found: set[int] = set()
        for frame in np.unique(frames).tolist():
            while frame >= 0 and frame not in found:
                found.add(frame)
                frame = self._parents[frame]
        return found

    def _path(self, frame: int) -> list[int]:
        """From the outermost frame inward."""
        path = []
        while frame >= 0:
            path.append(frame)
            frame = self._parents[frame]
        return path[::-1]


def inside(samples: Table, steps: Steps) -> Table:
    at_ns = samples.ns("at_us")
    return samples.where((at_ns > steps.origin_ns) & (at_ns <= steps.spans.end_ns[-1]))


def source_table(log: Log) -> pd.DataFrame | None:
    """Version 2 kept strings and comments, which may hold secrets.

    It wrote each line once, so only all neighbouring lines together show where a string begins.
    """
    rows = []
    numbered = enumerate(sorted(log.sources))
    for _, group in groupby(numbered, lambda entry: (entry[1][0], entry[1][1] - entry[0])):
        keys = [key for _, key in group]
        texts = [log.sources[key] for key in keys]
        texts = texts if (log.version or 2) >= 3 else blank_fragment(texts)
        rows += [(*key, text) for key, text in zip(keys, texts, strict=True)]
    return pd.DataFrame(rows, columns=["file", "line", "text"]) if rows else None


def _worker_weights_us(log: Log, samples: Table) -> Floats:
    """Threads that wait for Python's lock are seen where they let go of it, not at their work."""
    weight_us = samples["weight_us"].copy()
    for id_, loader in log.loaders.items():
        own = (samples["loader"] == id_) & (samples["running_us"] >= 0)
        if loader.uses_threads and own.any():
            busiest_us = np.bincount(np.abs(samples.ints("worker")[own]), weight_us[own]).max()
            if samples["running_us"][own].sum() >= _TAKING_TURNS * busiest_us:
                weight_us[own] = samples["running_us"][own]
    return weight_us
