"""Random programs without races, made of what GPU kernels do between barriers.

A lane has a word `a` and a float `f`. Each step reads shared memory only after a barrier, and a
step that writes it does so at a different place in each lane.
"""

import itertools
import math
import random

import numpy as np

BLOCKS = [(16,), (32,), (64,), (64,), (96,), (128,), (256,), (16, 4), (8, 4), (32, 2)]
GRID = 3
_BARRIER = "bar.sync 0"
_SPECIAL_FLOATS = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf]


class _Writer:
    def __init__(self, rng):
        self.rng, self.block = rng, rng.choice(BLOCKS)
        self.lanes = math.prod(self.block)
        self.size = self.lanes * rng.choice([1, 1, 2]) + rng.choice([0, 0, 3])
        self.power = 1 << self.lanes.bit_length() - 1
        self._labels = itertools.count()

    def label(self):
        return f"@L{next(self._labels)}"

    def when(self, test, *lines):
        """`test` sets p."""
        after = self.label()
        return [*test, f"bra.!p {after}", *lines, f"{after}:"]

    def condition(self):
        rng = self.rng
        bound, bit = rng.randrange(self.lanes), 1 << rng.randrange(6)
        return rng.choice(
            [
                ["seteq.u32 p, 0, 0"],
                [f"set{rng.choice(['lt', 'ge', 'eq', 'ne'])}.u32 p, %lane, {bound}"],
                [f"and.u32 t, {rng.choice(['%lane', '%lane.x'])}, {bit}", "seteq.u32 p, t, 0"],
                [f"and.u32 t, a, {bit}", "setne.u32 p, t, 0"],
                [f"setlt.u32 q, %lane, {bound}", "setlt.f32 p, f, 0", "and.pred p, p, q"],
                [f"setge.u32 p, {rng.choice(['%block', 'k'])}, {rng.randrange(1, 4)}"],
            ]
        )

    def distinct_index(self):
        factors = [x for x in (1, 1, 1, 2, 3, 17, self.size - 1) if math.gcd(x, self.size) == 1]
        start = self.rng.choice([0, 0, 1, self.rng.randrange(self.size), "k"])
        return [f"mad.u32 i, %lane, {self.rng.choice(factors)}, {start}", *self.wrapped()]

    def wrapped(self):
        return [f"rem.u32 i, i, {self.size}"]

    def any_index(self):
        others = [
            [f"mov.u32 i, {self.rng.randrange(self.size)}"],
            [f"shr.u32 i, %lane, {self.rng.randrange(1, 6)}"],
            ["mov.u32 i, a", *self.wrapped()],
            [f"and.u32 i, a, {self.rng.choice([3, 15])}"],
        ]
        return self.rng.choice([self.distinct_index(), self.distinct_index(), *others])

    def store(self):
        store = self.rng.choice(
            [
                "sts.u32 s[i], a",
                "sts.f32 g[i], f",
                "cvt.u16.u32 h, a\ncvt.u64.u32 at, i\nsts.u16 [s + at*2], h",
            ]
        )
        return [_BARRIER, *self.when(self.condition(), *self.distinct_index(), store)]

    def load(self):
        load = self.rng.choice(
            [
                "lds.u32 t, s[i]\nmad.u32 a, a, 3, t",
                "lds.f32 e, g[i]\nadd.f32 f, f, e",
                "lds.f32 f, g[i]",
                "cvt.u64.u32 at, i\nlds.u16 h, [s + at*2]\ncvt.u32.u16 t, h\nxor.u32 a, a, t",
            ]
        )
        return [_BARRIER, *self.when(self.condition(), *self.any_index(), load)]

    def count(self):
        return [
            _BARRIER,
            *self.when(self.condition(), *self.any_index(), "atom.add.u32 t, s[i], a"),
        ]

    def halving(self, *body):
        top = self.label()
        start = [f"mov.u32 gap, {self.power >> self.rng.choice([1, 1, 2])}", f"{top}:", _BARRIER]
        return [*start, *body, "shr.u32 gap, gap, 1", f"bra.ne.u32 gap, 0, {top}"]

    def tree(self):
        step = ["add.u32 i, %lane, gap", "lds.f32 e, g[i]"]
        step += [f"{self.rng.choice(['add', 'max'])}.f32 f, f, e", "sts.f32 g[%lane], f"]
        rounds = self.halving(*self.when(["setlt.u32 p, %lane, gap"], *step))
        return [_BARRIER, "sts.f32 g[%lane], f", *rounds]

    def doubling_scan(self):
        step = self.when(["setge.u32 p, %lane, gap"], "sub.u32 i, %lane, gap", "lds.u32 t, s[i]")
        rounds = self.halving(
            "mov.u32 t, 0", *step, _BARRIER, "add.u32 a, a, t\nsts.u32 s[%lane], a"
        )
        return [_BARRIER, "sts.u32 s[%lane], a", *rounds]

    def network(self):
        swap = self.when(["setlt.u32 p, u, t"], "sts.u32 s[%lane], u", "sts.u32 s[i], t")
        pair = ["xor.u32 i, %lane, gap", "setlt.u32 p, %lane, i"]
        pair += [f"setlt.u32 q, i, {self.lanes}", "and.pred p, p, q"]
        return self.halving(*self.when(pair, "lds.u32 t, s[%lane]", "lds.u32 u, s[i]", *swap))

    def collective(self):
        rng = self.rng
        extreme = rng.choice(["min", "max"])
        return rng.choice(
            [
                [f"block.{rng.choice(['add', 'min', 'max'])}.u32 t, a", "xor.u32 a, a, t"],
                [f"block.{rng.choice(['add', extreme])}.f32 e, f", "sub.f32 f, f, e"],
                [f"block.{extreme}.f32 e, f", "bitcast.u32.f32 t, e", "add.u32 a, a, t"],
                ["cvt.f64.f32 w, f", f"block.{extreme}.f64 w, w", "cvt.f32.f64 f, w"],
                ["scan.add.u32 a, a"],
                ["cvt.u16.u32 h, a", "scan.add.u16 h, h", "cvt.u32.u16 t, h", "add.u32 a, a, t"],
                [*self.condition(), "block.count t, p", "add.u32 a, a, t"],
            ]
        )

    def split(self):
        """Lanes with a flag store in order, and perhaps the others do too."""
        rng = self.rng
        flag = [f"shr.u32 u, a, {rng.randrange(20)}", "and.u32 u, u, 1", "setne.u32 q, u, 0"]
        last = self.when([f"seteq.u32 p, %lane, {self.lanes - 1}"], "sts.u32 total[0], t")
        totals = [
            ["block.add.u32 j, u"],
            ["block.count j, q"],
            [*last, _BARRIER, "lds.u32 j, total[0]"],
        ]
        counts = [*flag, "scan.add.u32 t, u", *rng.choice(totals)]
        store = rng.choice(["sts.u32 s[i], a", "sts.f32 g[i], f"])
        if rng.random() < 0.3:
            return [*counts, *self.when(["mov.pred p, q"], "sub.u32 i, t, u", store)]
        room = rng.randrange(self.size - self.lanes + 1)
        ones = [f"sub.u32 j, {self.lanes - 1 + rng.choice([0, room])}, j", "add.u32 j, j, t"]
        places = [*counts, *ones, "sub.u32 i, %lane, t"]
        other, after = self.label(), self.label()
        arms = [f"bra.q {other}", store, f"bra {after}", f"{other}:", store.replace("[i]", "[j]")]
        stores = [["sel.u32 i, q, j, i", store], [*arms, f"{after}:"]]
        stores.append([*self.when(["mov.pred p, q"], "mov.u32 i, j"), store])
        return [*places, *rng.choice(stores), *self.load()]

    def runs(self):
        """Lanes store in a few runs, each of which is consecutive."""
        bits = self.rng.choice([1, 3, 4, 5])
        start = ["add.u32 u, %lane, k", f"shr.u32 u, u, {bits}"]
        moved = [
            f"setge.u32 q, u, {self.rng.randrange(8)}",
            f"sel.u32 u, q, {self.size - self.lanes}, 0",
        ]
        store = self.when(self.condition(), "add.u32 i, u, %lane", "sts.u32 s[i], a")
        return [_BARRIER, *start, *moved, *store]

    def shuffle(self):
        mode = self.rng.choice(["xor", "down", "up"])
        return [f"shfl.{mode}.u32 t, a, {self.rng.randrange(1, 20)}", "add.u32 a, a, t"]

    def repeated(self):
        top, steps = self.label(), [self.store, self.load, self.collective, self.split]
        body = [line for step in self.rng.choices(steps, k=2) for line in step()]
        start = [f"mov.u32 round, {self.rng.choice(['k', 2])}", f"{top}:"]
        return [*start, *body, "sub.u32 round, round, 1", f"bra.ne.u32 round, 0, {top}"]

    def mishap(self):
        """One lane leaves, waits elsewhere, or stores out of bounds."""
        test = [f"seteq.u32 p, {self.rng.choice(['%lane', '%gid'])}, {self.lanes - 3}"]
        return self.rng.choice(
            [
                [*test, "exit.p"],
                [*self.when(test, _BARRIER, "exit"), _BARRIER],
                [_BARRIER, *self.when(test, f"add.u32 i, %lane, {self.size}", "sts.u32 s[i], a")],
            ]
        )

    def steps(self):
        steps = [self.store, self.store, self.load, self.load, self.collective, self.collective]
        steps += [self.tree, self.doubling_scan, self.network, self.count, self.split]
        steps += [self.runs, self.repeated, *[self.shuffle] * (self.lanes % 32 == 0)]
        chosen = self.rng.choices(steps, k=self.rng.randrange(2, 5))
        if self.rng.random() < 0.2:
            chosen.insert(self.rng.randrange(len(chosen)), self.mishap)
        last = [_BARRIER, "lds.u32 t, s[%lane]", "xor.u32 a, a, t"] * (self.rng.random() < 0.7)
        return [line for step in chosen for line in step()] + last


