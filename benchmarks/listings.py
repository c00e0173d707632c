"""Long, varied programs, for timing the assembler and the compiler."""

import random

_ATLAS_LINES = (
    "add.u32 r{u}, r{u2}, r{u3}",
    "mul.u32 r{u}, r{u2}, {number}",
    "xor.u32 r{u}, r{u2}, {number:#x}",
    "shl.u32 r{u}, r{u2}, {small}",
    "mad.f32 r{f}, r{f2}, {real}, r{f3}",
    "sub.f32 r{f}, r{f2}, r{f3}  ; a comment",
    "cvt.f32.u32 r{f}, r{u}",
    "setlt.u32 p{p}, r{u}, r{u2}",
    "sel.f32 r{f}, p{p}, r{f2}, r{f3}",
    "mov.u32 r{u}, {number}",
    "ldg.f32 r{f}, [x + %gid*4 + {offset}]",
    "stg.f32 [y + %gid*4 + {offset}], r{f}",
)
_X86_LINES = (
    "addl %e{x}, %e{x2}",
    "imull ${number}, %e{x}, %e{x2}",
    "xorl ${number:#x}, %e{x}",
    "shll ${small}, %e{x}",
    "vfmadd231ss %xmm{v}, %xmm{v2}, %xmm{v3}",
    "vsubss %xmm{v}, %xmm{v2}, %xmm{v3}  # a comment",
    "vcvtsi2ss %e{x}, %xmm{v}, %xmm{v2}",
    "cmpl %e{x}, %e{x2}",
    "cmovbl %e{x}, %e{x2}",
    "movl ${number}, %e{x}",
    "vmovss {offset}(%rdi,%rax,4), %xmm{v}",
    "vmovss %xmm{v}, {offset}(%rsi,%rax,4)",
)
_LINES_FOR_A_LABEL = 40
MOST_OFFSET = 4096


class _Fields(dict):
    def __init__(self, rng):
        self._rng = rng

    def __missing__(self, key):
        rng = self._rng
        return {
            "u": lambda: rng.randrange(32),
            "f": lambda: rng.randrange(32, 64),
            "p": lambda: rng.randrange(8),
            "v": lambda: rng.randrange(16),
            "x": lambda: rng.choice(("ax", "bx", "cx", "dx", "si", "di")),
            "number": lambda: rng.randrange(100_000),
            "small": lambda: rng.randrange(32),
            "real": lambda: round(rng.uniform(-1, 1), 3),
            "offset": lambda: rng.randrange(0, MOST_OFFSET, 4),
        }[key.rstrip("23")]()


def _body(forms, count, branch, label):
    rng = random.Random(0)
    fields = _Fields(rng)
    for number in range(count):
        group, place = divmod(number, _LINES_FOR_A_LABEL)
        if branch and place == _LINES_FOR_A_LABEL - 1:
            yield label.format(group)
        elif branch and place == 20 and number + 20 <= count:
            yield "    " + branch.format(group)
        else:
            yield "    " + rng.choice(forms).format_map(fields)


def atlas_listing(count, *, branches=True):
    """Its buffers need `MOST_OFFSET` bytes beyond the lanes' own."""
    head = [f".in x f32[n + {MOST_OFFSET}]", f".out y f32[n + {MOST_OFFSET}]", ".lanes n"]
    head += [f"mov.u32 r{n}, %gid" for n in range(32)]
    head += [f"cvt.f32.u32 r{n}, r0" for n in range(32, 64)]
    head += [f"setlt.u32 p{n}, r0, {n}" for n in range(8)]
    body = _body(_ATLAS_LINES, count, branches and "bra.p1 @l{}", "@l{}:")
    return "\n".join([*head, *body, ""])


def x86_listing(count):
    return "\n".join([*_body(_X86_LINES, count, "jb .l{}", ".l{}:"), ""])
