"""The errors of CUDA's runtime."""

from enum import IntEnum

from atlasasm.support.errors import AtlasError


class ErrorCode(IntEnum):
    """Those that the emulated GPU gives. The runtime and the driver number them alike."""

    InvalidValue = 1
    MemoryAllocation = 2
    InvalidConfiguration = 9
    InvalidResourceHandle = 400
    SymbolNotFound = 500


class CudaError(AtlasError):
    """A call that CUDA refuses with `code`. The message says what was wrong with it."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__("CudaError", message)
        self.code = code
