"""Holds a task's footprints to the accesses that the vector engine makes."""

import contextlib
import itertools
import random
import warnings

import numpy as np

import atlasasm
from atlasasm.engines.vector import VectorEngine
from atlasasm.engines.vector.events import StepObserver
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import GraphArray, View
from atlasasm.workloads.tasks import make_task, prepare_task
from helpers import generator
from helpers.index_programs import PARAMETERS, generate_indices


def task_and_memory(kernel, **arguments):
    given = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
    arrays = [GraphArray(name, x.dtype, x.shape, is_given=True) for name, x in given.items()]
    views = {x.name: View(number, 0, x.dtype, x.shape) for number, x in enumerate(arrays)}
    kernel = kernel if type(kernel) is atlasasm.CompiledKernel else atlasasm.compile(kernel.program)
    at = kernel._launcher.kernel.image.locations[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", atlasasm.AtlasWarning)
        task, outputs = make_task("task", kernel, arguments | views, arrays, at)
    return task, [
        *(x.copy() for x in given.values()),
        *(np.zeros(x.shape, x.dtype) for x in outputs),
    ]


class _TooLongError(Exception):
    pass


class _Recorder(StepObserver):
    """Checks each access. It goes on after one that is out of bounds, to see more of them."""

    def __init__(self, task, launch, most_steps):
        self.found, self.launch, self.steps = footprints_of(task), launch, most_steps
        self.names = {x.handle: name for name, x in launch.arrays.items()}
        self.stored = {x.name: np.zeros(x.view.nbytes, bool) for x in task.operands}
        self.has_strayed = False

    def before_step(self, batch, operation, group):
        self.steps -= 1
        if self.steps < 0:
            raise _TooLongError

    def excuses(self, first, last, count):
        self.has_strayed = True
        return True

    def before_transfer(self, batch, transfer):
        name = transfer.area.kind == "buffer" and self.names.get(transfer.area.key)
        if name not in self.stored:
            return
        footprint, stored = self.found.operands[name], self.stored[name]
        offsets, size = transfer.offsets().astype(np.int64), transfer.type.size
        blocks = batch.first_block + transfer.lanes.ids.ravel() // batch.layout.width
        slabs = blocks // (self.launch.geometry.block_count // self.found.slabs)
        for span in [footprint.reads] * transfer.loads + [footprint.writes] * transfer.stores:
            assert span, name
            for slab in np.unique(slabs).tolist():
                own, allowed = offsets[slabs == slab], span.bytes_of(slab, slab + 1, len(stored))
                assert allowed.start <= own.min() <= own.max() + size <= allowed.stop, (name, slab)
        assert not footprint.merge or (transfer.loads and transfer.stores), name
        for byte in range(size * transfer.stores):
            stored[offsets + byte] = True


def checked_footprints(task, memory, most_steps=3000):
    """They must hold for a run of the task on this memory."""
    prepared, _ = prepare_task(task, memory, [])
    recorder = _Recorder(task, prepared.launch, most_steps)
    if not recorder.found.may_fault and not task.binding.empty:
        task.kernel._engines._race_guard.check(prepared.launch)
    with contextlib.suppress(_TooLongError):
        engine = VectorEngine(task.checked)
        stop = None if task.binding.empty else engine.run(prepared.launch, [recorder])
        if stop or recorder.has_strayed:
            assert recorder.found.may_fault, stop
        else:
            for name, footprint in recorder.found.operands.items():
                assert recorder.stored[name].all() or not footprint.is_overwritten, name
    return recorder.found


def compiled(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", atlasasm.AtlasWarning)
        return atlasasm.compile(atlasasm.assemble(source))


def check_indices(seed):
    """Also with arrays that are just long enough, and just too short."""
    program, pick = generate_indices(seed), random.Random(seed)
    kernel, found = compiled(program.loading), []
    numbers = [0, 1, 2, 3, 4, 5, 8, 16, 17, 64, 100, 128] * 3 + [-1, -3, 1 << 31, 1 << 32, 1 << 62]
    arguments = {name: pick.choice(numbers) for name in PARAMETERS}
    shape = [size * pick.randint(1, 4) + pick.choice((0, 0, 1)) for size in program.block[::-1]]
    arguments |= {"totals": np.zeros(shape, np.uint32), "highests": np.zeros(shape, np.uint64)}
    counts = {300}
    with contextlib.suppress(atlasasm.Fault):
        traced = {name: np.copy(x) if np.ndim(x) else x for name, x in arguments.items()}
        compiled(program.tracing)(x=np.zeros((1,) * program.rank, np.uint32), **traced)
        highest = int(traced["highests"].max())
        counts = {highest, highest + 1} if highest**program.rank < 1 << 20 else counts
    for count in counts:
        x = np.zeros((count,) * program.rank, np.uint32)
        found.append(checked_footprints(*task_and_memory(kernel, x=x, **arguments)))
    return found


def check_program(seed):
    source, arguments = generator.generate(seed, statements=8, faulty=seed % 3 == 0, brief=True)
    return [checked_footprints(*task_and_memory(compiled(source), **arguments))]


def check_barriers(seed):
    """Shared accesses, barriers and shuffles, under tests and loops that may part the lanes."""
    pick, labels = random.Random(seed), itertools.count()
    indices = ["mov.u32 i, %lane"] * 6 + ["add.u32 i, %lane, 64", "add.u32 i, %lane, k"]
    indices += "sub.u32 i, 63, %lane", "shr.u32 i, %lane, 1", "mul.u32 i, %lane, 2", "mov.u32 i, k"
    indices += "mad.u32 i, k, 64, %lane", "mad.u32 i, %lane.x, 2, %lane.y"

    def statements(depth):
        lines = []
        for _ in range(pick.randint(1, 3)):
            label, kind = f"@l{next(labels)}", pick.randrange(9 if depth else 6)
            side = pick.choice(("%lane", "%block", "%block", "k", "3", "3"))
            if kind < 3:
                access = pick.choice(
                    ("sts.u32 s[i], v", "lds.u32 v, s[i]", "atom.add.u32 _, s[i], 1")
                )
                lines += pick.choice(indices), "add.u32 v, v, %lane", access
            elif kind < 6:
                lines.append("bar.sync 0" if pick.random() < 0.85 else "shfl.xor.u32 v, v, 1")
            elif kind < 8:
                test = (
                    f"bra.{pick.choice(('lt', 'ge', 'ne'))}.u32 {side}, {pick.choice((1, 2, 32))}"
                )
                lines += f"{test}, {pick.choice((label, label, '@end'))}", *statements(depth - 1)
                lines.append(f"{label}:")
            else:
                counter = f"r{depth}"
                lines += f"mov.u32 {counter}, 0", f"{label}:", *statements(depth - 1)
                lines += f"add.u32 {counter}, {counter}, 1", f"and.u32 k, {counter}, 7"
                lines += f"min.u32 i, {side}, 4", f"bra.le.u32 {counter}, i, {label}"
        return lines

    head = ".out y u32[128]\n.grid 2\n.block 32, 2\n.shared s u32[600]\n.reg i, k, v"
    lines = [head, "mov.u32 v, 1\nmov.u32 k, 0", *statements(2), *statements(2)]
    kernel = compiled("\n".join([*lines, "stg.u32 y[%gid], v", "@end:", "exit"]))
    return [checked_footprints(*task_and_memory(kernel))]


def check_stores(seed):
    """A kernel that fills its output, in one of the usual ways, but perhaps with a slip."""
    pick = random.Random(seed)

    def near(number):
        return max(number + pick.choice((-1, 1)), 0) if pick.random() < 0.1 else number

    w, h, parts = pick.randint(1, 20), pick.randint(1, 12), pick.choice((1, 1, 2, 3))
    lines = [".inout out u16[h, w]", ".reg x, y, i, at, end"]
    way, rounds = pick.choice(("plane", "flat", "rows", "strides")), pick.choice((w, 40))
    if way == "plane":
        lanes = near(w) + pick.choice((0, 5)), near(h) + pick.choice((0, 3))
        lines += f".lanes {lanes[0]}, {lanes[1]}", f".block {pick.choice((4, 8))}, 2"
        lines += "mov.i32 x, %global.x", "mov.i32 y, %global.y"
    elif way == "rows":
        lines += (
            f".lanes {near(h)}",
            ".block 4",
            "mov.i32 y, %gid",
            f"mov.i32 x, {near(0)}",
            "@top:",
        )
    else:
        lanes = near(w * h) if way == "flat" else 8
        lines += f".lanes {lanes}", ".block 4", "mov.i32 i, %gid", "@top:"
        lines += f"div.i32 y, i, {max(near(w), 1)}", f"rem.i32 x, i, {max(near(w), 1)}"
    lines += f"bra.ge.i32 x, {near(w)}, @end", f"bra.ge.i32 y, {near(h)}, @end"
    if pick.random() < 0.15:
        test = pick.choice(("eq", "gt")), pick.choice("xy"), pick.randrange(12)
        lines.append(f"bra.{test[0]}.i32 {test[1]}, {test[2]}, @{pick.choice(('next', 'end'))}")
    lines += f"mad.i32 at, y, {near(w)}, x", f"mul.i32 at, at, {near(parts)}"
    if is_reversed := pick.random() < 0.2:
        lines.append(f"sub.i32 at, {near(w * h * parts - 1)}, at")
    lines.append("cvt.u64.i32 at, at")
    for part in range(parts):
        store = f"stg.u16 [out + at*2 {'+-'[is_reversed]} {2 * near(part)}], 1"
        if pick.random() < 0.3:
            arms = [store if pick.random() < 0.9 else "" for _ in range(2)]
            lines += f"bra.lt.i32 x, 3, @a{part}", arms[0], f"bra @b{part}", f"@a{part}:", arms[1]
            store = f"@b{part}:"
        lines.append(store)
    lines.append("@next:")
    if way == "rows":
        lines += (
            f"add.i32 x, x, {near(1)}",
            f"bra.{pick.choice(('lt', 'ne'))}.i32 x, {rounds}, @top",
        )
    elif way == "strides":
        lines += f"add.i32 i, i, {near(8)}", "bra @top"
    kernel = compiled("\n".join([*lines, "@end:", "exit"]))
    out = np.zeros((h, w * parts), np.uint16)
    return [checked_footprints(*task_and_memory(kernel, out=out))]
