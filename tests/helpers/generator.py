"""Seeded programs that have no races and always end, so that each has one result.

Every lane mixes much of what it computes, and at last its variables, into a hash that it stores.
A lane that runs to the end of the kernel says so in `ended`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atlasasm.isa.types import ALL_TYPES, Type
from atlasasm.runtime.arrays import public_dtype
from helpers.exchanges import Exchanges
from helpers.lane_memory import LEAK, POINTERS
from helpers.statements import (
    ANYTHING,
    DATA_BYTES,
    FULL_MASK,
    HASH,
    POOL,
    STEPPING_SPECIALS,
    STRIDES,
    T0,
    T1,
    UNIFORM,
    UNIFORM_SPECIALS,
    Scope,
)

_DEEPEST = 3


class Generated(NamedTuple):
    source: str
    arguments: dict


def generate(
    seed, *, statements=30, faulty=False, for_devices=False, brief=False, intrinsics=False
):
    """A program and its arguments. If `faulty`, one lane faults, should it reach that place.

    A `brief` one hashes only the variables that its statements set, and so compiles sooner.
    With `intrinsics`, it runs only in a process that has imported `helpers.intrinsics`.
    """
    program = _Program(seed, faulty)
    program.has_intrinsics = intrinsics
    if for_devices:
        program.has_pools = program.has_recursion = False
        program.is_for_devices = True
    return program.build(statements, brief)


class _Program(Exchanges):
    """Control flow, and the whole."""

    def __init__(self, seed, faulty):
        super().__init__(seed)
        self.faulty, self.has_intrinsics = faulty, False
        self.has_barriers, self.has_calls = self.chance(0.6), self.chance(0.6)
        self.has_recursion, self.has_relay = self.chance(0.25), self.chance(0.1)
        self.kernel_arrays = ()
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
        weights |= {self.assertion: 0.2, self.fence: 0.7, self.print: 2 * self.has_prints}
        if self.has_intrinsics:
            weights |= {self.intrinsic: 12}
        may_meet = self.has_warps and (self.warps_diverge or bool(scope.mask))
        if may_meet:
            weights |= {self.warp: 7, self.butterfly: 1, self.swap_in_warp: 1}
        if scope.arrays:
            weights |= {self.local: 6, self.sweep: 2 * (scope.depth < _DEEPEST)}
        if self.has_pointers:
            weights |= {self.through_pointer: 6, self.repoint: 3, self.walk: scope.in_kernel}
            weights |= {self.pass_pointer: 2 * (may_meet and scope.in_kernel)}
        if scope.in_kernel:
            weights |= {self.load: 3, self.load_element: 2, self.store: 2, self.store_element: 1}
            weights |= {self.load_if_inside: 3}
            weights |= {self.own_atomic: 0.7, self.global_atomic: 1, self.finish_early: 0.5}
        if scope.together and self.has_barriers:
            weights |= {self.exchange: 3, self.shared_atomic: 1, self.collective: 3, self.count: 2}
        if scope.depth < _DEEPEST:
            weights |= {self.choose: 4, self.repeat: 4, self.tangle: 0.7, self.change_type: 1}
            weights |= {self.call: 3 * self.has_calls, self.recurse: 2 * self.has_recursion}
            weights |= {self.lend: 2 * (self.has_pointers and self.has_calls)}
            weights |= dict.fromkeys([self.subgroup, self.meet_apart], 2 * self.warps_diverge)
        self.rng.choices(list(weights), list(weights.values()))[0](scope)

    def intrinsic(self, scope):
        from helpers.intrinsics import THRICE_LESS

        name, type_, flavour = self.variable(THRICE_LESS, [UNIFORM, ANYTHING])
        self.emit(f"mov.{type_} {T0}, {self.source(type_, flavour)}")
        self.emit(f"mov.u8 {T1}, {self.source(Type.u8, flavour)}")
        byte = self.rng.choice([T1, T1, 7])
        self.emit(f"intrinsic.{type_} {name}, {THRICE_LESS[type_]}, {T0}, {byte}")
        self.observe(name, type_)

    def body(self, scope):
        for _ in range(self.rng.randint(1, 4)):
            if self.budget > 0:
                self.statement(scope)

    def block_uniform(self, scope):
        return self.rng.choice(UNIFORM_SPECIALS + ["rounds"] * 3 * scope.in_kernel)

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
        label, in_kernel = self.label(), scope.in_kernel and self.chance(0.4)
        together, end = scope.together and self.chance(0.6), self.label()
        outer, self.lines = self.lines, []
        self.emit(f"{label}:" if in_kernel else f".func {label[1:]}")
        arrays = self.kernel_arrays if in_kernel else self.declare_arrays()
        exits, mask = ((), FULL_MASK) if together else ((end,), None)
        inner = Scope(scope.depth + 1, together, exits, in_kernel, mask, arrays)
        write_body(inner, label)
        self.emit(f"{end}:")
        if not in_kernel:
            self.observe_arrays(inner)
        self.emit("ret" if in_kernel else ".end")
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
        self.emit(*[f"call {self.rng.choice(known)}"] * self.rng.choice([1, 1, 2]))

    def recurse(self, scope):
        """Each recursion counts down a register of its own, and puts it back."""
        fuel = f"r{100 + self.budget % 100}"

        def write_body(inner, label):
            inner = replace(inner, exits=())
            self.emit(f"seteq.u32 p0, {fuel}, 0", "ret.p0", f"sub.u32 {fuel}, {fuel}, 1")
            lends = self.has_pointers and not inner.in_kernel
            slots = {p: f"saved{self.serial}[{n}]" for n, p in enumerate(POINTERS) if lends}
            if lends:  # the next call gets a pointer to this frame
                self.emit(f".local saved{self.serial} u64[2]")
                self.emit(*(f"st.u64 {slot}, {pointer}" for pointer, slot in slots.items()))
                self.through_pointer(inner)
                self.point(POINTERS[0], inner)
            for _ in range(self.rng.randint(1, 2)):
                skip = self.label()
                if inner.arrays:
                    self.local(inner)
                if not inner.together:
                    self.branch(skip)
                self.emit(f"call {label}", f"{skip}:")
                self.body(replace(inner, depth=_DEEPEST))
            self.emit(*(f"ld.u64 {pointer}, {slot}" for pointer, slot in slots.items()))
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
        self.emit(f".shared lockers u64[{self.width}, 2]", ".const primes u64 = 2, 3, 5, 7")
        self.emit(*(f".shared {name} u64[{self.width}]" for name in ("slots", "notes")))
        self.emit(".kernel generated", launch, f".block {', '.join(map(str, self.block))}")
        self.emit(".param rounds u32", ".out spare u64[1]", f".in plane {element}[256, 256]")
        self.emit(*(f".in {name} u8[{DATA_BYTES}]" for name in ("data", "other")))
        self.emit(f".out hashes u64[{self.total}]", f".out cells u8[{self.total * 40}]")
        self.emit(
            f".out wheels {element}[{math.prod(self.grid)}, 256]", f".out totals {fold}[6, 4]"
        )
        self.emit(f".out ended u8[{self.total}]")
        if self.has_relay:
            blocks = math.prod(self.grid)
            self.emit(f".out flags u32[{blocks}]", f".out batons u64[{blocks}]")
        self.kernel_arrays = self.declare_arrays()

    def build(self, statements, brief):
        self.header()
        rng, top = self.rng, Scope(arrays=self.kernel_arrays)
        self.emit(f"mov.u64 {HASH}, %gid", "setlt.u64 p1, %lane, 5")
        if self.has_relay:
            self.relay()
        for pointer in POINTERS * self.has_pointers:
            self.point(pointer, top)
        if self.has_pools:
            self.emit(f"pool.alloc {POOL}, 23")
        for name, type_, flavour in self.variables:
            origin = rng.choice(STEPPING_SPECIALS[:5]) if flavour else self.block_uniform(top)
            self.emit(f"mad.u32 {T0}, {origin}, {rng.choice(STRIDES)}, {rng.choice([0, 120, -9])}")
            self.emit(f"bitcast.i32.u32 {T0}, {T0}", f"cvt.{type_}.i32 {name}, {T0}")
        self.budget, start = statements, len(self.lines)
        self.fault_at = rng.randrange(statements) if self.faulty else None
        while self.budget > 0:
            self.statement(top)
        if self.has_barriers and self.chance(0.3):
            self.ragged_rounds(top)
        written = self.lines[start:] + self.later_lines[True] + self.later_lines[False]
        assigned = {word.rstrip(",") for line in written for word in line.split()[1:2]}
        for name, type_, _ in self.variables:
            if name in assigned or not brief:
                self.observe(name, type_)
        self.observe_arrays(top)
        for column in range(2 * self.has_pointers):
            self.emit(f"lds.u64 {T0}, lockers[%lane, {column}]")
            self.observe(T0, Type.u64)
        self.emit(f"stg.u64 hashes[%gid], {HASH}", "stg.u8 ended[%gid], 1", "exit")
        lines = [*self.lines, *self.later_lines[True], ".end", *self.later_lines[False]]
        lines += LEAK * ("    call @leak" in lines)
        return Generated("\n".join(lines) + "\n", self.arguments())

    def arguments(self):
        data = np.random.default_rng(self.rng.getrandbits(32)).bytes(DATA_BYTES + 8)
        data = np.frombuffer(data, np.uint8)
        plane = data[: 256 * 256 * self.element_type.size].view(public_dtype(self.element_type))
        return {
            "rounds": self.rng.randrange(8),
            "plane": plane.reshape(256, 256),
            "data": data[:DATA_BYTES],
            "other": data[8:],
        }
