"""Which kernels and source lines a program has, whether or not they have run yet."""

import re
from collections.abc import Iterator

from atlasasm.emulator.cudart.registry import Registry
from atlasasm.emulator.fatbin import best_ptx
from atlasasm.emulator.ptx_index import numbered_paths
from atlasasm.support.errors import AtlasError

_LOC = re.compile(r"^\s*\.loc\s+([0-9]{1,9})\s+([1-9][0-9]{0,8})\b", re.MULTILINE)
_END_OF_FUNCTION = re.compile(r"^\}", re.MULTILINE)


class RegisteredCode:
    """A `DeviceCode`. It reads the PTX anew for each question, since only a user asks."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def kernel_names(self) -> list[str]:
        from atlasasm.frontends.ptx.demangling import demangle  # slow to import

        return [demangle(x.symbol).name for x in [*self._registry.functions.values()]]

    def line_ranges(self) -> Iterator[tuple[str, range]]:
        for part in [part for x in [*self._registry.binaries.values()] for part in x.parts]:
            try:
                text = best_ptx(part)
            except AtlasError:  # its kernels cannot run
                continue
            paths = numbered_paths(text)
            for function in _END_OF_FUNCTION.split(text):
                lines: dict[int, list[int]] = {}
                for file, line in _LOC.findall(function):
                    lines.setdefault(int(file), []).append(int(line))
                for file in lines.keys() & paths.keys():
                    yield paths[file], range(min(lines[file]), max(lines[file]) + 1)
