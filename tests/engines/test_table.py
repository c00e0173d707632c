"""Every row of the instruction table, with every type and condition, on every engine.

Each form has probes: a few lines that leave a result in `d`, and what that should be in each lane.
All the probes of one type go into one kernel, whose lanes hold every pair of its edge values.
"""

import functools
import itertools
import random
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import mpmath
import numpy as np
import pytest

import atlasasm
from atlasasm.isa import classes
from atlasasm.isa.opcode import Condition, Opcode, Role
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import Type, float_bits, value_of
from helpers import reference
from helpers.edges import edge_bits
from helpers.engines import DEVICES, EXTERNAL, PLAINEST, SETUPS, ready
from helpers.intrinsics import THRICE_LESS

BLOCK = 19
RANDOM_LANES = 100
SCRATCH = "[scratch + %gid*16 + {}]"


class Form(NamedTuple):
    opcode: Opcode
    type: Type | None
    source_type: Type | None
    condition: Condition | None

    def __str__(self):
        parts = (self.opcode.mnemonic, self.condition and self.condition.name, *self[1:3])
        return ".".join(str(part) for part in parts if part)


class Lane(NamedTuple):
    """What a lane starts with. `q` and `s` hold the low two bits of `count`."""

    a: int
    b: int
    c: int
    divisor: int
    count: int
    place: int
    block: int
    peers: tuple[int, ...]  # b in each lane of its block
    votes: tuple[int, ...]  # q in each lane of its block, which is one partial warp

    @property
    def class_(self):
        return self.a % classes.CLASS_COUNT


class Probe(NamedTuple):
    lines: str
    type: Type
    expect: Callable[[Lane], int]
    ulps: int = 0


def all_forms():
    for opcode in OPCODES.values():
        conditions = Condition if opcode.conditional else [None]
        for type_, source, condition in itertools.product(
            opcode.types or [None], opcode.source_types or [None], conditions
        ):
            unequal = opcode.name == "bitcast" and type_.bits != source.bits
            if not (unequal or (condition and condition.is_unsigned and type_.is_float)):
                yield Form(opcode, type_, source, condition)


def truth(lines, expect):
    return Probe(f"{lines}\nsel.u8 d, p, 1, 0", Type.u8, expect)


def taken(line, expect):
    """For a line that may branch to `@over`."""
    return Probe(f"mov.u8 d, 1\n{line}\nmov.u8 d, 0\n@over:", Type.u8, expect)


def computed(form):
    name, type_ = form.opcode.name, form.type
    sources = [slot.name if slot.type == "T" else "count" for slot in form.opcode.slots[1:]]
    if name in ("div", "rem") and not type_.is_float:
        sources[1] = "divisor"
    compute = functools.cache(functools.partial(reference.compute, name, type_))
    line = f"{form} d, {', '.join(sources)}"
    yield Probe(line, type_, lambda lane: compute(*(getattr(lane, x) for x in sources)))


def applied(form):
    type_ = form.type

    def expect(lane):
        thrice = reference.compute("add", type_, lane.a, lane.a)
        thrice = reference.compute("add", type_, thrice, lane.a)
        byte = reference.convert(lane.count & 255, Type.u8, type_)
        return reference.compute("sub", type_, thrice, byte)

    yield Probe(f"cvt.u8.u32 d, count\n{form} d, {THRICE_LESS[type_]}, a, d", type_, expect)


def moved(form):
    type_, source = form.type, form.source_type
    convert = functools.cache(lambda bits: reference.convert(bits, source, type_))
    sources, expect = {
        "mov": ("a", lambda lane: lane.a),
        "mov_imm": ("-3", lambda lane: -3 & type_.mask),
        "cvt": ("a", lambda lane: convert(lane.a)),
        "bitcast": ("a", lambda lane: lane.a),
        "sel": ("q, a, b", lambda lane: lane.a if lane.count & 1 else lane.b),
    }[form.opcode.name]
    yield Probe(f"{form} d, {sources}", type_, expect)


def compared(form):
    def holds(lane):
        return reference.compare(form.condition, form.type, lane.a, lane.b)

    is_branch = form.opcode.name == "bra.cc"
    yield taken(f"{form} a, b, @over", holds) if is_branch else truth(f"{form} p, a, b", holds)


