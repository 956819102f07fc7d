"""How the server was started: by `stallscope serve`, or by `streamlit run app.py -- PATH...`."""

import ipaddress
import json
import os
import secrets
import sys
from functools import cache
from pathlib import Path

import msgspec

_VARIABLE = "STALLSCOPE_SERVE_SETTINGS"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    paths: tuple[str, ...] = ()  # none means the demo runs
    fetch_label: str | None = None
    mindinsight_api: int = 1
    host: str = "127.0.0.1"
    base_path: str = ""  # empty, or like "/team/stallscope"
    allowed_hosts: tuple[str, ...] = ()  # the names under which a proxy offers this server
    token: str | None = None
    no_auth: bool = False
    open_browser: bool = False

    @property
    def may_open_paths(self) -> bool:
        """Whether a viewer may type any path. A base path or a proxy's name means other viewers."""
        behind_proxy = bool(self.allowed_hosts or self.base_path)
        return not self.paths and is_loopback(self.host) and not behind_proxy

    def as_environment(self) -> dict[str, str]:
        """The variables under which `current_settings` returns these settings."""
        # msgspec's own JSON refuses a path that is no UTF-8.
        return {_VARIABLE: json.dumps(msgspec.structs.asdict(self))}


def current_settings() -> Settings:
    if encoded := os.environ.get(_VARIABLE):
        return msgspec.convert(json.loads(encoded), Settings)
    # Not at the top: `serve` imports this module, and should not wait for Streamlit.
    import streamlit as st

    host = st.get_option("server.address") or "0.0.0.0"
    # Under a test runner or another ASGI server, the arguments are not ours.
    arguments = sys.argv[1:] if Path(sys.argv[0]).name == "app.py" else []
    return Settings(
        paths=tuple(arguments),
        host=host,
        base_path=clean_base_path(st.get_option("server.baseUrlPath")),
        token=token_for(shared=not is_loopback(host)),
    )


def token_for(*, shared: bool) -> str | None:
    """The user's own token if there is one, else a new one for a server that others can reach."""
    return os.environ.get("STALLSCOPE_TOKEN") or (_random_token() if shared else None)


@cache
def _random_token() -> str:
    return secrets.token_hex(24)


def clean_base_path(text: str) -> str:
    return f"/{text.strip('/')}".rstrip("/")


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
