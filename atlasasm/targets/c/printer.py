"""Prints vector IR as C11 with vector extensions. `vectors.h` has the functions that it calls."""

from collections import Counter

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp
from atlasasm.compiler.ir.nodes import Block, Function, KernelIR, Linkage, Op
from atlasasm.compiler.ir.types import PTR, Vector, element_of, lanes_of
from atlasasm.compiler.options import Feature
from atlasasm.compiler.pipeline import Compilation
from atlasasm.compiler.vectoriser.thread import arguments_of, describe
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import CACHE_LINE, ENTRY_POINT, KernelDescriptor, LaunchWord, symbol_for
from atlasasm.support.collector import collector_paused
from atlasasm.targets.c.dialects import C, read_part
from atlasasm.targets.c.expressions import LACKS, expression, literal, table
from atlasasm.targets.c.flow import BlockPrinter
from atlasasm.targets.c.source import CSource, c_type

_LACKS = (
    *LACKS,
    Feature.VECTOR_DIVISION,
    Feature.PERMUTATION,
    Feature.ATOMIC_MIN_MAX,
    Feature.NONTEMPORAL_STORE,
    Feature.VECTOR_MASK,
)
_ATTRIBUTES = {
    Linkage.INTERNAL: "UNUSED static ",
    Linkage.OUT_OF_LINE: "__attribute__((noinline)) UNUSED static ",
    Linkage.COLD: "__attribute__((noinline, cold)) UNUSED static ",
    Linkage.UNOPTIMISED: "__attribute__((noinline)) UNUSED static ",
    Linkage.EXPORTED: "",
}
# A loop over the parts holds so many operations, so that the processor overlaps the parts' chains.
_MOST_IN_A_LOOP = 12


@collector_paused()
def render_c(unit: Compilation, symbol: str) -> tuple[str, KernelDescriptor]:
    # With a fast path, GCC takes a third longer and its code is no faster.
    kernel, source = unit.vectorised(_LACKS, fast_path_work=0), CSource(C, unit.kernel.image)
    functions = [_function(source, kernel, function, symbol) for function in kernel.functions]
    vectors = [op.type for op in kernel.ops() if lanes_of(op.type) and op.type.bits > 1]
    is_wide = 3 * sum(type_.bits == 64 for type_ in vectors) > len(vectors)
    parts = [
        f"{source.title}\n#define _POSIX_C_SOURCE 200809L\n{C.prelude}",
        f"#define WIDTH {kernel.width}\n#define LANE_BYTES {8 if is_wide else 4}\n",
        read_part("vectors.h"),
        *(f"{text}\n" for text in (*source.helpers(), *functions)),
    ]
    frame_bytes = sum(4 * max(op.type.size, 8 * (lanes_of(op.type) or 1)) for op in kernel.ops())
    return "\n".join(parts), describe(kernel, frame_bytes)


def _function(source: CSource, kernel: KernelIR, function: Function, symbol: str) -> str:
    printer, is_exported = _CPrinter(source, function), function.linkage is Linkage.EXPORTED
    # A package's header declares the exports so.
    types = [
        "u64 *" if is_exported and x.type is PTR else f"{c_type(x.type)} "
        for x in function.parameters
    ]
    names = [printer.value(parameter) for parameter in function.parameters]
    name = symbol_for(function.name, symbol) if is_exported else function.name
    head = f"{c_type(function.result_type)} {name}({', '.join(map(str.__add__, types, names))}) {{"
    lines = [_ATTRIBUTES[function.linkage] + head]
    unused = (x for x in function.parameters if x not in printer.uses)
    lines += (f"    (void){printer.value(x)};" for x in unused)
    if function.name == ENTRY_POINT:
        for place, leaf in enumerate(arguments_of(kernel), LaunchWord.ARGUMENTS):
            lines.append(f"    const u64 {printer.value(leaf)} = {names[0]}[{place}];")
    printer.print_blocks()
    return "\n".join([*lines, *source.take_body(), "}"])


