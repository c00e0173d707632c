"""A float `merge` has one result on the processor, whatever the engine and its threads."""

import functools
import itertools
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import atlasasm
from atlasasm.runtime.abi import C_FLAGS
from atlasasm.tools.debug.replay import timeline
from helpers import emulated, engines
from helpers.budget import scaled
from helpers.debugging import debug, value
from helpers.engines import bits
from helpers.packages import STRICT, built, output_of, require

assemble = functools.cache(atlasasm.assemble)
DTYPES = {"f32": np.float32, "f64": np.float64}
SETUPS = [*engines.SETUPS, engines.C]
every_type = pytest.mark.parametrize("type_", DTYPES)
on_the_processor = pytest.mark.parametrize(
    "setup",
    SETUPS,
    ids=str,
    indirect=True,
)

HEAD = ".in x T[n]\n.in at u32[n]\n.out sums T[m] merge add\n"
LOADS = "ldg.T r0, x[%gid]\nldg.u32 r1, at[%gid]\n"
HISTOGRAM = f"{HEAD}.lanes n\n{LOADS}atom.add.T _, sums[r1], r0"
# Few lanes stride over the terms, and part at a branch in every round.
LOOPING = f"""{HEAD}.grid 7
    .block 48
    mov.u64 r2, %gid
    @next: bra.ge.u64 r2, n, @done
    ldg.T r0, x[r2]
    ldg.u32 r1, at[r2]
    add.u64 r2, r2, 7 * 48
    bra.lt.T r0, 0, @negative
    atom.add.T r3, sums[r1], r0
    bra @next
    @negative: atom.add.T _, sums[r1], r0
    bra @next
    @done: exit
"""
# Odd lanes add to `other`, by a handle that no compiler can know.
BY_HANDLE = f"""{HEAD}.out other T[m]
    .lanes n
    {LOADS}and.u32 r2, %gid, 1
    set.eq.u32 p0, r2, 0
    sel.u64 r3, p0, sums, other
    cvt.u64.u32 r1, r1
    atom.add.T _, [r3 + r1 * SIZE], r0
"""
OLD_VALUES = (
    f"{HEAD}.out old T[n]\n.lanes n\n{LOADS}atom.add.T r2, sums[r1], r0\nstg.T old[%gid], r2"
)


def kernel(setup, source, type_, **options):
    size = np.dtype(DTYPES[type_]).itemsize
    return setup.compile(assemble(source.replace("SIZE", str(size)).replace("T", type_)), **options)


def nearest(exact, dtype):
    """A fraction, rounded once."""
    if not exact:
        return dtype(0)
    info, magnitude = np.finfo(dtype), abs(exact)
    power = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    step = Fraction(2) ** (max(power, info.minexp) - info.nmant)
    rounded = round(exact / step) * step
    if abs(rounded) > Fraction(float(info.max)):
        return dtype(math.inf if exact > 0 else -math.inf)
    return dtype(rounded)


def sum_of(terms):
    """As docs/machine.md says."""
    dtype = terms.dtype.type
    if not np.isfinite(terms).all():
        total = sum(x for x in terms.tolist() if not math.isfinite(x))
        return dtype(math.nan if math.isnan(total) else total)
    _, power = math.frexp(np.abs(terms).max(initial=0))
    unit = Fraction(2) ** (power + (32 - power) % 64 - 128)
    return nearest(sum(math.trunc(Fraction(x) / unit) for x in terms.tolist()) * unit, dtype)


def sums_of(x, at, m):
    return np.array([sum_of(x[at == place]) for place in range(m)])


@functools.cache
def awkward(type_):
    """Terms for 400 elements: of every size, near one size, cancelling, and special."""
    dtype, rng = DTYPES[type_], np.random.default_rng(1)
    info, groups = np.finfo(dtype), []
    for spread in (0, 30, 100, 3000):
        for _ in range(70):
            powers = rng.integers(-spread, spread + 1, 6) + rng.integers(info.minexp, info.maxexp)
            powers = powers.clip(info.minexp - info.nmant, info.maxexp - 1)
            terms = np.ldexp(rng.uniform(-1, 1, 6), powers).astype(dtype)
            groups.append([*terms, *-np.sort(terms)[rng.integers(7) :]])
    eps, tiny, most, inf = info.eps, info.smallest_subnormal, info.max, math.inf
    for sign in (1, -1):
        ties = [[1, eps / 2], [1 + eps, eps / 2], [1, eps / 2, 2.0**-96], [1, eps / 2, 2.0**-97]]
        edges = [[most, most, -most], [most, most], [tiny, tiny], [info.tiny, -tiny], [0.0, 0.0]]
        edges += [[2.0**32 - 256] * 9, [2.0**32, -(2.0**32), 2.0**-32], [1, -1], [2.0**-32]]
        specials = [[inf, 1, inf], [inf, -inf], [math.nan, 1], [math.nan, inf], [inf, -most, -most]]
        groups += [[sign * x for x in terms] for terms in (*ties, *edges, *specials)]
    x = np.array([x for terms in groups for x in terms], dtype)
    at = np.repeat(np.arange(len(groups), dtype=np.uint32), [len(terms) for terms in groups])
    return x, at, sums_of(x, at, 400)


