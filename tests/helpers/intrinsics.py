"""An intrinsic for each type, with a lowering for each target: `3 * a - b`, with b a u8."""

from atlasasm import intrinsic, lang
from atlasasm.isa.intrinsics import TYPES
from atlasasm.targets.llvm.text import spelled


def _define(type_):
    own, f = getattr(lang, str(type_)), "f" * type_.is_float
    # Signed types take one lane at a time, and the others a vector.
    shape = "{}" if type_.is_signed and not f else "<N x {}>"
    t, byte = shape.format(spelled(type_)), shape.format("i8")
    cast = "uitofp" if f else "zext" if type_.bits > 8 else "bitcast"
    llvm = f"""
        %wide = {cast} {byte} %b to {t}
        %twice = {f}add {t} %a, %a
        %thrice = {f}add {t} %twice, %a
        %result = {f}sub {t} %thrice, %wide
        ret {t} %result
    """
    text = f"const {type_ if f else 'u64'} x = a; return x + x + x - b;"

    @intrinsic({"llvm": llvm, **dict.fromkeys(("c", "opencl", "cuda"), text)})
    def thrice_less(a: own, b: lang.u8) -> own:
        return a + a + a - b.astype(a.dtype)

    return f'"{thrice_less.name}({type_}, u8)"'


# As the instruction names each.
THRICE_LESS = {type_: _define(type_) for type_ in TYPES}
