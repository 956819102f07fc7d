"""Python imports this at start-up under `stallscope record`, whatever else it has installed.

It takes its folder off the path again, waits for PyTorch to be imported, and runs the
`sitecustomize` that it stands in front of. A script that never imports PyTorch loads no more.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

_HERE = Path(__file__).parent
_PACKAGE = "_stallscope_recorder"
_LOADER_CLASSES = {
    "torch.utils.data.dataloader": "DataLoader",
    "torchdata.stateful_dataloader.stateful_dataloader": "StatefulDataLoader",
}


class _PatchOnImport:
    """A finder that finds nothing itself. It adds a step to the loading of those modules."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in _LOADER_CLASSES or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def _patch(module: ModuleType) -> None:
    try:
        if _PACKAGE not in sys.modules:
            # By location and under a name of its own, so that nothing of ours shadows a module.
            spec: Any = importlib.util.spec_from_file_location(
                _PACKAGE, str(_HERE.parent / "__init__.py")
            )
            sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[_PACKAGE])
        automatic = importlib.import_module(_PACKAGE + ".automatic")
        automatic.patch(getattr(module, _LOADER_CLASSES[module.__name__]))
    except Exception as error:
        print(f"Stallscope warning: cannot record ({error!r}). Training goes on.", file=sys.stderr)


def _run_hidden_sitecustomize() -> None:
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _HERE]
    sys.meta_path.insert(0, _PatchOnImport())
    _run_hidden_sitecustomize()
