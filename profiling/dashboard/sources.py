"""Which runs a viewer sees: the served folders or the demo, a typed path, or their own upload."""

import threading
from functools import lru_cache
from pathlib import Path

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from ..catalog import Catalog, unpack_upload
from ..catalog.demo_folder import demo_folder
from ..catalog.unpacking import Unpacked
from ..charts.markdown import plain
from ..errors import ProfileError
from . import link
from .settings import Settings

_lock = threading.Lock()


def served_catalog(settings: Settings) -> Catalog:
    return _shared(settings.paths or (str(demo_folder()),), settings.fetch_label, True)


def served_roots(settings: Settings) -> tuple[Path, ...]:
    """For the routes. A file gives none: other runs may lie below its folder."""
    try:
        return served_catalog(settings).folders
    except ProfileError:
        return ()


def viewer_catalog(settings: Settings) -> Catalog:
    """Draws the controls for other sources. A source that fails is reported and passed over."""
    typed = link.get("path") if settings.may_open_paths else None
    if settings.may_open_paths:
        st.session_state["typed_path"] = typed or ""
        st.text_input(
            "Open a folder or archive",
            key="typed_path",
            placeholder="Path on this machine",
            on_change=_open_typed_path,
        )
    with st.expander("Upload a run"):
        upload = st.file_uploader(
            "A .zip or .tar.gz of a run, or one trace",
            help="Only you see it, and it is deleted after you leave.",
        )
    try:
        if (uploaded := _uploaded_catalog(upload, settings)) is not None:
            return uploaded
        if typed:
            return _shared((typed,), settings.fetch_label, False)
    except ProfileError as error:
        st.error(plain(str(error)))
    return served_catalog(settings)


def is_demo(catalog: Catalog, settings: Settings) -> bool:
    return not settings.paths and catalog is served_catalog(settings)


def _uploaded_catalog(upload: UploadedFile | None, settings: Settings) -> Catalog | None:
    file_id = None if upload is None else upload.file_id
    if file_id != st.session_state.get("upload_id"):
        outcome = None if upload is None else _open_upload(upload, settings)
        st.session_state.update(upload_id=file_id, upload=outcome)
        # Not in a callback: those of the last run's pickers may come after it and undo it.
        link.choose("run", None)
    outcome = st.session_state.get("upload")
    if isinstance(outcome, str):
        raise ProfileError(outcome)
    return None if outcome is None else outcome[0]


def _open_upload(upload: UploadedFile, settings: Settings) -> tuple[Catalog, Unpacked] | str:
    """The catalog and what keeps its files, or why not: a bad archive is unpacked only once."""
    try:
        unpacked = unpack_upload(upload.name, upload)
    except ProfileError as error:
        return str(error)
    return Catalog([unpacked.path], fetch_label=settings.fetch_label, confined=True), unpacked


def _open_typed_path() -> None:
    link.choose("path", st.session_state["typed_path"].strip().strip("\"'") or None)
    link.choose("run", None)


def _shared(paths: tuple[str, ...], fetch_label: str | None, confined: bool) -> Catalog:
    with _lock:
        return _catalog(paths, fetch_label, confined)


@lru_cache(maxsize=16)
def _catalog(paths: tuple[str, ...], fetch_label: str | None, confined: bool) -> Catalog:
    return Catalog(paths, fetch_label=fetch_label, confined=confined)
