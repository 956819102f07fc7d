"""A rank's view of its accelerator. The loop's thread finds the GPU, and a poller reads it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..files import reraise_if_signalled
from ..journal import Journal
from . import backend

if TYPE_CHECKING:
    from .polling import Poller

_READABLE = ("cuda", "rocm", "gpu")
_ANOMALY_SHARE = 0.25  # of the time; a script may check its first steps alone


class GpuWatch:
    def __init__(self, journal: Journal) -> None:
        self.wants_a_look = False  # the job has moved to another backend
        self._journal = journal
        self._poller: Poller | None = None
        self._facts: dict[str, Any] = {}
        self._parameters_on: str | None = None
        self._parameters_gpus: set[int] = set()
        self._followed: str | None = None
        self._reports = self._anomaly_reports = 0

    def note_optimizer(self, optimizer: object) -> None:
        """At its first update."""
        with self._failing_quietly():
            if self._parameters_on in (None, "cpu"):
                self._parameters_on = backend.parameters_device(optimizer)
            if self._parameters_on == "cuda":
                self._parameters_gpus |= backend.parameters_gpus(optimizer)

    def look(self, framework: str | None, is_training: bool, has_peers: bool) -> None:
        """Now and then, on the loop's thread. A job may move to its GPU late, or on to another."""
        self.wants_a_look = False
        name = self._followed = backend.backend_of(framework, self._parameters_on)
        if name is None or not (name in _READABLE or (name == "cpu" and is_training)):
            return
        with self._failing_quietly():
            gpus: list[backend.TorchGpu] = []
            if framework == "PyTorch" and name != "cpu":
                gpus, holds_tensors = backend.torch_gpus(self._parameters_gpus, has_peers)
                self._facts["gpu_holds_tensors"] = holds_tensors
            from .polling import Poller, Target  # it loads ctypes, which a process may never need

            self._poller = self._poller or Poller(self._journal)
            self._poller.follow(Target(name, tuple(gpus)))

    def facts(self, framework: str | None, is_training: bool) -> dict[str, Any]:
        """For the writer's thread, at each of its reports."""
        facts = {**self._facts, **(self._poller.facts() if self._poller else {})}
        name = backend.backend_of(framework, self._parameters_on)
        self.wants_a_look = name != self._followed
        if name is not None:
            # On the CPU too, JAX's threads work while the loop goes on.
            runs_ahead = name != "cpu" or framework == "JAX"
            facts.update(backend=name, accelerator=backend.kind_of(name), runs_ahead=runs_ahead)
        if framework == "PyTorch" and is_training:
            self._reports += 1
            self._anomaly_reports += backend.detects_anomalies()
            facts["detects_anomalies"] = self._anomaly_reports > _ANOMALY_SHARE * self._reports
            facts["framework_supports_gpus"] = backend.torch_supports_gpus()
        return facts

    def stop(self) -> None:
        if self._poller is not None:
            self._poller.stop()

    @contextmanager
    def _failing_quietly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reraise_if_signalled(error)
            why = f"the job's GPU could not be identified ({type(error).__name__})"
            self._facts["gpu_unknown_because"] = why
