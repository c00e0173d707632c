"""Runs LLVM: from its IR, as text, to assembly or an object file for any processor."""

import contextlib
import ctypes
import functools
import marshal
import os
import re
import sys
import threading
from typing import IO, Any

import llvmlite
from llvmlite import binding

from atlasasm.support.errors import AtlasError
from atlasasm.targets.llvm import emission

# The printer may put one of these lines in its module, to say what optimising is worth.
HAS_LOOPS = "; The kernel has loops."
RUNS_BRIEFLY = "; The kernel has no loops, and its launches are small."
# This one stands before text from another package, on which LLVM may well abort.
HAS_LOWERING = "; The lowering of an intrinsic."

# LLVM cannot be interrupted, so a module that takes more than a moment goes to a child process.
_MOST_LINES_IN_PROCESS = 5000
# Above these sizes, for a kernel without loops and for one with, it gets the short pipeline.
_MOST_FULLY_OPTIMISED_LINES = 5000, 15_000

_SHOWN_BYTES = 600
_SVE_LENGTH = " vscale_range"
_PR_SVE_GET_VL, _PR_SVE_VL_LEN_MASK = 51, 0xFFFF

LLVM_LOCK = threading.Lock()  # LLVM's options and target machines are shared by the whole process


@functools.cache
def host() -> tuple[str, str, str]:
    """This machine's triple, processor name and features."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def sve_bits() -> int:
    """The length of this thread's SVE registers, or 0. Linux may set it below the processor's."""
    if sys.platform != "linux" or "+sve" not in host()[2].split(","):
        return 0
    answer = int(ctypes.CDLL(None).prctl(_PR_SVE_GET_VL, 0, 0, 0, 0))
    return 8 * (answer & _PR_SVE_VL_LEN_MASK) if answer > 0 else 0


def converts_f16() -> bool:
    triple, _, features = host()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(",")


def fingerprint() -> str:
    """Everything outside this package that an object file depends on, for the cache."""
    return repr((llvmlite.__version__, binding.llvm_version_info, host(), sve_bits()))


def versions() -> dict[str, str]:
    return {"llvm": ".".join(map(str, binding.llvm_version_info)), "llvmlite": llvmlite.__version__}


def host_machine(level: int) -> Any:
    return emission.target_machine(host(), level, None, True)


def compile_object(text: str, *, optimise: bool) -> bytes:
    """An object file for this processor."""
    return _emit(emission.Job(host(), text, _pipeline(text, optimise), is_jit=True))[1]


def compile_for(
    processor: tuple[str, str, str], text: str, *, optimise: bool, syntax: str | None = "att"
) -> tuple[str, bytes]:
    """The assembly and the object file for `processor`, which has the form of `host()`.

    Without a `syntax`, the assembly is left empty.
    """
    return _emit(emission.Job(processor, text, _pipeline(text, optimise), syntax))


def _pipeline(text: str, optimise: bool) -> emission.Pipeline:
    if not optimise:
        return "none"
    if text.count("\n") > _MOST_FULLY_OPTIMISED_LINES[HAS_LOOPS in text]:
        return "short"
    return "quick" if RUNS_BRIEFLY in text else "full"


def _emit(job: emission.Job) -> tuple[str, bytes]:
    if _SVE_LENGTH in job.text:
        # For a fixed length, LLVM 22 aborts on some vectors of bytes. Code for any length is safe.
        if emitted := _emit_in_child(job):
            return emitted
        job = job._replace(text=re.sub(rf"{_SVE_LENGTH}\(.*?\)", "", job.text))
    if HAS_LOWERING in job.text:
        return _emit_warily(job)
    if job.text.count("\n") > _MOST_LINES_IN_PROCESS and (emitted := _emit_in_child(job)):
        return emitted
    with LLVM_LOCK:
        return emission.emit(job)


def _emit_warily(job: emission.Job) -> tuple[str, bytes]:
    """What has ended a child is not tried again in this process."""
    import tempfile

    with tempfile.TemporaryFile() as log:
        if emitted := _emit_in_child(job, log):
            return emitted
    try:
        with LLVM_LOCK:
            return emission.emit(job)
    except RuntimeError as error:
        raise AtlasError("CompilerError", str(error)) from None


def _emit_in_child(job: emission.Job, log: IO[bytes] | None = None) -> tuple[str, bytes] | None:
    """None if no child can do it. An exception, such as Ctrl-C's, ends the child at once.

    With a `log` for its messages, a child that fails at the job raises an error instead.

    A thread would not do: until it had finished, llvmlite's lock would hold up all other kernels.
    """
    import subprocess

    # A program that embeds Python may give its own name.
    if not os.path.basename(sys.executable or "").lower().startswith("python"):
        return None
    request = marshal.dumps(tuple(job))
    try:
        child = subprocess.Popen(
            [sys.executable, "-S", "-P", emission.__file__, str(len(request))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log or subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.path.dirname(llvmlite.__path__[0])},
            start_new_session=True,  # a program may handle the terminal's Ctrl-C and go on
        )
    except OSError:
        return None
    with contextlib.suppress(BrokenPipeError, EOFError, ValueError), child:
        try:
            assert child.stdin
            assert child.stdout
            # Writing to a child that failed to start would end a program that heeds SIGPIPE.
            if child.stdout.readline() != emission.READY:
                return None
            child.stdin.write(request)
            child.stdin.flush()
            assembly, object_file = marshal.loads(child.stdout.read())
            return assembly, object_file
        finally:
            child.kill()
    if log:
        log.seek(0)
        text = log.read(_SHOWN_BYTES).decode(errors="replace").partition("PLEASE submit")[0]
        raise AtlasError("CompilerError", text.strip() or "LLVM crashed")
    return None