@pytest.mark.parametrize("setup", SETUPS, ids=str, indirect=True)
@every_type
@pytest.mark.parametrize("source", [HISTOGRAM, LOOPING], ids=["plain", "looping"])
def test_a_sum_follows_the_rule_in_any_order(setup, type_, source):
    x, at, wanted = awkward(type_)
    add = kernel(setup, source, type_)
    for seed in range(4):  # from the third on, calls take a shorter way
        order = np.random.default_rng(seed).permutation(len(x))
        assert bits(add(x=x[order], at=at[order], m=400)).tolist() == bits(wanted).tolist()


@on_the_processor
@pytest.mark.parametrize(
    ("type_", "source", "m"),
    [("f32", HISTOGRAM, 1), *scaled(("f64", LOOPING, 100), ("f64", HISTOGRAM, 300_000))],
    ids=["one", "some", "many"],
)
def test_any_number_of_threads_gives_the_correctly_rounded_sum(setup, type_, source, m):
    rng = np.random.default_rng(2)
    n = 20_000 if (setup.engine, source) == ("vector", LOOPING) else 300_000
    x, at = rng.uniform(-1, 3, n).astype(DTYPES[type_]), rng.integers(m, size=n, dtype=np.uint32)
    groups = np.split(x[at.argsort()], np.bincount(at, minlength=m).cumsum()[:-1])
    wanted = np.array([math.fsum(terms) for terms in groups], x.dtype)
    for threads in (1,) if setup.engine == "vector" else (1, 2, 5):
        got = kernel(setup, source, type_, threads=threads)(x=x, at=at, m=m)
        assert np.array_equal(got, wanted)


@every_type
def test_a_whole_gang_adds_to_one_element_by_the_same_rule(type_):
    x, at, wanted = awkward(type_)
    places = np.random.default_rng(3).permuted(np.tile(np.arange(64), (400, 1)), axis=1)
    terms = np.zeros((400, 64), x.dtype)
    terms[at, places[at, np.arange(len(at)) - at.searchsorted(at)]] = x
    add = kernel(engines.Setup("native"), HISTOGRAM, type_)
    rows = np.arange(400, dtype=np.uint32).repeat(64)
    assert bits(add(x=terms.ravel(), at=rows, m=400)).tolist() == bits(wanted).tolist()
    finite = terms[:280].ravel()  # of every size, and so into accumulators of every bin
    got = add(x=finite, at=rows[: finite.size] % 40, m=40)
    assert bits(got).tolist() == bits(sums_of(finite, rows[: finite.size] % 40, 40)).tolist()


@on_the_processor
def test_a_handle_reaches_the_same_sum_and_other_buffers_as_usual(setup):
    x, at, wanted = awkward("f32")
    ones = np.ones_like(x)
    sums, other = kernel(setup, BY_HANDLE, "f32")(x=np.c_[x, ones].ravel(), at=at.repeat(2), m=400)
    assert bits(sums).tolist() == bits(wanted).tolist()
    assert other.tolist() == np.bincount(at, minlength=400).tolist()


@on_the_processor
@pytest.mark.parametrize("type_", ["f32", "f64"])
def test_the_old_value_is_the_sum_of_the_terms_that_came_before(setup, type_):
    x, at, wanted = awkward(type_)
    sums, old = kernel(setup, OLD_VALUES, type_, threads=1)(x=x, at=at, m=400)
    assert bits(sums).tolist() == bits(wanted).tolist()
    starts = at.searchsorted(at)
    before = np.array([sum_of(x[start:lane]) for lane, start in enumerate(starts)])
    assert bits(old).tolist() == bits(before).tolist()


