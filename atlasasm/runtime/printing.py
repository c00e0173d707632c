"""The log in which a launch collects its prints, and the way from there to text.

The log has room for `MAX_PRINTS` records, laid out as `abi.py` says. Until it is full, a print
claims the next record with an atomic. After that the records are a max-heap of their keys, behind a
lock, and a print replaces the highest one if its own key is lower. So the same prints are kept
whatever the order in which lanes run.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.limits import MAX_PRINTS
from atlasasm.isa.operands import Message, Predicate
from atlasasm.isa.printing import formatter
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import PRINT_NUMBER_BITS, PrintWord
from atlasasm.runtime.launch import Launch, Stop

Words = NDArray[np.uint64]

_MOST_PARTS = 256
_PRINTS_IN_A_WRITE = 1024  # one print may be long, so the text is not made all at once


def empty_log(record_words: int) -> Words:
    return np.zeros(PrintWord.RECORDS + MAX_PRINTS * record_words, np.uint64)


def _records_in(log: Words) -> Words:
    return log[PrintWord.RECORDS :].reshape(MAX_PRINTS, -1)


def _in_order(records: Words) -> Words:
    return records[np.argsort(records[:, 0], kind="stable")[:MAX_PRINTS]]


def ordered_records(log: Words) -> Words:
    """The records that a launch has written, in the fixed order."""
    return _in_order(_records_in(log)[: int(log[PrintWord.WRITTEN])])


class Prints(NamedTuple):
    """The vector engine's prints so far. It never changes, so copies of a run can share it.

    Records with equal keys keep their order, so a key need not count its lane's prints.
    """

    parts: tuple[Words, ...] = ()
    total: int = 0  # with those that are not kept
    cutoff: int = Type.u64.highest  # no print with this key or a higher one is kept any more

    def added(self, records: Words, count: int) -> "Prints":
        """After `count` more prints, of which these may be kept."""
        parts = (*self.parts, records) if len(records) else self.parts
        more = Prints(parts, self.total + count, self.cutoff)
        if len(parts) < _MOST_PARTS and sum(map(len, parts)) < 2 * MAX_PRINTS:
            return more
        kept = more.kept()
        cutoff = int(kept[-1, 0]) if len(kept) == MAX_PRINTS else self.cutoff
        return Prints((kept,), more.total, cutoff)

    def kept(self) -> Words:
        """The first `MAX_PRINTS` records, in the fixed order."""
        return _in_order(np.concatenate(self.parts)) if self.parts else np.zeros((0, 2), np.uint64)

    def store(self, log: Words | None) -> None:
        if log is not None and self.total:
            kept = self.kept()
            _records_in(log)[: len(kept)] = kept
            log[PrintWord.WRITTEN], log[PrintWord.LEFT_OUT] = len(kept), self.total - len(kept)


NO_PRINTS = Prints()


def printed_types(kernel: CheckedKernel, pc: int) -> list[Type | None]:
    """The types of the values of the `print` at this position. None stands for a predicate."""
    values = (read.operand for read in kernel.image.code[pc].reads())
    return [None if isinstance(x, Predicate) else kernel.index_type(pc, x) for x in values]


def texts(kernel: CheckedKernel, records: Words) -> Iterator[str]:
    """The text of each record."""
    formatters: dict[int, Callable[[Sequence[int]], str]] = {}
    for _, pc, *values in map(np.ndarray.tolist, records):
        if pc not in formatters:
            (message,) = kernel.image.code[pc].operands
            assert isinstance(message, Message)
            formatters[pc] = formatter(message.text, printed_types(kernel, pc))
        yield formatters[pc](values)


class PrintOutput:
    """Where a kernel's text goes. This one looks up `sys.stdout` each time, as `print` does."""

    def write(self, text: str) -> None:
        write_text(text, "stdout")

    def note_left_out(self, count: int) -> None:
        more = "1 more print was" if count == 1 else f"{count:,} more prints were"
        write_text(f"note: {more} left out: only the first {MAX_PRINTS:,} are kept\n", "stderr")


class HeldOutput(PrintOutput):
    """Keeps what it is given."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.left_out = 0

    def write(self, text: str) -> None:
        self.pieces.append(text)

    def note_left_out(self, count: int) -> None:
        self.left_out = count

    def pass_to(self, output: PrintOutput) -> None:
        for piece in self.pieces:
            output.write(piece)
        if self.left_out:
            output.note_left_out(self.left_out)


def write_text(text: str, stream_name: str) -> None:
    """It spells out what the stream cannot encode, and flushes, to come before any error."""
    stream = getattr(sys, stream_name)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    if stream is not None:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()


class Transcript:
    """Shows the prints of one launch, or of a stream's launches, which share the limit."""

    def __init__(self, output: PrintOutput) -> None:
        self._output, self._room, self._left_out = output, MAX_PRINTS, 0

    def add(self, kernel: CheckedKernel, launch: Launch, stop: Stop | None) -> None:
        log = launch.memory.prints
        assert log is not None
        records = _records_in(log)[: int(log[PrintWord.WRITTEN])]
        left_out = int(log[PrintWord.LEFT_OUT])
        if stop:  # higher blocks may or may not have run
            end = (stop.block + 1) * launch.geometry.block_size << PRINT_NUMBER_BITS
            if not (is_lower := records[:, 0] < end).all():
                records, left_out = records[is_lower], 0
        count = min(len(records), self._room)
        self._room -= count
        self._left_out += left_out + len(records) - count
        if count:
            ordered = _in_order(records)
            for start in range(0, count, _PRINTS_IN_A_WRITE):
                part = ordered[start : min(start + _PRINTS_IN_A_WRITE, count)]
                self._output.write("".join(texts(kernel, part)))

    def close(self) -> None:
        if self._left_out:
            self._output.note_left_out(self._left_out)
