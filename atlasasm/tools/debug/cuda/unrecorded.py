"""Names of which the compiler keeps no record: macros, constants and optimised variables."""

import re

from atlasasm.isa.image import Image
from atlasasm.isa.source_scopes import SourceFrame
from atlasasm.tools.debug.cuda.variables import CudaVariables
from atlasasm.tools.debug.errors import DebugError

_TEMPLATE_HEAD = re.compile(r"\btemplate\s*<([^;{}]*?)>(?=[^;{}<>]*\()")


def why_no_variables(image: Image) -> str:
    if image.is_triton:
        return "Triton keeps no record of variables: use tl.device_print, or `why` on an element"
    if image.is_numba:
        return (
            "this code is optimised. For its variables, put `atlas-cuda --debug` before your "
            "command, or use @cuda.jit(debug=True, opt=False)"
        )
    return "this code is optimised. Its variables need a build with -G"


def _unrecorded_in_python(name: str, image: Image, text: str) -> DebugError | None:
    word = re.escape(name)
    if image.is_triton and re.search(rf"\b{word}\s*:\s*[\"']?(?:\w+\.)*constexpr\b", text):
        message = f"{name} is a tl.constexpr, which an expression cannot name"
        return DebugError(message, "Triton has compiled its value into the code")
    targets = rf"(?:\w+ *, *)*{word}(?: *, *\w+)*"
    if re.search(
        rf"^\s+(?:{targets} *(?::[^=\n]*)?=(?!=)|for +{targets} +in\b)", text, re.MULTILINE
    ):
        return DebugError(f"the variable {name} cannot be shown", why_no_variables(image))
    return None


def unrecorded(name: str, variables: CudaVariables, frame: SourceFrame | None) -> DebugError | None:
    """The error that says what the name is, if the text of the source tells."""
    word, image = re.escape(name), variables.image
    if frame and variables.lacks_locals and (image.is_numba or image.is_triton):
        return _unrecorded_in_python(name, image, frame.location.source.text)
    if frame and frame.function.count("<"):
        source, line = frame.location[:2]
        heads = _TEMPLATE_HEAD.findall("\n".join(source.text.split("\n")[:line]))
        if heads and re.search(rf"\w\s+{word}\s*(?:[,=]|$)", heads[-1]):
            message = f"{name} is a template parameter, which an expression cannot name"
            declared = " ".join(heads[-1].split())
            return DebugError(message, f"this is {frame.function}, of template <{declared}>")
    definition = re.compile(rf"^[ \t]*#[ \t]*define[ \t]+{word}\b.*", re.MULTILINE)
    for source in {x.source.name: x.source for x in image.locations}.values():
        if match := definition.search(source.text):
            line = source.text.count("\n", 0, match.start()) + 1
            message = f"{name} is a macro, which an expression cannot name"
            return DebugError(message, f"{source.name}:{line} has {match[0].strip()}")
    return None
