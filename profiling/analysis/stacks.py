"""Sampled stacks: which of them belong to a question, and their stages and hot lines."""

import ast
import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..model import Device, Ints, StageKind, column

_LINES_AROUND = 3


@dataclass(frozen=True)
class HotLine:
    file: str
    line: int
    function: str
    share: float  # of the time that was asked about
    call: str | None = None  # the library call that it makes
    source: tuple[tuple[int, str], ...] = field(default=(), repr=False)  # it and its neighbours


@dataclass(frozen=True)
class Stage:
    name: str
    kind: StageKind
    share: float  # of the time that was asked about
    ms_per_sample: float | None


def samples(
    device: Device,
    steps: Ints | None = None,
    activity: str | None = None,
    loader: int | None = None,
    place: str | None = None,
    in_workers: bool | None = None,
) -> pd.DataFrame | None:
    """The rows of `stacks` that fit all that is given. None if there are none.

    Those from before the first step and after the last come only with their activity.
    """
    stacks = device.stacks
    if stacks is None:
        return None
    fits = np.ones(len(stacks), dtype=bool)
    for name, wanted in (("activity", activity), ("loader", loader), ("place", place)):
        if wanted is not None:
            if name not in stacks:
                return None
            fits &= (stacks[name] == wanted).to_numpy(dtype=bool, na_value=False)
    if activity is None and "iteration" in stacks:
        fits &= stacks["iteration"].notna().to_numpy()
    if steps is not None:
        fits &= stacks["iteration"].isin(steps).to_numpy(dtype=bool)
    if in_workers is not None:
        fits &= (stacks["worker"] >= 0).to_numpy(dtype=bool) == in_workers
    return stacks[fits] if fits.any() else None


def loading_samples(
    device: Device, loader: int | None, steps: Ints | None = None
) -> pd.DataFrame | None:
    """Where workers load, the loop's thread only starts them, ends them and waits for them."""
    in_workers = samples(device, steps, None, loader, "loader", in_workers=True)
    if in_workers is None:
        return samples(device, steps, None, loader, "loader")
    in_loop = samples(device, steps, None, None, "loader", in_workers=False)
    if in_loop is None or "stage_kind" not in in_loop:
        return in_workers
    # Workers of an iterator that is dropped end outside any fetch.
    is_its = (in_loop["loader"] == loader).fillna(True) if loader is not None else True
    return pd.concat([in_workers, in_loop[(in_loop["stage_kind"] == "worker_start") & is_its]])


def with_waits_named(device: Device, sampled: pd.DataFrame) -> pd.DataFrame:
    """Where workers load, all that the loop does in a fetch is one stage: waiting for them."""
    stacks = device.stacks
    if stacks is None or "stage" not in sampled:
        return sampled
    with_workers = stacks.loc[stacks["worker"] >= 0, "loader"].dropna().unique()
    waits = (sampled["worker"] < 0) & sampled["loader"].isin(with_workers)
    return sampled.assign(
        stage=sampled["stage"].astype(object).mask(waits, "waiting for the workers"),
        stage_kind=sampled["stage_kind"].astype(object).mask(waits, "hand_over"),
    )


def with_activities_named(sampled: pd.DataFrame) -> pd.DataFrame:
    """Beside training, an activity is one stage: compiling must not pass for the forward pass."""
    if "stage" not in sampled:
        return sampled
    activity = sampled["activity"].astype(object)
    is_other = activity != "training"
    return sampled.assign(
        stage=sampled["stage"].astype(object).mask(is_other, activity),
        stage_kind=sampled["stage_kind"].astype(object).mask(is_other, "function"),
    )


def stages(sampled: pd.DataFrame | None, sample_count: float | None = None) -> list[Stage]:
    """The largest first. `sample_count` is how many samples this time went into."""
    if sampled is None or "stage" not in sampled:
        return []
    time_ms = sampled.groupby(["stage", "stage_kind"], observed=True)["time_ms"].sum()
    rows = time_ms.sort_values(ascending=False, kind="stable").reset_index()
    total_ms = float(time_ms.sum())
    return [
        Stage(name, kind, stage_ms / total_ms, stage_ms / sample_count if sample_count else None)
        for name, kind, stage_ms in rows.itertuples(index=False)
    ]


def samples_loaded(device: Device, loader: int | None, steps: Ints | None = None) -> float | None:
    """The dataset's items that a loader gave in these steps."""
    loaders, fetches = device.loaders, device.fetches
    if loaders is None or fetches is None or "loader" not in fetches:
        return samples_trained(device, steps)
    row = loaders[loaders["id"] == (loader or 0)]
    batch_size = column(row, "batch_size")
    loads_for_all = "dispatches" in row and row["dispatches"].any()
    if batch_size is None or loads_for_all:
        own = samples_trained(device, steps) if (row["activity"] == "training").all() else None
        return own * (device.facts.world_size or 1) if own and loads_for_all else own
    fits = fetches["loader"] == (loader or 0)
    if steps is not None:
        fits &= fetches["iteration"].isin(steps)
    return float(batch_size[0] * fits.sum())


