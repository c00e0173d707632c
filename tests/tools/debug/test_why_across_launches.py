"""`why` in a whole program, against a model that remembers where each word came from."""

import contextlib
import gc
import mmap
import random
import weakref

import numpy as np
import pytest

import atlasasm
from atlasasm.api import monitors
from atlasasm.runtime.arrays import address_of
from atlasasm.tools.debug.errors import InterruptError
from atlasasm.tools.debug.launches import replays, stores
from atlasasm.tools.debug.launches.pages import PAGE_BYTES
from helpers.budget import scaled
from helpers.gpu import gpu_for, launch, load_ptx, upload
from helpers.recording import last_launch, recorded

WORDS = 8
# to[i] = from[i] + k, in each thread i whose bit is set in the mask
MOVE = """
.visible .entry move(.param .u64 to, .param .u64 from, .param .u32 mask, .param .u32 k) {
    .reg .b32 %r<6>; .reg .b64 %rd<4>; .reg .pred %p;
    ld.param.u64 %rd1, [to]; ld.param.u64 %rd2, [from];
    ld.param.u32 %r1, [mask]; ld.param.u32 %r2, [k];
    mov.u32 %r3, %tid.x; shr.u32 %r4, %r1, %r3; and.b32 %r4, %r4, 1;
    setp.eq.u32 %p, %r4, 0; @%p ret;
    mul.wide.u32 %rd3, %r3, 4; add.u64 %rd1, %rd1, %rd3; add.u64 %rd2, %rd2, %rd3;
    ld.global.u32 %r5, [%rd2]; add.u32 %r5, %r5, %r2; st.global.u32 [%rd1], %r5;
    ret;
}
"""


def kernel(body, name="step", engine="vector", declared=".in x f32[n]\n.out y f32[n]"):
    source = f".kernel {name}\n{declared}\n.lanes n\n{body}\n.end"
    return atlasasm.compile(atlasasm.assemble(source), engine=engine)


DOUBLE = kernel("ldg.f32 r0, x[%gid]\nadd.f32 r0, r0, r0\nstg.f32 y[%gid], r0", "double")
READ = kernel("ldg.f32 r0, x[%gid]", "read", declared=".in x f32[n]")


def elements(origin):
    """The nodes of a tree that are in buffers, from the root down."""
    own = [origin] if getattr(origin.storage, "area", None) else []
    return own + [x for source in origin.sources for x in elements(source)]


def trail(debugger, text, depth=60):
    """For each element: its launch and thread, if any, and its notes."""
    return [
        (*([str(x.launch.saved), x.write.record.lane] if x.write else []), *x.notes)
        for x in elements(debugger.why(text, depth))
    ]


class Program:
    """Makes random calls. A word's history is a list of events, latest first."""

    def __init__(self, seed):
        self.rng, self.gpu = random.Random(seed), gpu_for()
        self.module, self.memory = load_ptx(self.gpu, MOVE), self.gpu.memory
        self.calls = self.launches = 0
        self.shared = np.frombuffer(mmap.mmap(-1, 4 * WORDS), np.uint8)  # always at one address
        self.buffers, self.histories = [None] * 3, [None] * 3
        for number in range(3):
            self.allocate(number)

    def call(self):
        self.calls += 1
        return f"call{self.calls}"

    def allocate(self, number):
        if self.buffers[number]:
            self.memory.free(self.buffers[number].pointer, self.call())
            self.buffers[number] = None
        if number:
            self.buffers[number] = self.memory.allocate(4 * WORDS, call := self.call())
            ending = f"never written since {call}"
        else:
            self.shared[:] = 0
            self.buffers[0] = self.memory.adopt(self.shared, "managed", call := self.call())
            ending = f"0 from the start or from the host: no launch has written it since {call}"
        self.histories[number] = [[ending]] * WORDS

    def act(self):
        rng, memory = self.rng, self.memory
        to, from_ = rng.sample(range(3), 2)
        count = rng.randint(1, WORDS)
        at, source = rng.randint(0, WORDS - count), rng.randint(0, WORDS - count)
        target, old = self.buffers[to].pointer + 4 * at, self.histories[from_][source:]
        doubt = "" if to else ", unless the host has changed it since"
        new = {}
        match rng.choice(["launch"] * 5 + ["copy", "rows", "fill", "upload", "host", "allocate"]):
            case "launch":
                mask, k = rng.getrandbits(count), rng.choice([0, 0, 1])
                pointer = self.buffers[from_].pointer + 4 * source
                launch(self.module, "move", target, pointer, mask, k, block=count)
                self.launches += 1
                name = f"launch {self.launches} of move"
                new = {i: [(name, i), *old[i]] for i in range(count) if mask >> i & 1}
            case "copy":
                pointer = self.buffers[from_].pointer + 4 * source
                memory.copy(target, pointer, 4 * count, call := self.call())
                new = {i: [f"copied by {call}", *old[i]] for i in range(count)}
            case "rows":  # packed words to every other one
                pointer, rows = self.buffers[from_].pointer + 4 * source, (count + 1) // 2
                memory.copy_rows(target, 8, pointer, 4, 4, rows, call := self.call())
                new = {2 * i: [f"copied by {call}", *old[i]] for i in range(rows)}
            case "fill":
                memory.fill(target, rng.randrange(2), 4 * count, call := self.call())
                new = {i: [f"filled by {call}{doubt}"] for i in range(count)}
            case "upload":
                data = memory.writing(target, 4 * count, call := self.call())
                data.view(np.uint32)[:] = rng.randrange(3)
                new = {i: [f"copied from the host by {call}{doubt}"] for i in range(count)}
            case "host":
                self.call()
                self.shared.view(np.uint32)[at] = 1000 * self.calls
                self.histories[0][at] = ["the host"]
            case "allocate":
                self.allocate(to)
        for index, history in new.items():
            self.histories[to][at + index] = history


