"""Prints docs/instructions.md from the instruction table. `make docs` runs it."""

import itertools

from atlasasm.isa.reference import form, types
from atlasasm.isa.table import OPCODES

INTRODUCTION = """\
# Instructions

<!-- Generated from atlasasm/isa/table.py by `make docs`. -->

[The machine](machine.md) defines types, addresses, barriers and faults (run-time errors).
[The language guide](language.md) defines the syntax. In the tables below:

| Letter | Stands for |
|---|---|
| `d` | a destination register. For an atomic it may be `_`, which discards the old value |
| `a`, `b`, `c` | a source: a register, literal, special operand, parameter, size or buffer name |
| `p`, `q`, `s` | a predicate (a boolean register). As a source, it may also be `0` or `1` |
| `r`, `rB` | a register |
| `N`, `EPS` | a constant expression |
| `[addr]` | a byte address, or an element such as `x[i]`. Some also take a pointer, as `*p` |
| `T`, `S` | a type from the Types column. An operand that is not listed there has the type `T` |
| `CC` | `eq`, `ne`, `lt`, `le`, `gt` or `ge`; on integers also `ltu`, `leu`, `gtu` or `geu` |
| `[.p]` | optional: with `.p` the instruction runs only if p is true; with `.!p`, if it is false |
| `[.order]`, `[.scope]` | optional: a [memory order and scope](memory.md#the-memory-model) |
| `[, width]`, `[, mask]` | optional sources, which default to the whole [warp](warps.md) |

Any instruction that reads a register can also fault with `UninitializedRegister` or
`TypeMismatch`."""

# What a reader needs to know before the table of a category.
NOTES = {
    "reduction": "These combine registers of one lane. To combine across lanes, see `block.add`.",
    "warp": "[Warps](warps.md) defines masks, widths and segments, and which lanes meet.",
    "memory": (
        "`ld` and `st` reach every kind of array, and go through [pointers](memory.md#pointers).\n"
        "The other four take neither a pointer nor a local array."
    ),
    "pointer": "A [pointer](memory.md#pointers) is a u64 that `ld`, `st` and the atomics take.",
    "atomic": "An atomic takes any address that `ld` takes.",
    "output": "[Printing](machine.md#printing) lists the conversions, and says when text appears.",
    "intrinsic": "Another package defines an [intrinsic](intrinsics.md), and what it computes.",
    "pool": "A [pool](machine.md#memory) is memory that a lane allocates at run time.",
    "class": "[Classes and the Rust crate](classes.md) explains the terms in this table.",
}


def main() -> None:
    print(INTRODUCTION)
    for category, opcodes in itertools.groupby(OPCODES.values(), lambda opcode: opcode.category):
        print(f"\n## {category.capitalize()}\n")
        if category in NOTES:
            print(NOTES[category], end="\n\n")
        print("| Form | Types | Effect | Faults |\n|---|---|---|---|")
        for opcode in opcodes:
            faults = ", ".join(f"`{kind}`" for kind in opcode.faults)
            print(f"| `{form(opcode)}` | {types(opcode)} | {opcode.summary} | {faults} |")


if __name__ == "__main__":
    main()
