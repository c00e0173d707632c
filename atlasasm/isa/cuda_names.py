"""How a CUDA kernel and its parameters are written, and which names stand for a kernel."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from atlasasm.isa.cuda import KernelArgument
from atlasasm.isa.module import Body

_TOKEN = re.compile(r"\(anonymous namespace\)|\w+|::|\S")
_INTEGER = re.compile(r"([0-9]+)[uUlL]*")
_INTEGER_WORDS = ("unsigned", "long", "short")
_LONGEST_NAME = 80


def kernel_name(body: Body) -> str:
    """Such as `ns::scan<int, 4>`. Overloads share it."""
    return (body.cuda and body.cuda.name) or body.name


def shortened(name: str) -> str:
    """For a report, since the template arguments of a library's kernel can fill a screen."""
    stem, bracket, _ = name.partition("<")
    return f"{stem}<...>" if bracket and len(name) > _LONGEST_NAME else name


def short_name(body: Body) -> str:
    return shortened(kernel_name(body))


def listed_names(bodies: Iterable[Body]) -> dict[str, str]:
    """For each kernel, by its name in the module, a name that tells it from the others."""
    bodies = list(bodies)
    names = Counter(map(kernel_name, bodies))
    full = Counter(map(_with_parameters, bodies))
    return {
        x.name: kernel_name(x)
        if names[kernel_name(x)] == 1
        else _with_parameters(x)
        if full[_with_parameters(x)] == 1
        else x.name
        for x in bodies
    }


def matching_kernels(bodies: Iterable[Body], name: str) -> list[Body]:
    """The CUDA kernels that a mangled or C++ name stands for, by the closest reading of it.

    The name may leave out namespaces, template arguments and parameter types.
    """
    kernels = [body for body in bodies if body.cuda]
    if found := [body for body in kernels if body.cuda and body.cuda.symbol == name]:
        return found
    forms = [(body, list(_forms(body))) for body in kernels]
    for ignored in ((), ("const",)):
        wanted = _canonical(name.removeprefix("::"), ignored)
        ranks = [
            (rank, body)
            for body, own in forms
            for rank, form in own
            if _canonical(form, ignored) == wanted
        ]
        if ranks:
            best = min(rank for rank, _ in ranks)
            return [*{body.name: body for rank, body in ranks if rank == best}.values()]
    return []


def _with_parameters(body: Body) -> str:
    """The C++ name with the types of the parameters, if the symbol holds them."""
    name, declaration = kernel_name(body), body.cuda.declaration if body.cuda else ""
    return declaration[declaration.index(name) :] if name in declaration else name


def _forms(body: Body) -> Iterator[tuple[int, str]]:
    """Each way to write the name, ranked by how much it leaves out."""
    name = kernel_name(body)
    parameters = _with_parameters(body)[len(name) :]
    starts, end, depth = [0], len(name), 0
    for token in _TOKEN.finditer(name):
        if not depth and token[0] == "::":
            starts, end = [*starts, token.end()], len(name)
        elif not depth and token[0] == "<":
            end = token.start()
        depth += (token[0] in "<(") - (token[0] in ">)")
    for start in starts:
        for stop in {end, len(name)}:
            for rest in {"", parameters}:
                yield bool(start) + 2 * (stop < len(name)), name[start:stop] + rest


def _canonical(text: str, ignored: tuple[str, ...]) -> tuple[str, ...]:
    """Its tokens, with one spelling for `4u`, for `unsigned int` and for `T const`."""
    tokens: list[str] = []
    start = 0  # of the present type
    for token in _TOKEN.findall(text):
        if token in ignored or (token == "int" and tokens and tokens[-1] in _INTEGER_WORDS):
            continue
        if token == "const" and "*" not in tokens[start:]:
            tokens.insert(start, token)
            continue
        tokens.append(number[1] if (number := _INTEGER.fullmatch(token)) else token)
        start = len(tokens) if token in "<(," else start
    return tuple(tokens)


def argument_type(body: Body, argument: KernelArgument) -> str:
    """Its C++ type, or else what PTX tells of it."""
    assert body.signature
    if argument.type:
        return argument.type.name
    if argument.kind == "scalar":
        return str(body.signature.scalar_type(argument.name))
    if argument.kind == "pointer":
        return "void *"
    return next(f"u8{[*x.dimensions]}" for x in body.signature.buffers if x.name == argument.name)


def role_of(argument: KernelArgument) -> str:
    """The directive that would declare it in assembly, without the dot."""
    if argument.kind != "pointer":
        return "param"
    return "in" if argument.type and argument.type.target.element.is_const else "inout"


def argument_text(body: Body, argument: KernelArgument) -> str:
    """Such as `const float *x`."""
    type_ = argument_type(body, argument)
    if "(*)" in type_:
        return type_.replace("(*)", f"(*{argument.spelling})", 1)
    return f"{type_}{'' if type_.endswith((' *', '**', ' &')) else ' '}{argument.spelling}"


def prototype(body: Body) -> str:
    """Such as `scale(int n, float *x)`."""
    assert body.cuda
    return f"{kernel_name(body)}({', '.join(argument_text(body, x) for x in body.cuda.arguments)})"