def events(debugger, text):
    """In the model's form."""
    found = []
    for row in trail(debugger, text, depth=200):
        writer = [row[:2]] if len(row) > 1 and isinstance(row[1], int) else []
        notes = [x for x in row[2 * len(writer) :] if not x.startswith("written as")]
        found += notes + writer
    return found


@pytest.mark.parametrize("seed", range(16))
def test_each_word_is_followed_to_where_the_model_says_it_came_from(seed, monkeypatch):
    monkeypatch.setattr("atlasasm.tools.debug.launches.trail._MOST_COPIES", 100)
    with recorded() as monitor:
        program = Program(seed)
        for _ in range(30):
            program.act()
        for buffer, histories in zip(program.buffers, program.histories, strict=True):
            launch(program.module, "move", buffer, buffer, 0, 0)
            program.launches += 1
            debugger = last_launch(monitor)
            for index, expected in enumerate(histories):
                found = events(debugger, f"((unsigned *)to)[{index}]")
                if expected[-1] == "the host":
                    assert "the host has changed" in found[-1] or "changed by the host" in found[-1]
                    found[-1] = "the host"
                assert found == expected


def test_arrays_are_followed_through_views_but_not_past_the_hosts_changes():
    with recorded() as monitor:
        y = DOUBLE(x=np.arange(8, dtype=np.float32))
        y[5] = 99
        READ(x=y[4:])
    debugger = last_launch(monitor)
    assert trail(debugger, "x[2]") == [
        ("launch 1 of double", 6, "written as y[6]"),
        ("from the host",),
    ]
    assert trail(debugger, "x[1]") == [("changed by the host after launch 1 of double",)]


def test_a_new_array_at_the_address_of_a_freed_one_has_no_writer():
    zeros = np.zeros(8, np.float32)
    with recorded() as monitor:
        DOUBLE(x=zeros, y=(y := np.ones(8, np.float32)))
        address, alive = address_of(y), weakref.ref(y)
        del y
        assert alive() is None
        candidates = [np.zeros(8, np.float32) for _ in range(100)]
        READ(x=next(x for x in candidates if address_of(x) == address))
    assert trail(last_launch(monitor), "x[3]") == [("from the host",)]


def test_an_output_that_a_launch_only_clears():
    some = kernel("ldg.f32 r0, y[%gid]\nstg.f32 y[0], 5.0", "some")
    with recorded() as monitor:
        READ(x=some(x=np.zeros(1, np.float32).repeat(4), y=np.ones(4, np.float32)))
    assert trail(last_launch(monitor), "x[2]") == [("cleared at the start of launch 1 of some",)]


def test_parts_of_an_item_that_have_different_sources():
    gpu = gpu_for()
    module = load_ptx(gpu, MOVE)
    with recorded() as monitor:
        a, b = upload(gpu, [7, 8], np.uint32), upload(gpu, [0, 0], np.uint32)
        launch(module, "move", b, a, 1, 0)
        gpu.memory.fill(b.pointer + 6, 1, 1, "cudaMemset")
        launch(module, "move", b, b, 0, 0)
    debugger = last_launch(monitor)
    assert trail(debugger, "((unsigned *)to)[1]") == [("partly filled by cudaMemset",)]
    (writer, _) = trail(debugger, "((char *)to)[1]")
    assert writer[:2] == ("launch 1 of move", 0) and writer[2].startswith("which wrote")


@pytest.mark.parametrize("count", scaled(20, 200))
def test_a_nan_is_followed_through_many_launches_with_few_replays_open(count):
    root = kernel("ldg.f32 r0, x[%gid]\nsqrt.f32 r0, r0\nstg.f32 y[%gid], r0", "root")
    with recorded() as monitor:
        x = root(x=np.array([4, -1], np.float32))
        for _ in range(count):
            x = DOUBLE(x=x)
        READ(x=x)
    origin = last_launch(monitor).why("x[1]")
    gc.collect()
    assert len(monitor.replays._open) < 10
    while "the NaN starts here" not in origin.notes:
        origin = origin.sources[0]
    assert str(origin.launch.saved) == "launch 1 of root"


