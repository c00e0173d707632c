"""Seeded programs that have no races and always end, so that each has one result.

Every lane mixes much of what it computes into a hash, and stores that and its variables at its
end. A variable has one type, and a flavour that its assignments keep to in straight code: uniform,
stepping by a constant from lane to lane, or anything. Flavours only steer the programs toward what
an engine may analyse. Barriers rely on `Scope.together` alone.
"""

import math
import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from atlasasm.isa.opcode import Condition
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import ALL_TYPES, FLOAT_TYPES, INTEGER_TYPES, Type, value_of
from atlasasm.runtime.arrays import public_dtype
from support.edges import edge_bits

UNIFORM, STEPPING, ANYTHING = range(3)

_BLOCKS = [
    (1,),
    (3,),
    (8,),
    (16,),
    (17,),
    (33,),
    (64,),
    (100,),
    (5, 3),
    (16, 4),
    (32, 2),
    (3, 2, 5),
]
_UNIFORM_SPECIALS = ["%block", "%block.x", "%block.y", "%blockdim", "%blockdim.x", "%griddim"]
_STEPPING_SPECIALS = ["%lane", "%lane.x", "%lane.y", "%gid", "%global.x", "%global.y", "%global.z"]
_STRIDES = [1, 1, 2, 3, 5, 8, 37, 100, -1, -1, -2, -7, -64]
_NARROW = [Type.i8, Type.u8, Type.i16, Type.u16]
_FOLDS = ["add", "min", "max", "and", "or", "xor"]
_COMPUTING = [
    opcode
    for opcode in OPCODES.values()
    if opcode.category in ("arithmetic", "logic", "transcendental")
]
_DATA_BYTES = 1 << 20
_DEEPEST = 3

# Registers that every body sees. The variables follow them, and the temporaries change type freely.
HASH, POOL, T0, T1, T2 = "r0", "r1", "r2", "r3", "r4"


class Generated(NamedTuple):
    source: str
    arguments: dict


class Variable(NamedTuple):
    name: str
    type: Type
    flavour: int


@dataclass(frozen=True)
class Scope:
    depth: int = 0
    together: bool = True  # whether all the running lanes of a block come here, and as often
    exits: tuple[str, ...] = ()  # the labels that a lane may leave for
    in_kernel: bool = True  # whether the kernel's buffers and parameters are seen

    def inner(self, *, together=False, exits=()):
        together = together and self.together
        return replace(self, depth=self.depth + 1, together=together, exits=self.exits + exits)


def generate(seed, *, statements=30, faulty=False):
    """A program and its arguments. If `faulty`, one lane faults, should it reach that place."""
    return _Program(seed, faulty).build(statements)


