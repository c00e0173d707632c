"""Source text from bytes in any usual encoding."""

import codecs
import re

from atlasasm.diagnostics import Diagnostic, SourceFile
from atlasasm.errors import AssemblyError
from atlasasm.isa.limits import MAX_SOURCE_BYTES

TOO_MUCH_SOURCE = f"more than {MAX_SOURCE_BYTES >> 20} MiB of source"

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
# The mark of a file joined to another, a zero-width space, and DOS's end of file.
_INVISIBLE = "\ufeff\u200b\x1a"


def decode_source(name: str, data: bytes | str) -> SourceFile:
    """The text of a file, with `\\n` line ends and U+FFFD for bytes that spell nothing."""
    if len(data) > MAX_SOURCE_BYTES:
        raise AssemblyError([Diagnostic("error", "LimitExceeded", f"{name}: {TOO_MUCH_SOURCE}")])
    if isinstance(data, str):
        data = data.encode(errors="surrogatepass")
    encoding = next((codec for codec, marks in _MARKS.items() if data.startswith(marks)), "utf-8")
    text = data.decode(encoding, errors="replace").removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\n" not in text:
        # Only here can these be line ends. Elsewhere they may be stray bytes in a comment.
        text = re.sub("\x85|\u2028|\u2029", "\n", text)
    for character in _INVISIBLE:
        text = text.replace(character, " ")
    return SourceFile(name, text)