def test_a_replay_that_gives_another_value_says_so():
    """On the vector engine, both lanes load before either stores. Native code is faked here."""
    racy = kernel(
        "ldg.f32 r0, y[0]\nadd.f32 r0, r0, 1.0\nstg.f32 y[0], r0",
        "racy",
        declared=".inout y f32[n]",
    )

    class OtherOrder(monitors.Monitor):
        def watch(self, launch):
            stack = contextlib.ExitStack()
            stack.callback(y.__setitem__, slice(None), [2, 3])
            return stack

    y = np.zeros(2, np.float32)
    with recorded() as monitor:
        with monitors.monitoring(OtherOrder()):
            racy(y=y)
        READ(x=y)
    reason = "the result depends on the order of atomics, or on a race"
    debugger = last_launch(monitor)
    assert trail(debugger, "x[0]")[0][-1] == f"but this replay leaves 1.0: {reason}"
    assert trail(debugger, "x[1]") == [
        (f"changed by launch 1 of racy, but not in its replay: {reason}",)
    ]


def test_the_history_keeps_changed_pages_within_its_budget_and_says_where_it_ends():
    bump = kernel(
        "ldg.f32 r0, y[at]\nadd.f32 r0, r0, 1.0\nstg.f32 y[at], r0",
        "bump",
        declared=".param at u32\n.inout y f32[n]",
    )[atlasasm.LaunchConfig(1, 1)]
    y, budget = np.ones(64 * PAGE_BYTES // 4, np.float32), 16 * PAGE_BYTES
    with recorded(history=budget) as monitor:
        for at in [0, *[PAGE_BYTES] * 40]:
            bump(y=y, at=at)
        READ(x=y)
    log, debugger = monitor.replays.log, last_launch(monitor)
    copies = [
        x for saved in log.launches() for x in (*saved.before.values(), *saved.after.values())
    ]
    pages = {id(page): len(page) for x in copies for page in x.pages}
    assert 10 < len(log.launches()) < 17 and sum(pages.values()) <= y.nbytes + budget
    ending = ("older than the history, which --history limits to 256 KiB",)
    assert trail(debugger, "x[0]") == [ending]
    found = trail(debugger, f"x[{PAGE_BYTES}]")
    assert found[0][0] == "launch 41 of bump" and found[-1] == ending


def test_an_answer_opens_no_more_replays_than_there_is_room_for(monkeypatch):
    monkeypatch.setattr(replays.Replay, "nbytes", 1 << 30)
    with recorded() as monitor:
        x = np.ones(4, np.float32)
        for _ in range(6):
            x = DOUBLE(x=x)
        READ(x=x)
    *writers, (ending,) = trail(last_launch(monitor), "x[0]")
    assert [x[0] for x in writers] == [f"launch {n} of double" for n in (6, 5, 4, 3)]
    assert ending.startswith("from launch 2 of double, but --history has no room")


def test_an_interrupted_search_keeps_what_it_found_and_can_be_asked_again(monkeypatch):
    monkeypatch.setattr(replays, "_PROGRESS_SECONDS", -1)
    with recorded() as monitor:
        READ(x=DOUBLE(x=DOUBLE(x=np.ones(4, np.float32))))
    debugger = last_launch(monitor)
    origin = debugger.view().origin("x[0]")
    monitor.replays._on_slow = lambda saved: saved.number == 1 and debugger.interrupt()
    with pytest.raises(InterruptError):
        debugger.explain(origin, None)
    assert [str(x.launch.saved) for x in elements(origin)] == ["launch 2 of double"]
    monitor.replays._on_slow = lambda saved: None
    assert len(trail(debugger, "x[0]")) == 3


@pytest.mark.parametrize(
    ("place", "is_guessed"),
    [
        ("mad.u32 r0, %global.y, 20, %global.x", True),
        ("mad.u32 r0, %global.x, 12, %global.y", True),
        ("sub.u32 r0, 239, %gid", True),
        ("mul.u32 r0, %gid, 77\nrem.u32 r0, r0, 240", False),
    ],
)
def test_in_a_long_launch_only_the_likely_block_is_replayed(place, is_guessed, monkeypatch):
    for limit in ("_MANY_BLOCKS", "_MANY_LANES", "_MANY_INSTRUCTIONS"):
        monkeypatch.setattr(stores, limit, 0)
    source = f".out y u32[240]\n.grid 5, 4\n.block 4, 3\n{place}\nstg.u32 y[r0], %gid"
    with recorded() as monitor:
        y = atlasasm.compile(atlasasm.assemble(source), engine="vector")()
        READ(x=y.view(np.float32))
    debugger = last_launch(monitor)
    found = [debugger.why(f"x[{index}]") for index in range(0, 240, 17)]
    assert [origin.write.record.lane for origin in found] == y[::17].tolist()
    assert all(x.launch.debugger.timeline.only_block is not None for x in found) == is_guessed
    assert debugger.rewind("x[17]").launch.debugger.timeline.only_block is None


def test_a_value_that_was_set_is_not_followed():
    with recorded() as monitor:
        DOUBLE(x=DOUBLE(x=np.ones(4, np.float32)))
    debugger = last_launch(monitor)
    debugger.assign("x[1]", "5")
    assert trail(debugger, "x[1]") == [("changed with set at step 0",)]
