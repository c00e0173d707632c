"""Prints vector IR as LLVM assembly. Writing text is far quicker than building objects."""

from collections.abc import Sequence

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, MemoryOrder
from atlasasm.compiler.ir.nodes import Block, Function, KernelIR, Linkage, Op
from atlasasm.compiler.ir.types import BOOL, PTR, Vector, lanes_of, number_type, vector_of
from atlasasm.compiler.options import Feature
from atlasasm.compiler.pipeline import Compilation
from atlasasm.compiler.vectoriser.thread import arguments_of, describe
from atlasasm.runtime.abi import (
    CACHE_LINE,
    ENTRY_POINT,
    KernelDescriptor,
    LaunchWord,
    symbol_for,
)
from atlasasm.support.collector import collector_paused
from atlasasm.targets.llvm import vectors
from atlasasm.targets.llvm.intrinsics import print_intrinsic
from atlasasm.targets.llvm.text import LlvmText, LlvmValue, constant, integer, mangled, spelled
from atlasasm.targets.llvm.toolchain import HAS_LOOPS, HAS_LOWERING, RUNS_BRIEFLY

# For unsigned, signed and float operands.
_INSTRUCTIONS = {
    ops.ADD: ("add", "add", "fadd"),
    ops.SUB: ("sub", "sub", "fsub"),
    ops.MUL: ("mul", "mul", "fmul"),
    ops.DIV: ("udiv", "sdiv", "fdiv"),
    ops.REM: ("urem", "srem"),
    ops.AND: ("and", "and"),
    ops.OR: ("or", "or"),
    ops.XOR: ("xor", "xor"),
    ops.SHL: ("shl", "shl"),
    ops.SHR: ("lshr", "ashr"),
    ops.EQ: ("icmp eq", "icmp eq", "fcmp oeq"),
    ops.NE: ("icmp ne", "icmp ne", "fcmp une"),
    ops.LT: ("icmp ult", "icmp slt", "fcmp olt"),
    ops.LE: ("icmp ule", "icmp sle", "fcmp ole"),
}
_INTRINSICS = {ops.POPC: "ctpop", ops.ROUND: "rint"} | {
    kind: kind.name for kind in (ops.SQRT, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.FMA)
}
_ORDERS = {None: "", MemoryOrder.RELAXED: "monotonic"}
_ATTRIBUTES = {
    Linkage.INTERNAL: "nounwind",
    Linkage.OUT_OF_LINE: 'noinline nounwind "min-legal-vector-width"="512"',
    Linkage.COLD: "noinline cold nounwind",
    Linkage.UNOPTIMISED: "noinline optnone nounwind",
    Linkage.EXPORTED: 'nounwind "min-legal-vector-width"="512"',
}
_LIKELY = ', !prof !{!"branch_weights", i32 2000, i32 1}'
_WIDEST_LANE_BYTES = 8


@collector_paused()
def render_llvm(
    unit: Compilation,
    symbol: str = ENTRY_POINT,
    *,
    converts_f16: bool = False,
    permuted_lanes: int = 0,
    sve_bits: int = 0,
    tuned_for: str = "",
) -> tuple[str, KernelDescriptor]:
    """`converts_f16` tells whether the processor does. See `Level` for the next two."""
    lacks = (Feature.VECTOR_DIVISION, *(() if converts_f16 else [Feature.F16_CONVERSION]))
    kernel = unit.vectorised(lacks if permuted_lanes else (*lacks, Feature.PERMUTATION))
    text = LlvmText(
        {function.name for function in kernel.functions},
        permuted_lanes,
        sve_bits,
        unit.options.targets,
    )
    parts = []
    tuning = f' "tune-cpu"="{tuned_for}"' * bool(tuned_for)
    if sve_bits:  # without it, LLVM splits every vector into NEON's 128 bits
        tuning += f" vscale_range({sve_bits // 128},{sve_bits // 128})"
    for function in kernel.functions:
        is_exported = function.linkage is Linkage.EXPORTED
        name = symbol_for(function.name, symbol) if is_exported else function.name
        arguments = arguments_of(kernel) if function.name == ENTRY_POINT else ()
        parameters, body = _LlvmPrinter(text, function).print(arguments)
        parts.append(
            f"define {'' if is_exported else 'internal '}{spelled(function.result_type)} "
            f"@{name}({parameters}) {_ATTRIBUTES[function.linkage]}{tuning} {{\n{body}\n}}"
        )
    for head, body in text.lowerings.values():
        attributes = f"alwaysinline {_ATTRIBUTES[Linkage.EXPORTED]}{tuning}"
        parts.append(f"{HAS_LOWERING}\ndefine internal {head} {attributes} {{\n{body}\n}}")
    worth = HAS_LOOPS if unit.kernel.has_loops else "" if unit.launch.is_large else RUNS_BRIEFLY
    start = f'source_filename = "{symbol}"', worth
    module = "\n".join([*start, *text.declarations.values(), *parts])
    return module, describe(kernel, _frame_bytes(kernel, text))


