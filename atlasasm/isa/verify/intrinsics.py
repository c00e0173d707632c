"""The text that names an intrinsic in source and in files, such as `atlas_crc.step(u32, u8)`."""

from atlasasm.isa.intrinsics import MAX_PARAMETERS, NAME, TYPES
from atlasasm.isa.types import Type

_TYPES = {str(type_): type_ for type_ in TYPES}


def read_callee(text: str) -> tuple[str, tuple[Type, ...]]:
    """The name and the parameters' types. Raises `ValueError`."""
    name, _, rest = text.partition("(")
    if not (NAME.fullmatch(name) and rest.endswith(")")):
        raise ValueError("an intrinsic is named by its module, its name and its parameters' types")
    words = [word.strip() for word in rest[:-1].split(",")]
    if not _TYPES.keys() >= {*words} or len(words) > MAX_PARAMETERS:
        raise ValueError(
            f"an intrinsic has 1 to {MAX_PARAMETERS} parameters, of {' '.join(_TYPES)}"
        )
    return name, tuple(_TYPES[word] for word in words)
