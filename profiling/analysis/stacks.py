"""Sampled stacks: which of them belong to a question, and the lines in which they spend time."""

import ast
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..model import Device, Ints

_LINES_AROUND = 3


@dataclass(frozen=True)
class HotLine:
    file: str
    line: int
    function: str
    share: float  # of the time that was asked about
    call: str | None = None  # the library call that it makes
    source: tuple[tuple[int, str], ...] = field(default=(), repr=False)  # it and its neighbours


def samples(
    device: Device,
    steps: Ints | None = None,
    activity: str | None = None,
    loader: int | None = None,
    place: str | None = None,
    in_workers: bool | None = None,
) -> pd.DataFrame | None:
    """The rows of `stacks` that fit all that is given. None if there are none."""
    stacks = device.stacks
    if stacks is None:
        return None
    fits = np.ones(len(stacks), dtype=bool)
    for name, wanted in (("activity", activity), ("loader", loader), ("place", place)):
        if wanted is not None:
            if name not in stacks:
                return None
            fits &= (stacks[name] == wanted).to_numpy(dtype=bool, na_value=False)
    if steps is not None:
        fits &= stacks["iteration"].isin(steps).to_numpy(dtype=bool)
    if in_workers is not None:
        fits &= (stacks["worker"] >= 0).to_numpy(dtype=bool) == in_workers
    return stacks[fits] if fits.any() else None


def hot_lines(device: Device, sampled: pd.DataFrame | None, most: int = 5) -> list[HotLine]:
    """By the innermost frame in the user's own files; a library's stands in where there is none."""
    if sampled is None or device.frames is None:
        return []
    frames = device.frames.set_index("id")
    time_ms = sampled.groupby("frame")["time_ms"].sum()
    time_ms = time_ms[time_ms.index.isin(frames.index) & (time_ms > 0)]
    if time_ms.empty:
        return []
    rows, called_rows = _own_frames(frames, frames.index.get_indexer(time_ms.index))
    names = frames["function"].astype(str)
    if "module" in frames:
        modules = frames["module"].astype("string").fillna("").str.replace(r"\..*", "", regex=True)
        names = (modules + "." + names).str.lstrip(".")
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
                share=float(line_ms / time_ms.sum()),
                call=_as_written(call, dict(source).get(line, "")),
                source=source,
            )
        )
    return found


def _own_frames(frames: pd.DataFrame, leaves: Ints) -> tuple[Ints, Ints]:
    """For each stack, the row of its hot frame, and that of the frame it calls or -1."""
    parents = frames.index.get_indexer(pd.Index(frames["parent"]))
    own = frames["own"].to_numpy(dtype=bool)
    rows, called = leaves.copy(), np.full(len(leaves), -1)
    for _ in range(len(frames)):
        climbing = (rows >= 0) & ~own[rows]
        if not climbing.any():
            break
        called[climbing] = rows[climbing]
        rows[climbing] = parents[rows[climbing]]
    return np.where(rows >= 0, rows, leaves), np.where(rows >= 0, called, -1)


def _source(device: Device, file: str, line: int) -> tuple[tuple[int, str], ...]:
    sources = device.sources
    if sources is None:
        return ()
    near = sources[(sources["file"] == file) & ((sources["line"] - line).abs() <= _LINES_AROUND)]
    return tuple(sorted(set(zip(near["line"].tolist(), near["text"].tolist(), strict=True))))


def _as_written(sampled_call: str, text: str) -> str | None:
    """In the line's own words where it has them: `image.resize`, not `PIL.resize`."""
    try:
        nodes = list(ast.walk(ast.parse(text.strip())))
    except (SyntaxError, ValueError, RecursionError):
        nodes = []
    names = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    function = sampled_call.rpartition(".")[2]
    # A call into C leaves no frame, and a private one tells nothing. A lone call is known anyway.
    if not function or function.startswith("_"):
        loops = any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in nodes)
        return names[0] if len(names) == 1 and not loops else None
    plain = (name for name in names if "(" not in name and name.endswith(f".{function}"))
    return next(plain, sampled_call)
