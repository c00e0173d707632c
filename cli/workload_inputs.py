"""Turning NAME=VALUE words into the arguments of a workload's function."""

import dataclasses
import inspect
import os
import re
from collections.abc import Sequence
from typing import Any

import click

from atlasasm.api.options import Options
from atlasasm.frontends.python.intrinsics import ArrayType
from atlasasm.runtime.arrays import Array, format_shape, public_dtype
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.machine import Machine
from atlasasm.tools.datafiles.numerals import parse_number
from atlasasm.tools.datafiles.request import ArrayRequest
from atlasasm.tools.datafiles.values import check_typed, file_of, read_value
from atlasasm.workloads.graph_text import element_text
from atlasasm.workloads.packaging.interface import ArraySpec
from atlasasm.workloads.streaming.arguments import buffer_for

from .run.options import Assignment
from .workload_files import FoundWorkload
from .workload_words import TYPED, TypedWords, annotated_dtype

_LITERAL = re.compile(r"""(?i:true|false)|None|[('"].*""")
_FORMS = "write {0}=FILE.npy or {0}:f32=random:100 for an array, or {0}=2.5 for a number"


class ValueWords(TypedWords):
    """With `takes_types`, a type may stand for a value, as for atlas-build.

    With `streams`, a .npy or .bin file is passed by its path, and `like` may gain its dtype.
    """

    def __init__(
        self,
        found: FoundWorkload,
        assignments: Sequence[Assignment],
        *,
        rounding: bool,
        takes_types: bool = False,
        streams: bool = False,
    ) -> None:
        super().__init__(found, assignments)
        self._rounding, self._takes_types, self._streams = rounding, takes_types, streams
        self._machine, self._flat = Machine(Options().limit), dict[str, Array]()
        self.like: dict[str, Any] = {}
        files = (file_of(x.value) for name, x in self._words.items() if self._is_array(name))
        self.paths = [x.path for x in files if x]
        if self.paths.count("-") > 1:
            raise click.UsageError("standard input can be read only once")

    def call(self) -> inspect.BoundArguments:
        arguments = self.arguments()
        arguments |= {name: self._shaped(name, x) for name, x in self._flat.items()}
        bound = inspect.signature(self._function).bind_partial()
        bound.arguments.update(arguments)
        return bound

    def _is_text(self, name: str) -> bool:
        return self._annotations[name] is str or isinstance(self._parameters[name].default, str)

    def _is_array(self, name: str) -> bool:
        text = self._words[name].value.strip()
        if name not in self._parameters or self._is_text(name) or TYPED.fullmatch(text):
            return False
        is_scalar = parse_number(text) is not None or _LITERAL.fullmatch(text)
        return isinstance(self._annotations[name], ArrayType) or not is_scalar

    def _given(self, name: str) -> Any:
        if self._is_array(name):
            return self._array(name, self._words[name])
        if self._is_text(name):
            return self._words[name].value
        if isinstance(value := super()._given(name), ArraySpec) and not self._takes_types:
            message = f"{self._words[name].word} gives a type, which is enough only for --explain"
            raise ArgumentError(message, hint=_FORMS.format(name))
        return value

    def _array(self, name: str, word: Assignment) -> Any:
        annotation, file = self._annotations[name], file_of(word.value)
        dtype = public_dtype(word.type) if word.type else None
        request = ArrayRequest(name, word.type, None, self._machine.check_room, self._rounding)
        if isinstance(annotation, ArrayType):
            declared = annotated_dtype(name, annotation.element)
            if dtype is not None and dtype != declared:
                own = f"{name} is annotated {element_text(declared)}"
                raise ArgumentError(f"{own}, so it cannot be given as {word.type}")
            dtype, buffer = declared, buffer_for(name, "in", declared, ())
            request = dataclasses.replace(request, type=buffer.type, holds=buffer.holds)
        elif dtype is None:
            if not file or file.format or os.path.exists(file.path):  # or else it is misspelt
                check_typed(name, word.value)
            request = dataclasses.replace(request, keeps_dtype=True)
        if self._streams and file and file.format in ("npy", "bin") and not self._rounding:
            self.like |= {} if dtype is None else {name: dtype}
            return word.value
        array, is_flat = read_value(word.value, request)
        self._machine.claim(name, array.nbytes)
        if is_flat and len([*self._dimensions(name)]) > 1:
            self._flat[name] = array
            return None  # until the annotation's sizes are known
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def _shaped(self, name: str, array: Array) -> Array:
        shape = self._declared(name).shape
        try:
            return array.reshape(shape)
        except ValueError:
            message = f"{name} has {array.size:,} elements, which do not fill {format_shape(shape)}"
            raise ArgumentError(message) from None

    def _implied(self, parameter: inspect.Parameter) -> ArraySpec | None:
        if parameter.default is not parameter.empty:
            return None
        if self._takes_types:
            return super()._implied(parameter)
        message = f"{self._name} needs a value for {parameter.name}"
        raise ArgumentError(message, hint=_FORMS.format(parameter.name))
