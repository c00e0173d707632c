"""Graphs that are captured from streams. One is its work, in the order of submission."""

from atlasasm.emulator.cudart.calls import call
from atlasasm.emulator.cudart.handles import Capture, ExecutableGraph, Graph, Stream
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.cudart.statuses import CallError, Status, Unsupported, check_range


@call("Q i")
def cudaStreamBeginCapture(rt: Runtime, handle: int, mode: int) -> None:
    check_range("a cudaStreamCaptureMode", mode, 0, 2)
    stream = rt.stream(handle)
    if stream is rt.context.legacy_stream:
        message, hint = "the default stream cannot be captured", "create a stream"
        raise CallError(Status.StreamCaptureUnsupported, message, hint)
    if stream.capture:
        raise CallError(Status.IllegalState, "the stream is already being captured")
    stream.capture, stream.follows = Capture(stream), {}
    rt.context.capturing.append(stream)


@call("Q Q")
def cudaStreamEndCapture(rt: Runtime, handle: int, out: int) -> None:
    stream = rt.stream(handle)
    if not (capture := stream.capture):
        raise CallError(Status.IllegalState, "the stream is not being captured")
    if capture.origin is not stream:
        raise CallError(Status.StreamCaptureUnmatched, "the capture began in another stream")
    members = [x for x in rt.context.capturing if x.capture is capture]
    for member in members:
        member.capture = None
        rt.context.capturing.remove(member)
    rt.host.put(out, "Q", 0)
    if capture.is_invalid:
        raise CallError(Status.StreamCaptureInvalidated, "an error has ended the capture")
    if any(x.follows.get(x, 0) > stream.follows.get(x, 0) for x in members):
        message = "another stream has work in the capture that this one does not wait for"
        hint = "record an event in that stream, and give it to cudaStreamWaitEvent"
        raise CallError(Status.StreamCaptureUnjoined, message, hint)
    rt.host.put(out, "Q", rt.handles.add(Graph(tuple(capture.work))))


def _capture_status(stream: Stream) -> int:
    return 1 + stream.capture.is_invalid if stream.capture else 0


@call("Q Q")
def cudaStreamIsCapturing(rt: Runtime, stream: int, out: int) -> None:
    rt.host.put(out, "i", _capture_status(rt.stream(stream)))


@call(
    "Q Q Q Q Q", "cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo_v3"
)
def get_capture_info(rt: Runtime, handle: int, out: int, number_out: int, *nodes: int) -> None:
    stream = rt.stream(handle)
    rt.host.put(out, "i", _capture_status(stream))
    if stream.capture and any(nodes):
        raise Unsupported(
            "cannot give a capture's graph or nodes", "ask only for its status and id"
        )
    if stream.capture and number_out:
        rt.host.put(number_out, "Q", stream.capture.number)


@call("Q", kind="query")
def cudaThreadExchangeStreamCaptureMode(rt: Runtime, at: int) -> None:
    mode = check_range("a cudaStreamCaptureMode", rt.host.get(at, "i")[0], 0, 2)
    rt.host.put(at, "i", rt.context.capture_modes.get(rt.thread, 0))
    rt.context.capture_modes[rt.thread] = mode


@call("Q")
def cudaGraphCreate(rt: Runtime, out: int) -> None:
    rt.host.put(out, "Q", rt.handles.add(Graph(())))


@call("Q Q")
def cudaGraphClone(rt: Runtime, out: int, graph: int) -> None:
    rt.host.put(out, "Q", rt.handles.add(Graph(rt.handles.get(graph, Graph).work)))


@call("Q Q Q")
def cudaGraphGetNodes(rt: Runtime, graph: int, nodes: int, count_out: int) -> None:
    if nodes:
        raise Unsupported("can only count a graph's nodes", "pass null for the array")
    rt.host.put(count_out, "Q", len(rt.handles.get(graph, Graph).work))


@call("Q Q", "cudaGraphInstantiate cudaGraphInstantiateWithFlags")
def instantiate(rt: Runtime, out: int, graph: int) -> None:
    rt.host.put(out, "Q", rt.handles.add(ExecutableGraph(rt.handles.get(graph, Graph).work)))


@call("Q Q Q")
def cudaGraphExecUpdate(rt: Runtime, handle: int, graph: int, result_out: int) -> None:
    executable, work = rt.handles.get(handle, ExecutableGraph), rt.handles.get(graph, Graph).work
    has_changed_shape = len(work) != len(executable.work)
    rt.host.put(result_out, "iQQ", 2 if has_changed_shape else 0, 0, 0)
    if has_changed_shape:
        raise CallError(Status.GraphExecUpdateFailure, "the graphs differ in their number of nodes")
    executable.work = work


@call("Q Q")
def cudaGraphUpload(rt: Runtime, graph: int, stream: int) -> None:
    rt.handles.get(graph, ExecutableGraph)
    rt.submit(stream)


@call("Q Q")
def cudaGraphLaunch(rt: Runtime, graph: int, stream: int) -> None:
    rt.submit(stream, *rt.handles.get(graph, ExecutableGraph).work)


@call("Q")
def cudaGraphDestroy(rt: Runtime, graph: int) -> None:
    rt.handles.remove(graph, Graph)


@call("Q")
def cudaGraphExecDestroy(rt: Runtime, graph: int) -> None:
    rt.handles.remove(graph, ExecutableGraph)
