"""Modules as files, and as source again. docs/formats.md describes the bytes.

The readers check the encoding only: pass what they return to `verify.check_structure`.
"""

from atlasasm.binary.crate_reader import read_crate
from atlasasm.binary.crate_writer import write_crate
from atlasasm.binary.disassembly import disassemble
from atlasasm.binary.reader import read_module
from atlasasm.binary.writer import write_module

__all__ = ["disassemble", "read_crate", "read_module", "write_crate", "write_module"]
