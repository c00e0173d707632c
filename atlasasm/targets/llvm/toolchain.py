"""Runs LLVM: from its IR, as text, to assembly or an object file for any processor."""

import contextlib
import ctypes
import functools
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any

import llvmlite
from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager

# Optimising takes more than linear time in the number of basic blocks, so larger modules skip it.
_MOST_OPTIMISED_BLOCKS = 3400

# A floating-point < or <=, up to its first operand that is not a constant.
_ORDERING = re.compile(r"^(%v\d+) = (fcmp ol[te] (<(\d+) x \w+>|\w+) [^%\n]*)(%[\w.]+)", re.M)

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
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, cpu, features = host()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=level, reloc="pic", codemodel="small", jit=True
    )


_compiling_machine = functools.cache(host_machine)


def _is_worth_optimising(text: str) -> bool:
    return text.count(":\n") <= _MOST_OPTIMISED_BLOCKS


def compile_object(text: str, *, optimise: bool) -> bytes:
    """An object file for this processor."""
    optimise = optimise and _is_worth_optimising(text)
    with LLVM_LOCK:
        return _object_file(text, _compiling_machine(2 if optimise else 0), optimise)


def compile_for(
    processor: tuple[str, str, str], text: str, *, optimise: bool, syntax: str | None = "att"
) -> tuple[str, bytes]:
    """The assembly and the object file for `processor`, which has the form of `host()`.

    Without a `syntax`, the assembly is left empty.
    """
    triple, cpu, features = processor
    optimise = optimise and _is_worth_optimising(text)
    with LLVM_LOCK:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        # The option is global, and a target machine reads it when it is created.
        if syntax == "intel":
            binding.set_option("atlas", "-x86-asm-syntax=intel")
        try:
            machine = binding.Target.from_triple(triple).create_target_machine(
                cpu, features, opt=2 if optimise else 0, reloc="pic", codemodel="small"
            )
        finally:
            if syntax == "intel":
                binding.set_option("atlas", "-x86-asm-syntax=att")
        assembly = ""
        if syntax:  # emitting changes a module, so each output starts from the text
            with _prepared_module(text, machine, optimise) as module:
                assembly = str(machine.emit_assembly(module))
        return assembly, _object_file(text, machine, optimise)


def _object_file(text: str, machine: Any, optimise: bool) -> bytes:
    with _prepared_module(text, machine, optimise) as module:
        return bytes(machine.emit_object(module))


def _with_fenced_orderings(text: str) -> str:
    """On ARM, LLVM makes `x < c ? x : c` an `fminnm`, which is wrong for a signalling NaN.

    Behind a fence, the value that is compared no longer looks like the one that is chosen.
    """
    declarations = set()

    def fenced(found: re.Match[str]) -> str:
        result, start, type_, width, operand = found.groups()
        suffix = (f"v{width}" if width else "") + ("f64" if "double" in type_ else "f32")
        fence = f"{type_} @llvm.arithmetic.fence.{suffix}"
        declarations.add(f"declare {fence}({type_})")
        return f"{result}.in = call {fence}({type_} {operand})\n{result} = {start}{result}.in"

    text = _ORDERING.sub(fenced, text)
    return "\n".join([text, *sorted(line for line in declarations if line not in text)])


@contextlib.contextmanager
def _prepared_module(text: str, machine: Any, optimise: bool) -> Iterator[Any]:
    if machine.triple.startswith(("aarch64", "arm64")):
        text = _with_fenced_orderings(text)
    # A private context frees the module's types and constants. Both are closed explicitly, since
    # the garbage collector might take the context first, and then free the module twice.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _run_passes(module, machine, optimise)
        yield module


def _run_passes(module: Any, machine: Any, optimise: bool) -> None:
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    if optimise:
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        passes.add_dead_code_elimination_pass()
    try:
        passes.run(module, builder)
    finally:
        # In llvmlite an empty method hides this one from `close`, which leaks 70 KB each time.
        if dispose := getattr(NewPassManager, "_dispose", None):
            dispose(passes)
            passes.detach()
