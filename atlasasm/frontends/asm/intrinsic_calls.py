"""Reading the operands of `intrinsic`: a register, a name with its types, and the arguments."""

from atlasasm.frontends.asm.errors import counted
from atlasasm.frontends.asm.lines import Line
from atlasasm.frontends.asm.operands import OperandReader, OperandSpec
from atlasasm.frontends.asm.parser import Node
from atlasasm.isa.opcode import Role
from atlasasm.isa.operands import IntrinsicCall, Literal, Operand, Register
from atlasasm.isa.verify.intrinsics import read_callee


def read_call(line: Line, nodes: tuple[Node, ...], reader: OperandReader) -> tuple[Operand, ...]:
    hint = 'the form is intrinsic.u32 d, "package.name(u32, u8)", a, b'
    if len(nodes) < 2 or nodes[1].rule != "string":
        where = nodes[1] if len(nodes) > 1 else line.pattern.head
        message = "`intrinsic` takes a register, and then a name in double quotes"
        raise line.error("SyntaxError", message, where, hint=hint)
    destination, callee, *given = nodes
    try:
        name, types = read_callee(line.words[callee.start][1:-1])
    except ValueError as error:
        raise line.error("InvalidOperand", str(error), callee, hint=hint) from None
    if len(given) != len(types):
        message = f"this intrinsic takes {counted(len(types), 'argument')}, not {len(given)}"
        raise line.error("InvalidOperand", message, callee)
    arguments = []
    for node, type_ in zip(given, types, strict=True):
        argument = reader.read(line, node, OperandSpec(Role.SOURCE, type_))
        if not isinstance(argument, Register | Literal):
            message = f"{line.quote(node)} is not a register or a constant"
            raise line.error("InvalidOperand", message, node, hint="`mov` it into a register")
        arguments.append(argument)
    result = reader.read(line, destination, OperandSpec(Role.DESTINATION, None))
    return result, IntrinsicCall(name, types, tuple(arguments))
