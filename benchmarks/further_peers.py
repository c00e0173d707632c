"""The data and the parallel Numba peer for each kernel in further/.

A peer has the kernel's algorithm and arithmetic, in the loops that suit a CPU, with no fast-math
and no bounds checks. Its arguments are the output, then the inputs in order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numba
import numpy as np
from llvmlite import ir
from numba import prange
from numba.extending import intrinsic
from peers import aligned, empty, f32, parallel, u32, uniform

u8, u16, u64 = np.uint8, np.uint16, np.uint64


@dataclass
class Problem:
    peer: Callable[..., None]
    out: np.ndarray
    inputs: dict[str, np.ndarray]
    sizes: dict[str, int] = field(default_factory=dict)
    tolerance: float = 0.0


PROBLEMS: dict[str, Callable[[], Problem]] = {}


def problem(make):
    PROBLEMS[make.__name__] = make
    return make


def integers(seed, high, shape, dtype=u32):
    return aligned(np.random.default_rng(seed).integers(0, high, shape, dtype))


@problem
def gather(n=2**22, m=2**16):
    @parallel
    def peer(out, table, index, weight):
        for i in prange(out.size):
            out[i] = table[index[i]] * weight[i]

    inputs = {"table": uniform(1, m), "index": integers(2, m, n), "weight": uniform(3, n)}
    return Problem(peer, empty(n), inputs)


@problem
def spmv(n=2**17):
    @parallel
    def peer(out, starts, columns, values, x):
        for row in prange(out.size):
            total = f32(0)
            for at in range(starts[row], starts[row + 1]):
                total += values[at] * x[columns[at]]
            out[row] = total

    starts = aligned(np.cumsum(np.append(0, integers(1, 32, n))).astype(u32))
    entries = int(starts[-1])
    inputs = {"starts": starts, "columns": integers(2, n, entries), "values": uniform(3, entries)}
    return Problem(peer, empty(n), inputs | {"x": uniform(4, n)})


@problem
def search(n=2**20, m=100_000):
    @parallel
    def peer(out, sorted_, keys):
        for i in prange(out.size):
            low, high = u64(0), u64(sorted_.size)
            while low < high:
                middle = (low + high) >> u64(1)
                if sorted_[middle] < keys[i]:
                    low = middle + u64(1)
                else:
                    high = middle
            out[i] = low

    inputs = {"sorted": aligned(np.sort(integers(1, 2**32, m))), "keys": integers(2, 2**32, n)}
    return Problem(peer, empty(n, u32), inputs)


@problem
def collatz(n=2**18):
    @parallel
    def peer(out):
        for i in prange(out.size):
            value, count = u64(i) + u64(1), 0
            while value != 1:
                value = value * u64(3) + u64(1) if value & u64(1) else value >> u64(1)
                count += 1
            out[i] = count

    return Problem(peer, empty(n, u32), {}, {"n": n})


@problem
def bitonic(n=2**20):
    @parallel
    def peer(out, x):
        for block in prange(out.size // 256):
            keys = out[block * 256 : block * 256 + 256]
            for lane in range(256):
                keys[lane] = x[block * 256 + lane]
            for level in range(1, 9):
                for step in range(level - 1, -1, -1):
                    for pair in range(128):
                        lane = (pair >> step << step) + pair
                        own, other = keys[u64(lane)], keys[u64(lane + (1 << step))]
                        low, high, falls = min(own, other), max(own, other), lane >> level & 1
                        keys[u64(lane)] = high if falls else low
                        keys[u64(lane + (1 << step))] = low if falls else high

    return Problem(peer, empty(n, u32), {"x": integers(1, 2**32, n)})


@problem
def softmax(rows=2**14):
    @parallel
    def peer(out, x):
        for row in prange(len(x)):
            greatest, total = x[row, 0], f32(0)
            for i in range(256):
                greatest = max(greatest, x[row, i])
            for i in range(256):
                out[row, i] = np.exp(x[row, i] - greatest)
                total += out[row, i]
            for i in range(256):
                out[row, i] /= total

    return Problem(peer, empty((rows, 256)), {"x": uniform(1, (rows, 256), -4, 4)}, tolerance=1e-5)


@problem
def scan(n=2**22):
    @parallel
    def peer(out, x):
        for block in prange(out.size // 256):
            total = u32(0)
            for i in range(u64(block * 256), u64(block * 256 + 256)):
                total = u32(total + x[i])
                out[i] = total

    return Problem(peer, empty(n, u32), {"x": integers(1, 1000, n)})


@problem
def nbody(n=2**12):
    @parallel
    def peer(out, bodies):
        for i in prange(out.size):
            total = 0.0
            for j in range(out.size):
                square = 0.01
                for axis in range(3):
                    gap = bodies[j, axis] - bodies[i, axis]
                    square += gap * gap
                total += bodies[j, 3] / np.sqrt(square)
            out[i] = total

    bodies = aligned(np.random.default_rng(1).random((n, 4)))
    return Problem(peer, empty(n, np.float64), {"bodies": bodies})


# Numba has no f16 on a CPU, so these give it LLVM's own conversions.
@intrinsic
def widen(_, bits):
    def emit(context, builder, signature, arguments):
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), emit


@intrinsic
def narrow(_, value):
    def emit(context, builder, signature, arguments):
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return numba.uint16(numba.float32), emit


@problem
def halves(n=2**22):
    @parallel
    def on_bits(out, x, y):
        for i in prange(out.size):
            out[i] = narrow(widen(narrow(f32(2.5) * widen(x[i]))) + widen(y[i]))

    x, y = (aligned(uniform(seed, n).astype(np.float16)) for seed in (1, 2))
    return Problem(
        lambda *arrays: on_bits(*(array.view(u16) for array in arrays)),
        empty(n, np.float16),
        {"x": x, "y": y},
    )


@problem
def roots(n=2**20):
    @numba.njit(error_model="numpy")
    def improve(target, root):
        return (root * f32(2) + target / (root * root)) / f32(3)

    @numba.njit
    def cube_root(target):
        root = target
        while True:
            before, root = root, improve(target, root)
            if not abs(root - before) > root * f32(1e-5):
                return root

    @parallel
    def peer(out, x):
        for i in prange(out.size):
            out[i] = cube_root(x[i])

    return Problem(peer, empty(n), {"x": uniform(1, n, 0.5, 1000)})


@problem
def transpose(n=2048):
    @parallel
    def peer(out, x):
        for tile in prange((len(x) // 32) ** 2):
            top, left = tile // (len(x) // 32) * 32, tile % (len(x) // 32) * 32
            for row in range(u64(left), u64(left + 32)):
                for column in range(u64(top), u64(top + 32)):
                    out[row, column] = x[column, row]

    return Problem(peer, empty((n, n)), {"x": uniform(1, (n, n))})


@problem
def life(n=4096):
    @parallel
    def peer(out, x):
        for i in prange(len(out)):
            above, own, below, row = x[i], x[i + 1], x[i + 2], out[i]
            for j in range(row.size):
                count = u8(above[j] + above[j + 1] + above[j + 2] + own[j] + own[j + 2])
                count = u8(count + below[j] + below[j + 1] + below[j + 2])
                row[j] = u8(count | own[j + 1]) == 3

    return Problem(peer, empty((n, n), u8), {"x": integers(1, 2, (n + 2, n + 2), u8)})


@problem
def crate_add(n=2**22):
    @parallel
    def peer(out, a, b):
        for i in prange(out.size):
            out[i] = a[i] + b[i]

    return Problem(peer, empty(n), {"a": uniform(1, n), "b": uniform(2, n)})


@problem
def crate_mix(n=2**21):
    @parallel
    def peer(out, x):
        for i in prange(out.size):
            value = x[i]
            for _ in range(4):
                value = (value ^ value >> u64(30)) * u64(0xBF58476D1CE4E5B9)
                value = (value ^ value >> u64(27)) * u64(0x94D049BB133111EB)
                value ^= value >> u64(31)
            out[i] = value

    return Problem(peer, empty(n, u64), {"x": integers(1, 2**64, n, u64)})


@problem
def crate_grey(n=2**22):
    @parallel
    def peer(out, rgb):
        for i in prange(out.size):
            red, green, blue = rgb[u64(3 * i)], rgb[u64(3 * i + 1)], rgb[u64(3 * i + 2)]
            out[i] = u16(77 * red + 150 * green + 29 * blue) >> 8

    return Problem(peer, empty(n, u8), {"rgb": integers(1, 256, 3 * n, u8)})