def transcendental(form):
    name, type_ = form.opcode.name, form.type

    def function(module, x):
        if name == "sigmoid":
            return 1 / (1 + module.exp(-x))
        if name == "exp2":
            return 2**x
        return mpmath.log(x, 2) if (module, name) == (mpmath, "log2") else getattr(module, name)(x)

    @functools.cache
    def nearest(bits):
        x = value_of(bits, type_)
        with np.errstate(all="ignore"):
            rough = float(function(np, np.float64(x)))
        if not (np.isfinite([x, rough]).all() and rough):
            return float_bits(rough, type_)
        with mpmath.workprec(100):
            exact = function(mpmath, mpmath.mpf(x))
        return float_bits(int(mpmath.sign(exact)) * exact.man * Fraction(2) ** exact.exp, type_)

    yield Probe(f"{form} d, a", type_, lambda lane: nearest(lane.a), 1 if type_.bits == 16 else 4)


def reduced(form):
    name = form.opcode.name.removeprefix("reduce.")
    yield Probe(f"{form} d, r0, 3", form.type, lambda x: reference.fold(name, form.type, x[:3]))


def collected(form):
    family, name = form.opcode.name.split(".")
    total = functools.cache(lambda peers: reference.tree(name, form.type, peers, BLOCK))

    def expect(lane):
        if family == "scan":
            return sum(lane.peers[: lane.place + 1]) & form.type.mask
        return total(lane.peers)

    yield Probe(f"{form} d, b", form.type, expect)


def mask_of(truths):
    return sum(bool(holds) << place for place, holds in enumerate(truths))


def exchanged(form):
    family, name = form.opcode.name.split(".")

    def shuffled(lane):
        place, step = lane.place, lane.count % 32
        source = {"idx": step, "up": place - step, "down": place + step, "xor": place ^ step}[name]
        return (*lane.peers, *[0] * 32)[source if 0 <= source < 32 else place]

    def matched(lane):
        same = [peer == lane.b for peer in lane.peers]
        return mask_of(same) if name == "any" or all(same) else 0

    if family == "shfl":
        yield Probe(f"{form} d, b, count", form.type, shuffled)
    elif family == "match":
        yield Probe(f"{form} d, b", Type.u32, matched)
    else:
        yield from collected(form)


def transferred(form):
    """A store and its load share one probe, at an offset that is not aligned."""
    type_, place = form.type, SCRATCH.format(1)
    lines = {
        "stg": f"stg.{type_} {place}, a\nldg.{type_} d, {place}",
        "sts": f"sts.{type_} [tile + %lane*16 + 1], a\nlds.{type_} d, [tile + %lane*16 + 1]",
        "st": f"st.{type_} [own + 1], a\nlea d, [own + 1]\nld.{type_} d, *d",
        "pool.store": f"pool.store.{type_} pool, 1, a\npool.load.{type_} d, pool, 1",
    }
    if form.opcode.name in lines:
        yield Probe(lines[form.opcode.name], type_, lambda lane: lane.a)


def atomic(form):
    name, type_, place = form.opcode.name.removeprefix("atom."), form.type, SCRATCH.format(0)

    def stored(lane):
        if name == "cas":
            return lane.c if lane.a == lane.b else lane.a
        if name == "inc":
            return 0 if lane.a >= lane.b else lane.a + 1
        if name == "dec":
            return lane.a - 1 if 0 < lane.a <= lane.b else lane.b
        return lane.b if name == "exch" else reference.compute(name, type_, lane.a, lane.b)

    operands = "b, c" if name == "cas" else "b"
    yield Probe(f"stg.{type_} {place}, a\n{form} d, {place}, {operands}", type_, lambda x: x.a)
    yield Probe(f"ldg.{type_} d, {place}", type_, stored)


def neighbour(lane, place):
    return (*classes.neighbours(lane.class_), 0)[place]