def _frame_bytes(kernel: KernelIR, text: LlvmText) -> int:
    """As if every value were spilled twice, a scalar to a line of its own."""
    vectors = text.vector_count * _WIDEST_LANE_BYTES * kernel.width
    slots = sum(op.number + CACHE_LINE for op in kernel.ops() if op.kind is ops.SLOT)
    return 2 * (vectors + text.value_count * CACHE_LINE) + slots


class _LlvmPrinter:
    """Each variable is a stack slot, which LLVM turns into a register."""

    def __init__(self, text: LlvmText, function: Function) -> None:
        self._text, self._function = text, function
        self._labels = {block: f"b{number}" for number, block in enumerate(function.blocks)}
        self._values = {
            x: LlvmValue(spelled(x.type), f"%p{n}") for n, x in enumerate(function.parameters)
        }

    def print(self, arguments: Sequence[Op]) -> tuple[str, str]:
        text, parameters = self._text, list(self._values.values())
        for place, leaf in enumerate(arguments, LaunchWord.ARGUMENTS):
            self._values[leaf] = text.load("i64", text.address(parameters[0], 8 * place))
        for block in self._function.blocks:
            if block is not self._function.blocks[0]:
                text.do(f"{self._labels[block]}:")
            for op in block.ops:
                printer = _arithmetic if op.kind.is_lanewise else _other
                if text.permuted_lanes < 16 and _tests_emptiness(op):
                    self._values[op] = self._emptiness(op)
                elif value := printer(text, op, [*map(self._value, op.args)]):
                    self._values[op] = value
            self._leave(block)
        return ", ".join(map(str, parameters)), text.take_body()

    def _emptiness(self, op: Op) -> LlvmValue:
        (booleans,) = op.args[0].args
        mask = vectors.folded_mask(self._text, self._value(booleans), booleans)
        return self._text.value("i1", f"icmp {op.kind.name} {mask}, 0")

    def _leave(self, block: Block) -> None:
        targets = ", ".join(f"label %{self._labels[each]}" for each in block.successors)
        if block.condition:
            self._text.do(
                f"br {self._value(block.condition)}, {targets}{_LIKELY * block.is_likely}"
            )
        elif block.unrolling > 1:
            self._text.do(f"br {targets}, !llvm.loop {self._text.unrolling(block.unrolling)}")
        elif targets:
            self._text.do(f"br {targets}")

    def _value(self, op: Op) -> LlvmValue:
        if op not in self._values:  # a leaf
            if op.kind is ops.CONSTANTS:
                self._values[op] = vectors.constants(op.numbers, op.type.bits)
            elif op.constant is None:
                self._values[op] = LlvmValue(spelled(op.type), "undef")
            else:
                self._values[op] = constant(op.constant, op.type)
        return self._values[op]


def _tests_emptiness(op: Op) -> bool:
    is_test = op.kind in (ops.EQ, ops.NE) and op.args[1].constant == 0
    return is_test and op.args[0].kind is ops.TO_MASK


