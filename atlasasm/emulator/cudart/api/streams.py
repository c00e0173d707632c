"""Streams, events and callbacks. Work is done as it is submitted, so nothing ever has to wait."""

import time

from atlasasm.emulator.cudart.calls import call
from atlasasm.emulator.cudart.channel import Callback
from atlasasm.emulator.cudart.handles import Event, Stream
from atlasasm.emulator.cudart.runtime import Runtime
from atlasasm.emulator.cudart.statuses import CallError, Status, check_range

_GREATEST_PRIORITY = -5
_ATTRIBUTE_BYTES = 64
_DISABLE_TIMING, _INTERPROCESS = 2, 4  # an event's flags


@call("Q", "cudaStreamCreate")
@call("Q I", "cudaStreamCreateWithFlags")
@call("Q I i", "cudaStreamCreateWithPriority")
def create_stream(rt: Runtime, out: int, flags: int = 0, priority: int = 0) -> None:
    stream = Stream(
        check_range("the flags", flags, 0, 1), min(0, max(_GREATEST_PRIORITY, priority))
    )
    rt.host.put(out, "Q", rt.handles.add(stream))


@call("Q")
def cudaStreamDestroy(rt: Runtime, stream: int) -> None:
    rt.handles.remove(stream, Stream)


@call("Q", "cudaStreamSynchronize cudaStreamQuery")
def synchronize_stream(rt: Runtime, stream: int) -> None:
    rt.refuse_in_capture([rt.stream(stream)], Status.StreamCaptureUnsupported, "synchronize")


@call("Q Q")
def cudaDeviceGetStreamPriorityRange(rt: Runtime, least: int, greatest: int) -> None:
    for out, priority in (least, 0), (greatest, _GREATEST_PRIORITY):
        if out:
            rt.host.put(out, "i", priority)


@call("Q Q")
def cudaStreamGetFlags(rt: Runtime, stream: int, out: int) -> None:
    rt.host.put(out, "I", rt.stream(stream).flags)


@call("Q Q")
def cudaStreamGetPriority(rt: Runtime, stream: int, out: int) -> None:
    rt.host.put(out, "i", rt.stream(stream).priority)


@call("Q Q")
def cudaStreamGetId(rt: Runtime, stream: int, out: int) -> None:
    rt.host.put(out, "Q", rt.stream(stream).number)


@call("Q Q")
def cudaStreamGetDevice(rt: Runtime, stream: int, out: int) -> None:
    rt.stream(stream)
    rt.host.put(out, "i", 0)


@call("Q i Q")
def cudaStreamSetAttribute(rt: Runtime, stream: int, attribute: int, value: int) -> None:
    rt.stream(stream).attributes[attribute] = rt.host.read(value, _ATTRIBUTE_BYTES)


@call("Q i Q")
def cudaStreamGetAttribute(rt: Runtime, stream: int, attribute: int, out: int) -> None:
    rt.host.write(out, rt.stream(stream).attributes.get(attribute, bytes(_ATTRIBUTE_BYTES)))


@call("Q Q")
def cudaStreamCopyAttributes(rt: Runtime, to: int, from_: int) -> None:
    rt.stream(to).attributes = dict(rt.stream(from_).attributes)


def _checked_function(function: int) -> int:
    if not function:
        raise CallError(Status.InvalidValue, "the function is null")
    return function


@call("Q Q Q")
def cudaLaunchHostFunc(rt: Runtime, stream: int, function: int, data: int) -> None:
    rt.submit(stream, Callback(_checked_function(function), data))


@call("Q Q Q I")
def cudaStreamAddCallback(rt: Runtime, stream: int, function: int, data: int, flags: int) -> None:
    check_range("the flags", flags, 0, 0)
    rt.refuse_in_capture([rt.stream(stream)], Status.StreamCaptureUnsupported, "add a callback")
    rt.submit(stream, Callback(_checked_function(function), stream, Status.Success, data))


@call("Q", "cudaEventCreate")
@call("Q I", "cudaEventCreateWithFlags")
def create_event(rt: Runtime, out: int, flags: int = 0) -> None:
    if check_range("the flags", flags, 0, 7) & _INTERPROCESS and not flags & _DISABLE_TIMING:
        raise CallError(Status.InvalidValue, "cudaEventInterprocess needs cudaEventDisableTiming")
    rt.host.put(out, "Q", rt.handles.add(Event(flags)))


@call("Q")
def cudaEventDestroy(rt: Runtime, event: int) -> None:
    rt.handles.remove(event, Event)


@call("Q Q")
@call("Q Q I", "cudaEventRecordWithFlags")
def cudaEventRecord(rt: Runtime, handle: int, stream: int, is_external: int = 0) -> None:
    event, found = rt.handles.get(handle, Event), rt.stream(stream)

    def record() -> None:
        event.seconds, event.capture = time.perf_counter(), None

    if found.capture and not is_external:  # it only marks a dependency within the graph
        event.seconds, event.capture, event.follows = None, found.capture, dict(found.follows)
    else:
        rt.submit(stream, record)


def _is_being_captured(event: Event) -> bool:
    return event.capture is not None and event.capture.origin.capture is event.capture


@call("Q", "cudaEventSynchronize cudaEventQuery")
def synchronize_event(rt: Runtime, handle: int) -> None:
    if _is_being_captured(rt.handles.get(handle, Event)):
        raise CallError(Status.CapturedEvent, "the event was recorded in a stream being captured")


@call("Q Q")
def cudaStreamWaitEvent(rt: Runtime, handle: int, event_handle: int) -> None:
    """Waiting for an event of a capture makes the stream a part of it."""
    stream, event = rt.stream(handle), rt.handles.get(event_handle, Event)
    if not _is_being_captured(event):
        return
    if stream is rt.context.legacy_stream:
        raise CallError(Status.StreamCaptureImplicit, "the default stream cannot join a capture")
    if stream.capture is None:
        stream.capture, stream.follows = event.capture, {}
        rt.context.capturing.append(stream)
    elif stream.capture is not event.capture:
        rt.refuse_in_capture([stream], Status.StreamCaptureMerge, "join two captures")
    for other, place in event.follows.items():
        stream.follows[other] = max(place, stream.follows.get(other, 0))


def _seconds_of(rt: Runtime, handle: int, role: str) -> float:
    event = rt.handles.get(handle, Event)
    if event.flags & _DISABLE_TIMING:
        raise CallError(
            Status.InvalidResourceHandle, f"the {role} event has cudaEventDisableTiming"
        )
    if event.seconds is None:
        raise CallError(Status.InvalidResourceHandle, f"the {role} event has not been recorded")
    return event.seconds


@call("Q Q Q")
def cudaEventElapsedTime(rt: Runtime, out: int, start: int, end: int) -> None:
    started = _seconds_of(rt, start, "first")
    rt.host.put(out, "f", 1000 * (_seconds_of(rt, end, "second") - started))
