"""The feature levels of x86-64 and ARM, and the level that a processor reaches.

As a program, with the arguments ARCHITECTURE and CPU, this module prints that processor's level.
"""

import contextlib
import dataclasses
import re
import subprocess
import sys
from collections.abc import Collection
from typing import NamedTuple

from atlasasm.compiler.options import CompileOptions

X86, ARM = "x86_64", "aarch64"
SVE_BITS = (256, 512)  # the lengths of processors whose SVE is wider than NEON


class Level(NamedTuple):
    """A set of `features`, by LLVM's names. `atlas-cpu.h` tests for the same ones at run time.

    With `sve_bits`, the code is only for SVE registers of just that length.
    """

    name: str
    architecture: str
    summary: str
    features: tuple[str, ...]
    sve_bits: int = 0

    @property
    def target(self) -> str:
        """The name of the target that builds for it."""
        return self.name.removesuffix(f"-{self.sve_bits}")

    @property
    def triple(self) -> str:
        return f"{self.architecture}-unknown-linux-gnu"

    @property
    def llvm_machine(self) -> tuple[str, str, str]:
        """The triple, processor name and features that LLVM compiles for."""
        if self.architecture == X86:
            return self.triple, self.name, ""
        return self.triple, "generic", ",".join(f"+{name}" for name in self.features)

    @property
    def converts_f16(self) -> bool:
        return self.architecture == ARM or "f16c" in self.features

    @property
    def permuted_lanes(self) -> int:
        return permuted_lanes(self.features)


def permuted_lanes(features: Collection[str]) -> int:
    """How many 32-bit lanes one instruction can put in an order that a vector gives, or 0."""
    return 16 if "avx512f" in features else 8 if "avx2" in features else 0


def with_registers(
    options: CompileOptions, features: Collection[str], sve_bits: int = 0
) -> CompileOptions:
    """The options, with the vector registers of a processor that has these features."""
    size = 64 if "avx512f" in features else 32 if "avx2" in features else sve_bits // 8 or 16
    count = 32 if "avx512f" in features or "neon" in features else 16
    return dataclasses.replace(options, vector_bytes=size, vector_registers=count)


_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

# Within an architecture, each level includes those before it.
LEVELS = {
    level.name: level
    for level in (
        Level("x86-64-v2", X86, "x86-64 with SSE4.2", _V2),
        Level("x86-64-v3", X86, "x86-64 with AVX2", _V3),
        Level("x86-64-v4", X86, "x86-64 with AVX-512", _V4),
        Level("aarch64-neon", ARM, "64-bit ARM", ("neon",)),
        Level("aarch64-sve", ARM, "64-bit ARM with SVE", ("neon", "sve")),
        Level("aarch64-sve2", ARM, "64-bit ARM with SVE2", ("neon", "sve", "sve2")),
    )
}
# Each has a name of its own, so that a release that cannot check the length refuses its packages.
_FIXED_LENGTH_LEVELS = (
    level._replace(name=f"{level.name}-{bits}", sve_bits=bits)
    for level in LEVELS.values()
    for bits in SVE_BITS
    if "sve" in level.features
)
ALL_LEVELS = LEVELS | {level.name: level for level in _FIXED_LENGTH_LEVELS}


# llvmlite cannot list a processor's features, so they are read from the code chosen for this.
_SAMPLE = """
define void @sample(ptr %p, ptr %q, ptr %r) "min-legal-vector-width"="512" {
  %bytes = load <64 x i8>, ptr %p
  %counts = call <64 x i8> @llvm.uadd.sat.v64i8(<64 x i8> %bytes, <64 x i8> %bytes)
  store <64 x i8> %counts, ptr %p
  %a = load <2 x i64>, ptr %q
  %b = load <2 x i64>, ptr %r
  %product = mul <2 x i64> %a, %b
  store <2 x i64> %product, ptr %q
  %above = icmp sgt <2 x i64> %a, %b
  %mask = sext <2 x i1> %above to <2 x i64>
  store <2 x i64> %mask, ptr %r
  ret void
}
declare <64 x i8> @llvm.uadd.sat.v64i8(<64 x i8>, <64 x i8>)
"""

# An instruction in the sample's assembly that shows each level. The first match decides.
_TELLTALES = {
    X86: {"x86-64-v4": r"vpaddusb.*zmm", "x86-64-v3": r"vpaddusb.*ymm", "x86-64-v2": "pcmpgtq"},
    ARM: {"aarch64-sve2": r"mul\s+z\d+\.d, z", "aarch64-sve": r"mul\s+z", "aarch64-neon": ""},
}


class Host(NamedTuple):
    architecture: str
    name: str
    features: frozenset[str]
    sve_bits: int = 0  # one of `SVE_BITS`, or else 0


def host() -> Host:
    from atlasasm.targets.llvm import toolchain

    triple, name, flags = toolchain.host()
    architecture = triple.partition("-")[0].replace("arm64", ARM)
    features = {flag[1:] for flag in flags.split(",") if flag.startswith("+")}
    if architecture == ARM:
        features.add("neon")  # all have it, also where the system lists nothing
    bits = toolchain.sve_bits()
    return Host(architecture, name, frozenset(features), bits if bits in SVE_BITS else 0)


def targets_for(name: str, features: Collection[str]) -> tuple[str, ...]:
    """A target's `CompileOptions.targets`: itself, the levels that it includes, and "llvm"."""
    levels = (x.name for x in reversed(LEVELS.values()) if {*x.features} <= {*features})
    return tuple(dict.fromkeys([name, *levels, "llvm"]))


def host_targets() -> tuple[str, ...]:
    return targets_for("native", host().features)


def obstacle(level: Level) -> str | None:
    """Why this machine cannot run code of that level, or None."""
    here = host()
    if here.architecture != level.architecture:
        return f"this processor is {here.architecture}, not {level.architecture}"
    if missing := [name for name in level.features if name not in here.features]:
        return f"this processor lacks {', '.join(missing)}"
    if level.sve_bits not in (0, here.sve_bits):
        return f"this processor's SVE registers do not have {level.sve_bits} bits"
    return None if sys.platform == "linux" else "the code is for Linux"


def host_level() -> Level | None:
    """This machine's highest level, but NEON on any ARM: SVE gains only at a fixed length."""
    fitting = [x for x in LEVELS.values() if "sve" not in x.features and not obstacle(x)]
    return fitting[-1] if fitting else None


def level_of(architecture: str, cpu: str) -> Level | None:
    """The highest level of the named processor. Raises `ValueError` if LLVM does not know it.

    LLVM aborts on some names, so a child process asks it.
    """
    if re.fullmatch(r"[a-z0-9][\w.+-]{0,63}", cpu, re.ASCII):
        command = [sys.executable, "-P", "-m", __name__, architecture, cpu]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode == 0 and not re.search("recognized processor|CPUs", done.stderr):
            return LEVELS.get(done.stdout.strip())
    such_as = "znver3 or skylake" if architecture == X86 else "neoverse-n1 or cortex-a76"
    raise ValueError(f"LLVM knows no {architecture} processor {cpu!r}; it has such as {such_as}")


def _print_level(architecture: str, cpu: str) -> None:
    from atlasasm.targets.llvm import toolchain

    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    patterns = _TELLTALES[architecture]
    triple = LEVELS[next(iter(patterns))].triple
    assembly, _ = toolchain.compile_for((triple, cpu, ""), _SAMPLE, optimise=True)
    print(next((name for name, pattern in patterns.items() if re.search(pattern, assembly)), ""))


if __name__ == "__main__":
    _print_level(*sys.argv[1:])
