"""The IR's text round-trips, clones are independent, and the verifier refuses what is wrong."""

import contextlib
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import atlasasm
from atlasasm.compiler.ir import nodes, ops
from atlasasm.compiler.ir.cfg import prune
from atlasasm.compiler.ir.editing import clone_kernel
from atlasasm.compiler.ir.nodes import IRError
from atlasasm.compiler.ir.parser import parse_ir
from atlasasm.compiler.ir.printer import format_ir
from atlasasm.compiler.ir.verifier import verify
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.compiler.pipeline import PASSES, Pass, compile_kernel, run_passes
from atlasasm.isa.types import Type
from atlasasm.targets.llvm.printer import render_llvm
from helpers.generator import generate
from helpers.intrinsics import THRICE_LESS
from helpers.opt import FAST_PASSES, stages
from helpers.rendering import c_source
from helpers.tools import ROOT

# With the examples below, it has every operation.
RARE_OPERATIONS = """
    .inout x u32[n]
    .inout h f16[n]
    .out größe f64[n, 9]
    .out sum f32[1] merge add
    .block 16
    .lanes n
        ldg.u32 r0, x[%gid]
        mul.u64 r1, %gid, 2
        ldg.u32 r2, x[r1]
        mul.u64 r1, %gid, 9
        ldg.u32 r3, x[r1]
        ldg.u32 r0, x[r0]
        rotl.u32 r0, r0, r2
        mulhi.u32 r0, r0, r3
        popc.u32 r0, r0
        scan.add.u32 r0, r0
        cvt.u64.u32 r4, r0
        ldg.f32 r5, [r4]
        sin.f32 r5, r5
        fma.f32 r5, r5, r5, r5
        sqrt.f32 r5, r5
        floor.f32 r5, r5
        ceil.f32 r5, r5
        trunc.f32 r5, r5
        round.f32 r5, r5
        ftz.f32 r5, r5
        atom.add.f32 _, sum[0], r5
        memfence.device
        print "%d", %gid
        bar.sync 0
        ldg.f16 r6, h[%gid]
        mad.f16 r6, r6, r6, r6
        stg.f16 h[%gid], r6
        cvt.f64.f32 r7, r5
        stg.f64 größe[%gid, 1], r7
        stg.f32 [x + %gid*4], r5
        div.u32 r0, r0, r2
        bra.eq.u32 r0, 0, @skip
        call @recursive
    @skip: exit
    @recursive:
        bra.eq.u32 r0, 1, @back
        sub.u32 r0, r0, 1
        call @recursive
    @back: ret
"""
SHUFFLE = ".inout x u32[32]\nldg.u32 r0, x[%lane]\nshfl.idx.u32 r0, r0, r0\nstg.u32 x[%lane], r0"
POINTERS = """
    .inout x u32[n]
    .local own u32[4]
    .block 16
        lea r0, x[0]
        lea r1, own[%lane]
        seteq.u32 p0, %lane, 0
        sel.u64 r0, p0, r0, r1
        st.u32 own[0], 1
        st.u32 *r0, 1
"""
SPLIT = """
    .inout x u32[n]
    .shared tile u32[256]
    .block 256
    .reg key, flag, ones, zeros, own, place
        ldg.u32 key, x[%gid]
        and.u32 flag, key, 1
        scan.add.u32 ones, flag
        block.add.u32 zeros, flag
        sub.u32 zeros, 255, zeros
        add.u32 place, zeros, ones
        cvt.u32.u64 own, %lane
        sub.u32 own, own, ones
        setne.u32 p0, flag, 0
        sel.u32 place, p0, place, own
        sts.u32 tile[place], key
        bar.sync 0
        lds.u32 key, tile[%lane]
        stg.u32 x[%gid], key
"""


def kernel_of(program):
    (kernel,) = program._linked.kernels.values()
    return kernel


def check_round_trips(kernel, **options):
    """It gives the operations that it has met."""
    return round_trips(ir for _, ir in stages(kernel, (16, 1, 1), CompileOptions(**options)))


def round_trips(kernels):
    seen, last = set(), None
    for ir in kernels:
        if (text := format_ir(ir)) != last:
            verify(parsed := parse_ir(last := text))
            assert format_ir(parsed) == text
            assert format_ir(clone_kernel(ir)) == text
            seen |= {x.kind for op in ir.ops() for x in (op, *op.args)}
    return seen


def check_fast_version(source, **given):
    kernel, options = kernel_of(atlasasm.assemble(source)), CompileOptions(**given)
    seen = round_trips(ir for _, ir in stages(kernel, (256, 1, 1), options, FAST_PASSES))
    launch = Specialisation((256, 1, 1), True, is_large=True)
    return seen | round_trips([compile_kernel(kernel, launch, {"gangs"}, options).vectorised(())])