def samples_trained(device: Device, steps: Ints | None = None) -> float | None:
    table = device.iterations
    if table is None or "samples" not in table:
        return None
    if steps is not None:
        table = table[table["iteration"].isin(steps)]
    counts = column(table, "samples")
    return None if counts is None else float(np.nansum(counts))


def hot_lines(device: Device, sampled: pd.DataFrame | None, most: int = 5) -> list[HotLine]:
    """By the innermost frame in the user's own files, if changing that line can help.

    The `for` around a fetch is no line of the loading, nor is `trainer.train()` one of a step.
    """
    if sampled is None or device.frames is None:
        return []
    frames = device.frames.set_index("id")
    sampled = sampled.assign(root=sampled["root"].fillna(-1) if "root" in sampled else -1)
    by_stack = sampled.groupby(["frame", "root"])["time_ms"].sum().reset_index()
    by_stack = by_stack[by_stack["frame"].isin(frames.index) & (by_stack["time_ms"] > 0)]
    total_ms = by_stack["time_ms"].sum()
    rows, called_rows = _own_frames(frames, frames.index.get_indexer(pd.Index(by_stack["frame"])))
    can_help = (rows >= 0) & (frames.index.to_numpy()[rows] >= by_stack["root"].to_numpy())
    if "holds_loop" in frames:
        can_help &= ~frames["holds_loop"].to_numpy(dtype=bool)[rows]
    if not can_help.any():
        return []
    rows, called_rows, time_ms = (
        rows[can_help],
        called_rows[can_help],
        by_stack["time_ms"][can_help],
    )
    names = frames["function"].astype(str)
    lines = frames.iloc[rows][["file", "line", "function"]].assign(
        time_ms=time_ms.to_numpy(),
        call=np.where(called_rows >= 0, names.to_numpy(dtype=object)[called_rows], ""),
    )
    # A comprehension is a function of its own on the same line.
    by_line = lines.groupby(["file", "line"], observed=True)
    found = []
    for key, line_ms in by_line["time_ms"].sum().nlargest(most).items():
        own = by_line.get_group(key)
        top = own.iloc[int(own["time_ms"].argmax())]
        file, line = str(top["file"]), int(top["line"])
        source = _source(device, file, line)
        call = str(own.groupby("call")["time_ms"].sum().idxmax())
        found.append(
            HotLine(
                file=file,
                line=line,
                function=str(top["function"]),
                share=float(line_ms / total_ms),
                call=_as_written(call, dict(source).get(line, "")),
                source=source,
            )
        )
    return found


def _own_frames(frames: pd.DataFrame, leaves: Ints) -> tuple[Ints, Ints]:
    """For each stack, the row of its innermost own frame and of the one it calls, or -1."""
    parents = frames.index.get_indexer(pd.Index(frames["parent"]))
    own = frames["own"].to_numpy(dtype=bool)
    rows, called = leaves.copy(), np.full(len(leaves), -1)
    for _ in range(len(frames)):
        climbing = (rows >= 0) & ~own[rows]
        if not climbing.any():
            break
        called[climbing] = rows[climbing]
        rows[climbing] = parents[rows[climbing]]
    return rows, np.where(rows >= 0, called, -1)


def _source(device: Device, file: str, line: int) -> tuple[tuple[int, str], ...]:
    sources = device.sources
    if sources is None:
        return ()
    near = sources[(sources["file"] == file) & ((sources["line"] - line).abs() <= _LINES_AROUND)]
    return tuple(sorted(set(zip(near["line"].tolist(), near["text"].tolist(), strict=True))))


def _as_written(sampled_function: str, text: str) -> str | None:
    """Only a call that the line makes, in its words. What was sampled may be a wrapper of it."""
    name = sampled_function.rpartition(".")[2]  # without its class
    written = re.search(rf"(?<!\w)((?:\w+\.)*{re.escape(name)})\(", text)
    return written[1] if name and written else _lone_call(text)


def _lone_call(text: str) -> str | None:
    """A call into C leaves no frame, but a line's only call is known anyway."""
    try:
        nodes = list(ast.walk(ast.parse(text.strip())))
    except (SyntaxError, ValueError, RecursionError):
        return None
    names = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    loops = any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in nodes)
    return names[0] if len(names) == 1 and not loops else None
