"""Running the first rows whole and in chunks, to see whether the result depends on the cut."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from atlasasm.diagnostics import Diagnostic, Note
from atlasasm.errors import Fault
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import format_value
from atlasasm.observe.check.findings import Finding
from atlasasm.runtime.arrays import Array, aligned_copy, bits_of, element_name
from atlasasm.runtime.launcher import Prepared
from atlasasm.runtime.refusals import counted
from atlasasm.stream.job import Job
from atlasasm.stream.launches import Launches
from atlasasm.stream.reading import Chunk, Reader, lay_out
from atlasasm.stream.sources import Resumed
from atlasasm.stream.totals import Totals

_CHUNKS = 8
_LEAST_STEP = 700


class Sample:
    """The job's sources still give all their rows afterwards."""

    def __init__(self, job: Job) -> None:
        plan, granule = job.plan, job.plan.granule
        # An odd number of granules is unlikely to match a period that the kernel has.
        step = min((_LEAST_STEP // granule | 1) * granule, plan.chunk)
        most = _CHUNKS * step
        first = Reader(plan, job.sources, 0, plan.total).next_chunk(lay_out(plan.cuts, most), most)
        assert first
        job.sources = {name: Resumed(first.arrays[name], x) for name, x in job.sources.items()}
        self._job, self._first = job, first
        self._step = step if first.length > step else granule
        self._whole: dict[str, Array] = {}
        self.length = first.length

    def _launches(self, chunk: int) -> Launches:
        job = self._job
        return Launches(job.executor, replace(job.plan, chunk=chunk, total=self.length), job.fixed)

    def _copy(self) -> dict[str, Array]:
        return {name: aligned_copy(rows) for name, rows in self._first.arrays.items()}

    def run_whole(self, run: Callable[[Prepared], object]) -> None:
        prepared = self._launches(self.length).prepare(Chunk(0, self.length, self._copy()))
        self._whole = prepared.arrays
        try:
            run(prepared)
        except Fault as fault:
            note = Note(
                f"that is in a sample, run whole with {self._job.plan.size} = {self.length}"
            )
            fault.diagnostic = replace(fault.diagnostic, notes=(*fault.diagnostic.notes, note))
            raise

    def findings(self) -> Iterator[Finding]:
        """After `run_whole`. Float sums are left out, since every cut rounds them differently."""
        plan = self._job.plan
        try:
            chunked = self._run_in_chunks()
        except Fault as fault:
            cause = Note(fault.message, fault.diagnostic.location)
            yield self._finding("the kernel faults in chunks, but not whole", 1, cause)
            return
        for buffer in (*(cut.buffer for cut in plan.outputs), *plan.merged):
            if not (buffer in plan.merged and buffer.merge == "add" and buffer.type.is_float):
                yield from self._differences(buffer, self._whole[buffer.name], chunked[buffer.name])

    def _run_in_chunks(self) -> dict[str, Array]:
        plan, arrays, launches = self._job.plan, self._copy(), self._launches(self._step)
        totals = Totals(plan)
        for origin in range(0, self.length or 1, self._step):
            end = min(origin + self._step, self.length)
            spans = {cut.buffer.name: slice(cut.rows(origin), cut.rows(end)) for cut in plan.cuts}
            rows = {name: arrays[name][span] for name, span in spans.items()}
            totals.add(launches.run(Chunk(origin, end - origin, rows)))
        assert totals.partial
        return arrays | totals.partial.merged

    def _differences(self, buffer: Buffer, whole: Array, chunked: Array) -> Iterator[Finding]:
        wanted, got = bits_of(whole).reshape(-1), bits_of(chunked).reshape(-1)
        if len(wrong := np.flatnonzero(wanted != got)):
            a, b = (format_value(int(bits[wrong[0]]), buffer.type) for bits in (wanted, got))
            element = element_name(buffer.name, whole.shape, int(wrong[0]))
            note = Note(f"{element} is {a} whole, but {b} in chunks")
            message = f"{buffer.name} depends on the cut, in {counted(len(wrong), 'element')}"
            yield self._finding(message, len(wrong), note)

    def _finding(self, message: str, count: int, cause: Note) -> Finding:
        plan = self._job.plan
        assert plan.signature.stream
        sample = Note(f"the sample has {plan.size} = {self.length}, and its chunks {self._step}")
        hint = (
            f"in a chunk, %gid restarts, {plan.size} is its length, and other rows are missing: "
            "add %origin for a row's own number, or run the kernel whole"
        )
        at = plan.signature.stream.location
        return Finding(
            Diagnostic("warning", "chunk-dependent", message, at, (cause, sample), hint), (), count
        )
