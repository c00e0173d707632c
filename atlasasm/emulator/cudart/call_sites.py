"""Finds the source line of a call from its backtrace, with binutils' `addr2line`."""

import bisect
import functools
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from atlasasm.api.monitors import Caller
from atlasasm.support.diagnostics import Location, SourceFile

_NOT_THE_USERS = re.compile(
    r"^/usr/(include|lib)/|/include/(c\+\+|cccl|thrust|cub|cuda|crt)/|/include/cuda_\w+\.h$"
    r"|\.stub\.c$|\.cudafe1\.|link\.stub$"
)
_SYSTEM_LIBRARY = re.compile(r"/(libc|libcudart|libstdc\+\+|libpthread|ld-linux)[-.][^/]*$")
_MOST_SOURCE_BYTES = 16 << 20


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


class CodeMap:
    """Which file each address of a process's code comes from."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._mappings: list[_Mapping] = []
        self._known = set[int]()
        self.users_line = functools.lru_cache(maxsize=4096)(self._find_users_line)

    def remember(self, addresses: Sequence[int]) -> None:
        """The process may have ended by the time that a message needs their lines."""
        if self._known.issuperset(addresses):
            return
        self._known.update(addresses)
        if all(map(self._mapping, addresses)):
            return
        try:
            text = os.fsdecode(Path(f"/proc/{self._pid}/maps").read_bytes())
        except OSError:
            return
        rows = re.findall(r"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ +(/.*)$", text, re.MULTILINE)
        self._mappings = [_Mapping(int(a, 16), int(b, 16), int(c, 16), d) for a, b, c, d in rows]

    def _mapping(self, address: int) -> _Mapping | None:
        index = bisect.bisect(self._mappings, address, key=lambda mapping: mapping.start)
        found = self._mappings[index - 1] if index else None
        return found if found and address < found.end else None

    def _find_users_line(self, return_addresses: tuple[int, ...]) -> Caller | None:
        """The innermost line that is not in CUDA's headers, nor in a kernel's launch stub."""
        is_after_stub = False
        for function, path, line in self._frames(return_addresses):
            if "__device_stub_" in function:  # its caller is a host function of the kernel's name
                is_after_stub = True
            elif is_after_stub:
                is_after_stub = False
            elif line and not _NOT_THE_USERS.search(path):
                return Caller(_shown(path), line)
        return None

    def _frames(self, return_addresses: Sequence[int]) -> Iterator[tuple[str, str, int]]:
        for address in return_addresses:
            mapping = self._mapping(address)
            if mapping and not _SYSTEM_LIBRARY.search(mapping.path):
                yield from _lines_at(mapping.path, address - 1 - mapping.start + mapping.offset)


class CallSite:
    """Its text, such as `cudaMalloc at main.cu:12`, is worked out only for a message."""

    __slots__ = ("_code", "name", "return_addresses")

    def __init__(self, name: str, return_addresses: tuple[int, ...], code: CodeMap) -> None:
        self.name, self.return_addresses, self._code = name, return_addresses, code
        code.remember(return_addresses)

    def __str__(self) -> str:
        caller = self.caller
        return f"{self.name} at {caller}" if caller else self.name

    @property
    def caller(self) -> Caller | None:
        return self._code.users_line(self.return_addresses)

    @property
    def location(self) -> Location | None:
        if not (caller := self.caller):
            return None
        path, number = caller
        source = SourceFile(path, _text_of(Path(path)), is_compiled=True)
        line = source.line(number)
        call = re.search(rf"{re.escape(self.name)}|<<<.*>>>", line) or re.search(r"\S+", line)
        if not call:
            return Location(source, number)
        return Location(source, number, call.start() + 1, len(call[0]))


def _shown(path: str) -> str:
    try:
        return str(Path(path).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return path


def _text_of(path: Path) -> str:
    try:
        is_source = path.is_file() and path.stat().st_size <= _MOST_SOURCE_BYTES
        return path.read_text(encoding="utf-8", errors="replace") if is_source else ""
    except OSError:
        return ""


@functools.lru_cache(maxsize=1024)
def _lines_at(path: str, offset: int) -> list[tuple[str, str, int]]:
    """The function, file and line at an offset in an ELF file, then those that inlined it."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as stream:
            elf = ELFFile(stream)
            if not elf.has_dwarf_info(strict=True) and not elf.has_section(".gnu_debuglink"):
                return []
            segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
        segment = next(x for x in segments if 0 <= offset - x.p_offset < x.p_filesz)
        words = ["addr2line", "-fie", path, hex(offset - segment.p_offset + segment.p_vaddr)]
        output = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except (OSError, ELFError, StopIteration):
        return []
    rows = re.findall(r"(.*)\n(.*):(\d*).*\n", os.fsdecode(output))
    return [(function, os.path.normpath(file), int(line or 0)) for function, file, line in rows]
