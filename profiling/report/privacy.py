"""Keeps absolute paths, and host names unless asked for, out of a report."""

import re
from collections.abc import Callable, Iterable

_ABSOLUTE_PATH = re.compile(r"(?<![\w./\\)\]>%…-])(?:/|[A-Za-z]:\\)(?:[^\s/\\:]+[/\\])+")
# Profilers put the host into file and folder names: <host>_<pid>, or cluster_profiler/<address>.
_HOST_IN_FILE_NAME = re.compile(
    r"[^\s/]+(?=_\d+\.\d+\.pt\.trace\.json|_\d+_\d+_ascend_(?:pt|ms))|(?<=cluster_profiler/)[^\s/]+"
)


def redactor(hosts: Iterable[str | None], show_hosts: bool) -> Callable[[str], str]:
    names = sorted({host for host in hosts if host}, key=len, reverse=True)
    known = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, names))})(?![A-Za-z0-9])")

    def redact(text: str) -> str:
        text = _ABSOLUTE_PATH.sub("…/", text)
        if show_hosts:
            return text
        return _HOST_IN_FILE_NAME.sub("host", known.sub("host", text) if names else text)

    return redact
