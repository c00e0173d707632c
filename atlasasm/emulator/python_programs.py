"""Pointing Numba and Triton at the emulated GPU, once a program imports them.

Importing this module must stay quick: every Python process under `atlas-cuda` does.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each package, the module whose `install()` is called when the package has been imported.
_STAND_INS = {
    "numba.cuda": "atlasasm.emulator.numba",
    "triton": "atlasasm.emulator.triton",
    "torch": "atlasasm.emulator.cuda_tensors",
}


def use_emulated_gpu(before_use: Callable[[], None] = lambda: None, *, debug: bool = False) -> None:
    """Call `before_use` and install its stand-in for each package, now or after its import.

    With `debug`, Numba compiles kernels with their variables. A second call changes nothing.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    finder = _Finder(before_use, debug)
    sys.meta_path.insert(0, finder)
    for name in [name for name in _STAND_INS if name in sys.modules]:
        finder.install(name)


class _Finder:
    """Lets the other finders find a package, and wraps its loader."""

    def __init__(self, before_use: Callable[[], None], debug: bool) -> None:
        self._before_use, self._debug = before_use, debug

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _STAND_INS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.origin:  # a mere folder of that name is not the package
                    spec.loader = _Loader(spec.loader, self.install)  # type: ignore[assignment]
                return spec
        return None

    def install(self, name: str) -> None:
        if name != "torch":  # that one only gets advice, and uses no GPU
            self._before_use()
        settings = {"debug": True} if self._debug and name == "numba.cuda" else {}
        importlib.import_module(_STAND_INS[name]).install(**settings)


class _Loader:
    def __init__(self, loader: Any, install: Callable[[str], None]) -> None:
        self._loader, self._install = loader, install

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        # Python does this only afterwards, and the stand-in may name the package in full.
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
        self._install(name)
