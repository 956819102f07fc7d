"""Keeps absolute paths, and host names unless asked for, out of a report and its source lines."""

import re
from collections.abc import Iterable

_HIDDEN = "…"
_ROOT = r"(?:[a-z][a-z0-9+.-]*://|~[\w.-]*/|/|[A-Za-z]:[\\/]|\\\\)"
# A path keeps its last part, unless that is a user's name. A folder's name may hold a space.
_ABSOLUTE_PATH = re.compile(
    rf"(?<![\w./\\)\]>%…:~+-])(?:/(?:home|Users)/[\w.-]+(?![\w./-])|"
    rf"{_ROOT}(?:[^\s/\\:]+(?: [^\s/\\:,;]+(?=[/\\][^\s/\\]))?[/\\]+)+|"
    r"(?:[a-z][a-z0-9+.-]*://|~/)[^\s/]*[^\s/.,:;])"
)
# Profilers put the host into file and folder names: <host>_<pid>, or cluster_profiler/<address>.
_HOST_IN_FILE_NAME = re.compile(
    r"[^\s/]+(?=_\d+\.\d+\.pt\.trace\.json|_\d+_\d+_ascend_(?:pt|ms)|\.xplane\.pb)"
    r"|(?<=cluster_profiler/)[^\s/]+"
)
_QUOTED_PATH = re.compile(rf"""(["']){_ROOT}[^"'\s][^"']*\1""")
_QUOTED_SECRET = re.compile(
    r"""((?:token|secret|passw(?:or)?d|(?:api|access|secret)_?key)["']?\]?\s*[=:]\s*)(["']).+?\2""",
    re.IGNORECASE,
)


class Redactor:
    def __init__(self, hosts: Iterable[str | None], show_hosts: bool) -> None:
        names = {name for host in hosts if host for name in (host, _without_domain(host))}
        patterns = [_host_pattern(name) for name in sorted(names, key=len, reverse=True)]
        self._hosts = re.compile("|".join(patterns), re.IGNORECASE) if patterns else None
        self._show_hosts = show_hosts

    def __call__(self, text: str) -> str:
        text = _ABSOLUTE_PATH.sub(f"{_HIDDEN}/", text)
        if self._show_hosts:
            return text
        text = self._hosts.sub("host", text) if self._hosts else text
        return _HOST_IN_FILE_NAME.sub("host", text)

    def source(self, line: str) -> str:
        """In code, a string's quotes tell where a path ends, so none of it needs to stay."""
        line = _QUOTED_SECRET.sub(rf"\1\2{_HIDDEN}\2", line)
        return self(_QUOTED_PATH.sub(rf"\1{_HIDDEN}\1", line))


def _without_domain(host: str) -> str:
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0] or host


def _host_pattern(host: str) -> str:
    """The whole name only: "gpu7" is not in "gpu7-sweep", and "data" not in "waits for data"."""
    name = re.escape(host)
    if host.isalpha():
        return rf"(?:(?<=[/@\"'])|^){name}(?=[/\"']|:\d|$)|(?<=\bhost ){name}(?=[,.;:]?(?:$| \())"
    return rf"(?<![\w-])(?<!\w\.){name}(?![\w-]|\.\d)"
