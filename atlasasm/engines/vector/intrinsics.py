"""Runs the NumPy function of an intrinsic, and checks what it returns."""

import traceback

import numpy as np

from atlasasm.engines.vector.values import DTYPES, Array
from atlasasm.isa.intrinsics import Definition
from atlasasm.support.diagnostics import Note


def evaluate(definition: Definition, *arguments: Array) -> Array:
    """The function gets copies of one length, so that it cannot change a register or memory."""
    arrays = np.broadcast_arrays(*arguments)
    name, dtype, count = definition.name, DTYPES[definition.result], arrays[0].size
    try:
        result = definition.reference(*(array.flatten() for array in arrays))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{name} raised {type(error).__name__}: {error}"
        raise definition.error(message, Note(f"at {frame.filename}:{frame.lineno}")) from error
    if not isinstance(result, np.ndarray):
        raise definition.error(f"{name} returned {type(result).__name__}, not an array")
    if result.dtype != dtype:
        hint = f"convert the result with .astype(np.{dtype})"
        raise definition.error(f"{name} returned {result.dtype}, not {dtype}", hint=hint)
    if result.shape != (count,):
        message = f"{name} returned the shape {result.shape} for arguments of the shape {(count,)}"
        raise definition.error(message)
    return np.array(result).reshape(arrays[0].shape)
