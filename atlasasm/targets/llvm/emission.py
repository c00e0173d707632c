"""Takes one module through LLVM's passes and its code generator.

For a long job, this file is run as a child process, so it imports nothing of the package.
"""

import contextlib
import functools
import marshal
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager

# A floating-point < or <=, up to its first operand that is not a constant.
_ORDERING = re.compile(r"^(%v\d+) = (fcmp ol[te] (<(\d+) x \w+>|\w+) [^%\n]*)(%[\w.]+)", re.M)

# These would affect every user of LLVM in a process, so only a child sets them. What loop passes
# hoist out of so long a loop would only be spilled.
_SHORT_OPTIONS = (
    "-cgpp-huge-func=0",  # or CodeGenPrepare starts the function again after each change
    "-disable-machine-cse",  # it would keep each repeated constant alive all the way
    "-disable-machine-sink",
    "-disable-lsr",
    "-disable-machine-licm",
    "-disable-postra-machine-licm",
    "-disable-post-ra",
)
# The register allocator's time grows with the number of blocks that it may search for each value.
# With too few, it spills around every cold call, which halves the code's speed.
_MOST_SEARCHED_BLOCKS, _MANY_BLOCKS, _SEARCHED_AMONG_MANY = 1000, 1500, 100

READY = b"ready for a job\n"  # a child's first output

# "full" is LLVM's -O1. "short" has only passes that take linear time, and "quick" adds one round of
# combining instructions.
Pipeline = Literal["none", "short", "quick", "full"]


class Job(NamedTuple):
    processor: tuple[str, str, str]  # the triple, the name and the features
    text: str
    pipeline: Pipeline
    syntax: str | None = None  # of the assembly, if that is wanted
    is_jit: bool = False


def emit(job: Job) -> tuple[str, bytes]:
    """The assembly and the object file."""
    machine = _cached_machine(job.processor, 2 * (job.pipeline != "none"), job.syntax, job.is_jit)
    assembly = ""
    if job.syntax:  # emitting changes a module, so each output starts from the text
        with _prepared_module(job, machine) as module:
            assembly = str(machine.emit_assembly(module))
    with _prepared_module(job, machine) as module:
        return assembly, bytes(machine.emit_object(module))


def target_machine(
    processor: tuple[str, str, str], level: int, syntax: str | None, is_jit: bool
) -> Any:
    if is_jit:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    triple, cpu, features = processor
    # The option is global, and a target machine reads it when it is created.
    if syntax == "intel":
        binding.set_option("atlas", "-x86-asm-syntax=intel")
    try:
        return binding.Target.from_triple(triple).create_target_machine(
            cpu, features, opt=level, reloc="pic", codemodel="small", jit=is_jit
        )
    finally:
        if syntax == "intel":
            binding.set_option("atlas", "-x86-asm-syntax=att")


_cached_machine = functools.lru_cache(maxsize=4)(target_machine)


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
def _prepared_module(job: Job, machine: Any) -> Iterator[Any]:
    is_arm = machine.triple.startswith(("aarch64", "arm64"))
    text = _with_fenced_orderings(job.text) if is_arm else job.text
    # A private context frees the module's types and constants. Both are closed explicitly, since
    # the garbage collector might take the context first, and then free the module twice.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _run_passes(module, machine, job.pipeline)
        yield module


def _run_passes(module: Any, machine: Any, pipeline: Pipeline) -> None:
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    if pipeline == "full":
        passes = builder.getModulePassManager()
    else:
        passes = binding.create_new_module_pass_manager()
        if pipeline != "none":
            passes.add_global_dead_code_eliminate_pass()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
        if pipeline == "quick":
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
    try:
        passes.run(module, builder)
    finally:
        # In llvmlite an empty method hides this one from `close`, which leaks 70 KB each time.
        if dispose := getattr(NewPassManager, "_dispose", None):
            dispose(passes)
            passes.detach()


def _serve() -> None:
    """Read a job, and write what `emit` gives. The parent keeps the input open while it waits."""

    def leave_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the parent deals with a crash
    os.write(1, READY)
    job = Job(*marshal.loads(sys.stdin.buffer.read(int(sys.argv[1]))))
    threading.Thread(target=leave_with_parent, daemon=True).start()
    if job.pipeline == "short":
        has_many = job.text.count(":\n") > _MANY_BLOCKS
        budget = _SEARCHED_AMONG_MANY if has_many else _MOST_SEARCHED_BLOCKS
        for option in (*_SHORT_OPTIONS, f"-grow-region-complexity-budget={budget}"):
            binding.set_option("atlas", option)
    try:
        binding.initialize_native_asmparser()  # a lowering may have inline assembly
        sys.stdout.buffer.write(marshal.dumps(emit(job)))
    except RuntimeError as error:
        os.write(2, str(error).encode())
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
