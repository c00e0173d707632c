"""Compiled kernels in the disk cache.

An entry is the kernel's descriptor as a line of JSON, followed by the object file.
"""

import functools
import hashlib
import json
import os

from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.abi import KernelDescriptor
from atlasasm.runtime.records import from_json, to_json
from atlasasm.support.cache import folders_digest, read_entry, write_entry

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(__file__))
# Every file under these is part of a kernel's key. A test checks that they cover all that the
# compiler and the CPU printers import or read. CUDA's key has the generated source instead.
_COMPILER_FOLDERS = (
    "support",
    "isa",
    "runtime",
    "compiler",
    "targets/llvm",
    "targets/c",
    "engines/cpu",
)


@functools.cache
def compiler_digest() -> bytes:
    """A digest of the compiler's own files, so that no edit or upgrade meets stale code."""
    return folders_digest(os.path.join(_PACKAGE_ROOT, name) for name in _COMPILER_FOLDERS)


def kernel_digest(kernel: CheckedKernel) -> str:
    """A digest of the compiler, and of everything that it reads from the kernel."""
    image = kernel.image
    constants = [
        (name, constant.type, constant.shape) for name, constant in image.constants.items()
    ]
    variables = [(name, x.type, x.shape, x.access) for name, x in image.variables.items()]
    frames = [(placement.start, placement.frame) for placement in image.placements]
    arrays = constants, variables, image.shared, image.local, frames
    intrinsics = [definition.digest for definition in kernel.intrinsics]
    facts = (image.code, image.targets, image.signature, arrays, intrinsics)
    return hashlib.sha256(compiler_digest() + repr(facts).encode(errors="replace")).hexdigest()


def read(key: str, toolchain: str) -> tuple[KernelDescriptor, bytes] | None:
    content = read_entry(key, toolchain)
    if content is None:
        return None
    header, _, object_file = content.partition(b"\n")
    return from_json(KernelDescriptor, json.loads(header)), object_file


def write(key: str, toolchain: str, descriptor: KernelDescriptor, object_file: bytes) -> None:
    write_entry(key, toolchain, json.dumps(to_json(descriptor)).encode() + b"\n" + object_file)
