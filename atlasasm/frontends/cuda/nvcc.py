"""Compiling with nvcc, which takes host code too.

nvcc runs its steps through a shell. So it works on a copy in a folder of its own, and the user's
paths and macros go to the preprocessor in a response file.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from atlasasm.frontends.cuda.jobs import INSTANCE_FILE, CompilerOutput, Job, placed, stamp
from atlasasm.frontends.cuda.nvrtc import toolkits
from atlasasm.support.signals import unwind_on_signal

# The seed gives a static kernel one symbol in every run. The last two only allow more programs.
_OPTIONS = (
    "-ptx",
    "--frandom-seed=0",
    "-Xcompiler=@options",
    "--expt-relaxed-constexpr",
    "--extended-lambda",
)
_ENVIRONMENT = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
)
_INSTANCE = "__atlas_instance"
# What CUDA 13 removed and much host code still uses. A user's own function beats a template.
REMOVED_API = """
#if CUDART_VERSION >= 13000
template <int = 0> cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
template <int = 0> cudaError_t cudaThreadExit() { return cudaDeviceReset(); }
struct __atlas_device_properties : cudaDeviceProp {
    int clockRate, memoryClockRate, computeMode, deviceOverlap, kernelExecTimeoutEnabled;
};
template <int = 0> cudaError_t cudaGetDeviceProperties(__atlas_device_properties *p, int device) {
    if (cudaError_t e = cudaGetDeviceProperties(static_cast<cudaDeviceProp *>(p), device)) return e;
    cudaDeviceGetAttribute(&p->clockRate, cudaDevAttrClockRate, device);
    cudaDeviceGetAttribute(&p->memoryClockRate, cudaDevAttrMemoryClockRate, device);
    cudaDeviceGetAttribute(&p->computeMode, cudaDevAttrComputeMode, device);
    cudaDeviceGetAttribute(&p->deviceOverlap, cudaDevAttrGpuOverlap, device);
    cudaDeviceGetAttribute(&p->kernelExecTimeoutEnabled, cudaDevAttrKernelExecTimeout, device);
    return cudaSuccess;
}
#define cudaDeviceProp __atlas_device_properties
#endif
"""
REMOVED_NAMES = re.compile(
    r"\b(cudaThread(Synchronize|Exit)|(memoryC|c)lockRate|computeMode|deviceOverlap"
    r"|kernelExecTimeoutEnabled)\b"
)


def find() -> str | None:
    folders = [os.environ.get("PATH", os.defpath), *(os.path.join(x, "bin") for x in toolkits())]
    path = shutil.which("nvcc", path=os.pathsep.join(folders))
    return path and os.path.abspath(path)


def fingerprint() -> list[object]:
    """What changes with nvcc. An output also lists the system headers that it depends on."""
    programs = [(path, stamp(path)) for path in (find(), shutil.which("gcc")) if path]
    return [*programs, *map(os.environ.get, _ENVIRONMENT)]


def compile_job(job: Job, nvcc: str) -> CompilerOutput:
    with unwind_on_signal(), tempfile.TemporaryDirectory(prefix="atlas-") as name:
        folder = Path(name)
        _write_inputs(job, folder)
        commands = [
            [
                nvcc,
                *_OPTIONS,
                *job.flags,
                mode,
                "-MD",
                "-MF",
                f"{n}.d",
                "-o",
                f"{n}.ptx",
                "input.cu",
            ]
            for n, mode in enumerate(job.modes)
        ]
        results = run_all(commands, os.curdir, folder)
        for status, log in results:
            if status:
                return CompilerOutput((), log or f"nvcc failed with status {status}")
        texts = [os.fsdecode((folder / f"{n}.ptx").read_bytes()) for n in range(len(commands))]
        rule = os.fsdecode((folder / "0.d").read_bytes())
    headers = tuple(filter(os.path.isabs, prerequisites(rule)))
    # The variable has served its purpose, and a kernel's address is no value for it to keep.
    initialiser = re.compile(rf"(?<=\s{_INSTANCE}) = ([\w$]+)")
    instance = initialiser.search(texts[0])
    ptx = tuple(initialiser.sub("", text) for text in texts)
    return CompilerOutput(ptx, results[0][1], instance and instance[1], headers)


def _write_inputs(job: Job, folder: Path) -> None:
    text = REMOVED_API + job.definitions + placed(job.text, job.path)
    if job.instance:
        use = f"__device__ void *{_INSTANCE} = (void *)&{job.instance};"
        text += "\n" + placed(use, INSTANCE_FILE)
    (folder / "input.cu").write_text(text, "utf-8")
    words = ["-iquote", os.path.dirname(job.path), *job.macros]
    words += (f"-I{each}" for each in job.include_dirs)
    write_response_file(folder / "options", words)


def write_response_file(path: Path, words: Iterable[str]) -> None:
    """For the host's compiler, which reads these words with no shell in between."""
    escaped = (re.sub(r"""[\s'"\\]""", r"\\\g<0>", word) for word in words)
    path.write_bytes(os.fsencode("\n".join(escaped)))


def run_all(
    commands: Sequence[Sequence[str]], scratch: str, cwd: Path | None = None
) -> list[tuple[int, str]]:
    """Run them side by side, one for each core. Returns the status and the log of each."""
    environment = os.environ | {"TMPDIR": scratch, "LC_ALL": "C"}
    at_once = max(2, os.cpu_count() or 1)
    with contextlib.ExitStack() as stack:
        processes: list[subprocess.Popen[bytes]] = []
        logs = []
        for number in range(len(commands)):
            for command in commands[len(processes) : number + at_once]:
                process = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    process_group=0,
                )
                processes.append(stack.enter_context(process))
                stack.callback(_stop, process)
            logs.append(os.fsdecode(processes[number].communicate()[0]))
        return [(process.returncode, log) for process, log in zip(processes, logs, strict=True)]


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """After an interruption, end nvcc together with the step that it is running."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


def prerequisites(rule: str) -> list[str]:
    """The paths in a rule for `make`, but for the source. nvcc writes one on each line."""
    lines = rule.splitlines()[1:]
    return [line.strip().removesuffix(" \\").replace("\\ ", " ") for line in lines if line.strip()]