@on_the_processor
def test_a_sum_goes_on_from_what_another_instruction_writes(setup):
    source = """.out sums T[3] merge add
        .lanes 1
        .for i = 0, 3
        atom.add.T _, sums[i], 1e30
        .endfor
        stg.T sums[0], 16777216
        atom.exch.T _, sums[1], 0.5
        ldg.T r0, sums[2]
        neg.T r0, r0
        atom.add.T _, sums[2], 3
        atom.add.T _, sums[2], 4294967296
        atom.add.T _, sums[2], r0
        .for i = 0, 2
        atom.add.T _, sums[i], 1
        atom.add.T _, sums[i], 1
        .endfor
    """
    assert kernel(setup, source, "f32")().tolist() == [16777218, 2.5, 4294967296]


@on_the_processor
def test_a_sum_is_seen_at_once_under_another_name(setup):
    source = """.out sum T[1] merge add
        .out seen T[1]
        .lanes 1
        atom.add.T _, sum[0], 2
        atom.add.T _, [buf1], 3
        ldg.T r0, [buf1]
        stg.T seen[0], r0
    """
    assert np.concatenate(kernel(setup, source, "f32")()).tolist() == [5, 5]


@on_the_processor
@pytest.mark.parametrize(("operation", "wanted"), [("min", -0.0), ("max", 0.0)])
def test_min_and_max_do_not_depend_on_the_order_of_zeros_and_nans(setup, operation, wanted):
    merge = kernel(setup, HISTOGRAM.replace("add", operation), "f32")
    terms = np.float32([0.0, -0.0, math.nan])
    x = terms[[0, 1, 2, 1, 0, 2, 2, 0, 1, 2, 1, 0, 0, 2, 1, 1, 2, 0]]
    got = merge(x=x, at=np.arange(18, dtype=np.uint32) // 3, m=6)
    assert bits(got).tolist() == bits(np.float32([wanted] * 6)).tolist()


@pytest.mark.parametrize(("type_", "opt"), [("f32", None), ("f64", 0)])
def test_arm_gives_the_same_bits(type_, opt, monkeypatch):
    emulated.register(monkeypatch)
    x, at, wanted = awkward(type_)
    got = kernel(engines.Setup("neon", opt), HISTOGRAM, type_)(x=x, at=at, m=400)
    assert bits(got).tolist() == bits(wanted).tolist()


# Added one by one, the ones would be lost beside 2^24. The pool brings in a second set of helpers.
ONES = """.kernel ones
    .out sum f32[1] merge add
    .lanes 1001
    pool.alloc r1, 8
    pool.free r1
    set.eq.u64 p0, %gid, 0
    sel.f32 r0, p0, 16777216, 1
    atom.add.f32 _, sum[0], r0
.end
"""
HOST = r"""#include <stdio.h>
#include "ones.h"
int main(void) {
    float sum = 5;
    ones_arguments arguments = {.sum = &sum};
    for (int i = 0; i < 2; i++)
        if (ones_launch(&arguments, NULL, NULL) == ATLAS_OK) printf("%.1f\n", sum);
}
"""


@pytest.mark.parametrize("target", ["native", "c"])
def test_so_does_a_package_in_a_c_program(target, tmp_path, monkeypatch):
    require(target)
    monkeypatch.chdir(tmp_path)
    Path("ones.atl").write_text(ONES)
    Path("main.c").write_text(HOST)
    code = built("ones.atl", target, "package") / "codegen" / target
    kernels = code.glob("*.[oc]")
    output_of("gcc", *C_FLAGS, *STRICT, "-I", code, "main.c", *kernels, "-pthread", "-lm")
    assert output_of(Path("a.out").resolve()) == "16778216.0\n" * 2


def test_the_debugger_takes_back_what_rounding_hides(monkeypatch):
    monkeypatch.setattr(timeline, "perf_counter", itertools.count().__next__)  # many snapshots
    source = ".out sum f32[1] merge add\n.lanes 1\natom.add.f32 _, sum[0], 16777216\n"
    debugger = debug(source + "atom.add.f32 _, sum[0], 0.75\n" * 40)
    wanted = [0, *(np.float32(16777216 + 0.75 * terms) for terms in range(41))]
    for time in (40, 3, 30, 29, 31, 12, 13, 2, 39):
        debugger.timeline.seek(time)
        assert value(debugger, "sum[0]") == wanted[time]