# The rows without a type run in the kernel of u8. The kernel's frame has the pool and `exit`.
_CLASS = "rem.u8 d, a, 96\n"
_SUBROUTINE = "mov.u8 d, 0\ncall @sub\nbra @over\n@sub: ret.q\nmov.u8 d, 1\nret\n@over:"
_SPACES = {"global": "scratch", "shared": "tile", "local": "own"}
UNTYPED = {
    "and.pred": [truth("and.pred p, q, s", lambda x: x.count & 3 == 3)],
    "or.pred": [truth("or.pred p, q, s", lambda x: x.count & 3 != 0)],
    "xor.pred": [truth("xor.pred p, q, s", lambda x: x.count & 3 in (1, 2))],
    "not.pred": [truth("not.pred p, q", lambda x: not x.count & 1)],
    "mov.pred": [truth("mov.pred p, q", lambda x: x.count & 1)],
    "bra": [taken("bra.!q @over", lambda x: not x.count & 1)],
    "loop": [
        Probe(
            "and.u32 r9, count, 7\nmov.u8 d, 0\n@again: add.u8 d, d, 1\nloop r9, @again",
            Type.u8,
            lambda x: (x.count & 7) + 1,
        )
    ],
    "call": [Probe(_SUBROUTINE, Type.u8, lambda x: not x.count & 1)],
    "trap": [truth("setle.u8 p, a, 255\ntrap.!p 1", lambda x: True)],
    "bar.sync": [
        Probe(
            "sts.u8 [tile + %lane*16 + 15], b\nbar.sync 7\nlds.u8 d, [tile + 15]",
            Type.u8,
            lambda x: x.peers[0],
        )
    ],
    **{
        name: [Probe(f"mov.u8 d, a\n{name}", Type.u8, lambda x: x.a)]
        for name in OPCODES
        if name.startswith("memfence.")
    },
    "block.count": [Probe("block.count d, q", Type.u32, lambda x: sum(x.votes))],
    **{
        name: [
            truth(f"{name} p, q", lambda x, holds=holds: holds(x.votes)),
            truth(f"{name} p, 0", lambda x, holds=holds: holds([0])),
            truth(f"{name} p, 1", lambda x, holds=holds: holds([1])),
        ]
        for name, holds in {
            **dict.fromkeys(["block.and", "vote.all"], all),
            **dict.fromkeys(["block.or", "vote.any"], any),
            "vote.uni": lambda votes: len(set(votes)) == 1,
        }.items()
    },
    "vote.ballot": [Probe("vote.ballot d, q", Type.u32, lambda x: mask_of(x.votes))],
    "bar.warp": [
        Probe(
            "sts.u8 [tile + %lane*16 + 14], b\nbar.warp\nlds.u8 d, [tile + 14]",
            Type.u8,
            lambda x: x.peers[0],
        )
    ],
    "activemask": [
        Probe(
            "mov.u32 d, 0\nbra.!q @over\nactivemask d\n@over:",
            Type.u32,
            lambda x: mask_of(x.votes) * (x.count & 1),
        )
    ],
    **{
        f"isspace.{space}": [
            truth(f"lea d, [{array} - 1]\nisspace.{space} p, d", lambda x, same=array == own: same)
            for array in _SPACES.values()
        ]
        for space, own in _SPACES.items()
    },
    "shared.dynamic": [Probe("shared.dynamic d", Type.u32, lambda x: 0)],
    "shared.static": [Probe("shared.static d", Type.u32, lambda x: 16 * BLOCK)],
    "print": [Probe('mov.u8 d, a\nprint ""', Type.u8, lambda x: x.a)],
    "cls.get": [Probe("cls.get d", Type.u8, lambda x: x.block % 96)],
    "mirror": [Probe(f"{_CLASS}mirror d, d", Type.u8, lambda x: classes.mirror(x.class_))],
    "nbr.count": [
        Probe(f"{_CLASS}nbr.count d, d", Type.u32, lambda x: len(classes.neighbours(x.class_)))
    ],
    "nbr.get": [
        Probe(f"{_CLASS}nbr.get d, d, {n}", Type.u8, functools.partial(neighbour, place=n))
        for n in (0, 5)
    ],
    # R is zero when the launch begins, whatever the lanes add to it.
    "res.accum": [truth(f"{_CLASS}res.accum d, 1\nunity.test p, 0.5", lambda x: True)],
    "unity.test": [truth("unity.test p, 0", lambda x: False)],
    "unity.class": [truth(f"{_CLASS}unity.test p, d", lambda x: x.class_ in (1, 4))],
    "phase.adv": [
        Probe(
            "phase.adv 700\nbra.!q @over\nphase.adv 65535\n@over: phase.get d",
            Type.u32,
            lambda x: (700 + 65535 * (x.count & 1)) % 768,
        )
    ],
    "bound.map": [
        Probe(
            f"{_CLASS}bound.map d, d, 47, b", Type.u64, lambda x: x.class_ * 12288 + 47 * 256 + x.b
        )
    ],
}


def probes_of(form):
    name, category = form.opcode.name, form.opcode.category
    if form.type is None:
        return UNTYPED.get(name, [])
    if form.condition:
        return compared(form)
    if category == "transcendental" and "sqrt" not in name:
        return transcendental(form)
    if any(slot.role is Role.RANGE for slot in form.opcode.slots):
        return reduced(form)
    special = {"move": moved, "synchronisation": collected, "atomic": atomic, "warp": exchanged}
    special["intrinsic"] = applied
    return (special | dict.fromkeys(["memory", "pool"], transferred)).get(category, computed)(form)