def _arithmetic(text: LlvmText, op: Op, args: list[LlvmValue]) -> LlvmValue:
    source, result, a = op.args[0].type, spelled(op.type), args[0]
    if op.kind in _INSTRUCTIONS:
        instruction = _INSTRUCTIONS[op.kind][2 if source.is_float else source.is_signed]
        return text.value(result, f"{instruction} {a}, {args[1].name}")
    if op.kind in _INTRINSICS:
        return text.intrinsic(_INTRINSICS[op.kind], *args)
    match op.kind:
        case ops.MIN | ops.MAX:
            return text.intrinsic(("s" if source.is_signed else "u") + op.kind.name, *args)
        case ops.INTRINSIC:
            return print_intrinsic(text, op, args)
        case ops.ROTL:
            return text.intrinsic("fshl", a, *args)
        case ops.CLZ:
            return text.intrinsic("ctlz", a, integer(0, 1))
        case ops.MULHI:
            wide = a.type.replace(f"i{source.bits}", f"i{2 * source.bits}")
            x, y = (text.cast("sext" if source.is_signed else "zext", arg, wide) for arg in args)
            product = text.value(wide, f"mul {x}, {y.name}")
            count = f"splat (i{2 * source.bits} {source.bits})" if lanes_of(source) else source.bits
            return text.cast("trunc", text.value(wide, f"lshr {product}, {count}"), result)
        case ops.SELECT:
            return text.value(result, f"select {', '.join(map(str, args))}")
        case ops.BITCAST:
            cast = "inttoptr" if op.type is PTR else "ptrtoint" if source is PTR else "bitcast"
            return text.cast(cast, a, result)
        case ops.CONVERT:
            return text.cast(_conversion(op), a, result)
        case ops.CANONICAL:
            return _canonical(text, op.args[0], a)
        case ops.FROM_F16 | ops.TO_F16 | ops.ROUND_F16:
            return _convert_f16(text, op, a)
    return _read_constant_memory(text, op, a)


def _conversion(op: Op) -> str:
    source, target = op.args[0].type, op.type
    if source.is_float and target.is_float:
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if target.is_signed else "fptoui"
    if target.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    return "trunc" if target.bits < source.bits else "sext" if source.is_signed else "zext"


def _canonical(text: LlvmText, op: Op, value: LlvmValue) -> LlvmValue:
    # Without the fence LLVM sees that a square root "is a NaN anyway", and drops the select.
    value, nan = text.intrinsic("arithmetic.fence", value), number_type(op.type).nan_bits
    booleans = spelled(vector_of(BOOL, lanes_of(op.type)))
    is_nan = text.value(booleans, f"fcmp uno {value}, zeroinitializer")
    return text.value(value.type, f"select {is_nan}, {constant(nan, op.type)}, {value}")


def _convert_f16(text: LlvmText, op: Op, value: LlvmValue) -> LlvmValue:
    """The fences keep LLVM from computing in f16, for which it would want a library."""
    result, half = spelled(op.type), value.type.replace("float", "half").replace("i16", "half")
    if op.kind is ops.FROM_F16:
        value = text.cast("bitcast", value, half)
    else:
        value = _canonical(text, op.args[0], value) if op.kind is ops.TO_F16 else value
        value = text.cast("fptrunc", text.intrinsic("arithmetic.fence", value), half)
    if op.kind is ops.TO_F16:
        return text.cast("bitcast", value, result)
    if lanes_of(op.type) == 1:  # LLVM 20 aborts on widening a `<1 x half>` for ARM
        value = text.cast("fpext", text.cast("bitcast", value, "half"), "float")
        return text.cast("bitcast", text.intrinsic("arithmetic.fence", value), result)
    return text.intrinsic("arithmetic.fence", text.cast("fpext", value, result))


