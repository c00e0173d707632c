"""Random kernels in which most blocks repeat each other, and a few go another way or race."""

import random

import numpy as np

_SPECIALS = ("%global.x", "%global.y", "%block.x", "%block.y", "%block", "%gid", "%lane", "%lane.x")
_CONDITIONS = ("lt", "le", "gt", "ge", "eq", "ne", "ltu", "geu")
_INTEGERS = ("r0", "r1", "r2")
_MARGIN = 24  # elements beyond the last lane's


class BlockPatterns:
    """`source` is the kernel, and `arguments()` gives fresh arrays for it."""

    def __init__(self, seed):
        self._seed, self._random = seed, random.Random(seed)
        choose = self._random.choice
        self._block = choose([(8, 1), (4, 2), (32, 1)])
        grid = choose([(64, 1), (45, 1), (12, 9), (1, 50)])
        self._width = self._block[0] * self._block[1]
        self._lanes = grid[0] * grid[1] * self._width
        self._extent = [g * b for g, b in zip(grid, self._block, strict=True)]
        is_ragged = self._chance(0.25)
        self._lines, self._labels = [], 0
        self._emit(
            f".in x i32[{self._lanes + _MARGIN}]",
            f".inout z i32[{self._lanes + _MARGIN}]",
            f".{'inout' if is_ragged or self._chance(0.5) else 'out'} y i32[{self._lanes}]",
            ".inout sums i32[8]",
            f".lanes {self._extent[0] - is_ragged}, {self._extent[1]}",
            f".block {self._block[0]}, {self._block[1]}",
            f".shared tile i32[{self._width + 2}]",
            ".local own i32[2]",
            *(f"mov.i32 {register}, {choose(_SPECIALS)}" for register in _INTEGERS),
            "ld.i32 r3, x[%gid]",
        )
        self._statements(self._random.randint(3, 9), depth=0, is_together=True)
        self._emit("st.i32 y[%gid], r3")
        self.source = "\n".join(self._lines)

    def arguments(self):
        values = np.random.default_rng(self._seed)
        sizes = {
            "x": self._lanes + _MARGIN,
            "z": self._lanes + _MARGIN,
            "y": self._lanes,
            "sums": 8,
        }
        arrays = {name: values.integers(0, 8, size, np.int32) for name, size in sizes.items()}
        arrays["x"][values.integers(self._lanes)] = 9999
        return arrays

    def _emit(self, *lines):
        self._lines += lines

    def _chance(self, share):
        return self._random.random() < share

    def _label(self):
        self._labels += 1
        return f"@l{self._labels}"

    def _number(self):
        edges = (*self._extent, self._lanes, self._lanes // self._width, 2, 9, 1 << 31)
        number = self._random.choice(edges) - self._random.randint(1, 10)
        return self._random.choice([number, number // 2, self._random.randint(0, 5)])

    def _integer(self):
        return self._random.choice([*_INTEGERS, *_INTEGERS, *_SPECIALS])

    def _statements(self, count, depth, is_together):
        kinds = [self._arithmetic] * 4 + [self._shared] * 5 + [self._global] * 2 + [self._rare] * 2
        for _ in range(count):
            if depth < 2 and self._chance(0.3):
                self._random.choice([self._if, self._if, self._loop])(depth + 1, is_together)
            elif is_together and self._chance(0.25):
                self._emit("bar.sync 0")
            else:
                self._random.choice(kinds)()

    def _arithmetic(self):
        choose = self._random.choice
        d, a, b = choose(_INTEGERS), self._integer(), self._integer()
        power, other = 1 << self._random.randint(0, 5), choose([b, self._number()])
        choices = [
            f"{choose(['add', 'sub', 'min', 'max'])}.i32 {d}, {a}, {other}",
            f"mad.i32 {d}, {a}, {choose([-1, 2, 3, 1 << 24, 1 << 28])}, {b}",
            f"{choose(['shl', 'shr'])}.i32 {d}, {a}, {self._random.randint(0, 5)}",
            f"{choose(['div', 'rem', 'div.nofault'])}.i32 {d}, {a}, {power}",
            f"{choose(['and', 'or', 'xor'])}.i32 {d}, {a}, {choose([power - 1, -power])}",
            f"set{choose(_CONDITIONS)}.i32 p0, {a}, {self._number()}\nsel.i32 {d}, p0, {a}, {b}",
            f"cvt.{(narrow := choose(['u8', 'i8', 'i16']))}.i32 r5, {a}\ncvt.i32.{narrow} {d}, r5",
            f"{choose(['neg', 'not'])}.i32 {d}, {a}",
        ]
        self._emit(choose(choices))

    def _access(self, element):
        if self._chance(0.5):
            self._emit(f"ld.i32 r6, {element}", "mad.i32 r3, r3, 3, r6")
        else:
            self._emit(f"st.i32 {element}, r3")

    def _shared(self):
        if self._chance(0.8):
            self._access(f"tile[%lane + {self._random.randint(0, 2)}]")
        else:
            self._emit(f"and.i32 r4, {self._integer()}, {self._width - 1}")
            self._access("tile[r4]")

    def _global(self):
        index = self._random.choice(["%gid"] * 4 + ["%gid + 1", "r4", "r4"])
        if index == "r4" and self._chance(0.5):
            self._emit("xor.i32 r4, %gid, 1")
        elif index == "r4":
            self._emit(f"max.i32 r4, {self._integer()}, 0", f"min.i32 r4, r4, {self._lanes - 1}")
        self._access(f"{self._random.choice('zzy')}[{index}]")

    def _rare(self):
        choose = self._random.choice
        choices = [
            f"ld.i32 {choose(_INTEGERS)}, x[{choose(['%gid', '%lane', '3'])}]",
            "ld.i32 r4, x[%gid]\nld.i32 r3, x[r4]",
            f"ld.i32 r3, x[{choose(_INTEGERS)}]",
            f"and.i32 r4, r3, 7\natom.{choose(['add', 'max', 'exch'])}.i32 _, sums[r4], r3",
            "atom.add.i32 r3, sums[0], 1",
            "and.i32 r4, r3, 7\natom.add.i32 _, tile[r4], 1",
            "and.i32 r4, r3, 7\nld.i32 r3, tile[r4]",
            f"st.i32 own[{choose('01')}], r3\nld.i32 {choose(['r0', 'r3'])}, own[0]",
            f"shfl.up.i32 {choose(['r0', 'r3'])}, {choose(_INTEGERS)}, 1",
            "bar.warp",
            f"div.nofault.i32 r3, r3, {self._integer()}",
            f"bra.lt.i32 r3, 4, {(end := self._label())}\nadd.i32 {(d := choose(['r0', 'r3']))}, "
            f"{d}, 1\n{end}:",
            f"setgt.i32 p0, {self._integer()}, {self._number()}\nexit.p0",
            f"lea r7, z[{self._integer()}]\nld.i32 r3, *r7",
        ]
        self._emit(choose(choices))

    def _if(self, depth, _is_together):
        otherwise, end = self._label(), self._label()
        other = self._integer() if self._chance(0.15) else self._number()
        condition = self._random.choice(_CONDITIONS)
        self._emit(f"bra.{condition}.i32 {self._integer()}, {other}, {otherwise}")
        self._statements(self._random.randint(1, 3), depth, is_together=False)
        self._emit(f"bra {end}", f"{otherwise}:")
        self._statements(self._random.randint(0, 1), depth, is_together=False)
        self._emit(f"{end}:")

    def _loop(self, depth, is_together):
        start, counter = self._label(), f"r{10 + depth}"
        self._emit(f"mov.u32 {counter}, {self._random.randint(1, 4)}", f"{start}:")
        self._statements(self._random.randint(2, 5), depth, is_together)
        self._emit(f"loop {counter}, {start}")
