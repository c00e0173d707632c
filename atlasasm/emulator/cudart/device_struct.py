"""The layout of `cudaDeviceProp`."""

import struct
from collections.abc import Mapping

# Each is an int, unless a code of `struct` follows. Those after the last were reserved in CUDA 12.
_FIELDS = """
    name:256s uuid:16s luid:8s luidDeviceNodeMask totalGlobalMem:Q sharedMemPerBlock:Q
    regsPerBlock warpSize memPitch:Q maxThreadsPerBlock maxThreadsDim:3i maxGridSize:3i
    clockRate totalConstMem:Q major minor textureAlignment:Q texturePitchAlignment:Q
    deviceOverlap multiProcessorCount kernelExecTimeoutEnabled integrated canMapHostMemory
    computeMode maxTexture1D maxTexture1DMipmap maxTexture1DLinear maxTexture2D:2i
    maxTexture2DMipmap:2i maxTexture2DLinear:3i maxTexture2DGather:2i maxTexture3D:3i
    maxTexture3DAlt:3i maxTextureCubemap maxTexture1DLayered:2i maxTexture2DLayered:3i
    maxTextureCubemapLayered:2i maxSurface1D maxSurface2D:2i maxSurface3D:3i
    maxSurface1DLayered:2i maxSurface2DLayered:3i maxSurfaceCubemap maxSurfaceCubemapLayered:2i
    surfaceAlignment:Q concurrentKernels ECCEnabled pciBusID pciDeviceID pciDomainID tccDriver
    asyncEngineCount unifiedAddressing memoryClockRate memoryBusWidth l2CacheSize
    persistingL2CacheMaxSize maxThreadsPerMultiProcessor streamPrioritiesSupported
    globalL1CacheSupported localL1CacheSupported sharedMemPerMultiprocessor:Q
    regsPerMultiprocessor managedMemory isMultiGpuBoard multiGpuBoardGroupID
    hostNativeAtomicSupported singleToDoublePrecisionPerfRatio pageableMemoryAccess
    concurrentManagedAccess computePreemptionSupported canUseHostPointerForRegisteredMem
    cooperativeLaunch cooperativeMultiDeviceLaunch sharedMemPerBlockOptin:Q
    pageableMemoryAccessUsesHostPageTables directManagedMemAccessFromHost
    maxBlocksPerMultiProcessor accessPolicyMaxWindowSize reservedSharedMemPerBlock:Q
    hostRegisterSupported sparseCudaArraySupported hostRegisterReadOnlySupported
    timelineSemaphoreInteropSupported memoryPoolsSupported gpuDirectRDMASupported
    gpuDirectRDMAFlushWritesOptions gpuDirectRDMAWritesOrdering memoryPoolSupportedHandleTypes
    deferredMappingCudaArraySupported ipcEventSupported clusterLaunch unifiedFunctionPointers
    deviceNumaConfig deviceNumaId mpsEnabled hostNumaId gpuPciDeviceID gpuPciSubsystemID
    hostNumaMultinodeIpcSupported
"""
_REMOVED_IN_13 = """
    clockRate deviceOverlap kernelExecTimeoutEnabled computeMode maxTexture1DLinear
    memoryClockRate singleToDoublePrecisionPerfRatio cooperativeMultiDeviceLaunch
"""
_SIZES = {12: 1032, 13: 1008}


def fields_of(version: int) -> dict[str, str]:
    """The code of each field, in order."""
    removed = _REMOVED_IN_13.split() if version >= 13 else []
    pairs = (field.partition(":") for field in _FIELDS.split())
    return {name: code or "i" for name, _, code in pairs if name not in removed}


def packed_properties(properties: Mapping[str, object], version: int) -> bytes:
    """A field that has no value is zero."""
    layout, values = "", list[object]()
    for name, code in fields_of(version).items():
        value = properties.get(name, struct.unpack(code, bytes(struct.calcsize(code))))
        layout += code
        values += value if isinstance(value, tuple) else [value]
    return struct.pack(layout, *values).ljust(_SIZES[version], b"\0")
