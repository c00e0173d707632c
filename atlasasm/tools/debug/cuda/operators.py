"""C's operators. Each checks its operands' types at once, and returns the node of its result."""

import functools

import numpy as np

from atlasasm.engines.vector.values import DTYPES, Array
from atlasasm.isa.c_types import CType, Member
from atlasasm.isa.types import Type
from atlasasm.runtime.errors import suggestion
from atlasasm.tools.debug.cuda import type_rules as types
from atlasasm.tools.debug.cuda.values import Chosen, CNode, Computed, Fixed, Held, Stored
from atlasasm.tools.debug.errors import DebugError, NoValueError
from atlasasm.tools.debug.expressions import arithmetic, nodes
from atlasasm.tools.debug.expressions.arithmetic import (
    COMPARISONS,
    FUNCTIONS,
    LaneValues,
    UntypedKind,
    as_bools,
)
from atlasasm.tools.debug.expressions.contexts import EvalContext
from atlasasm.tools.debug.expressions.pointers import DereferenceNode, PointerNode
from atlasasm.tools.observe.catalog import Catalog

_ON_INTEGERS = ("%", "&", "|", "^", "<<", ">>")
_BIT_CASTS = {
    "__float_as_int": (types.FLOAT, types.INT),
    "__float_as_uint": (types.FLOAT, types.UNSIGNED_INT),
    "__int_as_float": (types.INT, types.FLOAT),
    "__uint_as_float": (types.UNSIGNED_INT, types.FLOAT),
}
_CONVERSIONS = {"__half2float": "float", "__bfloat162float": "float", "__float2half": "__half"}
_RENAMED = {"fabs": "abs", "fmin": "min", "fmax": "max", "__popc": "popc", "__popcll": "popc"}
# The functions of other kernels' expressions, under the names that C has for them.
_MATHS = {name: name for name in FUNCTIONS if name not in Type.__members__} | _RENAMED
_SINGLE = {f"{name}f": own for name, own in _MATHS.items() if own not in ("bits", "popc")}
FUNCTION_NAMES = (*_MATHS, *_SINGLE, *_BIT_CASTS, *_CONVERSIONS)


def as_type(type_: CType, values: LaneValues) -> LaneValues:
    if type_.kind == "bool":
        return LaneValues(as_bools(values), UntypedKind.BOOL)
    return FUNCTIONS[types.machine_type(type_).name].compute(values)


def converted(type_: CType, node: CNode) -> CNode:
    node = decayed(node)
    sides = [types.machine_type(x).is_float for x in (type_, node.type)]
    if any(sides) and "pointer" in (type_.kind, node.type.kind):
        raise DebugError(f"a {node.type.name} cannot be converted to {type_.name}")
    return Computed(type_, lambda context: as_type(type_, node.values(context)))


def decayed(node: CNode) -> CNode:
    """An array as the pointer to its first element."""
    if node.type.kind != "array":
        return node
    return Computed(types.pointer_to(node.type.target), address_of(node).values)


def address_of(node: CNode) -> CNode:
    def compute(context: EvalContext) -> LaneValues:
        return PointerNode(_in_memory(node.resolved(context))).values(context)

    if not isinstance(node, Chosen):
        _in_memory(node)
    return Computed(types.pointer_to(node.type), compute)


def _in_memory(node: CNode) -> Stored:
    if isinstance(node, Stored) and not node.bits:
        return node
    if isinstance(node, Held) and node.variable:
        raise DebugError(f"{node.name} is not in memory, so it has no address")
    raise DebugError("only an object in memory has an address")


def dereferenced(node: CNode, catalog: Catalog) -> CNode:
    if node.type.kind == "array":
        return element(node, Fixed(types.INT, 0), catalog)
    return referred(_pointee(node, catalog), catalog)


