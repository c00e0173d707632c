"""The hardest of the pure functions, on many random values, against exact arithmetic."""

import itertools
import random

import numpy as np
import pytest

from atlasasm.engines.vector import atomics, floats, warp_semantics
from atlasasm.engines.vector.values import DTYPES, unsigned
from atlasasm.isa.table import OPCODES
from atlasasm.isa.types import FLOAT_TYPES, HALF_TYPES, Type, float_bits
from helpers import reference
from helpers.budget import scaled
from helpers.edges import edge_bits

SIZES = scaled(1500, 50_000)


def array(patterns, type_):
    return np.array(patterns, f"u{type_.size}").view(DTYPES[type_])


def bits_of(values, type_):
    return unsigned(floats.canonical(values, type_) if type_.is_float else values).tolist()


def near_ties(rng, type_, exponent):
    """A float with long runs of equal bits, which is what brings a result close to a tie."""
    fraction = 0
    for _ in range(rng.randrange(4)):
        fraction ^= (1 << rng.randrange(type_.fraction_bits + 1)) - 1
    exponent = min(max(exponent, 0), (type_.infinity_bits >> type_.fraction_bits) - 1)
    return rng.choice([0, type_.sign_bit]) | exponent << type_.fraction_bits | fraction


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_fma_rounds_once(type_, count):
    rng, digits = random.Random(count), type_.fraction_bits
    bias = float_bits(1, type_) >> digits
    rows = []
    for _ in range(count):
        product = rng.choice([-digits, 0, bias, 2 * bias]) + rng.randint(-digits, 4)
        first = rng.randint(max(product - bias, 0), max(min(product + bias, 2 * bias), 1))
        addend = (
            product + rng.choice([0, 0, digits, -digits, -2 * digits, -300]) + rng.randint(-3, 3)
        )
        rows.append([near_ties(rng, type_, x) for x in (first, product - first + bias, addend)])
    with np.errstate(all="ignore"):
        results = floats.fused_multiply_add(type_, *array(rows, type_).T)
    assert bits_of(results, type_) == [reference.compute("fma", type_, *row) for row in rows]


@pytest.mark.parametrize("type_", [Type.f32, Type.f64], ids=str)
def test_fma_finds_the_few_lanes_that_would_round_twice(type_):
    """Their products are a hair below half a unit of an odd addend."""
    digits, rng = type_.fraction_bits, random.Random(0)
    hairs = [2.0**-power for power in range(digits // 2, digits + 1)]
    rows = [(1 + x, (1 - x) * 2.0 ** -(digits + 1), 1 + 2.0**-digits) for x in hairs]
    rows += [(rng.random(), rng.random(), rng.random()) for _ in range(200)]
    rows = [[float_bits(x, type_) for x in row] for row in rows]
    results = floats.fused_multiply_add(type_, *array(rows, type_).T)
    assert bits_of(results, type_) == [reference.compute("fma", type_, *row) for row in rows]


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("source", [Type.i64, Type.u64, Type.i32, Type.f32, Type.f64], ids=str)
def test_a_conversion_to_float_rounds_once(source, count):
    rng = random.Random(count)
    if source.is_float:
        bias = float_bits(1, source) >> source.fraction_bits
        exponents = [
            bias + rng.choice([-140, -25, 0, 115]) + rng.randrange(16) for _ in range(count)
        ]
        patterns = [near_ties(rng, source, exponent) for exponent in exponents]
    else:
        terms = [rng.choices([-1, 1], k=4) for _ in range(count)]
        patterns = [sum(x << rng.randrange(source.bits) for x in y) & source.mask for y in terms]
    for target in FLOAT_TYPES:
        with np.errstate(all="ignore"):
            results = floats.convert(array(patterns, source), source, target)
        assert bits_of(results, target) == [reference.convert(x, source, target) for x in patterns]


@pytest.mark.parametrize(
    ("name", "type_"),
    [
        (name.removeprefix("atom."), type_)
        for name, opcode in OPCODES.items()
        for type_ in opcode.types
        if opcode.category == "atomic"
        and (type_ in (Type.i32, Type.u64, Type.f32, *HALF_TYPES) or len(opcode.types) == 1)
    ],
    ids=str,
)
def test_atomics_go_in_the_order_of_the_lanes(name, type_):
    rng, edges = random.Random(name), edge_bits(type_)

    def value():
        if type_.is_float and rng.random() < 0.97:
            return float_bits(rng.uniform(-1, 1), type_)
        if name in ("inc", "dec"):
            return rng.choice([0, 1, 5, 5, 5, type_.mask])
        return rng.choice(edges[:3] if name == "cas" else edges)

    addresses = [int(rng.expovariate(0.2)) for _ in range(300)]
    memory = {address: value() for address in addresses}
    columns = [[memory[address] for address in addresses]]
    columns += [[value() for _ in addresses] for _ in range(2 if name == "cas" else 1)]
    with np.errstate(all="ignore"):
        got = atomics.in_lane_order(name, type_, np.array(addresses), *array(columns, type_))

    found = []
    for address, *operands in zip(addresses, *columns[1:], strict=True):
        found.append(old := memory[address])
        if name == "exch" or (name == "cas" and old == operands[0]):
            memory[address] = operands[-1]
        elif name == "inc":
            memory[address] = (old + 1) * (old < operands[0])
        elif name == "dec":
            memory[address] = old - 1 if 0 < old <= operands[0] else operands[0]
        elif name != "cas":
            memory[address] = reference.compute(name, type_, old, *operands)
    assert unsigned(got.old).tolist() == found
    assert dict(zip(got.addresses.tolist(), unsigned(got.final).tolist(), strict=True)) == memory


@pytest.mark.parametrize("mode", ["idx", "up", "down", "xor"])
def test_a_shuffle_reads_the_lane_that_ptx_names(mode):
    """PTX packs the width into an operand c, which has a clamp value and a segment mask."""
    lanes, everyone = np.arange(64, dtype=np.uint16).reshape(2, 32), array([[2**32 - 1]], Type.u32)
    for width, b in itertools.product([1, 2, 4, 8, 16, 32], range(34)):
        clamp, segment, expected = 0 if mode == "up" else 31, 32 - width, []
        for lane in range(32):
            lowest, step = lane & segment, b & 31
            limit = lowest | clamp & ~segment
            source = {"up": lane - step, "down": lane + step, "xor": lane ^ step}.get(
                mode, lowest | step & ~segment
            )
            is_valid = source >= limit if mode == "up" else source <= limit
            expected.append(source if is_valid else lane)
        sources = warp_semantics.source_positions(mode, *array([[[b]], [[width]]], Type.u32))
        got = warp_semantics.shuffle(everyone, lanes, sources)
        assert got.tolist() == lanes[:, expected].tolist(), (width, b)
