"""Lowers a kernel: it walks the code from its start, and makes the blocks and branches."""

from atlasasm.compiler.ir.attributes import SummedBuffer
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.lower import arithmetic
from atlasasm.compiler.lower.call_stack import CallStack
from atlasasm.compiler.lower.calls import Calls, CodePosition
from atlasasm.compiler.lower.frames import Frames
from atlasasm.compiler.lower.inlining import plan_inlining
from atlasasm.compiler.lower.instructions import Instructions, type_of
from atlasasm.compiler.lower.lane import Lane
from atlasasm.compiler.lower.memory import Memories
from atlasasm.compiler.lower.pointers import Pointers
from atlasasm.compiler.lower.synchronisation import Synchronisation
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Effect
from atlasasm.runtime.abi import SourceLocation
from atlasasm.runtime.sums import summed_buffers

_WAITS = Effect.BARRIER | Effect.WARP


def lower(kernel: CheckedKernel, launch: Specialisation, options: CompileOptions) -> KernelIR:
    return _Lowering(kernel, launch, options).run()


class _Lowering:
    def __init__(
        self, kernel: CheckedKernel, launch: Specialisation, options: CompileOptions
    ) -> None:
        self._image = image = kernel.image
        self._launch = launch
        self._b = b = IRBuilder(Block(SourceLocation(0)), folds=options.optimise)
        self._lane = lane = Lane(b, kernel, launch)
        plan = plan_inlining(kernel, options.inlining_growth)
        stack = CallStack(b, launch.block_size, plan.most_depth)
        self._frames = frames = Frames(b, image, plan)
        self._calls = Calls(b, kernel, plan, stack, frames, self._block_at)
        memories = Memories(b, lane, frames, image, stack.nbytes)
        self._shared = memories.shared
        self._pointers = Pointers(b, lane, memories, frames, image)
        self._instructions = Instructions(b, lane, memories, self._pointers, image, options.targets)
        self._waiting = Synchronisation(b, lane, self._instructions)
        self._branch_targets = set(image.targets.values())
        self._blocks: dict[CodePosition, Block] = {}
        self._unlowered: list[CodePosition] = []
        self._called_barriers: set[int] = set()

    def run(self) -> KernelIR:
        b = self._b
        entry, start = b.block, self._block_at(CodePosition(SourceLocation(0)))
        self._lane.preset_registers()
        self._frames.clear(self._image.placements[0])
        if self._launch.ragged:
            b.branch(self._lane.is_inside_extent(), start, b.new_block())
        else:
            b.jump(start)
        while self._unlowered:
            self._lower_block(self._unlowered.pop())
        self._calls.finish(entry)
        return KernelIR(
            self._image.kernel.name,
            [Region(reachable(entry))],
            block=self._launch.block,
            shared=self._shared._replace(called_barriers=tuple(sorted(self._called_barriers))),
            local=self._frames.layouts,
            has_pointers=self._pointers.are_used,
            pointer_targets=self._pointers.targets,
            has_small_buffers=self._launch.has_small_buffers,
            sums=tuple(SummedBuffer(x.name, x.type) for x in summed_buffers(self._image)),
        )

    def _block_at(self, place: CodePosition) -> Block:
        if place not in self._blocks:
            self._blocks[place] = Block(place.location)
            self._unlowered.append(place)
        return self._blocks[place]

    def _lower_block(self, start: CodePosition) -> None:
        b = self._b
        b.block = self._blocks[start]
        pc, calls = start.location
        while True:
            b.location = SourceLocation(pc, calls)
            instruction = self._image.code[pc]
            self._lane.check_reads(instruction)
            if instruction.is_control_flow:
                self._lower_control(instruction, start.at(pc))
                return
            if instruction.opcode.effects & _WAITS:
                self._waiting.lower(instruction)
                if start.copy and Effect.BARRIER in instruction.opcode.effects:
                    self._called_barriers.add(pc)
            else:
                self._instructions.lower(instruction)
            pc += 1
            if pc in self._branch_targets:
                b.jump(self._block_at(start.at(pc)))
                return

    def _lower_control(self, instruction: Instruction, place: CodePosition) -> None:
        b, pc = self._b, place.location.pc
        if taken := self._taken(instruction):
            then, b.block.branch_pc = b.new_block(), pc
            b.branch(taken, then, self._block_at(place.at(pc + 1)))
            b.block = then
        match instruction.opcode.name:
            case "call":
                self._calls.call(place)
            case "ret":
                self._calls.return_(place)
            case "trap":
                b.check(b.bits(0, BOOL), "Trap")
            case "bra" | "bra.cc" | "loop":
                b.jump(self._block_at(place.at(self._image.targets[pc])))

    def _taken(self, instruction: Instruction) -> Op | None:
        """When a control instruction acts, or None if it always does. `loop` counts down here."""
        b = self._b
        sources = self._instructions.sources(instruction)
        if instruction.guard:
            return b.not_(sources[0]) if instruction.guard.negated else sources[0]
        if instruction.condition:
            return arithmetic.compare(b, instruction.condition, type_of(instruction), *sources)
        if counter := instruction.written():
            self._lane.write(*counter, b.saturating_sub(sources[0], 1))
            return b.compare("ne", sources[0], 0)
        return None
