"""What the emulated GPU says of itself, and the occupancy that follows from that.

Its limits are those of compute capability 8.0. Programs size their grids by the number of
multiprocessors, so that is small, and the same on every machine so that results are too.
"""

from collections.abc import Callable
from typing import NamedTuple

from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.isa.limits import MAX_BLOCK_LANES, MAX_BLOCKS, WARP_SIZE

CAPABILITY = (8, 0)
MULTIPROCESSORS = 4
MAX_BLOCK = (MAX_BLOCK_LANES, MAX_BLOCK_LANES, 64)
MAX_GRID = (MAX_BLOCKS, 65_535, 65_535)
MAX_SHARED = 48 << 10  # in a block, unless its kernel opts in to more
MAX_SHARED_OPT_IN = 163 << 10
MAX_REGISTERS = 64 << 10  # in a block, and in a multiprocessor
REGISTERS_A_THREAD = 32  # which every kernel reports; so few never limit occupancy
MAX_PITCH = (1 << 31) - 1

_SHARED_A_MULTIPROCESSOR = 164 << 10
_THREADS_A_MULTIPROCESSOR = 2048
_BLOCKS_A_MULTIPROCESSOR = 32
_RESERVED_SHARED = 1 << 10  # the driver's, in each block
_SHARED_GRANULE = 128

# The number of a device attribute, the field of `cudaDeviceProp` that has it too, and its value.
# The items of a tuple have consecutive numbers. Other attributes, such as those of textures, are 0.
_ATTRIBUTES: list[tuple[int, str, int | tuple[int, ...]]] = [
    (1, "maxThreadsPerBlock", MAX_BLOCK_LANES),
    (2, "maxThreadsDim", MAX_BLOCK),
    (5, "maxGridSize", MAX_GRID),
    (8, "sharedMemPerBlock", MAX_SHARED),
    (9, "totalConstMem", 64 << 10),
    (10, "warpSize", WARP_SIZE),
    (11, "memPitch", MAX_PITCH),
    (12, "regsPerBlock", MAX_REGISTERS),
    (13, "clockRate", 1_000_000),  # in kHz: a tick of `clock()` is a nanosecond of `%globaltimer`
    (14, "textureAlignment", 512),
    (15, "deviceOverlap", 1),
    (16, "multiProcessorCount", MULTIPROCESSORS),
    (19, "canMapHostMemory", 1),
    (30, "surfaceAlignment", 512),
    (31, "concurrentKernels", 1),
    (33, "pciBusID", 1),
    (36, "memoryClockRate", 1_000_000),
    (37, "memoryBusWidth", 256),
    (38, "l2CacheSize", 4 << 20),
    (39, "maxThreadsPerMultiProcessor", _THREADS_A_MULTIPROCESSOR),
    (40, "asyncEngineCount", 2),
    (41, "unifiedAddressing", 1),
    (51, "texturePitchAlignment", 32),
    (75, "major", CAPABILITY[0]),
    (76, "minor", CAPABILITY[1]),
    (78, "streamPrioritiesSupported", 1),
    (79, "globalL1CacheSupported", 1),
    (80, "localL1CacheSupported", 1),
    (81, "sharedMemPerMultiprocessor", _SHARED_A_MULTIPROCESSOR),
    (82, "regsPerMultiprocessor", MAX_REGISTERS),
    (83, "managedMemory", 1),
    (87, "singleToDoublePrecisionPerfRatio", 2),
    (89, "concurrentManagedAccess", 1),
    (90, "computePreemptionSupported", 1),
    (91, "canUseHostPointerForRegisteredMem", 1),
    (97, "sharedMemPerBlockOptin", MAX_SHARED_OPT_IN),
    (99, "hostRegisterSupported", 1),
    (106, "maxBlocksPerMultiProcessor", _BLOCKS_A_MULTIPROCESSOR),
    (108, "persistingL2CacheMaxSize", 2 << 20),
    (109, "accessPolicyMaxWindowSize", 128 << 20),
    (111, "reservedSharedMemPerBlock", _RESERVED_SHARED),
    (115, "memoryPoolsSupported", 1),
]
_BY_NUMBER = {
    number: item
    for first, _, value in _ATTRIBUTES
    for number, item in enumerate(value if isinstance(value, tuple) else [value], first)
}
_LAST_ATTRIBUTE = 147  # of CUDA 13


class Device(NamedTuple):
    total_memory: int
    name: str = "atlasasm emulated GPU"
    uuid: bytes = b"atlasasm gpu 0\0\0"
    capability: tuple[int, int] = CAPABILITY

    @property
    def properties(self) -> dict[str, int | tuple[int, ...] | bytes]:
        """By the fields of `cudaDeviceProp`, with some that CUDA 13 removed. The others are 0."""
        return {
            "name": self.name.encode(),
            "uuid": self.uuid,
            "totalGlobalMem": self.total_memory,
            **{field: value for _, field, value in _ATTRIBUTES},
        }

    def attribute(self, number: int) -> int:
        """The runtime's `cudaDeviceAttr` and the driver's `CUdevice_attribute` count alike."""
        if not 1 <= number <= _LAST_ATTRIBUTE:
            raise CudaError(ErrorCode.InvalidValue, f"no device attribute has the number {number}")
        return _BY_NUMBER.get(number, 0)


class FunctionAttributes(NamedTuple):
    """As in `cudaFuncAttributes`."""

    shared_bytes: int
    constant_bytes: int
    local_bytes: int
    max_threads: int
    max_dynamic_shared: int
    ptx_version: int  # CUB launches the kernels that were compiled for exactly this architecture
    registers: int = REGISTERS_A_THREAD
    binary_version: int = 10 * CAPABILITY[0] + CAPABILITY[1]

    def active_blocks(self, block_size: int, dynamic_shared: int) -> int:
        """How many such blocks one multiprocessor holds."""
        if block_size <= 0:
            raise CudaError(ErrorCode.InvalidValue, f"a block cannot have {block_size} threads")
        if block_size > self.max_threads or dynamic_shared > self.max_dynamic_shared:
            return 0
        shared = self.shared_bytes + dynamic_shared + _RESERVED_SHARED
        return min(
            _BLOCKS_A_MULTIPROCESSOR,
            _THREADS_A_MULTIPROCESSOR // (block_size + -block_size % WARP_SIZE),
            _SHARED_A_MULTIPROCESSOR // (shared + -shared % _SHARED_GRANULE),
        )

    def best_block(self, dynamic_shared: int | Callable[[int], int], limit: int) -> tuple[int, int]:
        """The least grid that fills the GPU, and the largest block with the best occupancy."""
        most = min(limit, self.max_threads) if limit > 0 else self.max_threads
        best = (0, 0, 0)
        for size in {most, *range(WARP_SIZE, most, WARP_SIZE)}:
            shared = dynamic_shared(size) if callable(dynamic_shared) else dynamic_shared
            if blocks := self.active_blocks(size, shared):
                best = max(best, (blocks * size, size, blocks))
        return best[2] * MULTIPROCESSORS, best[1]
