"""What the names in an expression stand for, in a frame of CUDA C++ or PTX."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from atlasasm.engines.vector.events import Area
from atlasasm.engines.vector.values import Array
from atlasasm.isa.c_types import CType
from atlasasm.isa.cuda import TRITON_SCRATCH, KernelArgument
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.operands import SPECIALS
from atlasasm.isa.pointers import buffer_base
from atlasasm.isa.source_scopes import Piece, SourceFrame, VariableInScope
from atlasasm.isa.types import Type, float_bits
from atlasasm.runtime.arrays import type_of
from atlasasm.runtime.errors import suggestion
from atlasasm.tools.debug.cuda import numba_values, operators
from atlasasm.tools.debug.cuda import type_rules as types
from atlasasm.tools.debug.cuda.syntax import compile_c
from atlasasm.tools.debug.cuda.unrecorded import unrecorded, why_no_variables
from atlasasm.tools.debug.cuda.values import CNode, Computed, Fixed, Held, Stored, Word
from atlasasm.tools.debug.cuda.variables import CudaVariables, PtxScopes
from atlasasm.tools.debug.errors import DebugError, NoValueError
from atlasasm.tools.debug.expressions.arithmetic import LaneValues
from atlasasm.tools.debug.expressions.contexts import EvalContext
from atlasasm.tools.debug.expressions.nodes import ComputedNode, Reference, RegisterNode
from atlasasm.tools.debug.expressions.pointers import DereferenceNode
from atlasasm.tools.observe.catalog import Catalog, NamedArray
from atlasasm.tools.observe.records import Datum

# The special operands, by their names in CUDA C++ and in PTX.
C_INDICES = {"threadIdx": "lane", "blockIdx": "block", "blockDim": "blockdim", "gridDim": "griddim"}
PTX_INDICES = dict(zip(("%tid", "%ctaid", "%ntid", "%nctaid"), C_INDICES.values(), strict=True))

_CONSTANTS = {
    **dict.fromkeys(("warpSize", "WARP_SZ"), Fixed(types.INT, WARP_SIZE)),
    **dict.fromkeys(("nullptr", "NULL"), Fixed(types.pointer_to(types.VOID), 0)),
    "true": Fixed(types.BOOL, 1),
    "false": Fixed(types.BOOL, 0),
    "INFINITY": Fixed(types.FLOAT, float_bits(math.inf, Type.f32)),
    "NAN": Fixed(types.FLOAT, float_bits(math.nan, Type.f32)),
}
_MAX_PIECE = 256  # bytes; only damaged debug information has a longer one
_TYPE_NAME = re.compile(r"(?:const |volatile )*((?:\w+::)*(\w+))")


class LaunchNames:
    """The names that mean the same in every thread and at every position."""

    def __init__(
        self, catalog: Catalog, scalars: Mapping[str, Datum], given: Mapping[str, Array]
    ) -> None:
        self.catalog, self.scalars = catalog, scalars
        self.variables, self.scopes = CudaVariables(catalog.image), PtxScopes(catalog.image)
        cuda = catalog.image.kernel.cuda
        self.arguments = {x.spelling or x.name: x for x in (cuda.arguments if cuda else ())}
        # What the source declares: Numba passes an array as `a`, `a.shape[0]` and so on.
        self.parameters = list(dict.fromkeys(map(numba_values.root_of, self.arguments)))
        if catalog.image.is_triton:
            self.parameters = [x for x in self.parameters if x not in TRITON_SCRATCH]
        # A pointer that PTX gives no type has that of the array that it was given.
        self.elements = {
            name: types.OF_MACHINE[type_]
            for name, x in self.arguments.items()
            if not x.type and name in given and (type_ := type_of(given[name].dtype))
        }

    @functools.cached_property
    def declared(self) -> tuple[dict[str, CType], dict[str, CNode]]:
        """The types and the enumerators that the program uses, with and without namespaces."""
        named, enumerators = dict(types.BUILT_IN_TYPES), dict[str, CNode]()
        for placement in reversed(self.catalog.image.placements):
            debug = placement.body.cuda and placement.body.cuda.debug
            for type_ in (CType(debug.types, x) for x in range(len(debug.types))) if debug else ():
                if not (match := _TYPE_NAME.fullmatch(type_.name)):
                    continue
                if match[1] not in types.BUILT_IN_TYPES:
                    named |= dict.fromkeys(match.groups(), type_)
                for name, value in type_.enumerators.items():
                    last = name.rpartition("::")[2]
                    spellings = (name, last, *(f"{owner}::{last}" for owner in match.groups()))
                    enumerators |= dict.fromkeys(spellings, Fixed(type_, value))
        return named, enumerators

    def argument(self, argument: KernelArgument) -> CNode:
        """A parameter of the kernel, with the value that the launch gave it."""
        if argument.kind == "scalar":
            datum = self.scalars[argument.name]
            return Fixed(argument.type or types.OF_MACHINE[datum.type or Type.u8], datum.bits)
        array = self.catalog.arrays[argument.name]
        if argument.kind == "struct":
            return in_array(array, argument.type)
        bits = buffer_base(int(array.area.key)) + self.scalars[argument.offset or ""].bits
        element = self.elements.get(argument.spelling, types.BYTE)
        pointer = Fixed(argument.type or types.pointer_to(element), bits)
        return operators.referred(pointer, self.catalog)

    def parameter(self, name: str) -> CNode:
        """One of the `parameters`."""
        parts = {
            spelling.removeprefix(name): self.argument(argument)
            for spelling, argument in self.arguments.items()
            if numba_values.root_of(spelling) == name
        }
        return numba_values.joined(parts, self.catalog)

    def variable(self, variable: VariableInScope, pc: int | None = None) -> CNode:
        """With `pc`, one whose register is first written later on that line has no value yet."""
        name, type_, pieces, _ = variable
        whole = pieces[0] if len(pieces) == 1 and not pieces[0].place.first_byte else None
        start = whole and self._start_of(whole, name)
        if whole and start and (whole.place.size or type_.size) >= type_.size:
            is_untyped = type_.kind == "void"
            array = self.catalog.arrays.get(whole.place.name) if is_untyped else None
            node = in_array(array, None) if array else Stored(type_, start)
            return operators.referred(node, self.catalog)
        words = [word for piece in pieces for word in self._words(variable, piece, pc)]
        return operators.referred(Held(type_, name, words, name), self.catalog)

    def _start_of(self, piece: Piece, name: str) -> Callable[[EvalContext], Reference] | None:
        """Where a piece is, if that is in memory."""
        place, key = piece
        if place.kind == "pointer" and key is not None:
            pointer = DereferenceNode(RegisterNode(key, name), self.catalog)
            return (
                Stored(types.BYTE, pointer.reference)
                .moved(types.BYTE, lambda _: place.offset)
                .locate
            )
        if place.kind in ("register", "parameter", "value"):
            return None
        array = self.catalog.arrays.get(place.name)
        return array and functools.partial(in_area, array.area, place.offset)

    def _words(self, variable: VariableInScope, piece: Piece, pc: int | None) -> Iterator[Word]:
        (place, key), name = piece, variable.name
        first, size = place.first_byte, place.size or variable.type.size - place.first_byte
        if start := self._start_of(piece, name):
            whole = Stored(types.BYTE, start)
            for at in range(min(size, _MAX_PIECE)):
                yield Word(first + at, 1, whole.moved(types.BYTE, functools.partial(_given, at)))
        elif place.kind == "value":
            for at in range(0, min(size, _MAX_PIECE), 8):
                bits = Fixed(types.SIZE_T, place.offset >> 8 * at)
                yield Word(first + at, min(size - at, 8), bits)
        elif place.kind == "parameter" and place.name in self.scalars:
            bits = Fixed(types.SIZE_T, self.scalars[place.name].bits)
            yield Word(first, min(size, 8), bits, place.name)
        elif key is not None and pc is not None and self._is_stale(key, pc):
            yield Word(first, min(size, 8), ComputedNode(functools.partial(_unset, name)), key)
        elif key is not None:
            yield Word(first, min(size, 8), RegisterNode(key, name), key)

    def _is_stale(self, key: int, pc: int) -> bool:
        """Whether the register can only have the value of an earlier call or iteration."""
        first = min(self.scopes.use_of(key).writers, default=-1)
        if first < pc:
            return False
        here, there = (self.variables.user_location([x]) for x in (pc, first))
        return bool(here and there and here[:2] == there[:2])


class FrameNames:
    """The names in one frame. With no frame there are just those of the launch.

    `used` collects the frame's variables that have been named. `watched_type` is that of `$new`,
    and `lengths` evaluates the count after an `@`.
    """

    def __init__(
        self,
        launch: LaunchNames,
        frame: SourceFrame | None,
        watched_type: CType | None = None,
        lengths: EvalContext | None = None,
    ) -> None:
        self._launch, self._frame, self.catalog = launch, frame, launch.catalog
        self._watched_type, self._lengths = watched_type, lengths
        self._pc = frame.pc if frame else 0
        self.used: set[str] = set()

    @property
    def types(self) -> Mapping[str, CType]:
        return self._launch.declared[0]

    def compiled(self, text: str) -> list[CNode]:
        return compile_c(numba_values.as_c(text) if self.catalog.image.is_numba else text, self)

    def is_value(self, name: str) -> bool:
        return self._find(name) is not None

    def name(self, name: str) -> CNode:
        if node := self._find(name):
            return node
        variables = self._launch.variables
        if error := unrecorded(name, variables, self._frame):
            raise error
        hint = suggestion(name, self.all())
        is_python = variables.image.is_numba or variables.image.is_triton
        if name.isupper() and len(name) > 1 and is_python:
            hint = "an expression cannot name a global constant, which is compiled into the code"
        elif name.isupper() and len(name) > 1 and variables.has_lines:
            limit = "an expression cannot name a macro or a template parameter"
            hint = f"{hint} Otherwise, {limit}" if hint else limit
        if variables.lacks_locals:
            hint = hint or why_no_variables(variables.image)
        elif self._frame is None:
            hint = hint or "this thread has ended: `reverse-step` goes back into it"
        raise DebugError(f"nothing is named {name} here", hint)

    def all(self) -> list[str]:
        launch, frame = self._launch, self._frame
        own = [x.name for x in frame.variables] if frame else []
        registers = () if launch.variables.has_lines else launch.scopes.spelled(self._pc)
        outer = (*launch.parameters, *launch.variables.own_statics, *launch.declared[1])
        return list(dict.fromkeys([*own, *registers, *outer, *C_INDICES, "warpSize"]))

    def _find(self, name: str) -> CNode | None:
        launch, frame, is_global = self._launch, self._frame, name.startswith("::")
        name = name.removeprefix("::")
        if frame and not is_global and (node := self._in_frame(name, frame)):
            self.used.add(name)
            return node
        outermost = launch.variables.frames(self._pc)[-1]._replace(variables=())
        if static := launch.variables.lookup(name, outermost):
            return launch.variable(static)
        if name in launch.parameters:
            return launch.parameter(name)
        if name in C_INDICES:
            return _index(name, C_INDICES[name])
        return _CONSTANTS.get(name) or launch.declared[1].get(name) or self._array(name)

    def _in_frame(self, name: str, frame: SourceFrame) -> CNode | None:
        """A variable, a member of `this`, or a register that has no `%`."""
        launch, own = self._launch, {x.name: x for x in reversed(frame.variables)}
        if name in own:
            node = launch.variable(own[name], frame.pc)
            if not self.catalog.image.is_numba:
                return node
            is_kernels = not frame.is_inlined and frame.pc in launch.variables.body_pcs(0)
            argument = launch.arguments.get(name) if is_kernels else None
            node = numba_values.as_python(node, self.catalog)
            return numba_values.with_fields(node, argument.type) if argument else node
        if "this" in own and any(x.name == name for x in own["this"].type.target.members):
            return operators.member(launch.variable(own["this"], frame.pc), name, self.catalog)
        if name in launch.parameters or name in self.catalog.arrays:
            return None
        return self._register(name)

    def _array(self, name: str) -> CNode | None:
        """A shared array that another function declares, or else any of the launch's arrays."""
        for placement in self.catalog.image.placements:
            last = placement.start + len(placement.body.instructions)
            for variable in self._launch.variables.frames(last)[-1].variables:
                if variable.name == name and any(x.place.kind == "shared" for x in variable.pieces):
                    return self._launch.variable(variable)
        array = self.catalog.arrays.get(name)
        if number := re.fullmatch(r"buf([0-9]{1,20})", name):
            array = self.catalog.by_area.get(Area("buffer", int(number[1])))
        return in_array(array, None) if array and array.role != "resonance" else None

    def register(self, name: str) -> CNode:
        if node := self._frame and self._register(name):
            self.used.add(name)
            return node
        stem, _, axis = name.partition(".")
        if stem in PTX_INDICES:
            whole = _index(stem, PTX_INDICES[stem])
            return operators.member(whole, axis, self.catalog) if axis else whole
        if name in ("%laneid", "%warpid"):
            symbol = "%" if name == "%laneid" else "/"
            return operators.binary(symbol, _special("lane"), _CONSTANTS["warpSize"])
        if name[1:] in SPECIALS:
            return _special(name[1:], types.SIZE_T if name == "%gid" else types.UNSIGNED_INT)
        hint = suggestion(name, [*self._launch.scopes.spelled(self._pc), *PTX_INDICES])
        raise DebugError(f"there is no register {name} here", hint)

    def _register(self, name: str) -> CNode | None:
        """It has the type that the code gives it."""
        scopes = self._launch.scopes
        if (key := scopes.own(self._pc).get(name)) is None:
            return None
        writes = (self.catalog.image.code[pc].written() for pc in scopes.use_of(key).writers)
        machine = next((written[1] for written in writes if written), None)
        type_ = types.BOOL if key < 0 else types.OF_MACHINE[machine or Type.u64]
        return Held(type_, name, [Word(0, type_.size, RegisterNode(key, name), key)])

    def watched(self, name: str) -> CNode:
        if self._watched_type is None:
            raise DebugError(f"only a watchpoint's condition can use {name}")
        if not types.is_scalar(self._watched_type):
            raise DebugError(f"a {self._watched_type.name} has no {name}", "watch one member")
        value = ComputedNode(lambda context: context.watched(name))
        return operators.reinterpreted(self._watched_type, value)

    def length(self, node: CNode) -> int:
        if isinstance(node, Fixed) and types.is_integer(node.type):
            return int(node.value.number())
        if not types.is_integer(node.type) or self._lengths is None:
            raise DebugError("the length of an array must be an integer, known before the run")
        return int(node.values(self._lengths).number())


def in_area(area: Area, offset: int, context: EvalContext) -> Reference:
    """A byte of the buffer, or of each lane's own copy of the array."""
    return Reference(area, context.owners(area), np.array([offset]))


def in_array(array: NamedArray, type_: CType | None) -> Stored:
    """All of an array, as `type_`, or else as the machine has it."""
    if type_ is None:
        type_ = functools.reduce(types.array_of, array.shape[::-1], types.OF_MACHINE[array.type])
    return Stored(type_, functools.partial(in_area, array.area, 0))


def _special(name: str, type_: CType = types.UNSIGNED_INT) -> CNode:
    return Computed(type_, lambda context: operators.as_type(type_, context.special_values(name)))


def _index(name: str, special: str) -> CNode:
    words = [Word(4 * at, 4, _special(f"{special}.{axis}")) for at, axis in enumerate("xyz")]
    return Held(types.BUILT_IN_TYPES["dim3" if "dim" in special else "uint3"], name, words)


def _given(distance: int, context: EvalContext) -> int:
    return distance


def _unset(name: str, context: EvalContext) -> LaneValues:
    raise NoValueError(f"{name} holds no value yet")
