"""The peers, each in a virtual environment of its own."""

import io
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from .places import ROOT, WORK


class PeerUnavailable(Exception):
    """Its figure is then left out, and the reason printed."""


@dataclass(frozen=True)
class Peer:
    name: str
    installs: tuple[tuple[str, ...], ...]  # the arguments of each `pip install`
    python_version: str | None = None  # if it runs on no other

    def python(self) -> Path:
        """Installs it on first use. Raises PeerUnavailable."""
        folder = WORK / "peers" / self.name.split()[0].lower()
        python, marker = folder / "bin/python", folder / "installed"
        if not marker.is_file() or marker.read_text() != repr(self):
            print(f"Installing {self.name}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            self._run(self._base_python(), "-m", "venv", folder)
            for arguments in self.installs:
                self._run(python, "-m", "pip", "install", "--disable-pip-version-check", *arguments)
            marker.write_text(repr(self))
        return python

    def _base_python(self) -> str:
        if self.python_version in (None, "{}.{}".format(*sys.version_info)):
            return sys.executable
        if found := shutil.which(f"python{self.python_version}"):
            return found
        raise PeerUnavailable(f"{self.name} needs python{self.python_version} on the PATH.")

    def _run(self, *command: str | Path) -> None:
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            cause = (done.stderr.strip() or "no message").splitlines()[-1]
            raise PeerUnavailable(f"{self.name} could not be installed: {cause}")


RELEASE = "7e72053"  # the last one, which many targets are ratios to


def last_release() -> Path:
    """A checkout, which runs in our own environment. Raises PeerUnavailable."""
    folder = WORK / "peers" / RELEASE
    if not (folder / "profiling").is_dir():
        packed = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if packed.returncode:
            raise PeerUnavailable(f"It needs a clone whose history has {RELEASE}.")
        with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
            archive.extractall(folder, filter="data")
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


# Its own list of dependencies no longer resolves. These are what its analysers import.
_FOR_MINDINSIGHT = (
    *("marshmallow", "psutil", "werkzeug", "flask", "flask-cors", "protobuf<3.21", "numpy<2"),
    *("pyyaml", "pandas", "setuptools"),
)

MINDINSIGHT = Peer(
    "MindInsight 2.3.1", (("--no-deps", "mindinsight==2.3.1"), _FOR_MINDINSIGHT), "3.11"
)
# Without JupyterLab, which it asks for and never imports.
_FOR_HTA = ("numpy", "pandas<3", "networkx", "plotly", "pydot", "psutil", "pyyaml")

HTA = Peer("HolisticTraceAnalysis 0.5.0", (("--no-deps", "HolisticTraceAnalysis==0.5.0"), _FOR_HTA))
XPROF = Peer("XProf 2.24.4", (("xprof==2.24.4", "jax==0.10.2", "setuptools<81"),))
TRACEML = Peer("TraceML 0.5.0", (("traceml-ai==0.5.0", "torch==2.13.0"),))
