"""Whole programs on the stand-in. `cases.cu` checks the API's results itself."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from atlasasm import checking
from atlasasm.api import monitors
from atlasasm.emulator.cudart.channel import Channel, Command
from atlasasm.emulator.cudart.process import run_program, serving
from atlasasm.emulator.gpu import EmulatedGpu
from helpers.tools import SCRIPTS, link_with_nvcc, system_tool

SOURCE = Path(__file__).with_name("cases.cu")
LINES = {
    line.rpartition("@")[2]: number
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if "  // @" in line
}


def nvcc(*words, cwd=None):
    link_with_nvcc("-arch=compute_80", "-g", "-lineinfo", *words, cwd=cwd)


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    system_tool("addr2line")
    path = tmp_path_factory.mktemp("cudart") / "cases"
    nvcc(SOURCE, "-o", path)
    return str(path)


def run(*argv):
    reports = []
    return run_program(argv, EmulatedGpu, reports.append), reports


@pytest.mark.parametrize(
    "case",
    "devices copies symbols launches streams graphs threads forks".split(),  # noqa: SIM905
)
def test_calls_do_what_cuda_documents(cases, case):
    assert run(cases, case) == (0, [])


def test_host_memory_works_and_weaker_checks_are_announced(cases):
    status, [(kind, warning)] = run(cases, "host_memory")
    assert (status, kind) == (0, "unchecked") and "unnoticed in walk" in warning.message


def test_kernels_print_in_order_with_the_host_and_run_in_static_destructors(cases, capfd):
    assert run(cases, "prints") == (0, [])
    assert capfd.readouterr().out == "before\nkernel 5\nkernel 6\nafter\nlate 6\n"


def test_refused_calls_are_explained_at_their_lines(cases):
    status, reports = run(cases, "refusals")
    assert status == 0
    assert {report.kind for report in reports} == {"refused"}
    for mark, words in {
        "overrun": f"cases.cu:{LINES['malloc']} [cudaErrorInvalidValue]",
        "swapped": "these pointers need cudaMemcpyDeviceToHost",
        "address": "pass that pointer, with no &",
        "unreadable": "cannot be read",
        "unwritable": "cannot be written",
        "symbol": "pass the variable itself",
        "variable": "run past the end of gain, which has 4 bytes",
        "huge": "cudaMalloc: it needs 1 EiB",
        "interior": "at byte 4",
        "wrong_free": "hint: use cudaFree",
        "block": "2,048 threads",  # in a loop, but reported once
        "double": f"cases.cu:{LINES['free']} [",
        "destroyed": "the stream has been destroyed",
    }.items():
        (error,) = (x.error for x in reports if x.error.line == LINES[mark])
        assert words in str(error)


def test_a_fault_is_sticky_until_a_reset(cases):
    status, [(kind, fault)] = run(cases, "fault")
    assert (status, kind, fault.kind) == (0, "fault", "BufferOutOfBounds")
    assert f"cases.cu:{LINES['launch']}\n" in str(fault)


def test_a_failed_assertion_goes_to_the_program_s_stderr(cases, capfd):
    status, [(kind, fault)] = run(cases, "assertion")
    assert (status, kind, fault.line) == (0, "fault", LINES["assert"])
    assert "-lineinfo" not in str(fault)
    line = "insist: block: [0,0,0], thread: [3,0,0] Assertion `threadIdx.x < n` failed.\n"
    assert capfd.readouterr().err.endswith(f"cases.cu:{LINES['assert']}: {line}")


def test_a_report_with_no_source_line_says_how_to_get_one(tmp_path):
    source, program = tmp_path / "bare.cu", tmp_path / "bare"
    source.write_text("""
        __device__ int x;
        __global__ void k() { __trap(); }
        __global__ void racy() { x = threadIdx.x; }
        __global__ void refused() { x = tex1Dfetch<int>(1, 0); }
        int main() { racy<<<1, 2>>>(); refused<<<1, 1>>>(); k<<<1, 1>>>(); }
    """)
    link_with_nvcc("-arch=compute_75", source, "-o", program)
    with checking(raises=False) as check:
        _, [(_, refusal), (_, fault)] = run(program)
    for report in map(str, (refusal, fault, check.findings[0])):
        assert report.startswith("module1.ptx:") and report.count("a build with -lineinfo") == 1


def test_what_is_not_supported_counts_as_a_fault(cases):
    status, [call, kernel] = run(cases, "unsupported")
    assert (status, call.kind, kernel.kind) == (0, "fault", "fault")
    assert call.error.message == "cudaMallocArray is not supported"
    assert call.error.line == LINES["array"]
    assert "textures are not supported" in kernel.error.message


def test_a_crash_on_a_device_pointer_is_explained(cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for a core dump
    status, [(kind, error)] = run(cases, "dereference")
    assert (status, kind, error.line) == (-signal.SIGSEGV, "note", LINES["crash"])
    assert error.message.endswith(f"cases.cu:{LINES['malloc']}")


@pytest.mark.parametrize(
    ("case", "said"),
    [("host_free", "hint: free it with cudaFree"), ("after_free", "that was freed by cudaFree at")],
)
def test_a_crash_in_or_after_freeing_is_explained(cases, tmp_path, monkeypatch, case, said):
    monkeypatch.chdir(tmp_path)
    status, [(_, error)] = run(cases, case)
    assert status == -signal.SIGSEGV and said in str(error)


def test_the_child_of_a_fork_cannot_use_its_parents_gpu(cases):
    status, [(kind, error)] = run(cases, "late_fork")
    assert (status, kind, error.line) == (0, "refused", LINES["forked"])


def test_each_process_of_a_script_has_its_own_gpu(cases):
    status, reports = run("sh", "-c", '"$0" fault & "$0" threads && wait $! && exit 5', cases)
    assert (status, len(reports)) == (5, 1)


def test_another_thread_can_serve(cases, tmp_path, monkeypatch):
    awkward = tmp_path / ("a b:" + "c" * 100)  # for LD_PRELOAD, and for a socket
    awkward.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(awkward))
    reports = []
    with serving(EmulatedGpu, reports.append) as variables:
        folder = Path(variables["LD_PRELOAD"].split()[-1]).parent
        assert folder.stat().st_mode & 0o777 == 0o700
        subprocess.run([cases, "fault"], env=os.environ | variables, check=True)
    assert [report.kind for report in reports] == ["fault"]
    assert not folder.exists()


@pytest.mark.parametrize(
    ("end", "signal_", "status", "words"),
    [
        ("killed", None, 128 + signal.SIGKILL, "Killed"),
        ("exits", None, 7, ""),
        ("waits", signal.SIGINT, 128 + signal.SIGINT, "[Interrupted]"),
        ("handler", signal.SIGINT, 8, "[Interrupted]"),
        ("ignores", signal.SIGINT, 3, "[Interrupted]"),
        ("waits", signal.SIGTERM, 128 + signal.SIGTERM, ""),
        ("waits", signal.SIGKILL, -signal.SIGKILL, "the emulated GPU is gone"),
    ],
)
def test_an_endless_kernel_ends_with_either_process(cases, tmp_path, end, signal_, status, words):
    with subprocess.Popen(
        [SCRIPTS / "atlas-cuda", "--engine", "native", "--timeout", "60", cases, "endless"],
        env=os.environ | {"END": end, "TMPDIR": str(tmp_path.parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == "spinning\n"
        if signal_:
            process.send_signal(signal_)
        _, errors = process.communicate(timeout=50)
    assert process.returncode == status
    assert words in errors
    assert "Traceback" not in errors


def test_an_interrupt_before_a_kernel_starts_is_a_fault(cases):
    class Interrupting(monitors.Monitor):
        def watch(self, launch):
            signal.raise_signal(signal.SIGINT)

    with monitors.monitoring(Interrupting()):
        _, [(kind, error)] = run(cases, "prints")
    assert (kind, error.kind) == ("fault", "Interrupted")


def test_an_interrupt_does_not_cut_into_an_exchange_with_the_program(cases, monkeypatch):
    send = Channel._command

    def interrupted(channel, *words):
        send(channel, *words)
        if words[0] == Command.BACKTRACE:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Channel, "_command", interrupted)
    with monitors.monitoring(monitors.Monitor()):
        assert run(cases, "launches") == (0, [])


PLUGIN = {
    "plugin.cu": """
        extern __device__ int total;
        __device__ int tripled(int x);
        __global__ void add(int x) { total += tripled(x); }
        extern "C" int run(int x) {
            cudaStreamCaptureStatus status;
            cudaGraph_t graph;
            cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal);
            cudaStreamIsCapturing(cudaStreamPerThread, &status);
            cudaStreamEndCapture(0, &graph);
            add<<<1, 1>>>(x);
            cudaMemcpyFromSymbol(&x, total, sizeof x);
            return status == cudaStreamCaptureStatusActive ? x : -1;
        }
    """,
    "helpers.cu": "__device__ int total = 1;\n__device__ int tripled(int x) { return 3 * x; }\n",
    "main.c": """
        #include <dlfcn.h>
        #include <stdio.h>
        int main(int count, char **words) {
            for (int i = 1; i < 3; i++) {
                void *plugin = dlopen(words[1], RTLD_NOW);
                printf("%d\\n", ((int (*)(int))dlsym(plugin, "run"))(i));
                dlclose(plugin);
            }
        }
    """,
}


def test_a_relocatable_plugin_with_an_rpath_and_per_thread_streams(tmp_path, capfd):
    for name, text in PLUGIN.items():
        (tmp_path / name).write_text(text)
    real = Path(system_tool("nvcc")).resolve().parents[1]
    rpath = f"-rpath,{real / 'lib64'}:{real / 'lib'},--disable-new-dtags"
    flags = ["-rdc=true", "-shared", "-Xcompiler=-fPIC", "--default-stream=per-thread"]
    nvcc(*flags, "-Xlinker", rpath, "plugin.cu", "helpers.cu", "-o", "plugin.so", cwd=tmp_path)
    subprocess.run([system_tool("gcc"), "main.c", "-o", "main", "-ldl"], check=True, cwd=tmp_path)
    assert run(str(tmp_path / "main"), str(tmp_path / "plugin.so")) == (0, [])
    assert capfd.readouterr().out == "4\n7\n"