def test_every_operation_is_printed_and_parsed_back():
    seen = check_round_trips(kernel_of(atlasasm.assemble(RARE_OPERATIONS)), region_growth=0)
    seen |= check_round_trips(kernel_of(atlasasm.load(ROOT / "examples" / "pools.atl")))
    seen |= check_round_trips(kernel_of(atlasasm.assemble(SHUFFLE)))
    seen |= check_round_trips(kernel_of(atlasasm.assemble(POINTERS)))
    call = f".out x u8[1]\nintrinsic.u8 r0, {THRICE_LESS[Type.u8]}, 1, 2\nst.u8 x[0], r0"
    seen |= check_round_trips(kernel_of(atlasasm.assemble(call)))
    seen |= check_fast_version(SPLIT, vector_bytes=64)
    benchmarks = ROOT / "benchmarks" / "kernels"
    seen |= check_fast_version((benchmarks / "mandelbrot.atl").read_text())
    seen |= check_fast_version((benchmarks / "hash.atl").read_text(), coarsening=2)
    assert [name for name, kind in ops.KINDS.items() if kind not in seen] == []


@pytest.mark.parametrize("seed", range(2))
def test_a_generated_program_round_trips_after_every_pass(seed):
    assert ops.STORE in check_round_trips(kernel_of(atlasasm.assemble(generate(seed)[0])))


@pytest.mark.parametrize("example", ["collectives", "matmul"])
def test_the_text_holds_all_that_the_code_depends_on(example):
    kernel = kernel_of(atlasasm.load(ROOT / "examples" / f"{example}.atl"))
    launch, options = Specialisation((16, 16, 1), True), CompileOptions()
    lowered = compile_kernel(kernel, launch, {"ir"}, options)
    parsed = parse_ir(format_ir(lowered.ir, lowered.lines))
    run_passes(parsed, PASSES, options)
    wanted = render_llvm(compile_kernel(kernel, launch, {"gangs"}, options))
    assert render_llvm(lowered._replace(ir=parse_ir(format_ir(parsed)))) == wanted


def test_passes_on_a_clone_leave_the_original_alone():
    for each, ir in stages(kernel_of(atlasasm.load(ROOT / "examples" / "collatz.atl"))):
        if each in PASSES[:-1]:
            before = format_ir(ir)
            run_passes(clone_kernel(ir), PASSES[PASSES.index(each) + 1 :], CompileOptions())
            assert format_ir(ir) == before, each.name