class _CPrinter(BlockPrinter):
    """Vector operations in a row share one loop over the parts, which keeps their temporaries."""

    def __init__(self, source: CSource, function: Function) -> None:
        super().__init__(source, function)
        self._pending: list[Op] = []
        self._temporaries: set[Op] = set()

    def value(self, op: Op) -> str:
        """Of a vector, it is the part `k`."""
        if op.kind is ops.UNDEFINED:
            return literal(self.source, 0, op.type)
        if op.kind is ops.CONSTANTS:
            name = table(self.source, op.numbers, element_of(op.type))
            return f"read_{c_type(op.type)}({name}, WIDTH, k)"
        is_array = lanes_of(op.type) and not op.kind.is_leaf and op not in self._temporaries
        return super().value(op) + "[k]" * bool(is_array)

    def print_op(self, op: Op) -> None:
        writes_memory = op.kind.must_run and op.kind is not ops.SET
        lanes, crosses_lanes = _lanes(op), op.kind in (ops.SHUFFLE, ops.TO_MASK)
        if crosses_lanes or writes_memory or (lanes and lanes != _lanes([*self._pending, op][0])):
            self._flush()
        for leaf in (x for x in op.args if crosses_lanes and x.kind.is_leaf):  # it needs an array
            name = self.source.declare(c_type(leaf.type), self.source.name("v", leaf), "[PARTS]")
            self.source.line(f"EACH_PART(WIDTH) {name}[k] = {self.value(leaf)};")
        if lanes and op.kind is not ops.TO_MASK:
            self._pending.append(op)
            if writes_memory or _is_hidden(op) or len(self._pending) == _MOST_IN_A_LOOP:
                self._flush()
        elif op.kind is not ops.PARAMETER:  # a scalar needs none of the pending vectors
            self.source.comment(op.location)
            self.escaping.update([op] if _is_hidden(op) else ())
            self.define(op, self._text(op))
        if _is_hidden(op):
            in_register = not (lanes or op.type.is_float)
            name = self.source.name("v", op)
            self.source.line(f"OPAQUE({name});" if in_register else f"OPAQUE_IN_MEMORY({name});")

    def end_run(self, block: Block) -> None:
        self._flush()

    def _flush(self) -> None:
        source, pending, self._pending = self.source, self._pending, []
        if not pending:
            return
        inside = Counter(arg for op in pending for arg in op.args)
        for op in (op for op in pending if op.has_result):
            name = source.name("v", op)
            if inside[op] == self.uses[op]:
                self._temporaries.add(op)
            elif op in self.escaping:
                source.declare(c_type(op.type), name, "[PARTS]")
            else:
                source.line(f"{c_type(op.type)} {name}[PARTS];")
        with source.braces(f"EACH_PART({_lanes(pending[0])})"):
            for op in pending:
                source.comment(op.location)
                declared = f"const {c_type(op.type)} " * (op in self._temporaries)
                target = f"{declared}{self.value(op)} = " if op.has_result else ""
                source.line(f"{target}{self._text(op)};")

    def _text(self, op: Op) -> str:
        source, args = self.source, [self.value(arg) for arg in op.args]
        if op.kind.is_lanewise:
            return expression(source, op, args)
        type_ = op.type if op.has_result or not args else op.args[1 % len(args)].type
        element, listed = c_type(element_of(type_)), ", ".join(args)
        match op.kind:
            case ops.GET | ops.SET:
                is_array = isinstance(type_, Vector)
                name = source.name(op.variable.name + "_", op.variable)
                source.declare(c_type(type_), name, "[PARTS] = {0}" if is_array else " = 0")
                return " = ".join([name + "[k]" * is_array, *args])
            case ops.SLOT:
                name = source.name("slot", op)
                return source.declare(f"_Alignas({CACHE_LINE}) u8", name, f"[{op.number}] = {{0}}")
            case ops.INDEX:
                return f"advanced({listed}{f' * {op.number}' * (op.number != 1)})"
            case ops.READ | ops.WRITE | ops.UPDATE | ops.COMPARE_SWAP if op.flags.order:
                return _atomic(op, element, args)
            case ops.READ | ops.WRITE if not isinstance(type_, Vector):
                return f"{op.kind.name}_{element}({listed})"
            case ops.READ:
                return f"read_{c_type(type_)}({listed}, {_lanes(op)}, k)"
            case ops.WRITE:
                return f"WRITE({element}, {listed}, {_lanes(op)})"
            case ops.READ_STRIDED | ops.WRITE_STRIDED:
                stride = literal(source, op.number & Type.u64.mask, Type.u64)
                return f"{op.kind.name.upper()}({element}, {listed}, {stride})"
            case ops.READ_INTERLEAVED:
                return f"READ_STRIDED({element}, {listed}, {op.number * type_.bits // 8})"
            case ops.WRITE_MASKED | ops.GATHER:
                return f"{op.kind.name.upper()}({element}, {listed})"
            case ops.SPLAT:
                return f"all_{element}({listed})"
            case ops.SHUFFLE:
                given = [
                    *(source.name("v", x) for x in op.args),
                    table(source, op.numbers, Type.u8),
                ]
                return f"{_shuffle_macro(op.numbers)}({element}, u{type_.bits}, {', '.join(given)})"
            case ops.TO_MASK:
                return f"to_mask({source.name('v', op.args[0])})"
            case ops.FENCE:
                return f"__atomic_thread_fence(__ATOMIC_{(op.fence.order or 'seq_cst').upper()})"
            case ops.CALL:
                return f"{op.callee}({listed})"
        return _TEMPLATES[op.kind].format(listed)


_TEMPLATES = {
    ops.FROM_MASK: "from_mask({}, k)",
    ops.CTZ: "__builtin_ctzll({})",
    ops.FREEZE: "{}",
    ops.PREFETCH: "__builtin_prefetch({})",
    ops.CALL_INDIRECT: "((u64 (*)(void))(uintptr_t){})()",
    ops.RETURN: "return {}",
}


def _lanes(op: Op) -> int | None:
    """Of the vectors that it takes or gives."""
    return next((x.type.lanes for x in (op, *op.args) if isinstance(x.type, Vector)), None)


def _shuffle_macro(order: tuple[int, ...]) -> str:
    for lanes in (2, 4, 8):  # that a part may have
        for start in range(0, len(order), lanes):
            sources = [lane // lanes for lane in order[start : start + lanes]]
            if {*sources} != {sources[0], sources[-1]}:
                return "SHUFFLE"
    return "SHUFFLE_TWO"


def _is_hidden(op: Op) -> bool:
    """Whether the compiler must not see where the value is from. Doing so for all would be slow."""
    return op.kind is ops.FREEZE and bool(op.number)


def _atomic(op: Op, type_: str, args: list[str]) -> str:
    order, update = f"__ATOMIC_{str(op.flags.order).upper()}", op.flags.update
    if op.kind is ops.COMPARE_SWAP:
        return f"COMPARE_SWAP({', '.join([type_, *args, order])})"
    name = {ops.READ: "load_n", ops.WRITE: "store_n"}.get(op.kind, f"fetch_{update}")
    name = "exchange_n" if update is AtomicOp.EXCH else name
    return f"__atomic_{name}({', '.join([f'({type_} *){args[0]}', *args[1:], order])})"
