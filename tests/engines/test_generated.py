"""Generated programs give the same bits, or the same fault, on every engine."""

import functools

import pytest

import atlasasm
from support.engines import PLAIN_NATIVE, PLAINEST, SETUPS, assert_same_outcome, outcome, sweep_if
from support.generator import generate

# For each setup, how many seeds run by default, and how many in all.
SEEDS = {setup: (24, 300) for setup in SETUPS if setup != PLAINEST} | {PLAIN_NATIVE: (8, 60)}

RUNS = [
    sweep_if(seed >= by_default, seed, setup)
    for seed in range(max(in_all for _, in_all in SEEDS.values()))
    for setup, (by_default, in_all) in SEEDS.items()
    if seed < in_all
]


@functools.lru_cache(maxsize=1)
def prepared(seed):
    faulty = seed % 4 == 3
    source, arguments = generate(seed, faulty=faulty)
    program = atlasasm.assemble(source, name=f"seed-{seed}.atl")
    expected = outcome(PLAINEST, program, arguments)
    assert faulty or not isinstance(expected, str), expected
    return program, arguments, expected


@pytest.mark.parametrize(("seed", "setup"), RUNS, ids=str)
def test_engines_agree(seed, setup):
    program, arguments, expected = prepared(seed)
    assert_same_outcome(outcome(setup, program, arguments), expected, f"seed {seed}")