def _pointee(pointer: CNode, catalog: Catalog) -> Stored:
    if pointer.type.kind not in ("pointer", "reference"):
        hint = "cast it, as in *(float *)a" if types.is_integer(pointer.type) else None
        raise DebugError(f"a pointer or an array is needed, not a {pointer.type.name}", hint)
    if not pointer.type.target.size and pointer.type.target.kind != "array":
        hint = "cast the pointer, as in *(float *)p"
        raise DebugError(f"what a {pointer.type.name} points at has no known size", hint)
    return Stored(pointer.type.target, DereferenceNode(pointer, catalog).reference)


def referred(node: CNode, catalog: Catalog) -> CNode:
    """A reference stands for its object."""
    is_reference = node.type.kind == "reference" and node.type.target.size
    return _pointee(node, catalog) if is_reference else node


def element(owner: CNode, index: CNode, catalog: Catalog) -> CNode:
    if not types.is_integer(index.type):
        raise DebugError(f"an index must be an integer, not a {index.type.name}")
    if own := owner.subscript(index):
        return own
    target, number = owner.type.target, converted(types.LONG, index)

    def distance(context: EvalContext) -> Array:
        data = number.values(context).data
        limit = (1 << 62) // max(target.size, 1)
        arithmetic.require(
            (data > -limit) & (data < limit), lambda: f"index {data[0]} is too large"
        )
        return data * target.size

    def choose(context: EvalContext) -> CNode:
        whole = owner.resolved(context)
        if isinstance(whole, Stored):
            return whole.moved(target, distance)
        at = nodes.uniform(number.values(context).data)
        if not 0 <= at < (owner.type.count or 0):
            raise NoValueError(f"index {at} is outside a {owner.type.name}")
        return whole.part(Member("", target, at * target.size), f"[{at}]")

    if owner.type.kind != "array":
        return _pointee(owner, catalog).moved(target, distance)
    return owner.moved(target, distance) if isinstance(owner, Stored) else Chosen(target, choose)


def member(owner: CNode, name: str, catalog: Catalog) -> CNode:
    """As in gdb, `.` also follows a pointer."""
    if own := owner.attribute(name):
        return own
    if owner.type.kind == "pointer":
        owner = dereferenced(owner, catalog)
    members = {x.name: x for x in owner.type.members}  # a class hides its bases' members
    if name not in members:
        raise DebugError(f"a {owner.type.name} has no member {name}", suggestion(name, members))
    return referred(owner.part(members[name], f".{name}"), catalog)


def repeated(first: CNode, count: int) -> CNode:
    """`first@count`."""
    if count < 1 or count * first.type.size >> 62:
        raise DebugError(f"@ cannot make an array of {count} elements")
    if not isinstance(first, Chosen):
        return Stored(types.array_of(first.type, count), _in_memory(first).locate)
    type_ = types.array_of(first.type, count)
    return Chosen(type_, lambda context: repeated(first.resolved(context), count))


def unary(symbol: str, node: CNode) -> CNode:
    if symbol == "!":
        return binary("==", converted(types.BOOL, node), Fixed(types.INT, 0))
    _require_numbers(symbol, [node], symbol == "~")
    type_ = types.promoted(node.type)
    operand = converted(type_, node)
    return Computed(type_, lambda x: as_type(type_, arithmetic.unary(symbol, operand.values(x))))


def binary(symbol: str, left: CNode, right: CNode) -> CNode:
    if symbol in ("&&", "||"):
        sides = (converted(types.BOOL, side) for side in (left, right))
        return Computed(types.BOOL, nodes.LogicalNode(symbol == "||", *sides).values)
    left, right = decayed(left), decayed(right)
    if "pointer" in (left.type.kind, right.type.kind):
        return _with_pointer(symbol, left, right)
    _require_numbers(symbol, [left, right], symbol in _ON_INTEGERS)
    is_shift = symbol in ("<<", ">>")
    type_ = types.common_type([left.type] if is_shift else [left.type, right.type])
    operands = [converted(type_, left), right if is_shift else converted(type_, right)]
    exact = nodes.CallNode(functools.partial(arithmetic.binary, symbol), operands)
    result = types.BOOL if symbol in COMPARISONS else type_
    return Computed(result, lambda context: as_type(result, exact.values(context)))