class _Values:
    """Straight-line code on registers."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.lines = []
        self.serial = 0
        types = [rng.choice(_NARROW), rng.choice(INTEGER_TYPES), rng.choice(FLOAT_TYPES)]
        kinds = [(Type.u32, UNIFORM), (types[1], UNIFORM), (Type.u32, ANYTHING)]
        kinds += [(type_, STEPPING) for type_ in (*types[:2], rng.choice(INTEGER_TYPES))]
        kinds += [(type_, ANYTHING) for type_ in (*types, types[2], rng.choice(ALL_TYPES))]
        self.variables = [Variable(f"r{5 + i}", *kind) for i, kind in enumerate(kinds)]

    def emit(self, *lines):
        self.lines += [line if line[0] in "@." else f"    {line}" for line in lines]

    def chance(self, probability):
        return self.rng.random() < probability

    def label(self):
        self.serial += 1
        return f"@L{self.serial}"

    def declare(self, directive):
        self.serial += 1
        self.emit(f"{directive} x{self.serial}")
        return f"x{self.serial}"

    def variable(self, types=ALL_TYPES, flavours=(UNIFORM, STEPPING, ANYTHING)):
        fitting = [x for x in self.variables if x.type in types and x.flavour in flavours]
        return self.rng.choice(fitting) if fitting else None

    def literal(self, type_):
        if type_.is_float:
            return self.rng.choice(["0.0", "-0.0", "1", "-1.5", "0.1", "3", "1000", "inf", "nan"])
        near = self.rng.choice([0, 0, type_.highest, type_.lowest]) + self.rng.randint(-9, 9)
        bits = self.rng.choice(edge_bits(type_)) if self.chance(0.2) else near
        return str(value_of(bits, type_))

    def source(self, type_, flavour=ANYTHING):
        found = self.variable([type_], range(flavour + 1))
        if found and self.chance(0.7):
            return found.name
        if type_.is_float or self.chance(0.5):
            return self.literal(type_)
        return self.rng.choice(_STEPPING_SPECIALS if flavour else _UNIFORM_SPECIALS)

    def fill(self, register, type_, flavour=ANYTHING):
        """Give a register a value of any type, from a variable or from the lane's place."""
        if flavour == STEPPING and not type_.is_float and self.chance(0.6):
            stride = value_of(self.rng.choice(_STRIDES), type_)
            special = self.rng.choice(_STEPPING_SPECIALS)
            self.emit(f"mad.{type_} {register}, {special}, {stride}, {self.literal(type_)}")
        else:
            origin = self.variable(flavours=[flavour])
            self.emit(f"cvt.{type_}.{origin.type} {register}, {origin.name}")

    def observe(self, register, type_):
        self.emit(
            f"bitcast.u{type_.bits}.{type_} {T2}, {register}",
            f"cvt.u64.u{type_.bits} {T2}, {T2}",
            f"rotl.u64 {HASH}, {HASH}, 23",
            f"mad.u64 {HASH}, {HASH}, 0x9E3779B97F4A7C15, {T2}",
        )

    def absorb(self, register, type_):
        """Let a value reach the hash, and a variable too."""
        self.observe(register, type_)
        target = self.variable([type_], [ANYTHING]) or self.variable(flavours=[ANYTHING])
        self.emit(f"cvt.{target.type}.{type_} {target.name}, {register}")

    def comparison(self):
        """Such as `lt.i8` and `r7, 3`."""
        name, type_, flavour = self.variable()
        conditions = [x.name for x in Condition if not (x.is_unsigned and type_.is_float)]
        if self.chance(0.4):
            origin = self.rng.choice([HASH, *_STEPPING_SPECIALS[:5], *_UNIFORM_SPECIALS[:2]])
            self.emit(f"rem.u64 {T2}, {origin}, {self.rng.choice([2, 3, 7, 1000])}")
            return f"{self.rng.choice(conditions)}.u64", f"{T2}, {self.rng.choice([0, 1, 1, 5])}"
        return f"{self.rng.choice(conditions)}.{type_}", f"{name}, {self.source(type_, flavour)}"

    def test(self, predicate="p0"):
        condition, operands = self.comparison()
        self.emit(f"set{condition} {predicate}, {operands}")
        if self.chance(0.3):
            logic = self.rng.choice(["and", "or", "xor"])
            self.emit(f"{logic}.pred {predicate}, {predicate}, p1")

    def guard(self):
        self.test()
        return self.rng.choice([".p0", ".!p0"])

    def branch(self, label):
        if self.chance(0.5):
            self.emit("bra.{} {}, {}".format(*self.comparison(), label))
        else:
            self.emit(f"bra{self.guard()} {label}")

    def compute(self, scope):
        name, type_, flavour = self.variable(flavours=[UNIFORM, ANYTHING])
        opcode = self.rng.choice([x for x in _COMPUTING if type_ in x.types])
        types = [type_ if slot.type == "T" else slot.type for slot in opcode.slots[1:]]
        sources = [self.source(x, flavour) for x in types]
        if opcode.faults and not type_.is_float:
            self.emit(f"or.{type_} {T0}, {sources[1]}, {self.rng.choice([1, 2])}")
            sources[1] = T0
        self.emit(f"{opcode.name}.{type_} {name}, {', '.join(sources)}")
        self.observe(name, type_)

    def step(self, scope):
        name, type_, _ = self.variable(flavours=[STEPPING])
        a, b = (self.source(type_, STEPPING) for _ in range(2))
        uniform, count = self.source(type_, UNIFORM), self.rng.randrange(70)
        stepping = [("add", name, b), ("sub", a, b), ("mul", a, uniform), ("mad", uniform, a, b)]
        stepping += [("shl", a, count), ("neg", name), ("not", name)]
        lookalikes = [(x, name, uniform) for x in ("and", "or", "xor", "min", "max")]
        lookalikes += [("shr", name, count), ("mul", a, b), ("div", name, 4), ("abs", name)]
        operation, *sources = self.rng.choice(stepping if self.chance(0.75) else lookalikes)
        self.emit(f"{operation}.{type_} {name}, {', '.join(map(str, sources))}")
        wider = self.rng.choice(ALL_TYPES)
        self.emit(f"cvt.{wider}.{type_} {T0}, {name}")
        self.observe(T0, wider)

    def convert(self, scope):
        self.fill(*self.variable())

    def edge(self, scope):
        name, type_, _ = self.variable(flavours=[UNIFORM, ANYTHING])
        self.emit(f"mov_imm.{type_} {name}, {self.rng.choice(edge_bits(type_))}")

    def select(self, scope):
        name, type_, flavour = self.variable()
        self.test("p1")
        sources = ", ".join(self.source(type_, flavour) for _ in range(2))
        self.emit(f"sel.{type_} {name}, p1, {sources}")

    def reduce(self, scope):
        type_ = self.rng.choice(ALL_TYPES)
        for register in (T0, T1, T2):
            self.fill(register, type_, self.rng.randrange(3))
        self.emit(f"reduce.{self.rng.choice(['add', 'min', 'max', 'mul'])}.{type_} {T0}, {T0}, 3")
        self.absorb(T0, type_)

    def classes(self, scope):
        self.fill(T0, Type.u8, self.rng.randrange(3))
        self.emit(f"rem.u8 {T0}, {T0}, 96", f"nbr.get {T0}, {T0}, {self.rng.randrange(7)}")
        self.emit(f"res.accum {T0}, 0.25", f"phase.adv {self.rng.randrange(999)}")
        self.emit(f"phase.get {T0}")
        self.absorb(T0, Type.u32)


