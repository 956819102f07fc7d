"""Whose job this is, and which version of its code it runs."""

from __future__ import annotations

import getpass
import hashlib
import os
import re
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import ModuleType

from .origins import is_recorders, origin_of

_JOB_NAMES = ("SLURM_JOB_NAME", "PBS_JOBNAME", "LSB_JOBNAME", "JOB_NAME")
_MOST_FILES, _MOST_FILE_BYTES = 200, 2**18
_CONFIGURATIONS = (".yaml", ".yml", ".json", ".toml", ".gin", ".cfg", ".ini")
# Secrets, and what differs from start to start of one job.
_NO_SETTING = re.compile(
    r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)($|_)|(JOB|RUN|SESSION)_ID$|_PORT$"
    r"|^(STALLSCOPE|SLURM|TORCHELASTIC|PMIX?|OMPI|SSH)_|^(_|PWD|OLDPWD|SHLVL|HOSTNAME|MASTER_ADDR)$"
)
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


def provenance(script: str | None, folder: str | None) -> dict[str, str | None]:
    """The header's entries. `script` is a path, or else a module's name."""
    owner = commit = None
    with suppress(OSError, KeyError, ImportError):  # a container's user may have no name
        owner = getpass.getuser()
    places = [Path(script).parent] if script and Path(script).is_absolute() else []
    for place in [*places, *([Path(folder)] if folder else [])]:
        with suppress(OSError, ValueError):
            commit = commit or commit_at(place)
    job_name = next(filter(None, map(os.environ.get, _JOB_NAMES)), None)
    code = _digest_of_files(_own_modules())
    digests = {"code": code, "fingerprint": _fingerprint(code)}
    return {"owner": owner, "commit": commit, "job_name": job_name, **digests}


def _own_modules() -> list[str]:
    modules = (one for one in list(sys.modules.values()) if issubclass(type(one), ModuleType))
    # Any attribute of a lazy module, `__dict__` too, would import it.
    files = (object.__getattribute__(one, "__dict__").get("__file__") for one in modules)
    own = (file for file in files if isinstance(file, str) and origin_of(file) == "other")
    return sorted(file for file in own if not is_recorders(file))


def _fingerprint(code: str) -> str:
    """The same for two starts if their code, arguments, environment and configuration are."""
    files = [word.rpartition("=")[2] for word in sys.argv]
    with suppress(OSError), os.scandir() as entries:
        names = (entry.name for entry in islice(entries, 10 * _MOST_FILES))
        files += sorted(name for name in names if name.endswith(_CONFIGURATIONS))
    settings = sorted(pair for pair in os.environ.copy().items() if not _NO_SETTING.search(pair[0]))
    told = ascii([code, sys.argv, settings, _digest_of_files(files)])
    return hashlib.sha256(told.encode()).hexdigest()[:16]


def _digest_of_files(names: list[str]) -> str:
    digest = hashlib.sha256()
    for path in map(Path, names[:_MOST_FILES]):
        with suppress(OSError, ValueError):
            if path.is_file():  # reading a pipe would take the job's own input
                size = path.stat().st_size
                digest.update(path.read_bytes() if size <= _MOST_FILE_BYTES else b"%d" % size)
    return digest.hexdigest()[:16]


def commit_at(folder: Path) -> str | None:
    """What is checked out in the repository around the folder."""
    git = next((p / ".git" for p in (folder, *folder.parents) if (p / ".git").exists()), None)
    if git is None:
        return None
    if git.is_file():  # a worktree or a submodule
        git = git.parent / _text(git).removeprefix("gitdir: ")
    head = _text(git / "HEAD")
    if head.startswith("ref: "):
        if (git / "commondir").exists():
            git = git / _text(git / "commondir")
        reference = head.removeprefix("ref: ")
        if (git / reference).exists():
            head = _text(git / reference)
        else:
            packed = (line.partition(" ") for line in _text(git / "packed-refs").splitlines())
            head = next((commit for commit, _, name in packed if name == reference), "")
    return head if _COMMIT.fullmatch(head) else None


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8").strip()