def _require_numbers(symbol: str, operands: list[CNode], integers: bool) -> None:
    for type_ in (operand.type for operand in operands):
        types.machine_type(type_)
        if not (types.is_integer if integers else types.is_number)(type_):
            raise DebugError(f"{symbol} needs {'integers' if integers else 'numbers'}, not {type_}")


def _with_pointer(symbol: str, left: CNode, right: CNode) -> CNode:
    if symbol == "+" and left.type.kind != "pointer":
        left, right = right, left
    if symbol in COMPARISONS and all(
        not types.machine_type(x.type).is_float for x in (left, right)
    ):
        return binary(symbol, converted(types.SIZE_T, left), converted(types.SIZE_T, right))
    if left.type.kind == "pointer" and symbol in ("+", "-"):
        start, step = converted(types.LONG, left), Fixed(types.LONG, left.type.target.size or 1)
        if types.is_integer(right.type):
            return converted(left.type, binary(symbol, start, binary("*", right, step)))
        if symbol == "-" and right.type.kind == "pointer":
            return binary("/", binary("-", start, converted(types.LONG, right)), step)
    raise DebugError(f"there is no {symbol} for a {left.type.name} and a {right.type.name}")


def conditional(condition: CNode, if_true: CNode, if_false: CNode) -> CNode:
    test, options = converted(types.BOOL, condition), [if_false, if_true]
    if if_true.type.name != if_false.type.name:
        options = list(map(decayed, options))
        pointers = [x.type for x in options if x.type.kind == "pointer"]
        type_ = pointers[0] if pointers else types.common_type(x.type for x in options)
        options = [converted(type_, option) for option in options]
    return Chosen(options[0].type, lambda x: options[nodes.uniform(test.values(x).data)])


def called(name: str, arguments: list[CNode]) -> CNode:
    """One of the `FUNCTION_NAMES`."""
    own = _MATHS.get(name) or _SINGLE.get(name)
    arity = FUNCTIONS[own].arity if own else 1
    if len(arguments) != arity:
        raise DebugError(f"{name} takes {'one argument' if arity == 1 else 'two arguments'}")
    _require_numbers(name, arguments, own == "popc")
    if name in _CONVERSIONS:
        return converted(types.BUILT_IN_TYPES[_CONVERSIONS[name]], arguments[0])
    if own is None:
        source, target = _BIT_CASTS[name]
        return reinterpreted(target, converted(source, arguments[0]))
    type_ = types.common_type(x.type for x in arguments) if name in _MATHS else types.FLOAT
    if types.is_integer(type_) and own not in ("abs", "min", "max", "popc", "bits"):
        type_ = types.DOUBLE
    exact = nodes.CallNode(FUNCTIONS[own].compute, [converted(type_, x) for x in arguments])
    results = {"popc": types.INT, "bits": types.OF_MACHINE[Type[f"u{8 * type_.size}"]]}
    result = types.BOOL if own.startswith("is") else results.get(own, type_)
    return Computed(result, lambda context: as_type(result, exact.values(context)))


def reinterpreted(type_: CType, node: nodes.ExprNode) -> CNode:
    """The bits of a value, as a number or a pointer of the same size."""

    def compute(context: EvalContext) -> LaneValues:
        data = node.values(context).data
        if data.itemsize != type_.size:
            raise NoValueError(f"an access of {data.itemsize} bytes is not one {type_.name}")
        return of_storage(type_, data)

    return Computed(type_, compute)


def of_storage(type_: CType, data: Array) -> LaneValues:
    if type_.kind == "bool":
        return LaneValues(data.view(np.uint8) != 0, UntypedKind.BOOL)
    machine = types.machine_type(type_)
    return LaneValues(data.view(DTYPES[machine]), machine)