def generate(seed):
    """The source, and the arguments."""
    writer = _Writer(rng := random.Random(seed))
    count = GRID * writer.lanes
    source = [
        f".in x u32[{count}]\n.in y f32[{count}]\n.param k u32",
        f".out words u32[{count}]\n.out floats f32[{count}]",
        f".grid {GRID}\n.block {', '.join(map(str, writer.block))}",
        f".shared s u32[{writer.size}]\n.shared g f32[{writer.size}]\n.shared total u32[1]",
        ".reg a, f, e, t, u, i, j, h, w, at, gap, round\n.pred p, q",
        "ldg.u32 a, x[%gid]\nldg.f32 f, y[%gid]",
        *writer.steps(),
        "stg.u32 words[%gid], a\nstg.f32 floats[%gid], f",
    ]
    numbers = np.random.default_rng(seed)
    y = numbers.standard_normal((GRID, writer.lanes)).astype(np.float32)
    y[1, :: rng.choice([1, 1, 7])] = rng.choice(_SPECIAL_FLOATS)
    y[1, rng.randrange(writer.lanes)] = rng.choice(_SPECIAL_FLOATS)
    x = numbers.integers(0, 2**32, count, np.uint32)
    return "\n".join(source), {"x": x, "y": y.ravel(), "k": rng.randrange(1, 4)}
