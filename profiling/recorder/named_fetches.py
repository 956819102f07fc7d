"""Finds the functions named with `--fetch`, and puts timed ones in their place."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from . import places, timing
from .files import Options, warn_once
from .loaders import Origin
from .session import STATE

# Tracing slows each call a little, so it gives up on a `def` that the script does not reach.
MAX_TRACED_CALLS = 30_000_000
_TIMED_MARK = "_stallscope_timed"


def wrap_in_module(options: Options, module: ModuleType) -> None:
    """A bare name is looked for in the user's own modules; a dotted one in libraries too."""
    is_own = places.is_own(vars(module).get("__file__") or "<none>", module.__name__)
    for name in options.fetch:
        *path, function = name.split(".")
        classes = [kind for kind in list(vars(module).values()) if issubclass(type(kind), type)]
        for holder in [module, *classes] if is_own or path else []:
            if function not in vars(holder):
                continue
            dotted = module.__name__ + ("" if holder is module else f".{holder.__name__}")
            is_its_class = holder is module or holder.__module__ == module.__name__
            if is_its_class and _is_named(f"{dotted}.{function}", name):
                setattr(holder, function, _timed(vars(holder)[function], options))


def wrap_in_script(options: Options) -> None:
    """The script is never imported, so it is traced up to the line after each `def`."""
    if sys.gettrace() is None:
        sys.settrace(_ScriptTracer(options).on_call)


class _ScriptTracer:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._calls = 0
        # By the `id` of the code that defines them, which the script's frame keeps alive.
        self._wanted: dict[int, list[CodeType]] | None = None

    def on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        self._calls += 1
        if self._calls > MAX_TRACED_CALLS:
            sys.settrace(None)
        elif self._wanted is None and _is_script(frame):
            self._wanted = {}
            script = Path(frame.f_code.co_filename).stem
            for outer, code, dotted in _definitions(frame.f_code, script):
                if any(_is_named(dotted, name) for name in self._options.fetch):
                    self._wanted.setdefault(id(outer), []).append(code)
            if not self._wanted:
                sys.settrace(None)
        return self._on_line if self._wanted and id(frame.f_code) in self._wanted else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        wanted = self._wanted or {}
        waiting = wanted.get(id(frame.f_code), [])
        try:
            # What a trace function puts into `f_locals` holds, even in a function.
            names = frame.f_locals
            for name in {code.co_name for code in waiting if code.co_name in names}:
                names[name] = _timed(names[name], self._options)
                waiting[:] = [code for code in waiting if code.co_name != name]
        except Exception as error:
            warn_once("fetch", f"a function named with --fetch cannot be recorded ({error!r}).")
            waiting.clear()
        if waiting and event != "return":
            return self._on_line
        wanted.pop(id(frame.f_code), None)
        frame.f_trace = None
        if not wanted:
            sys.settrace(None)
        return None


def _is_script(frame: FrameType) -> bool:
    code = frame.f_code
    is_main = code.co_name == "<module>" and places.module_of(frame) in ("__main__", "__mp_main__")
    # A spawned process runs a line of multiprocessing's first, and then the script.
    return is_main and not any(name.startswith("multiprocessing.") for name in code.co_names[:1])


def _definitions(outer: CodeType, dotted: str) -> Iterator[tuple[CodeType, CodeType, str]]:
    for code in outer.co_consts:
        if isinstance(code, CodeType):
            yield outer, code, f"{dotted}.{code.co_name}"
            yield from _definitions(code, f"{dotted}.{code.co_name}")


def _is_named(dotted: str, name: str) -> bool:
    """Also notes the name as found."""
    if is_named := f".{dotted}".endswith(f".{name}"):
        STATE.found_fetches.add(name)
    return is_named


def _timed(function: Any, options: Options) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_timed(function.__func__, options))
    if not callable(function) or isinstance(function, type) or hasattr(function, _TIMED_MARK):
        return function
    plain = function
    while isinstance(getattr(plain, "__wrapped__", None), FunctionType):
        plain = plain.__wrapped__
    code = getattr(plain, "__code__", None)
    site = (code.co_filename, code.co_firstlineno) if code else (type(function).__name__, 0)
    timed = timing.timed_function(function, options, Origin(site[0], site[1], (site,)))
    setattr(timed, _TIMED_MARK, True)
    return timed
