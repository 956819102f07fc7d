"""The viewer's choices. They hold across pages and live in the URL, as raw ids."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import streamlit as st

from ..analysis.steps import StepRange

T = TypeVar("T")

# Choosing one of these makes the listed ones meaningless.
_RESETS = {
    "run": ("device", "model", "steps", "step", "group", "measure"),
    "model": ("steps", "step"),
    "steps": ("step",),
    "a": ("a_device",),
    "b": ("b_device",),
}
_NAMES = {
    *_RESETS,
    *(name for names in _RESETS.values() for name in names),
    *("top", "path", "follow"),
}


def adopt_url() -> None:
    """Take over a link that was opened or gone back to. A change of page empties the URL."""
    in_url = {name: value for name, value in st.query_params.items() if name in _NAMES}
    if in_url and in_url != st.session_state.get("written_link"):
        st.session_state["link"] = in_url
        st.session_state["written_link"] = dict(in_url)


def write_url() -> None:
    st.session_state["written_link"] = dict(_choices())
    if st.query_params.to_dict() != _choices():
        st.query_params.from_dict(_choices())


def get(name: str) -> str | None:
    return _choices().get(name)


def get_number(name: str) -> int | None:
    try:
        return int(get(name) or "")
    except ValueError:
        return None


def get_range() -> StepRange | None:
    try:
        first, last = (int(number) for number in (get("steps") or "").split("-"))
    except ValueError:
        return None
    return (first, last) if first <= last else None


def choose(name: str, value: object) -> None:
    """A new choice by the viewer, which resets those that depend on it."""
    if get(name) != (None if value is None else str(value)):
        for dependent in _RESETS.get(name, ()):
            _choices().pop(dependent, None)
    keep(name, value)


def choose_range(first: int, last: int) -> None:
    choose("steps", f"{max(first, 0)}-{last}")


def keep(name: str, value: object) -> None:
    if value is None:
        _choices().pop(name, None)
    else:
        _choices()[name] = str(value)


def pick(
    name: str,
    label: str,
    options: Sequence[T],
    default: T,
    widget: Callable[..., object] | None = None,
    **arguments: Any,
) -> T:
    """A widget for one choice. What the link names wins if it is among the options."""
    value = next((option for option in options if str(option) == get(name)), default)
    keep(name, value)
    key = f"pick_{name}"
    st.session_state[key] = value
    (widget or st.selectbox)(
        label,
        options,
        key=key,
        on_change=lambda: choose(name, st.session_state[key]),
        **arguments,
    )
    return value


def _choices() -> dict[str, str]:
    choices: dict[str, str] = st.session_state.setdefault("link", {})
    return choices
