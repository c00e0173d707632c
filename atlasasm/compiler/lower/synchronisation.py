"""Lowers the instructions at which a lane waits for others: barriers and warp instructions."""

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, ExchangeMode
from atlasasm.compiler.ir.builder import IRBuilder, pure_function
from atlasasm.compiler.ir.nodes import Barrier, Collective, Exchange, Function, Op
from atlasasm.compiler.ir.types import ValueType
from atlasasm.compiler.lower import arithmetic
from atlasasm.compiler.lower.instructions import Instructions, operation_of, type_of
from atlasasm.compiler.lower.lane import Lane
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import FULL_WARP, WARP_SIZE
from atlasasm.isa.opcode import Effect
from atlasasm.isa.types import Type, identity_bits

# The barriers that take a predicate combine it as a u32.
_ON_PREDICATES = {"count": "add", "and": "min", "or": "max"}
_LAST_LANE = WARP_SIZE - 1


class Synchronisation:
    def __init__(self, builder: IRBuilder, lane: Lane, instructions: Instructions) -> None:
        self._b, self._lane, self._instructions = builder, lane, instructions
        self._barrier_count = 0
        self._groups: dict[str, int] = {}

    def lower(self, instruction: Instruction) -> None:
        sources = self._instructions.sources(instruction)
        result: Op | None = None
        if Effect.WARP in instruction.opcode.effects:
            result = self._warp_instruction(instruction, sources)
        elif not instruction.written():
            self._barrier(None)
        elif instruction.type:
            result = self._collective(
                instruction, operation_of(instruction), instruction.type, *sources
            )
        else:
            name, value = operation_of(instruction), self._b.convert(sources[0], Type.u32)
            result = self._collective(instruction, _ON_PREDICATES[name], Type.u32, value)
            result = result if name == "count" else self._b.compare("ne", result, 0)
        if result and (destination := instruction.written()):
            self._lane.write(*destination, result)

    def _barrier(self, collective: Collective | None) -> None:
        b = self._b
        self._barrier_count += 1
        waiting, after = b.new_block(), b.new_block()
        b.jump(waiting)
        waiting.barrier = Barrier(self._barrier_count, b.location, collective)
        waiting.successors = [after]
        b.block = after

    def _collective(self, instruction: Instruction, name: str, type_: Type, value: Op) -> Op:
        operand = result = self._lane.variable("contribution", type_)
        if instruction.opcode.name != "scan.add":
            result = self._lane.variable("block_total", type_)
        self._b.set(operand, value)
        extreme = AtomicOp(name) if type_.is_float and name != "add" else None
        self._barrier(Collective(operand, result, *_reduction(name, type_), extreme))
        return self._as_arithmetic(self._b.get(result), type_)

    def _as_arithmetic(self, total: Op, type_: Type) -> Op:
        """A reduction's NaN becomes canonical only at the end."""
        return arithmetic.convert(self._b, total, type_, type_) if type_.is_float else total

    def _warp_instruction(self, instruction: Instruction, sources: list[Op]) -> Op:
        b, name = self._b, instruction.opcode.name
        *operands, mask = sources or [b.bits(FULL_WARP, Type.u32)]
        lane = b.and_(b.convert(self._lane.special("lane"), Type.u32), _LAST_LANE)
        if mask.constant != FULL_WARP:
            b.check(b.compare("ne", b.and_(b.shr(mask, lane), 1), 0), "InvalidWarpMask", mask)
        group = self._groups.setdefault(instruction.mnemonic, len(self._groups))

        def meet(mode: ExchangeMode, *args: Op, type_: ValueType = Type.u32) -> Op:
            return b.op(ops.WARP, type_, (mask, *args), Exchange(mode, group))

        match name:
            case "activemask":
                return meet(ExchangeMode.ACTIVE)
            case "bar.warp":
                return meet(ExchangeMode.MEMBERS)
            case "vote.ballot":
                return meet(ExchangeMode.BALLOT, *operands)
            case "vote.any":
                return b.compare("ne", meet(ExchangeMode.BALLOT, *operands), 0)
            case "vote.all":
                return b.compare("eq", meet(ExchangeMode.BALLOT, b.not_(*operands)), 0)
            case "vote.uni":
                value = b.convert(operands[0], Type.u32)
                return b.compare("ne", meet(ExchangeMode.MATCH_ALL, value), 0)
            case "match.any":
                return meet(ExchangeMode.MATCH, b.as_unsigned(*operands))
            case "match.all":
                return meet(ExchangeMode.MATCH_ALL, b.as_unsigned(*operands))
        value, type_ = operands[0], type_of(instruction)
        if name.startswith("warp."):
            how = Exchange(
                ExchangeMode.REDUCE, group, *_reduction(operation_of(instruction), type_)
            )
            return self._as_arithmetic(b.op(ops.WARP, value.type, (mask, value), how), type_)
        mode, selector, moves = self._source(operation_of(instruction), lane, *operands[1:])
        if moves is None:
            return meet(mode, value, selector, type_=value.type)
        # The operation may become a loop, across which only variables keep their values.
        own, is_moved = self._lane.variable("own", type_), self._lane.variable("moves", moves.type)
        b.set(own, value)
        b.set(is_moved, moves)
        moved = meet(mode, value, selector, type_=value.type)
        return b.select(b.get(is_moved), moved, b.get(own))

    def _source(
        self, name: str, lane: Op, given: Op, width: Op
    ) -> tuple[ExchangeMode, Op, Op | None]:
        """How a shuffle finds its source, and whether a lane takes that and not its own value."""
        b = self._b
        given = b.and_(given, _LAST_LANE)
        outer = b.and_(b.negate(width), _LAST_LANE)
        first, inner = b.and_(lane, outer), b.xor(outer, _LAST_LANE)
        last = b.or_(first, inner)
        if name == "idx":
            return ExchangeMode.SHUFFLE, b.or_(first, b.and_(given, inner)), None
        if name == "up":
            back = b.and_(b.negate(given), _LAST_LANE)
            return ExchangeMode.ROTATE, back, b.compare("le", b.add(first, given), lane)
        if name == "down":
            return ExchangeMode.ROTATE, given, b.compare("le", b.add(lane, given), last)
        is_whole = outer.constant == 0
        inside = None if is_whole else b.compare("le", b.xor(lane, given), last)
        return ExchangeMode.BUTTERFLY, given, inside


def _reduction(name: str, type_: Type) -> tuple[int, Function]:
    """The identity, and the function that combines two values."""
    if type_.is_float:  # only -0 leaves every addend as it is, and min and max pass over a NaN
        identity = type_.sign_bit if name == "add" else type_.nan_bits
    elif name in ("and", "or", "xor"):
        identity = type_.mask * (name == "and")
    else:
        identity = identity_bits(name, type_)

    def combine(b: IRBuilder, *pair: Op) -> Op:
        result = arithmetic.calculate(b, name, type_, [*pair])
        return result.args[0] if result.kind is ops.CANONICAL else result

    return identity, pure_function(arithmetic.storage(type_), 2, combine)
