"""Kernels that declare no `.stream`, and generated workloads of them."""

import functools

import numpy as np

import atlasasm


@functools.cache
def kernel(name, source):
    return atlasasm.compile(atlasasm.assemble(f".kernel {name}\n{source}\n.end"), engine="vector")


def _of_rows(name, declarations, code, block=16, result=".out y i32[n]"):
    head = f".in x i32[n]\n{result}\n{declarations}\n.lanes n\n.block {block}"
    return kernel(name, f"{head}\nldg.i32 r0, x[%gid]\n{code}\nstg.i32 y[%gid], r0")


affine = _of_rows("affine", ".param a i32 = 3\n.param b i32 = 1", "mad.i32 r0, r0, a, b")
divide = _of_rows("divide", "", "div.i32 r0, 1000, r0")
lookup = _of_rows("lookup", ".in table i32[32]", "and.i32 r0, r0, 31\nldg.i32 r0, table[r0]")
count = _of_rows(
    "count", ".out counts i32[32] merge add", "and.i32 r1, r0, 31\natom.add.i32 _, counts[r1], 1"
)
add = _of_rows("add", ".in z i32[n]", "ldg.i32 r1, z[%gid]\nadd.i32 r0, r0, r1", block=24)
window_sum = _of_rows(
    "window_sum",
    ".param left i64\n.param right i64",
    """
    cvt.i64.u64 r1, %gid
    cvt.i64.u64 r2, n
    sub.i64 r2, r2, 1
    add.i64 r3, r1, left
    max.i64 r3, r3, 0
    ldg.i32 r4, x[r3]
    add.i32 r0, r0, r4
    add.i64 r3, r1, right
    min.i64 r3, r3, r2
    ldg.i32 r4, x[r3]
    xor.i32 r0, r0, r4
    """,
)
increment = kernel(
    "increment",
    """
    .inout x i32[n]
    .lanes n
    .block 16
    ldg.i32 r0, x[%gid]
    add.i32 r0, r0, 1
    stg.i32 x[%gid], r0
    """,
)
halve = kernel(
    "halve",
    """
    .in  x i32[n]
    .out y i32[floor(n / 2)]
    .lanes floor(n / 2)
    .block 8
    mul.u64 r1, %gid, 2
    ldg.i32 r0, x[r1 + 1]
    stg.i32 y[%gid], r0
    """,
)
spread = kernel(
    "spread",
    """
    .in  x i32[n]
    .out y i32[3 * n + 2] merge max
    .lanes n
    .block 8
    mul.u64 r1, %gid, 3
    ldg.i32 r0, x[%gid]
    atom.max.i32 _, y[r1], r0
    atom.max.i32 _, y[r1 + 3], r0
    """,
)
float_sums = kernel(
    "float_sums",
    """
    .in  x f32[n]
    .out y f32[n]
    .out sums f32[4] merge add
    .lanes n
    .block 16
    ldg.f32 r0, x[%gid]
    and.u64 r1, %gid, 3
    atom.add.f32 _, sums[r1], r0
    stg.f32 y[%gid], r0
    """,
)
blur = kernel(
    "blur",
    """
    .in  x f32[h, w]
    .out y f32[h, w]
    .lanes w, h
    .block 8, 2
    max.u64 r1, %global.y, 1
    ldg.f32 r0, x[r1 - 1, %global.x]
    sub.u64 r2, h, 1
    add.u64 r1, %global.y, 1
    min.u64 r1, r1, r2
    ldg.f32 r3, x[r1, %global.x]
    add.f32 r0, r0, r3
    stg.f32 y[%global.y, %global.x], r0
    """,
)


def three_stages(x):
    return affine(x=window_sum(x=affine(x=x), left=-1, right=1), a=5)


def random_chain(seed):
    """A function, its arguments, a chunk length, and whether to fuse."""
    rng = np.random.default_rng(seed)
    n, steps = int(rng.integers(600, 900)), rng.integers(0, 1000, (rng.integers(2, 8), 4)).tolist()

    def function(x, table):
        arrays, merged = [x], []
        for kind, choice, a, b in steps:
            x = arrays[-1 if choice % 3 else choice % len(arrays)]
            match kind % 9:
                case 0:
                    arrays.append(affine(x=x, a=a, b=b))
                case 1 | 2:
                    arrays.append(window_sum(x=x, left=-(a % 40), right=b % 40))
                case 3:
                    increment(x=x[a % 20 : len(x) - b % 20])
                case 4:
                    y, counts = count(x=x)
                    arrays.append(y)
                    merged.append(affine(x=counts) if a % 2 else counts)
                case 5:
                    arrays.append(lookup(x=x[a % 9 :], table=table))
                case 6:
                    alike = [z for z in arrays if len(z) == len(x)]
                    arrays.append(add(x=x, z=alike[a % len(alike)]))
                case 7:
                    arrays.append(halve(x=x) if len(x) > 300 else x)
                case 8:
                    arrays.append(spread(x=x) if len(x) < 1000 else x)
        return affine(x=arrays[-1]), arrays[steps[0][2] % len(arrays)], *merged

    values = rng.integers(-999, 999, n, np.int32), rng.integers(-999, 999, 32, np.int32)
    return function, values, int(rng.integers(20, 140)), bool(seed % 2)