def lanes_of(type_):
    """Each pair of edge values, and some ordinary values of like size."""
    rng, edges = random.Random(type_.value), edge_bits(type_)

    def ordinary():
        return (
            float_bits(rng.uniform(-9, 9), type_) if type_.is_float else rng.getrandbits(type_.bits)
        )

    rows = [(a, b, rng.choice(edges)) for a in edges for b in edges]
    for index in range(RANDOM_LANES):
        a, b = ordinary(), ordinary()
        cancelling = reference.compute("neg", type_, reference.compute("mul", type_, a, b))
        rows.append((a, b, cancelling if index % 2 else ordinary()))
    counts = [0, 1, 2, 3, type_.bits - 1, type_.bits, type_.bits + 1, 255, 256, 2**32 - 1]
    lanes, drawn = [], [rng.choice(counts) for _ in rows]
    for index, (a, b, c) in enumerate(rows):
        block, place = divmod(index, BLOCK)
        peers = tuple(row[1] for row in rows[index - place :][:BLOCK])
        votes = tuple(count & 1 for count in drawn[index - place :][:BLOCK])
        lanes.append(Lane(a, b, c, b or 5, drawn[index], place, block, peers, votes))
    return lanes


class Walk:
    """The kernel for the forms that read one type."""

    def __init__(self, type_, has_pools=True):
        forms = [
            form
            for form in all_forms()
            if (form.source_type or form.type or Type.u8) is type_
            and (has_pools or form.opcode.category != "pool")
        ]
        self.probes = [probe for form in forms for probe in probes_of(form)]
        self.lanes = lanes_of(type_)
        count = len(self.lanes)
        lines = [
            f".in given u64[{count}, 5]",
            f".out out u64[{len(self.probes)}, {count}]",
            f".out scratch u64[{count}, 2]",
            f".shared tile u64[{BLOCK}, 2]",
            ".local own u64[2]",
            f".lanes {count}\n.block {BLOCK}",
            ".reg a = r0\n.reg b = r1\n.reg c = r2\n.reg divisor, count, d, pool\n.pred p, q, s",
        ]
        for column, name in enumerate(Lane._fields[:5]):
            read_as = Type.u32 if name == "count" else type_
            lines.append(f"ldg.{read_as} {name}, [given + %gid*40 + {8 * column}]")
        lines += [f"and.u32 d, count, {1 << i}\nsetne.u32 {x}, d, 0" for i, x in enumerate("qs")]
        lines += ["pool.alloc pool, 9"] * has_pools
        for row, probe in enumerate(self.probes):
            lines.append(probe.lines.replace("@", f"@{row}."))
            lines.append(f"stg.{probe.type} [out + %gid*8 + {8 * count * row}], d")
        self.program = atlasasm.assemble(
            "\n".join([*lines, *["pool.free pool"] * has_pools, "exit"])
        )

    @functools.cache  # noqa: B019
    def results(self, setup):
        given = np.array([lane[:5] for lane in self.lanes], np.uint64)
        return setup.compile(self.program)(given=given).out

    @functools.cached_property
    def expected(self):
        return np.array([[int(x.expect(lane)) for lane in self.lanes] for x in self.probes], "u8")

    def assert_near(self, got, want, *, exactly):
        allowed = np.array([[0 if exactly else probe.ulps] for probe in self.probes], np.uint64)
        wrong = np.maximum(got, want) - np.minimum(got, want) > allowed
        reports = [
            f"{self.probes[row].lines!r} gives {got[row, at]:#x}, not {want[row, at]:#x}, for "
            + ", ".join(map(hex, self.lanes[at][:5]))
            for row, at in enumerate(wrong.argmax(axis=1))
            if wrong[row, at]
        ]
        assert not reports, "\n".join(reports)


walk_of = functools.cache(Walk)


@pytest.mark.parametrize("setup", SETUPS, ids=str)
@pytest.mark.parametrize("type_", Type, ids=str)
def test_each_form_gives_the_exact_result(type_, setup):
    walk = walk_of(type_)
    walk.assert_near(walk.results(setup), walk.expected, exactly=False)
    walk.assert_near(walk.results(setup), walk.results(PLAINEST), exactly=True)


@pytest.mark.parametrize("setup", EXTERNAL, ids=str)
@pytest.mark.parametrize("type_", Type, ids=str)
def test_each_form_gives_the_same_bits_through_a_c_compiler(type_, setup):
    walk = walk_of(type_, setup not in DEVICES)
    with ready(setup):
        walk.assert_near(walk.results(setup), walk.results(PLAINEST), exactly=True)


def test_the_walks_leave_out_no_form():
    walked = {
        Form(x.opcode, x.type, x.source_type, x.condition)
        for type_ in Type
        for x in walk_of(type_).program.instructions
    }
    assert [str(form) for form in all_forms() if form not in walked] == []