LOOP = """
    kernel k
    .stage ssa
    entry:
        region [after 0]
        %c = lt.bool @lane, 3:u64
        branch %c, before, done
    before:
        %early = add.u64 @lane, 1:u64
        jump header
    header:
        %i = phi.u64 0:u64, %next [from before latch]
        %next = add.u64 %i, %early
        %more = lt.bool %next, 9:u64
        branch %more, latch, left
    latch:
        jump header
    left:
        %last = phi.u64 %next [from header]
        store.u64 @shared(0), 0:u64, %last, %c [shared conditions=1 fault=(SharedOutOfBounds)]
        jump done
    done:
        fence [block]
        end
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@lane, 1:u64", "@lane, 1:u32", "b1: %1 = add.u64 @lane, 1:u32: its types do not fit N N"),
        ("lt.bool @lane", "lt.u8 @lane", "its types do not fit N N -> bool"),
        ("branch %c,", "branch @lane,", "b0: it needs a boolean condition"),
        ("add.u64 @lane, 1:u64", "bitcast.u64 1:u32", "its types do not match"),
        ("add.u64 @lane, 1:u64", "get.u64 [$x]", "get does not belong in the stage SSA"),
        ("fence [block]", "%v = add.u8x4 1:u8x4, 1:u8x4", "only the stage VECTOR has vectors"),
        ("fence [block]", "%v = popc.u64 %early", "b5: %6 = popc.u64 %1: it uses a value that is"),
        ("%i, %early", "%next, %early", "not defined before it"),
        ("0:u64, %next [from", "%next, 0:u64 [from", "not defined before it"),
        ("0:u64, %last,", "0:u64, %next,", "from a loop, but not through a phi"),
        ("%last = phi", "fence [block]\n%last = phi", "a phi comes first"),
        ("phi.u64 0:u64", "phi.u64 0:u32", "its types do not match"),
        ("jump done", "end\nlost:\njump done", "b5: it cannot be reached"),
        ("%c, before, done", "%c, before, before", "two successors, which differ"),
        ("jump header\n    header", "branch %c, header, done\nheader", "not its only preheader"),
        ("jump done", "barrier [1]\njump done", "a barrier has one successor before the split"),
        ("@shared(0)", "@base(x)", "another address space"),
        (" fault=(SharedOutOfBounds)", "", "and a fault for them"),
        ("%last, %c", "%last, %last", "conditions must be boolean"),
        ("%last, %c", "%last, %c, %c", "must be u64"),
        ("store.u64", "%old = atomic.u64", "an atomic, and no other access, has an update"),
        ("fence [block]", "fence [galaxy]", "line 23: GALAXY is unknown"),
        ("%i, %early", "%i, %absent", "line 13: %absent is unknown"),
        ("add.u64 %i", "plus.u64 %i", "line 13: plus is unknown"),
        ("%i, %early", "%i,, %early", "line 13: cannot read column"),
        ("[from header]", "", "line 19: a phi names a block for each operand"),
        ("latch:", "before:", "line 16: before is defined twice"),
        ("%more = lt", "%next = lt", "line 14: %next is defined twice"),
        ("jump done", "", "line 18: left must end in one jump, branch, barrier or end"),
        ("jump done", "jump done\nfence [block]", "line 18: left must end in"),
        ("9:u64", "9", "line 14: a constant needs a type"),
        ("9:u64", "256:u8", "line 14: 256 are not the bits of a u8"),
        ("[shared ", "[", "line 20: the attribute needs a space"),
        ("fence [block]", "%v = restore.u8 [$x]", "nothing saves its variable"),
        ("[after 0]", "[after 0 1]", "the regions follow the barriers [0, 1]"),
        ("[from header]", "[from latch]", "b4: a phi needs one operand for each predecessor"),
    ],
)
def test_wrong_ir_is_refused(old, new, message):
    verify(parse_ir(LOOP))
    assert LOOP.count(old) == 1
    with pytest.raises(IRError, match=re.escape(message)):
        verify(parse_ir(LOOP.replace(old, new)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda blocks: blocks[1].ops.append(blocks[0].ops[0]), "stands in two places"),
        (lambda blocks: blocks.insert(1, blocks.pop()), "position or predecessors are out of date"),
        (lambda blocks: setattr(blocks[5], "dominator", blocks[1]), "its dominator is out of date"),
        (lambda blocks: setattr(blocks[5].ops[0], "attribute", 3), "of the wrong type"),
        (lambda blocks: blocks.pop(), "jumps to a block that it does not list"),
    ],
)
def test_the_verifier_names_the_pass_that_did_damage(damage, message):
    careless = Pass("careless", lambda kernel, _: damage(kernel.regions[0].blocks) and None)
    with pytest.raises(IRError, match=f"after the pass careless, .*{message}"):
        run_passes(parse_ir(LOOP), [careless], CompileOptions())


def test_pruning_restores_the_invariants_after_any_edge_outside_loops_is_removed():
    pruned = 0
    for seed in range(6):
        kernel = kernel_of(atlasasm.assemble(generate(seed)[0]))
        ir = compile_kernel(kernel, Specialisation((16, 1, 1), True), {"lean"}, CompileOptions()).ir
        for number, region in enumerate(ir.regions):
            forks = [x.position for x in region.blocks if x.condition and not x.loop]
            for position, side in itertools.product(forks[:4], (0, 1)):
                copy = clone_kernel(ir)
                fork = copy.regions[number].blocks[position]
                fork.successors, fork.condition = [fork.successors[side]], None
                prune(copy.regions[number])
                if copy.regions[number].barriers == region.barriers:
                    verify(copy)
                    pruned += 1
    assert pruned > 20


def test_threads_that_make_one_leaf_at_once_get_one_object(monkeypatch):
    both_missed, set_default = threading.Barrier(2), nodes._leaves.setdefault

    def slowly(key, made):
        """As the dictionary does, it looks and then stores. Only a lock keeps the two together."""
        if found := nodes._leaves.get(key):
            return found
        with contextlib.suppress(threading.BrokenBarrierError):
            both_missed.wait(0.05)
        nodes._leaves.pop(key, None)
        return set_default(key, made)

    monkeypatch.setattr(nodes._leaves, "setdefault", slowly)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: nodes.leaf(ops.CONST, Type.u64, 0xC0FFEE), range(2))
    assert first is second


def test_in_c_a_load_that_decides_a_mask_is_hidden_from_the_compiler():
    """Were it read again after a race, a lane whose address was not checked could be active."""
    head = ".in f u32[n]\n.out z u32[n]\n.lanes n\nldg.u32 r0, f[%gid]\n"
    assert "OPAQUE_IN_MEMORY(v" not in c_source(f"{head}stg.u32 z[%gid], r0").split("void the_")[1]
    assert (
        "OPAQUE_IN_MEMORY(v"
        in c_source(f"{head}bra.eq.u32 r0, 0, @end\nstg.u32 z[%gid], 1\n@end:").split("void the_")[
            1
        ]
    )
