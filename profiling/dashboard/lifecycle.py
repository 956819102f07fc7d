"""Tells the user where the server is once it answers, and tidies up when it stops."""

import getpass
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Mapping
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..catalog.unpacking import remove_temporary_folders
from .settings import Settings, is_loopback

_EVERY_ADDRESS = ("0.0.0.0", "::")


class Lifecycle:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                _announce(self._settings)
            elif message["type"] == "lifespan.shutdown.complete":
                # A server that a signal stops runs no exit handlers.
                remove_temporary_folders()
            await send(message)

        await self._app(scope, receive, watch if scope["type"] == "lifespan" else send)


def _announce(settings: Settings) -> None:
    import streamlit as st  # as in settings.py, `serve` should not wait for it

    port = st.get_option("server.port")
    print(greeting(settings, port, os.environ), flush=True)
    if settings.open_browser and has_desktop(os.environ):
        url = _url(settings, _local_name(settings), port)
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def greeting(settings: Settings, port: int, environment: Mapping[str, str]) -> str:
    name = socket.gethostname() if settings.host in _EVERY_ADDRESS else settings.host
    lines = [f"Stallscope is at {_url(settings, name, port)}"]
    if settings.no_auth and not is_loopback(settings.host):
        lines.append("It asks for no token: anyone who can reach this port can read the runs.")
    # The client's address and port, then this machine's.
    login = environment.get("SSH_CONNECTION", "").split()
    if len(login) == 4:
        forward = f"{port}:{_bracketed(_local_name(settings))}:{port}"
        ssh_port = "" if login[3] == "22" else f" -p {login[3]}"
        user = environment.get("USER") or getpass.getuser()
        lines += [
            "To reach it from your own computer, run this there:",
            f"  ssh -L {forward} -N{ssh_port} {user}@{login[2]}",
            f"and open {_url(settings, 'localhost', port)}",
        ]
    return "\n".join([*lines, "Press Ctrl+C to stop."])


def has_desktop(environment: Mapping[str, str]) -> bool:
    if "SSH_CONNECTION" in environment:
        return False
    has_display = bool(environment.get("DISPLAY") or environment.get("WAYLAND_DISPLAY"))
    return has_display or sys.platform in ("darwin", "win32")


def _local_name(settings: Settings) -> str:
    return "127.0.0.1" if settings.host in _EVERY_ADDRESS else settings.host


def _bracketed(name: str) -> str:
    return f"[{name}]" if ":" in name else name


def _url(settings: Settings, name: str, port: int) -> str:
    query = "" if settings.token is None else f"?token={quote(settings.token, safe='')}"
    return f"http://{_bracketed(name)}:{port}{settings.base_path}/{query}"
