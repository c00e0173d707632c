"""The errors of CUDA's runtime."""

from enum import IntEnum

from atlasasm.support.errors import AtlasError, Fault


class ErrorCode(IntEnum):
    """Those that the emulated GPU gives. The driver numbers them alike, but lacks 9."""

    InvalidValue = 1
    MemoryAllocation = 2
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidResourceHandle = 400
    SymbolNotFound = 500
    IllegalAddress = 700
    LaunchTimeout = 702
    Assert = 710
    HardwareStackError = 714
    IllegalInstruction = 715
    MisalignedAddress = 716
    LaunchFailure = 719


class CudaError(AtlasError):
    """A call that CUDA refuses with `code`. The message says what was wrong with it."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__("CudaError", message)
        self.code = code


_CODES = {
    "BufferOutOfBounds": ErrorCode.IllegalAddress,
    "SharedOutOfBounds": ErrorCode.IllegalAddress,
    "LocalOutOfBounds": ErrorCode.IllegalAddress,
    "InvalidPointer": ErrorCode.IllegalAddress,
    "ReadOnlyBuffer": ErrorCode.IllegalAddress,
    "MisalignedAtomic": ErrorCode.MisalignedAddress,
    "CallStackOverflow": ErrorCode.HardwareStackError,
    "InvalidWarpMask": ErrorCode.IllegalInstruction,
    "Timeout": ErrorCode.LaunchTimeout,
}


def code_of(fault: Fault) -> ErrorCode:
    """The sticky error that a GPU would have after this fault."""
    if fault.kind == "Trap" and "assertion failed" in fault.message:
        return ErrorCode.Assert
    return _CODES.get(fault.kind, ErrorCode.LaunchFailure)