class _Accesses(_Values):
    """Code that reaches memory. A lane writes only cells of its own, but for atomics."""

    def __init__(self, seed):
        super().__init__(seed)
        rng = self.rng
        self.block = rng.choice(_BLOCKS)
        self.grid = [rng.randint(1, 3) for _ in self.block]
        self.width = math.prod(self.block)
        self.total = self.width * math.prod(self.grid)
        self.element_type = rng.choice(ALL_TYPES)
        self.fold_type = rng.choice(OPCODES["atom.min"].types)
        self.cell_stride = rng.choice([16, 24, -16, -40])
        self.wheel = rng.choice([1, 1, 3, -1, -5]), rng.randrange(-128, 128)
        self.has_pools = self.chance(0.3)

    def load(self, scope):
        type_, index_type = self.rng.choice(ALL_TYPES), self.rng.choice(_NARROW)
        self.fill(T0, index_type, self.rng.choice([UNIFORM, STEPPING, STEPPING, ANYTHING]))
        scale = type_.size if self.chance(0.6) else self.rng.choice([1, 3, -1, -type_.size, 7])
        base = "data"
        if self.chance(0.2):
            self.emit(f"sel.u64 {T1}, p1, data, other")
            base = T1
        middle = (_DATA_BYTES // 2 if index_type.is_signed or scale < 0 else 0) + 8
        middle += self.rng.choice([0, 0, 3])
        wide = self.rng.choice([Type.u64, Type.i32, Type.i64])
        self.emit(f"cvt.{wide}.{index_type} {T0}, {T0}", f"cvt.u64.{wide} {T0}, {T0}")
        self.emit(f"ldg.{type_} {T0}, [{base} + {T0}*({scale}) + {middle}]")
        self.absorb(T0, type_)

    def load_element(self, scope):
        indices = []
        for register in (T0, T1):
            type_ = self.rng.choice([Type.i8, Type.u8])
            self.fill(register, type_, self.rng.choice([UNIFORM, STEPPING, STEPPING, ANYTHING]))
            indices.append(f"{register} + {-type_.lowest}" if self.chance(0.8) else "%lane.x + 9")
        self.emit(f"ldg.{self.element_type} {T0}, plane[{', '.join(indices)}]")
        self.absorb(T0, self.element_type)

    def cell(self, offset):
        """The address of one of the 16 bytes that are this lane's own."""
        start = max(-self.cell_stride, 0) * (self.total - 1)
        return f"[cells + %gid*({self.cell_stride}) + {start + offset}]"

    def store(self, scope):
        name, type_, _ = self.variable()
        self.emit(f"stg.{type_} {self.cell(self.rng.randrange(9))}, {name}")
        if self.chance(0.5):
            type_ = self.rng.choice(ALL_TYPES)
            self.emit(f"ldg.{type_} {T0}, {self.cell(self.rng.randrange(9))}")
            self.absorb(T0, type_)

    def store_element(self, scope):
        """Through an index that wraps, but differs in each lane of a block."""
        self.fill(T1, self.element_type)
        self.emit("mad.i8 {}, %lane, {}, {}".format(T0, *self.wheel))
        self.emit(f"stg.{self.element_type} wheels[%block, {T0} + 128], {T1}")

    def own_atomic(self, scope):
        opcode = self.rng.choice([x for x in OPCODES.values() if x.category == "atomic"])
        type_ = self.rng.choice(opcode.types)
        self.fill(T0, type_)
        operands = ", ".join([self.source(type_), T0][4 - len(opcode.slots) :])
        self.emit(f"{opcode.name}.{type_} {T0}, {self.cell(8)}, {operands}")
        self.absorb(T0, type_)

    def contend(self, array):
        """An atomic whose order does not matter, as each row of the array sees one operation."""
        row = self.rng.choice([1, 2]) if self.fold_type.is_float else self.rng.randrange(6)
        self.fill(T0, Type.u8, self.rng.randrange(3))
        self.fill(T1, self.fold_type, self.rng.randrange(3))
        self.emit(f"and.u8 {T0}, {T0}, 3")
        self.emit(f"atom.{_FOLDS[row]}.{self.fold_type} _, {array}[{row}, {T0}], {T1}")
        return row

    def global_atomic(self, scope):
        self.contend("totals")

    def pool(self, scope):
        name, type_, _ = self.variable()
        pool = POOL if self.chance(0.5) else T1
        if pool == T1:
            self.emit(f"pool.alloc {pool}, 23")
        self.fill(T0, Type.u64, self.rng.randrange(3))
        self.emit(f"and.u64 {T0}, {T0}, 15", f"pool.store.{type_} {pool}, {T0}, {name}")
        self.emit(f"pool.load.u64 {T0}, {pool}, {self.rng.randrange(16)}")
        self.absorb(T0, Type.u64)
        if pool == T1:
            self.emit(f"pool.free {pool}")

    def exchange(self, scope):
        """Each lane writes its slot, and after a barrier reads another's."""
        name, type_, _ = self.variable()
        self.emit(f"sts.{type_} [tile + %lane*{type_.size}], {name}", "bar.sync 0")
        self.fill(T0, Type.u64, self.rng.randrange(3))
        self.emit(f"rem.u64 {T0}, {T0}, {self.width}")
        reversed_ = f"%lane*(-{type_.size}) + {type_.size * (self.width - 1)}"
        place = self.rng.choice([f"{T0}*{type_.size}", reversed_, f"%lane*{type_.size} + 5"])
        self.emit(f"lds.{type_} {T0}, [tile + {place}]", "bar.sync 1")
        self.absorb(T0, type_)

    def shared_atomic(self, scope):
        row = self.contend("tally")
        self.emit("bar.sync 2", f"lds.{self.fold_type} {T0}, tally[{row}, {T0}]", "bar.sync 3")
        self.absorb(T0, self.fold_type)

    def collective(self, scope):
        name, type_, _ = self.variable()
        names = ["block.add", "block.min", "block.max"] + ["scan.add"] * (not type_.is_float)
        target = name if self.chance(0.3) else T0
        self.emit(f"{self.rng.choice(names)}.{type_} {target}, {name}")
        self.absorb(target, type_)

    def fault(self, scope):
        """Only the victim gets a bad value: `T0` is 0 there, and `p0` holds."""
        victim = self.rng.randrange(self.total)
        self.emit(f"sub.u64 {T0}, %gid, {victim}", f"seteq.u64 p0, {T0}, 0")
        skip, unset = self.label(), self.declare(".reg")

        def choice(bad, type_=Type.u64, good=0):
            return f"sel.{type_} {T1}, p0, {bad}, {good}"

        anywhere = [
            [f"sub.i32 {T1}, %gid, {victim}", f"rem.i32 {T0}, %lane, {T1}"],
            ["trap.p0 77"],
            [f"bra.p0 {skip}", f"mov.u8 {unset}, 1", f"{skip}:", f"add.u8 {T0}, {unset}, 1"],
            [f"bra.!p0 {skip}", f"mov.f16 {T0}, 1", f"{skip}:", f"not.u64 {T0}, {T0}"],
            [choice(96, Type.u8), f"mirror {T0}, {T1}"],
            [choice(200, Type.u8), f"bound.map {T0}, 3, {T1}, 0"],
            [f"bra.!p0 {skip}", f"pool.free {1 << 40}", f"{skip}:"],
            [f"bra.!p0 {skip}", f"lds.u16 {T0}, [tile + %lane*2 - 300]", f"{skip}:"],
            [f"{skip}: bra.!p0 {skip}.out", f"call {skip}", f"{skip}.out:"],
        ]
        in_kernel = [
            [f"ldg.u8 {T0}, [data + %gid - 1]"],
            [f"ldg.u32 {T0}, [data + %gid*4 + {_DATA_BYTES - 4 * self.total + 1}]"],
            [f"ldg.u16 {T0}, [data + %gid*(-2) + {2 * self.total - 4}]"],
            [f"ldg.u8 {T0}, data[%gid - 1]"],
            [f"ldg.u8 {T0}, data[%gid + {_DATA_BYTES - self.total + 1}]"],
            [choice(-1, Type.i8), f"ldg.{self.element_type} {T0}, plane[%lane.x, {T1}]"],
            [choice(99, good="data"), f"ldg.u8 {T0}, [{T1} + 5]"],
            [choice("data", good="spare"), f"atom.or.u32 _, [{T1}], 1"],
            [choice(2), f"atom.or.u32 _, [spare + {T1}], 1"],
        ]
        self.emit(*self.rng.choice(anywhere + in_kernel * scope.in_kernel))


class _Program(_Accesses):
    """Control flow, and the whole."""

    def __init__(self, seed, faulty):
        super().__init__(seed)
        self.faulty = faulty
        self.has_barriers, self.has_calls = self.chance(0.6), self.chance(0.6)
        self.has_recursion = self.chance(0.25)
        self.budget = 0
        self.fault_at = None
        self.subroutines = []  # each one's label and scope
        self.later_lines = {True: [], False: []}  # by whether they belong in the kernel

    def statement(self, scope):
        self.budget -= 1
        if self.budget == self.fault_at:
            self.fault(scope)
        weights = {self.compute: 8, self.step: 6, self.convert: 3, self.select: 2, self.edge: 1}
        weights |= {self.reduce: 0.5, self.classes: 0.3, self.pool: 2 * self.has_pools}
        weights |= {self.leave: 4 * bool(scope.exits and not scope.together)}
        if scope.in_kernel:
            weights |= {self.load: 3, self.load_element: 2, self.store: 2, self.store_element: 1}
            weights |= {self.own_atomic: 0.7, self.global_atomic: 1, self.finish_early: 0.5}
        if scope.together and self.has_barriers:
            weights |= {self.exchange: 3, self.shared_atomic: 1, self.collective: 3}
        if scope.depth < _DEEPEST:
            weights |= {self.choose: 4, self.repeat: 4, self.tangle: 0.7, self.change_type: 1}
            weights |= {self.call: 3 * self.has_calls, self.recurse: self.has_recursion}
        self.rng.choices(list(weights), list(weights.values()))[0](scope)

    def body(self, scope):
        for _ in range(self.rng.randint(1, 4)):
            if self.budget > 0:
                self.statement(scope)

    def block_uniform(self, scope):
        return self.rng.choice(_UNIFORM_SPECIALS + ["rounds"] * 3 * scope.in_kernel)

    def choose(self, scope):
        otherwise, end, together = self.label(), self.label(), self.chance(0.3)
        if together:
            self.emit(f"and.u32 {T0}, {self.block_uniform(scope)}, 1")
            self.emit(f"bra.eq.u32 {T0}, 0, {otherwise}")
        else:
            self.branch(otherwise)
        self.body(scope.inner(together=together))
        self.emit(f"bra {end}", f"{otherwise}:")
        if self.chance(0.6):
            self.body(scope.inner(together=together))
        self.emit(f"{end}:")

    def counter(self, scope, together):
        """A new u32 register that holds at most 3."""
        counter = self.declare(".reg")
        if together:
            self.emit(f"mov.u32 {counter}, {self.rng.choice([self.block_uniform(scope), 2])}")
        else:
            self.fill(counter, Type.u32, self.rng.randrange(3))
        self.emit(f"and.u32 {counter}, {counter}, 3")
        return counter

    def repeat(self, scope):
        top, again, end = self.label(), self.label(), self.label()
        together = scope.together and self.chance(0.4)
        counter, index = self.counter(scope, together), self.declare(".reg")
        inner = scope.inner(together=together, exits=() if together else (again, end, end))
        self.emit(f"mov.u32 {index}, 0", f"{top}:")
        tests_first = self.chance(0.5)
        if tests_first:
            self.emit(f"bra.gt.u32 {index}, {counter}, {end}")
        self.body(inner)
        self.emit(f"{again}:", f"add.u32 {index}, {index}, 1")
        self.step(inner)
        self.emit(f"bra {top}" if tests_first else f"loop {counter}, {top}", f"{end}:")
        self.absorb(index, Type.u32)

    def leave(self, scope):
        self.branch(self.rng.choice(scope.exits))

    def tangle(self, scope):
        """A loop with two ways in."""
        first, second, counter = self.label(), self.label(), self.counter(scope, False)
        self.branch(second)
        for label in (first, second):
            self.emit(f"{label}:")
            self.body(scope.inner())
        self.emit(f"loop {counter}, {first}")

    def change_type(self, scope):
        """A register whose type depends on the path, read as the type that it has."""
        register, predicate = self.declare(".reg"), self.declare(".pred")
        first, second = self.rng.sample(ALL_TYPES, 2)
        skip, other, end = self.label(), self.label(), self.label()
        self.fill(register, first, self.rng.randrange(3))
        self.test(predicate)
        self.emit(f"bra.{predicate} {skip}", f"cvt.{second}.{first} {register}, {register}")
        self.emit(f"{skip}:")
        self.body(scope.inner(together=True))
        self.emit(f"sel.{first} {T0}, {predicate}, {register}, 1")
        self.observe(T0, first)
        self.emit(f"bra.{predicate} {other}")
        self.absorb(register, second)
        self.emit(f"bra {end}", f"{other}:")
        self.absorb(register, first)
        self.emit(f"{end}:")

    def define(self, scope, write_body):
        """A subroutine of the kernel, or a function. Only finished ones are called again."""
        label, in_kernel = self.label(), scope.in_kernel and self.chance(0.6)
        together, end = scope.together and self.chance(0.6), self.label()
        outer, self.lines = self.lines, []
        self.emit(f"{label}:" if in_kernel else f".func {label[1:]}")
        inner = Scope(scope.depth + 1, together, () if together else (end,), in_kernel)
        write_body(inner, label)
        self.emit(f"{end}:", "ret" if in_kernel else ".end")
        self.later_lines[in_kernel] += self.lines
        self.lines = outer
        return label, inner

    def call(self, scope):
        def write_body(inner, label):
            self.body(inner)
            if not inner.together:
                self.emit(f"ret{self.guard()}")
                self.body(inner)

        known = [
            label
            for label, needs in self.subroutines
            if needs.together <= scope.together and needs.in_kernel <= scope.in_kernel
        ]
        if not known or self.chance(0.4):
            self.subroutines.append(self.define(scope, write_body))
            known = [self.subroutines[-1][0]]
        self.emit(f"call {self.rng.choice(known)}")

    def recurse(self, scope):
        """Each recursion counts down a register of its own, and puts it back."""
        fuel = f"r{100 + self.budget % 100}"

        def write_body(inner, label):
            inner = replace(inner, exits=())
            self.emit(f"seteq.u32 p0, {fuel}, 0", "ret.p0", f"sub.u32 {fuel}, {fuel}, 1")
            for _ in range(self.rng.randint(1, 2)):
                skip = self.label()
                if not inner.together:
                    self.branch(skip)
                self.emit(f"call {label}", f"{skip}:")
                self.body(replace(inner, depth=_DEEPEST))
            self.emit(f"add.u32 {fuel}, {fuel}, 1")

        label, inner = self.define(scope, write_body)
        self.emit(f"mov.u32 {fuel}, {self.counter(scope, inner.together)}", f"call {label}")

    def finish_early(self, scope):
        self.emit(f"stg.u64 hashes[%gid], {HASH}", f"exit{self.guard()}")

    def ragged_rounds(self, scope):
        """Lanes meet at a barrier in a loop that they leave at different times, to end."""
        top, counter = self.label(), self.counter(scope, False)
        self.emit(f"{top}:")
        self.collective(scope)
        self.emit(f"loop {counter}, {top}")

    def header(self):
        rng, element, fold = self.rng, self.element_type, self.fold_type
        launch = f".grid {', '.join(map(str, self.grid))}"
        if self.chance(0.5):
            pairs = zip(self.grid, self.block, strict=True)
            launch = f".lanes {', '.join(str(n * size - rng.randrange(size)) for n, size in pairs)}"
        self.emit(f".shared tile u64[{self.width + 1}]", f".shared tally {fold}[6, 4]")
        self.emit(".kernel generated", launch, f".block {', '.join(map(str, self.block))}")
        self.emit(".param rounds u32", ".out spare u64[1]", f".in plane {element}[256, 256]")
        self.emit(*(f".in {name} u8[{_DATA_BYTES}]" for name in ("data", "other")))
        self.emit(f".out hashes u64[{self.total}]", f".out cells u8[{self.total * 40}]")
        self.emit(
            f".out wheels {element}[{math.prod(self.grid)}, 256]", f".out totals {fold}[6, 4]"
        )

    def build(self, statements):
        rng, top = self.rng, Scope()
        self.header()
        self.emit(f"mov.u64 {HASH}, %gid", "setlt.u64 p1, %lane, 5")
        if self.has_pools:
            self.emit(f"pool.alloc {POOL}, 23")
        for name, type_, flavour in self.variables:
            origin = rng.choice(_STEPPING_SPECIALS[:5]) if flavour else self.block_uniform(top)
            self.emit(f"mad.u32 {T0}, {origin}, {rng.choice(_STRIDES)}, {rng.choice([0, 120, -9])}")
            self.emit(f"bitcast.i32.u32 {T0}, {T0}", f"cvt.{type_}.i32 {name}, {T0}")
        self.budget = statements
        self.fault_at = rng.randrange(statements) if self.faulty else None
        while self.budget > 0:
            self.statement(top)
        if self.has_barriers and self.chance(0.3):
            self.ragged_rounds(top)
        for name, type_, _ in self.variables:
            self.observe(name, type_)
        self.emit(f"stg.u64 hashes[%gid], {HASH}", "exit")
        lines = [*self.lines, *self.later_lines[True], ".end", *self.later_lines[False]]
        return Generated("\n".join(lines) + "\n", self.arguments())

    def arguments(self):
        data = np.random.default_rng(self.rng.getrandbits(32)).bytes(_DATA_BYTES + 8)
        data = np.frombuffer(data, np.uint8)
        plane = data[: 256 * 256 * self.element_type.size].view(public_dtype(self.element_type))
        return {
            "rounds": self.rng.randrange(8),
            "plane": plane.reshape(256, 256),
            "data": data[:_DATA_BYTES],
            "other": data[8:],
        }
