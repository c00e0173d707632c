"""The rules of `.stream`: each buffer is cut by its first dimension, stays whole, or merges."""

from atlasasm.asm.lines import Line
from atlasasm.asm.report import Report
from atlasasm.asm.syntax import statement_of
from atlasasm.diagnostics import Note
from atlasasm.isa.expressions import Apply, Expression, names
from atlasasm.isa.signature import Buffer, Signature

_DEFAULT_BLOCK = 256


def check_stream(signature: Signature, buffers: dict[Line, Buffer], report: Report) -> None:
    for line, buffer in buffers.items():
        with report:
            _check_buffer(signature, line, buffer)


def _check_buffer(signature: Signature, line: Line, buffer: Buffer) -> None:
    assert signature.stream is not None
    size, statement = signature.stream.size, statement_of(line)
    note = Note(f"the kernel streams over `{size}`", signature.stream.location)
    divisor = _divisor(buffer.dimensions[0], size)
    for axis, (dimension, node) in enumerate(zip(buffer.dimensions, statement.nodes, strict=True)):
        if size in names(dimension) and (axis or divisor is None):
            hint = (
                f"`{size}` may stand only in the first dimension, as `{size}`, `{size} * c`, "
                f"`{size} / c` or `ceil({size} / c)`"
            )
            message = f"`{buffer.name}` cannot be cut into chunks"
            raise line.error("InvalidSignature", message, node, note, hint=hint)
    if divisor is None and buffer.direction != "in" and not buffer.merge:
        message = f"`{buffer.name}` is not cut into chunks, so it must merge their results"
        hint = "declare it as `.out` with `merge add`, `merge min` or `merge max`"
        raise line.error("InvalidSignature", message, statement.names[0], note, hint=hint)
    granule = _granule(signature)
    if divisor and divisor > 1 and not (isinstance(granule, int) and granule % divisor == 0):
        shown = granule if isinstance(granule, int) else "which is not constant"
        message = f"the divisor {divisor} does not divide the granule, {shown}"
        hint = f"give a multiple of it as the granule: `.stream {size}, {divisor}`"
        raise line.error("InvalidSignature", message, statement.nodes[0], note, hint=hint)


def _divisor(dimension: Expression, size: str) -> int | None:
    """What a cut dimension divides the size by, or None if it is not cut."""
    match dimension:
        case str(name) if name == size:
            return 1
        case Apply("*", (name, int(factor)) | (int(factor), name)) if name == size and factor > 0:
            return 1
        case Apply("/", (name, int(divisor))) | Apply("ceil", (Apply("/", (name, int(divisor))),)):
            return divisor if name == size and divisor > 0 else None
    return None


def _granule(signature: Signature) -> Expression:
    if signature.stream and signature.stream.granule:
        return signature.stream.granule
    if signature.block:
        return signature.block.axes[0]
    return _DEFAULT_BLOCK if signature.lanes else 1
