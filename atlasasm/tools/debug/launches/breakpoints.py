"""Which of a program's kernels a breakpoint is in."""

import re

from atlasasm.isa.image import Image
from atlasasm.support.diagnostics import SourceFile, expansions_of
from atlasasm.tools.debug.cuda.lines import CudaLocations
from atlasasm.tools.debug.cuda.variables import CudaVariables, PtxScopes
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.debug.locations import LocationResolver

# A line or a function, which any kernel may have. `*N` is only in the kernel at hand.
_PORTABLE = re.compile(r".+:[0-9]+|@?[^\W\d][\w.:<>,*&() ]*")


def is_portable(location: str) -> bool:
    return bool(_PORTABLE.fullmatch(location))


class KernelLocations:
    """It remembers its answers, since every launch of the kernel asks again."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._resolver = LocationResolver(image)
        if image.is_cuda:
            self._resolver = CudaLocations(CudaVariables(image), PtxScopes(image))
        self._answers: dict[str, bool] = {}

    def has(self, location: str) -> bool:
        if location not in self._answers:
            try:
                self._resolver.sites(location, 0)
                line = self._resolver.line_of(location, 0)
                self._answers[location] = line is None or self._covers(*line)
            except DebugError:
                self._answers[location] = False
        return self._answers[location]

    def _covers(self, source: SourceFile, line: int) -> bool:
        """A line with no code means the next that has some, but not in another function."""
        image, functions = self._image, dict[object, set[int]]()
        for pc, location in enumerate(image.locations):
            for at in expansions_of(location):
                if at.source.name == source.name and at.line:
                    key = at.expansion.name if at.expansion else image.placement_at(pc).start
                    functions.setdefault(key, set()).add(at.line)
        for lines in functions.values():
            first = min(lines)
            # In assembly and Python, declarations and labels come before the first instruction.
            while not image.is_cuda and first > 1 and source.line(first - 1).strip():
                first -= 1
            if first <= line <= max(lines):
                return True
        return False