def _read_constant_memory(text: LlvmText, op: Op, where: LlvmValue) -> LlvmValue:
    result, pointers = spelled(op.type), spelled(vector_of(PTR, lanes_of(op.type)))
    if op.kind is ops.PEEK:
        address = text.cast("inttoptr", where, pointers)
    else:
        element = number_type(op.type)
        table = text.table(spelled(element), [constant(bits, element) for bits in op.numbers])
        address = text.value(pointers, f"getelementptr {spelled(element)}, {table}, {where}")
    if not isinstance(op.type, Vector):
        return text.value(result, f"load {result}, {address}, !invariant.load !{{}}")
    name = f"llvm.masked.gather.{mangled(result)}.{mangled(pointers)}"
    everyone = constant(1, vector_of(BOOL, op.type.lanes))
    return text.call(result, name, address, integer(1, 32), everyone, LlvmValue(result, "poison"))


def _other(text: LlvmText, op: Op, args: list[LlvmValue]) -> LlvmValue | None:
    result = spelled(op.type)
    match op.kind:
        case ops.GET:
            return text.load(result, text.slot(op.variable, result))
        case ops.SET:
            text.do(f"store {args[0]}, {text.slot(op.variable, args[0].type)}, align 1")
        case ops.SLOT:
            return text.slot(
                op, f"[{op.number} x i8], align {CACHE_LINE if op.number >= CACHE_LINE else 8}"
            )
        case ops.INDEX:
            element = f"i{8 * op.number}" if op.number in (1, 2, 4, 8) else f"[{op.number} x i8]"
            return text.value("ptr", f"getelementptr {element}, {args[0]}, {args[1]}")
        case ops.READ | ops.WRITE | ops.UPDATE | ops.COMPARE_SWAP:
            return _access(text, op, args)
        case ops.CTZ:
            return text.intrinsic("cttz", args[0], integer(1, 1))
        case ops.FREEZE:
            # A splat of a frozen scalar could not be one broadcast from memory.
            is_needed = op.number or lanes_of(op.type) or not op.type.is_float
            return text.value(result, f"freeze {args[0]}") if is_needed else args[0]
        case ops.FENCE:
            text.do(f"fence {op.fence.order or 'seq_cst'}")
        case ops.PREFETCH:  # to read, to keep, of data
            text.call("void", "llvm.prefetch.p0", args[0], *(integer(x, 32) for x in (0, 3, 1)))
        case ops.CALL:
            return text.call(result, op.callee, *args)
        case ops.CALL_INDIRECT:
            return text.value(result, f"call {result} {args[0].name}()")
        case ops.RETURN:
            text.do(f"ret {args[0] if args else 'void'}")
        case ops.PARAMETER:
            pass
        case _:
            return vectors.print_vector_op(text, op, args)
    return None


def _access(text: LlvmText, op: Op, args: list[LlvmValue]) -> LlvmValue | None:
    (address, *data), (order, update, volatile, nontemporal) = args, op.flags
    type_ = op.args[1].type if data else op.type
    ordering = _ORDERS.get(order, order)
    result, alignment = spelled(type_), type_.size if order else CACHE_LINE if nontemporal else 1
    head, tail = (
        "atomic " * bool(order) + "volatile " * volatile,
        f"{ordering}, align {alignment}",
    )
    if op.kind is ops.READ:
        if isinstance(type_, Vector) and not volatile:
            return vectors.load_run(text, type_, address)
        return text.value(result, f"load {head}{result}, {address} {tail}")
    if op.kind is ops.WRITE:
        text.do(
            f"store {head}{data[0]}, {address} {tail}" + ", !nontemporal !{i32 1}" * nontemporal
        )
        return None
    if update:
        is_unsigned = update in (AtomicOp.MIN, AtomicOp.MAX) and not type_.is_signed
        name = "xchg" if update is AtomicOp.EXCH else "u" * is_unsigned + update
        return text.value(result, f"atomicrmw {name} {address}, {data[0]} {tail}")
    swap = f"cmpxchg {address}, {data[0]}, {data[1]} {ordering} monotonic, align {alignment}"
    return text.value(result, f"extractvalue {text.value(f'{{{result}, i1}}', swap)}, 0")
