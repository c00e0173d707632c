#!/usr/bin/env python3
"""A radix sort as it is written for a GPU, beside a serial one in Numba: Numba's time over ours.

    radix_sort.py [--keys N] [--threads N]

For each digit, blocks sort their own keys by one `scan_add` for each bit, and count them. A scan
of all the counts then says where each block's keys of each digit go.
"""

import argparse
import functools

import numpy as np

import atlasasm
from atlasasm.lang import *

BLOCK, BITS = 256, 4
DIGITS = 1 << BITS


@kernel(grid="blocks", block=BLOCK)
def sort_blocks(
    keys: In[u32, "blocks", BLOCK],
    shift: u32,
    ordered: Out[u32, "blocks", BLOCK],
    counts: Out[u32, DIGITS, "blocks"],
    starts: Out[u32, "blocks", DIGITS],
):
    tile, first, last = shared(u32, BLOCK), shared(u32, DIGITS), shared(u32, DIGITS)
    lane = u32(lane_id())
    key = keys[block_id(), lane]
    for bit in range(BITS):
        flag = (key >> (shift + u32(bit))) & 1
        ones = scan_add(flag)
        zeros = BLOCK - block_add(flag)
        tile[zeros + ones - 1 if flag else lane - ones] = key
        barrier()
        key = tile[lane]
    ordered[block_id(), lane] = key
    digit = (key >> shift) % DIGITS
    if lane == 0 or digit != (tile[lane - 1] >> shift) % DIGITS:
        first[digit] = lane
    if lane == BLOCK - 1 or digit != (tile[lane + 1] >> shift) % DIGITS:
        last[digit] = lane + 1
    barrier()
    if lane < DIGITS:
        counts[lane, block_id()] = last[lane] - first[lane]
        starts[block_id(), lane] = first[lane]


@kernel(grid=DIGITS, block=BLOCK)
def scan_counts(
    counts: In[u32, DIGITS, "blocks"], before: Out[u32, DIGITS, "blocks"], totals: Out[u32, DIGITS]
):
    carry = u32(0)
    for start in range(0, blocks, BLOCK):
        i = start + lane_id()
        count = counts[block_id(), i] if i < blocks else u32(0)
        running = scan_add(count)
        if i < blocks:
            before[block_id(), i] = carry + running - count
        carry += block_add(count)
    if lane_id() == 0:
        totals[block_id()] = carry


@kernel(grid="blocks", block=BLOCK)
def scatter(
    ordered: In[u32, "blocks", BLOCK],
    shift: u32,
    before: In[u32, DIGITS, "blocks"],
    totals: In[u32, DIGITS],
    starts: In[u32, "blocks", DIGITS],
    out: Out[u32, "blocks * BLOCK"],
):
    places = shared(u32, DIGITS)
    lane = u32(lane_id())
    total = totals[lane] if lane < DIGITS else u32(0)
    lower = scan_add(total) - total
    if lane < DIGITS:
        places[lane] = lower + before[lane, block_id()] - starts[block_id(), lane]
    barrier()
    key = ordered[block_id(), lane]
    out[places[(key >> shift) % DIGITS] + lane] = key


def gpu_style_sort(count, **options):
    """A function that sorts so many keys, a multiple of `BLOCK`, into `out`."""
    first, second, third = (
        atlasasm.compile(each, **options) for each in (sort_blocks, scan_counts, scatter)
    )
    blocks = count // BLOCK
    ordered, starts = np.empty((blocks, BLOCK), np.uint32), np.empty((blocks, DIGITS), np.uint32)
    counts, before = np.empty((2, DIGITS, blocks), np.uint32)
    totals = np.empty(DIGITS, np.uint32)

    def sort(keys, out):
        for shift in range(0, 32, BITS):
            tiles = (out if shift else keys).reshape(blocks, BLOCK)
            first(keys=tiles, shift=shift, ordered=ordered, counts=counts, starts=starts)
            second(counts=counts, before=before, totals=totals)
            third(
                ordered=ordered, shift=shift, before=before, totals=totals, starts=starts, out=out
            )

    return sort


def serial_sort(keys, out, spare):
    """Least significant byte first, as it is written for a CPU."""
    source, target = keys, spare
    for shift in range(0, 32, 8):
        places = np.zeros(257, np.uint64)
        for key in source:
            places[np.uint64((key >> shift & 255) + 1)] += np.uint64(1)
        places = np.cumsum(places)
        for key in source:
            digit = np.uint64(key >> shift & 255)
            target[places[digit]] = key
            places[digit] += np.uint64(1)
        source, target = target, (spare if shift & 8 else out)


def main():
    import numba
    import peers

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keys", type=int, default=4_000_000, help=f"rounded up to {BLOCK}s")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    count = max(given.keys + -given.keys % BLOCK, BLOCK)
    keys = np.random.default_rng(0).integers(0, 2**32, count, np.uint32)
    out, spare = np.empty((2, count), np.uint32)
    ours = gpu_style_sort(count, engine="native", threads=given.threads)
    runs = {
        "numba": functools.partial(numba.njit(serial_sort), keys, out, spare),
        "atlas": functools.partial(ours, keys, out),
    }
    for who, run in runs.items():
        out[:] = 0
        run()
        np.testing.assert_array_equal(out, np.sort(keys), err_msg=who)
    best = {who: ms[0] for who, ms in peers.race(runs).items()}
    ratio = best["numba"] / best["atlas"]
    print(f"radix sort {ratio:7.2f}x   ms: numba {best['numba']:.2f}  atlas {best['atlas']:.2f}")


if __name__ == "__main__":
    main()
