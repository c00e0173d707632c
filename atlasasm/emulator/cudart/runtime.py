"""The CUDA runtime of one process: its state, and how a call's errors are reported."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from atlasasm.api import monitors
from atlasasm.emulator.cudart.call_sites import CallSite, CodeMap
from atlasasm.emulator.cudart.calls import Call
from atlasasm.emulator.cudart.channel import Callback, Channel, Disconnected
from atlasasm.emulator.cudart.device_code import RegisteredCode
from atlasasm.emulator.cudart.handles import Handles, Stream, Work
from atlasasm.emulator.cudart.host_memory import HostMemory, address_for_host
from atlasasm.emulator.cudart.registry import ManagedVariable, Registry
from atlasasm.emulator.cudart.statuses import CallError, Status, Unsupported
from atlasasm.emulator.errors import CudaError, ErrorCode, code_of
from atlasasm.emulator.gpu import EmulatedGpu
from atlasasm.emulator.kernels import GpuKernel
from atlasasm.emulator.memory import Allocation
from atlasasm.runtime.errors import launch_fault
from atlasasm.runtime.fault_wording import with_advice_on_lines
from atlasasm.runtime.launch import Triple, coordinates
from atlasasm.runtime.printing import HeldOutput, PrintOutput
from atlasasm.support.diagnostics import Diagnostic
from atlasasm.support.errors import AssemblyError, AtlasError, Fault

NON_BLOCKING = 1  # a stream's flag
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_FORKED = (
    "this process was forked after its parent had used the GPU",
    "fork before the first CUDA call, or call exec in the child",
)

# A "fault" is a kernel's, or something that a GPU could do and atlasasm cannot. A "refused" call is
# one that CUDA refuses too. A "note" explains why the program has crashed.
# "unchecked" warns of errors that only --check can find.
ReportKind = Literal["fault", "refused", "note", "unchecked"]


class Report(NamedTuple):
    kind: ReportKind
    error: AtlasError


@dataclass
class Context:
    """What `cudaDeviceReset` puts back, besides memory and handles."""

    sticky: int = 0  # the error of a kernel's fault
    shown_sticky: int = 0  # the same, once a call has returned it
    device_flags: int = 0
    cache_config: int = 0
    limits: dict[int, int] = field(default_factory=dict)
    pools: dict[str, int] = field(default_factory=dict)  # the "default" and the "current" one
    legacy_stream: Stream = field(default_factory=Stream)
    thread_streams: dict[int, Stream] = field(default_factory=lambda: defaultdict(Stream))
    capture_modes: dict[int, int] = field(default_factory=dict)  # by thread
    capturing: list[Stream] = field(default_factory=list)


class Runtime:
    call: Call  # the one that is being answered
    thread: int  # which made it
    attached: bytes  # a kernel's arguments, if they came with the call

    def __init__(self, host: Channel, gpu: EmulatedGpu, report: Callable[[Report], None]) -> None:
        self.host, self.gpu, self._report = host, gpu, report
        self._printed = gpu.print_output = HeldOutput()
        self.is_launching = False  # only then may an interrupt be raised
        self.version = 0  # the major one of the library that the process asked for
        self.inherits_context = False  # its parent had used the GPU before it forked
        self.context, self.handles = Context(), Handles()
        self.memory = HostMemory(host, gpu.memory)
        self.registry = Registry(gpu, self._place)
        gpu.device_code = RegisteredCode(self.registry)
        self.code = CodeMap(host.pid)
        self._callback: Callback | None = None
        self._paused: dict[int, list[Iterator[Work]]] = defaultdict(list)  # by thread
        self._reported = set[object]()

    def answer(self, call: Call, thread: int, data: bytes) -> None:
        self.call, self.thread, self.attached = call, thread, data[call.layout.size :]
        needs_context = call.kind == "context"
        if needs_context and self.context.sticky:
            status = self.context.shown_sticky = self.context.sticky
        elif needs_context and self.inherits_context:
            status = self._refuse(CallError(Status.InitializationError, *_FORKED))
        else:
            try:
                call.handler(self, *call.layout.unpack_from(data))
                status = 0
            except AtlasError as error:
                status = self._refuse(error)
            except MemoryError:
                status = self._refuse(CallError(Status.MemoryAllocation, "out of memory"))
        if callback := self._callback:
            self._callback = None
            self.host.call_back(callback)
        else:
            self.host.finish(status, self.context.shown_sticky, needs_context)

    def reset(self) -> None:
        self.gpu.reset()
        self.memory.reset()
        self.handles.clear()
        self.context = Context()

    def close(self) -> None:
        """The next process of a test suite should not wait for the garbage collector."""
        self.host.close()
        self.gpu.memory.free_all("the end of the program")

    def site(self) -> CallSite:
        """It costs a backtrace, and so a round trip to the program."""
        return CallSite(self.call.name, self.host.backtrace(), self.code)

    def site_for_monitors(self) -> CallSite | str:
        return self.site() if monitors.active else self.call.name

    def stream(self, handle: int) -> Stream:
        if handle == _PER_THREAD_STREAM or (not handle and self.call.is_per_thread):
            return self.context.thread_streams[self.thread]
        if handle <= _LEGACY_STREAM:
            return self.context.legacy_stream
        return self.handles.get(handle, Stream)

    def submit(self, handle: int, *work: Work) -> None:
        """Do the work now, unless the stream is being captured into a graph."""
        stream = self.stream(handle)
        if capture := stream.capture:
            if capture.is_invalid:
                raise CallError(Status.StreamCaptureInvalidated, "an error has ended the capture")
            capture.work += work
            stream.follows[stream] = len(capture.work)
            return
        if self.context.capturing and stream is self.context.legacy_stream:
            blocking = [x for x in self.context.capturing if not x.flags & NON_BLOCKING]
            self.refuse_in_capture(blocking, Status.StreamCaptureImplicit, "use the default stream")
        self._run(iter(work))

    def resume(self) -> None:
        """Carry on after a callback."""
        self._run(self._paused[self.thread].pop())

    def _run(self, work: Iterator[Work]) -> None:
        for each in work:
            if self.context.sticky:
                return
            if isinstance(each, Callback):
                self._callback = each
                self._paused[self.thread].append(work)
                return
            each()

    def refuse_in_capture(self, streams: list[Stream], status: Status, action: str) -> None:
        if captures := [stream.capture for stream in streams if stream.capture]:
            for capture in captures:
                capture.is_invalid = True
            raise CallError(status, f"a program cannot {action} while a stream is being captured")

    def launch(
        self, kernel: GpuKernel, grid: Triple, block: Triple, shared: int, values: list[bytes]
    ) -> None:
        """As on a GPU, a launch that faults succeeds, and later calls give the error."""
        if self.memory.has_arenas and kernel.may_roam_arenas and self._is_new("arenas"):
            self.report("unchecked", _weaker_checks(kernel))
        try:
            self.is_launching = True
            try:
                kernel.launch(grid, block, shared, values, self._caller)
            finally:
                self.is_launching = False
        except KeyboardInterrupt as interrupt:
            self.context.sticky = Status.LaunchFailure
            unstarted = launch_fault("Interrupted", f"the launch of {kernel.name} was interrupted")
            self.report("fault", interrupt.args[0] if interrupt.args else unstarted)
        except Fault as fault:
            self.context.sticky = code_of(fault)
            self._pass_on_prints()
            if self.context.sticky == ErrorCode.Assert:
                self.host.print(_assertion(fault, kernel, grid, block), 2)
            self.report("fault", fault)
        if self._printed.pieces:
            self._pass_on_prints()

    def _caller(self) -> monitors.Caller | None:
        # An interrupt between a command and its answer would leave the channel out of step.
        was_launching, self.is_launching = self.is_launching, False
        try:
            site = self.site()
        except Disconnected:  # Ctrl-C has ended it, and the report should still say where it was
            return None
        finally:
            self.is_launching = was_launching
        return site.caller

    def _pass_on_prints(self) -> None:
        text, self._printed.pieces = "".join(self._printed.pieces), []
        if text:
            self.host.print(text)
        if self._printed.left_out:
            PrintOutput().note_left_out(self._printed.left_out)
            self._printed.left_out = 0

    def report(self, kind: ReportKind, error: AtlasError) -> None:
        if kind != "note":  # what the program has printed comes first, unless it has crashed
            with contextlib.suppress(Disconnected):
                self.host.print("")
        if isinstance(error, AssemblyError):
            first, *others = error.diagnostics
            error = AssemblyError([with_advice_on_lines(first), *others])
        elif isinstance(error, Fault):
            error.diagnostic = with_advice_on_lines(error.diagnostic)
        self._report(Report(kind, error))

    def _refuse(self, error: AtlasError) -> int:
        """Report the error, but only once for a call in a loop, and give its status."""
        site, name = self.site(), self.call.name
        if isinstance(error, CudaError):
            message = error.message.removeprefix(str(site)).removeprefix(name)
            subject = "it" * message.startswith(" ")  # the call was the sentence's subject
            error = CallError(Status(error.code), subject + message.removeprefix(": "))
        if not isinstance(error, CallError):  # a kernel or a module that cannot run here
            if self._is_new(str(error)):
                self.report("fault", error)
            return Status.NotSupported
        is_ours = isinstance(error, Unsupported)
        if self._is_new(
            (name, error.message) if is_ours else (error.status, site.return_addresses)
        ):
            message = f"{name}{' ' if is_ours else ': '}{error.message}"
            diagnostic = Diagnostic("error", error.kind, message, site.location, hint=error.hint)
            self.report("fault" if is_ours else "refused", Fault(diagnostic))
        return error.status

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._reported
        self._reported.add(key)
        return is_new

    def _place(self, variable: ManagedVariable) -> Allocation:
        allocation = self.memory.allocate_variable(variable.size, variable.symbol)
        self.host.put(variable.pointer_at, "Q", address_for_host(allocation))
        return allocation


def _weaker_checks(kernel: GpuKernel) -> Fault:
    message = (
        "there are too many managed allocations to check each by itself, so an overrun or a use "
        f"after free may go unnoticed in {kernel.name} and later kernels"
    )
    hint = "atlas-cuda --check finds those too; -Wno-stray-access hides this warning"
    return Fault(Diagnostic("warning", "stray-access", message, hint=hint))


def _assertion(fault: Fault, kernel: GpuKernel, grid: Triple, block: Triple) -> str:
    """The line that a GPU prints."""
    places = coordinates(fault.block or 0, grid), coordinates(fault.lane or 0, block)
    where = "block: [{},{},{}], thread: [{},{},{}]".format(*places[0], *places[1])
    condition = fault.message.removeprefix("assertion failed: ")
    return f"{fault.file}:{fault.line}: {kernel.name}: {where} Assertion `{condition}` failed.\n"
