"""The client's side of a Dask cluster: handing out a stream in parts, which are runs of chunks."""

import contextlib
import math
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any

from atlasasm.stream.job import StreamJob
from atlasasm.stream.launches import Streamable
from atlasasm.stream.plan import StreamPlan
from atlasasm.stream.reader import Chunk, ChunkReader, allocate_windows
from atlasasm.stream.sinks import RowSink
from atlasasm.stream.sources import RowSource, SharedFile
from atlasasm.stream.worker import PartResult, TaskConfig, fingerprints, run_part
from atlasasm.support.errors import AtlasError
from atlasasm.support.warning_filters import ignoring_warnings

# A task costs milliseconds, so a part has many chunks; fewer if the client must hold and send them.
_SHARED_PART_BYTES, _SENT_PART_BYTES = 512 << 20, 8 << 20
_MAX_PARTIAL_BYTES = 8 << 20
_MAX_BYTES_IN_FLIGHT = 512 << 20
_PARTS_PER_THREAD = 4
_POLL_SECONDS, _SECONDS_WITHOUT_WORKERS = 1, 30


def part_length(plan: StreamPlan, max_bytes: int, threads: int = 1) -> int:
    """A multiple of the chunk length. Each thread gets several parts, to balance the load."""
    merged = sum(math.prod(plan.uncut_shapes[x.name]) * x.type.size for x in plan.merged)
    counts = [max_bytes // (plan.slot_bytes(plan.chunk) or plan.chunk)]
    counts.append(_MAX_PARTIAL_BYTES // (merged + 1024))
    if plan.total is not None:
        counts.append(-(-plan.total // (plan.chunk * threads * _PARTS_PER_THREAD)))
    return max(min(counts), 1) * plan.chunk


def run_on_cluster(job: StreamJob, client: Any, recipe: Callable[[], Streamable]) -> None:
    """The counterpart of `job.run_here`. `recipe` makes the job's program on a worker."""
    job.check_parallel("stream it on one machine")
    with _cluster_errors():
        _ClusterRun(job, client, recipe).run()


class _ClusterRun:
    """Collects the parts in order, so that merges, faults and pipes behave as on one machine."""

    def __init__(self, job: StreamJob, client: Any, recipe: Callable[[], Streamable]) -> None:
        self._job, self._client = job, client
        self._pending: deque[tuple[int, Any]] = deque()
        self._last_worker_seen = time.monotonic()
        while not self._threads():
            time.sleep(_POLL_SECONDS / 10)
        reads, writes = self._shared_files(job.sources), self._shared_files(job.sinks)
        self._config = TaskConfig.of(job, recipe, reads, writes)

    def _threads(self) -> int:
        """The number of worker threads. Raises an error if there have been none for too long."""
        count: int = sum(self._client.nthreads().values())
        if count:
            self._last_worker_seen = time.monotonic()
        elif time.monotonic() - self._last_worker_seen > _SECONDS_WITHOUT_WORKERS:
            message = f"the cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s"
            raise AtlasError("ClusterError", message)
        return count

    def _shared_files(
        self, ends: Mapping[str, RowSource] | Mapping[str, RowSink]
    ) -> dict[str, SharedFile]:
        """The files that every worker sees as this machine does."""
        files = {name: file for name, x in ends.items() if (file := x.shared_file)}
        if not files or self._job.plan.total is None:
            return {}
        paths = [file.path for file in files.values()]
        answers = self._client.run(fingerprints, paths, on_error="ignore").values()
        views = zip(files.items(), fingerprints(paths), *answers, strict=True)
        return {name: file for (name, file), own, *others in views if set(others) == {own}}

    def run(self) -> None:
        plan, config = self._job.plan, self._config
        sources = {name: x for name, x in self._job.sources.items() if name not in config.reads}
        sends_rows = bool(sources) or self._job.sinks.keys() != config.writes.keys()
        threads = self._threads() or 1
        length = part_length(plan, _SENT_PART_BYTES if sends_rows else _SHARED_PART_BYTES, threads)
        max_pending = 2 * threads
        if sends_rows:
            fitting = _MAX_BYTES_IN_FLIGHT // (plan.slot_bytes(length) or 1)
            max_pending = min(max_pending, max(fitting, 2))
        # Submitted as a task, not scattered, so that Dask can recompute it if its workers die.
        config_future = self._submit(pickle.loads, pickle.dumps(config))
        try:
            for part in self._parts(sources, length):
                self._pending.append((part.length, self._submit(run_part, config_future, *part)))
                while len(self._pending) > max_pending:
                    self._collect_oldest()
            while self._pending:
                self._collect_oldest()
        finally:
            for future in (config_future, *(future for _, future in self._pending)):
                future.release()

    def _parts(self, sources: dict[str, RowSource], length: int) -> Iterator[Chunk]:
        plan = self._job.plan
        reader = ChunkReader(plan, sources)
        sent = tuple(cut for cut in plan.cuts if cut.buffer.name in sources)
        while True:
            try:
                part = reader.next_chunk(allocate_windows(sent, length), length)
            except AtlasError:
                while self._pending:  # an earlier part's fault comes first
                    self._collect_oldest()
                raise
            if part is None:
                return
            yield part

    def _submit(self, function: Callable[..., object], *arguments: object) -> Any:
        with ignoring_warnings(UserWarning):  # Dask warns of a large graph
            return self._client.submit(function, *arguments, key=f"atlas-{uuid.uuid4().hex}")

    def _collect_oldest(self) -> None:
        length, future = self._pending[0]
        while True:
            try:
                result: PartResult = future.result(timeout=_POLL_SECONDS)
                break
            except TimeoutError:
                self._threads()
        self._pending.popleft()
        for name, rows in result.rows.items():
            self._job.sinks[name].write(rows)
        self._job.engine_name = result.engine or self._job.engine_name
        self._job.record(length, result.partials)


@contextlib.contextmanager
def _cluster_errors() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker:
        message = "one part of the stream has killed each worker that tried it"
        raise AtlasError("ClusterError", f"{message}; they may be short of memory") from None
    except (CancelledError, CommClosedError, ClosedClientError):
        raise AtlasError("ClusterError", "the scheduler is gone, or cancelled the work") from None
    except ModuleNotFoundError as error:
        message = f"the cluster lacks {error.name}: install atlasasm on its scheduler and workers"
        raise AtlasError("ClusterError", message) from None
