"""The values of `cudaError_t`, their names and descriptions, and the errors that give them."""

import re
from enum import IntEnum

from atlasasm.support.errors import AtlasError


class Status(IntEnum):
    Success = 0
    InvalidValue = 1
    MemoryAllocation = 2
    InitializationError = 3
    CudartUnloading = 4
    ProfilerDisabled = 5
    ProfilerNotInitialized = 6
    ProfilerAlreadyStarted = 7
    ProfilerAlreadyStopped = 8
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidHostPointer = 16
    InvalidDevicePointer = 17
    InvalidTexture = 18
    InvalidTextureBinding = 19
    InvalidChannelDescriptor = 20
    InvalidMemcpyDirection = 21
    AddressOfConstant = 22
    TextureFetchFailed = 23
    TextureNotBound = 24
    SynchronizationError = 25
    InvalidFilterSetting = 26
    InvalidNormSetting = 27
    MixedDeviceExecution = 28
    NotYetImplemented = 31
    MemoryValueTooLarge = 32
    StubLibrary = 34
    InsufficientDriver = 35
    CallRequiresNewerDriver = 36
    InvalidSurface = 37
    DuplicateVariableName = 43
    DuplicateTextureName = 44
    DuplicateSurfaceName = 45
    DevicesUnavailable = 46
    IncompatibleDriverContext = 49
    MissingConfiguration = 52
    PriorLaunchFailure = 53
    LaunchMaxDepthExceeded = 65
    LaunchFileScopedTex = 66
    LaunchFileScopedSurf = 67
    SyncDepthExceeded = 68
    LaunchPendingCountExceeded = 69
    InvalidDeviceFunction = 98
    NoDevice = 100
    InvalidDevice = 101
    DeviceNotLicensed = 102
    SoftwareValidityNotEstablished = 103
    StartupFailure = 127
    InvalidKernelImage = 200
    DeviceUninitialized = 201
    MapBufferObjectFailed = 205
    UnmapBufferObjectFailed = 206
    ArrayIsMapped = 207
    AlreadyMapped = 208
    NoKernelImageForDevice = 209
    AlreadyAcquired = 210
    NotMapped = 211
    NotMappedAsArray = 212
    NotMappedAsPointer = 213
    ECCUncorrectable = 214
    UnsupportedLimit = 215
    DeviceAlreadyInUse = 216
    PeerAccessUnsupported = 217
    InvalidPtx = 218
    InvalidGraphicsContext = 219
    NvlinkUncorrectable = 220
    JitCompilerNotFound = 221
    UnsupportedPtxVersion = 222
    JitCompilationDisabled = 223
    UnsupportedExecAffinity = 224
    UnsupportedDevSideSync = 225
    Contained = 226
    InvalidSource = 300
    FileNotFound = 301
    SharedObjectSymbolNotFound = 302
    SharedObjectInitFailed = 303
    OperatingSystem = 304
    InvalidResourceHandle = 400
    IllegalState = 401
    LossyQuery = 402
    SymbolNotFound = 500
    NotReady = 600
    IllegalAddress = 700
    LaunchOutOfResources = 701
    LaunchTimeout = 702
    LaunchIncompatibleTexturing = 703
    PeerAccessAlreadyEnabled = 704
    PeerAccessNotEnabled = 705
    SetOnActiveProcess = 708
    ContextIsDestroyed = 709
    Assert = 710
    TooManyPeers = 711
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    HardwareStackError = 714
    IllegalInstruction = 715
    MisalignedAddress = 716
    InvalidAddressSpace = 717
    InvalidPc = 718
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    TensorMemoryLeak = 721
    NotPermitted = 800
    NotSupported = 801
    SystemNotReady = 802
    SystemDriverMismatch = 803
    CompatNotSupportedOnDevice = 804
    MpsConnectionFailed = 805
    MpsRpcFailure = 806
    MpsServerNotReady = 807
    MpsMaxClientsReached = 808
    MpsMaxConnectionsReached = 809
    MpsClientTerminated = 810
    CdpNotSupported = 811
    CdpVersionMismatch = 812
    StreamCaptureUnsupported = 900
    StreamCaptureInvalidated = 901
    StreamCaptureMerge = 902
    StreamCaptureUnmatched = 903
    StreamCaptureUnjoined = 904
    StreamCaptureIsolation = 905
    StreamCaptureImplicit = 906
    CapturedEvent = 907
    StreamCaptureWrongThread = 908
    Timeout = 909
    GraphExecUpdateFailure = 910
    ExternalDevice = 911
    InvalidClusterSize = 912
    FunctionNotLoaded = 913
    InvalidResourceType = 914
    InvalidResourceConfiguration = 915
    Unknown = 999
    ApiFailureBase = 10000

    @property
    def spelling(self) -> str:
        return f"cudaError{self.name}" if self else "cudaSuccess"

    @property
    def description(self) -> str:
        """For `cudaGetErrorString`. That of an uncommon error is its name, in words."""
        return _DESCRIPTIONS.get(self) or re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower()


# Programs print these, and their tests look for them.
_DESCRIPTIONS = {
    Status.Success: "no error",
    Status.InvalidValue: "invalid argument",
    Status.MemoryAllocation: "out of memory",
    Status.InvalidConfiguration: "invalid configuration argument",
    Status.InvalidPitchValue: "invalid pitch argument",
    Status.InvalidSymbol: "invalid device symbol",
    Status.InvalidMemcpyDirection: "invalid copy direction for memcpy",
    Status.InvalidDevice: "invalid device ordinal",
    Status.NoKernelImageForDevice: "no kernel image is available for execution on the device",
    Status.SymbolNotFound: "named symbol not found",
    Status.NotReady: "device not ready",
    Status.IllegalAddress: "an illegal memory access was encountered",
    Status.LaunchOutOfResources: "too many resources requested for launch",
    Status.Assert: "device-side assert triggered",
    Status.IllegalInstruction: "an illegal instruction was encountered",
    Status.LaunchFailure: "unspecified launch failure",
    Status.CooperativeLaunchTooLarge: "too many blocks in cooperative launch",
    Status.NotPermitted: "operation not permitted",
    Status.NotSupported: "operation not supported",
    Status.Unknown: "unknown error",
}


class CallError(AtlasError):
    """A call that CUDA refuses. The message leaves out the call's name."""

    def __init__(self, status: Status, message: str, hint: str | None = None) -> None:
        super().__init__(status.spelling, message)
        self.status, self.hint = status, hint


class Unsupported(CallError):
    """A call that a GPU would carry out."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(Status.NotSupported, message, hint)


def check_range(what: str, value: int, least: int, most: int | None = None) -> int:
    if value < least or (most is not None and value > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise CallError(Status.InvalidValue, f"{what} must be {bounds}, not {value}")
    return value
