"""Seeded graphs of mostly element-wise kernels, which spell the same lanes in many ways.

For a long run: `python -m helpers.fusion_graphs 0 1000 --engine native`.
"""

import functools
import random
import sys

import numpy as np

import atlasasm
from atlasasm.support.diagnostics import Location, SourceFile
from atlasasm.workloads.fusion import fuse_tasks
from atlasasm.workloads.graph import GraphArray, TaskGraph, View
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.steps import run_task
from atlasasm.workloads.tasks import Slot, make_task
from helpers.engines import Setup, ready
from helpers.seeds import report, seed_parser

_AT = Location(SourceFile("graph.py", ""), 1, 1)
_WORD = np.dtype(np.uint32)
_SCALARS = [0x7FA00001, 0x40200000]  # the bits of a NaN with a payload, and of 2.5
_EDGES = [0, 1, 0x80000000, 0x7F800000, 0x7FC00123, 0xFFA00001, 0x7E01FD02, 0x3F800000]
_SPECIALS = ["lane", "block", "blockdim", "griddim"]
_SPECIALS += [f"{kind}.{axis}" for kind in (*_SPECIALS, "global") for axis in "xy"] + ["gid"]
_FUNCTION = """
.func remember
.local seen u32[2]
    ld.u32 r9, seen[1]
    st.u32 seen[1], r1
    setlt.u32 p1, r1, 0x20000000
    exit.p1
    seteq.u32 p1, r1, r2
    ret.p1
    mad.u32 r1, r1, 3, r9
.end
"""


