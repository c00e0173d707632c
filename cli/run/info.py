"""`atlas-run --info`: what this machine offers. And `--forget-tuning`."""

from collections.abc import Iterator

import click

from atlasasm.runtime.budget import default_memory_limit, format_size
from atlasasm.runtime.errors import counted
from atlasasm.support.diagnostics import printable
from atlasasm.support.version import VERSION

_FEATURES = (
    *("sse4.2", "avx", "avx2", "fma", "f16c", "bmi2", "avx512f", "avx512bw", "avx512vl"),
    *("neon", "fullfp16", "sve", "sve2"),
)


def show_info(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given and not context.resilient_parsing:
        for title, text in _facts():
            click.echo(f"{title:15}{printable(text)}")
        context.exit()


def forget_tuning(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given and not context.resilient_parsing:
        from atlasasm.engines.cpu.tuned import forget_all

        click.echo(f"forgot {counted(forget_all(), 'result')} of tuning")
        context.exit()


def _facts() -> Iterator[tuple[str, str]]:
    import platform

    import numpy as np
    from llvmlite import binding

    from atlasasm.engines.cpu.threads import available_threads
    from atlasasm.engines.cpu.tuned import kept_results
    from atlasasm.isa.classes import BOUNDARY_BYTES
    from atlasasm.runtime.boundary import boundary_state
    from atlasasm.support import cache
    from atlasasm.targets.llvm import toolchain

    triple, processor, features = toolchain.host()
    yield "atlasasm", f"{VERSION}, on Python {platform.python_version()}"
    yield "vector engine", f"NumPy {np.__version__}"
    version = ".".join(map(str, binding.llvm_version_info))
    yield "native engine", f"LLVM {version}, on up to {available_threads()} threads"
    yield "other engines", "c, opencl and cuda: see atlas-build --list-targets"
    yield "cluster", _dask_version()
    yield "processor", f"{processor} ({triple})"
    present = [name for name in _FEATURES if f"+{name}" in features.split(",")]
    yield "features", " ".join(present) or "none beyond the baseline"
    yield "cache folder", str(cache.folder() or "none, so each process compiles again")
    for tuning in sorted(kept_results()):
        yield "  tuned", str(tuning)
    yield "memory limit", format_size(default_memory_limit())
    state = boundary_state()
    yield "boundary pool", f"{BOUNDARY_BYTES:,} bytes, aligned to {format_size(state.alignment)}"
    yield "  huge pages", f"no: {state.no_huge_pages}" if state.no_huge_pages else "yes"
    yield "  locked", f"no: {state.not_locked}" if state.not_locked else "yes"


def _dask_version() -> str:
    from importlib import metadata

    try:
        return f"Dask {metadata.version('distributed')}"
    except metadata.PackageNotFoundError:
        return "no: install atlasasm[cluster]"
