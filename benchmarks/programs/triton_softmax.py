"""Prints the seconds that one warm launch of a softmax takes: triton_softmax.py ROWS COLUMNS"""

import sys
import time

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x, y, n, BLOCK: tl.constexpr):
    start, i = tl.program_id(0) * n, tl.arange(0, BLOCK)
    row = tl.load(x + start + i, mask=i < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + start + i, powers / tl.sum(powers, 0), mask=i < n)


rows, columns = map(int, sys.argv[1:])
x = torch.randn(rows, columns)
y = torch.empty_like(x)
times = []
# It stops after 50 launches, or 5 seconds. The slowest is left out, since it may have compiled.
while len(times) < 50 and sum(times) - max(times, default=0) < 5:
    start = time.perf_counter()
    softmax[(rows,)](x, y, columns, triton.next_power_of_2(columns))
    times.append(time.perf_counter() - start)
torch.testing.assert_close(y, x.softmax(1))
print(min(times))