class _Kernel:
    """It reads `a` and `b` into r1 and r2, and stores r1 to `z`. Each lane has `items` words."""

    def __init__(self, pick, width, height, items):
        self.pick, self.sizes = pick, (height, width, items)
        self.lines, self.labels = [], 0
        self.is_shaped = pick.random() < 0.35
        self.shapes = {x: self._shape() for x in "abz"}
        self.types = {x: pick.choice(["u32", "u32", "f32"]) for x in "abz"}
        self.merges = pick.random() < 0.06
        self._launch()
        self._items()

    def _shape(self):
        height, width, items = self.sizes
        shapes = [(height * width * items,), (height * width, items)]
        return self.pick.choice(shapes + [self.sizes] * 3 * self.is_shaped)

    def add(self, *lines):
        self.lines += lines

    def label(self):
        self.labels += 1
        return f"@l{self.labels}"

    def _launch(self):
        """Sets r20 to the lane's place, and r21 and r22 to its column and row."""
        pick, (height, width, _) = self.pick, self.sizes
        extent = [width, height] if self.is_shaped else [width * height]
        block = pick.choice([(8, 4), (16, 1), (1, 3)] if self.is_shaped else [(32,), (7,), (256,)])
        limits, style = [*extent], pick.choice(["exact", "exact", "guard", "preset"])
        if pick.random() < 0.12:
            limits[pick.randrange(len(limits))] += pick.choice([-1, -1, -2, -1, 1])
        self.bounds = dict(zip(("nx", "ny"), [*limits, 1], strict=False))
        grid = [-(-max(count, 1) // size) for count, size in zip(limits, block, strict=True)]
        launch = {"lanes": [max(x, 0) for x in limits]} if style == "exact" else {"grid": grid}
        self.config = atlasasm.LaunchConfig(block=block, **launch)
        for axis, register in zip("xy", ("r21", "r22")[: len(extent)], strict=False):
            parts = f"%block.{axis}, %blockdim.{axis}, %lane.{axis}"
            if style == "exact":
                self.add(f"mov.i64 {register}, %global.{axis}")
                continue
            if style == "preset" and axis == "x":
                self.add("mad.u32 r252, r253, r254, r252", "bitcast.i32.u32 r0, r252")
            else:
                self.add(f"mad.i32 r0, {parts}")
            test = [f"setge.i32 p0, r0, n{axis}\nexit.p0", f"bra.le.i32 n{axis}, r0, @done"]
            self.add(pick.choice(test), f"cvt.i64.i32 {register}, r0")
        self.add(f"mad.i64 r20, r22, {width}, r21" if self.is_shaped else "mov.i64 r20, r21")

    def _items(self):
        items, style = self.sizes[2], self.pick.choice(["unrolled", "up", "down"])
        if style == "unrolled" or items == 1:
            for item in range(items):
                self.add(f"mov.i64 r23, {item}")
                self._item()
        elif style == "up":
            self.add("mov.i64 r23, 0", "@next:")
            self._item()
            self.add("add.i64 r23, r23, 1", f"bra.lt.i64 r23, {items}, @next")
        else:
            self.add(f"mov.u32 r24, {items - 1}", "@next:", "cvt.i64.u32 r23, r24")
            self._item()
            self.add("loop r24, @next")

    def _item(self):
        pick = self.pick
        for name, register in (("a", "r1"), ("b", "r2")):
            type_ = self.types[name]
            self.add(f"ld.{type_} r3, {self._place(name)}", f"bitcast.u32.{type_} {register}, r3")
        for _ in range(pick.randint(1, 3)):
            self._statement()
        if self.merges:
            self.add("and.u32 r3, r1, 3", "atom.add.u32 _, z[r3], r2")
            return
        type_, place = self.types["z"], self._place("z")
        if pick.random() < 0.1:
            self.add(f"ld.{type_} r3, {place}", f"bitcast.u32.{type_} r3, r3", "xor.u32 r1, r1, r3")
        self.add(f"bitcast.{type_}.u32 r3, r1", f"st.{type_} {place}, r3")

    def _place(self, name):
        pick, (height, width, items) = self.pick, self.sizes
        shape, last, lane = self.shapes[name], height * width - 1, "r20"
        if name != "z" and pick.random() < 0.1 / items:
            lane = "r25"
            self.add(
                pick.choice([
                    f"sub.i64 r25, {last}, r20",
                    f"add.i64 r25, r20, 1\nmin.i64 r25, r25, {last}",
                    "shr.i64 r25, r20, 1",
                    "mov.i64 r25, 0",
                    "add.i64 r25, r20, 1",
                ])
            )  # fmt: skip
        self.add(f"mad.i64 r26, {lane}, {items}, r23", "cvt.u64.i64 r27, r26")
        elements = {1: "r26", 2: f"{lane}, r23", 3: "r22, r21, r23"}[len(shape)]
        style = pick.choice(["element"] * 5 + ["address", "pointer", "pointer", "lea"])
        if style == "pointer":
            self.add(f"lea r28, [{name} + 8]", "mad.u64 r28, r27, 4, r28")
            return "*(r28 - 8)"
        if style == "lea":
            self.add(f"lea r28, {name}[{elements}]")
            return "*r28"
        return f"{name}[{elements}]" if style == "element" else f"[{name} + r27*4]"

    def _statement(self):
        pick, label = self.pick, self.label()
        operation, half = pick.choice(["add", "mul", "sub", "min"]), pick.choice(["f16", "bf16"])
        floats = "bitcast.f32.u32 r4, r1\nbitcast.f32.u32 r5, r2\n{}\nbitcast.u32.f32 r1, r4".format
        statements = {
            f"{operation}.u32 r1, r1, r2": 4,
            floats(f"{operation}.f32 r4, r4, r5"): 5,
            floats(f"{pick.choice(['neg', 'abs', 'mov', 'sqrt'])}.f32 r4, r4"): 3,
            floats("mad.f32 r4, r4, s, r5"): 2,
            floats("mov.f32 r4, s\nsetlt.u32 p2, r1, r2\nsel.f32 r4, p2, r4, r5"): 1,
            floats(f"cvt.{half}.f32 r4, r4\nmul.{half} r4, r4, 1.3\ncvt.f32.{half} r4, r4"): 2,
            f"mad.u32 r1, r1, 5, %{pick.choice(_SPECIALS)}": 3,
            "add.u32 r1, r1, r254": 1,
            "setlt.u32 p0, r1, 0x30000000\nexit.p0": 1,
            f"bra.lt.u32 r1, r2, {label}\nxor.u32 r1, r1, r2\n{label}:": 2,
            f"bra.lt.i64 r20, {pick.randrange(40)}, {label}\nnot.u32 r1, r1\n{label}:": 2,
            f"and.u32 r6, r2, 31\n{label}:\nmad.u32 r1, r1, 3, r6\nloop r6, {label}": 1,
            "and.u32 r6, r1, 3\nld.u32 r6, table[r6]\nadd.u32 r1, r1, r6": 1,
            "call @remember\ncall @remember": 1,
            "or.u32 r6, r1, r2\ndiv.u32 r1, r1, r6": 0.2,
            "seteq.u32 p3, r1, 0x7fc00123\ntrap.p3 7": 0.2,
            "reduce.add.u32 r1, r1, 2": 1,
            "block.max.u32 r6, %lane\nadd.u32 r1, r1, r6": 0.4,
        }
        self.add(*pick.choices([*statements], [*statements.values()]))

    def source(self):
        def declared(name):
            shape = self.shapes[name]
            dimensions = {1: "m", 2: f"n, {shape[-1]}", 3: f"h, w, {shape[-1]}"}[len(shape)]
            return f"{name} {self.types[name]}[{dimensions}]"

        pick = self.pick
        output = f"{pick.choice(['.out', '.out', '.inout'])} {declared('z')}"
        head = [".kernel stage", ".param s f32", ".param nx i32", ".param ny i32"]
        head += [f".in {declared('a')}", f".in {declared('b')}"]
        head += [".out z u32[4] merge add" if self.merges else output]
        head += [f".const table u32 = 3, {pick.randrange(3)}, 7, 11"]
        return "\n".join([*head, *self.lines, "@done:", ".end", _FUNCTION])


def generate_graph(seed, setup):
    """A graph, and the contents of its arrays."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    width, height = pick.choice([(16, 4), (13, 5), (32, 8), (9, 1), (1, 1), (1, 6), (40, 7)])
    items = pick.choice([1, 1, 1, 2, 3])
    count, arrays, contents, places, tasks = width * height * items, [], [], [], []

    def new_array(is_given):
        spare = pick.choice([0] * 6 + [1, items, count])
        words = rng.integers(1 << 32, size=count + spare + 4, dtype=_WORD)
        words = np.where(rng.random(len(words)) < 0.1, rng.choice(_EDGES, len(words)), words)
        is_kept = is_given or pick.random() < 0.3
        arrays.append(GraphArray(f"t{len(arrays)}", _WORD, words.shape, is_given, is_kept))
        contents.append(words.astype(_WORD) * is_given)
        places.extend(dict.fromkeys([(len(arrays) - 1, 4 * spare), (len(arrays) - 1, 0)]))
        return places[-1]

    new_array(True), new_array(True)
    for number in range(pick.randint(2, 6)):
        is_flat = seed % 3 == 1 and items > 1 and rng.random() < 0.4  # with a lane for each word
        kernel = _Kernel(pick, *((count, 1, 1) if is_flat else (width, height, items)))
        chosen = {"a": pick.choice(places[-2:]), "b": pick.choice(places)}
        chosen["z"] = pick.choice(places) if pick.random() < 0.25 else new_array(False)
        arguments = kernel.bounds | {"s": Slot(pick.randrange(2))}
        for name, place in chosen.items():
            arguments[name] = View(
                *place, np.dtype(f"{kernel.types[name][0]}4"), kernel.shapes[name]
            )
        if kernel.merges:
            arguments["z"] = View(*chosen["z"], _WORD, (4,))
        compiled = setup.compile(atlasasm.assemble(kernel.source()))[kernel.config]
        tasks.append(make_task(f"stage.{number}", compiled, arguments, arrays, _AT)[0])
    arrays[-1] = arrays[-1]._replace(is_kept=True)
    return TaskGraph(tuple(arrays), tuple(tasks)), contents


def _outcome(graph, contents):
    """The bytes of the kept arrays; or after a fault, its task, kind and source."""
    memory = [array.copy() for array in contents]
    for task in graph.tasks:
        try:
            run_task(task, memory, _SCALARS)
        except atlasasm.Fault:
            return task
    return [x.tobytes() for x, array in zip(memory, graph.arrays, strict=True) if array.is_kept]


def check_seed(seed, setup):
    """Fusion keeps every bit, and a fused task faults if one of its parts would. Returns labels."""
    plain, contents = generate_graph(seed, Setup("vector"))
    with ready(setup):
        graph = plain if setup == Setup("vector") else generate_graph(seed, setup)[0]
        fused, decisions = fuse_tasks(graph, Schedule())
        wanted, got = _outcome(plain, contents), _outcome(fused, contents)
    labels = ["fused"] * sum(x.is_done for x in decisions)
    if isinstance(wanted, list):
        assert got == wanted
    else:
        assert not isinstance(got, list), "the fault is lost"
        assert wanted.name in [x.name for x in got.originals]
        labels += ["fused fault"] * bool(got.parts)
    for task in (x for x in fused.tasks if x.parts):
        program = task.kernel._owner.program
        assert atlasasm.assemble(str(program)) == program
        assert task.is_direct
        labels += ["eliminated"] * len({n for x in task.parts for n in x.arrays} - task.arrays)
    return labels


if __name__ == "__main__":
    parser = seed_parser(__doc__)
    parser.add_argument("--engine", default="vector")
    options = parser.parse_args()
    from helpers.fusion_graphs import check_seed as check

    chosen = Setup(options.engine, is_large=options.engine == "native")
    sys.exit(report(functools.partial(check, setup=chosen), range(options.start, options.stop)))
