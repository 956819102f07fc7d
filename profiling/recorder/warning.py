"""How the recorder reports trouble: once per subject, and never by raising."""

from __future__ import annotations

import logging

_reported: set[str] = set()


def warn_once(subject: str, message: str) -> None:
    # Not `warnings.warn`: under `-W error` that would end the training.
    if subject not in _reported:
        _reported.add(subject)
        logging.getLogger("stallscope").warning("Stallscope warning: %s Training goes on.", message)
