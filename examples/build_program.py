"""A program built from Python: a kernel that raises numbers to a power chosen at run time.

Run it with `python examples/build_program.py`.
"""

import numpy as np

import atlasasm


def power_program(exponent: int) -> atlasasm.Program:
    """Square and multiply, unrolled for this exponent."""
    builder = atlasasm.Builder()
    for declaration in (".in x u64[n]", ".out y u64[n]", ".lanes n"):
        builder.add(declaration)
    builder.add("ldg.u64 r0, x[%gid]")
    builder.add("mov.u64 r1, 1")
    for bit in f"{exponent:b}":
        builder.add("mul.u64 r1, r1, r1")
        if bit == "1":
            builder.add("mul.u64 r1, r1, r0")
    builder.add("stg.u64 y[%gid], r1")
    return builder.build()


if __name__ == "__main__":
    program = power_program(5)
    print(len(program.instructions), "instructions")
    print(atlasasm.compile(program)(x=np.arange(6, dtype=np.uint64)))
