"""The flags that a whole program is built with: the user's, made to give PTX and nothing else."""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from .programs import refusal

# A flag's next word is its value, whatever that looks like, as in `-Xcompiler -O3`.
_FORWARDING = re.compile(r"X\w+|\w+-options")
# These choose what is embedded and how the runtime is linked, which is settled here.
_REPLACED = ("arch", "gpu-architecture", "gencode", "generate-code", "code", "gpu-code", "cudart")
_DROPPED = ("dlto", "lineinfo", "generate-line-info")
_DEBUG = ("G", "device-debug")
_RELOCATABLE = ("rdc", "relocatable-device-code")
_OTHER_OUTPUT = re.compile(
    r"o|output-file|c|compile|d[cw]|device-[cw]|dlink|ptx|cubin|fatbin|cuda|E|M|lib|shared|run"
)


class NvccFlags(NamedTuple):
    common: list[str]  # for compiling and for linking
    libraries: list[str]  # the names after -l
    is_unoptimised: bool
    is_relocatable: bool
    is_all_cuda: bool  # whatever a file's name


def read_flags(texts: Iterable[str], is_unoptimised: bool) -> NvccFlags:
    """`texts` are the values of `--cuda-flags`."""
    try:
        words = iter([word for text in texts for word in shlex.split(text)])
    except ValueError as error:
        raise refusal("InvalidArgument", f"--cuda-flags: {str(error).lower()}") from None
    kept, libraries, architectures = [], [], []
    is_relocatable = is_all_cuda = False
    for word in words:
        name, equals, value = word.lstrip("-").partition("=") if word[:1] == "-" else ("", "", "")
        if name in (*_REPLACED, *_RELOCATABLE, "x") or _FORWARDING.fullmatch(name):
            value = value if equals else next(words, "")
        if _OTHER_OUTPUT.fullmatch(name):
            hint = "to choose what nvcc makes, run it yourself, and give atlas-cuda the executable"
            raise refusal("InvalidArgument", f"--cuda-flags cannot have {word}", hint)
        if name in _REPLACED:
            architectures += re.findall(r"(?:sm|compute)_(\d+)", value)
        elif name in _RELOCATABLE:
            is_relocatable = value == "true"
        elif name == "x":
            is_all_cuda = value == "cu"
        elif name in _DEBUG:
            is_unoptimised = True
        elif _FORWARDING.fullmatch(name):
            kept += [word] if equals else [word, value]
        elif word.startswith("-l") and name not in _DROPPED and not equals and "-" not in name:
            libraries.append(name[1:] or next(words, ""))
        elif name not in _DROPPED:
            kept.append(word)
    # Of several, the one that `fatbin.best_ptx` would take.
    chosen = min(map(int, architectures), key=lambda x: (x > 80, abs(x - 80)), default=80)
    # Those before 75 are common in old Makefiles, and CUDA 13 has dropped them.
    common = [f"-arch=compute_{max(chosen, 75)}", *["-rdc=true"] * is_relocatable, *kept]
    return NvccFlags(common, libraries, is_unoptimised, is_relocatable, is_all_cuda)
