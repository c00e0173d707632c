"""The types and intrinsics that `atlasasm.lang` exports."""

from dataclasses import dataclass
from typing import Any, Literal

from atlasasm.isa.intrinsics import Definition
from atlasasm.isa.types import Type
from atlasasm.support.errors import AtlasError

_PREFIXES = {"i": "int", "u": "uint", "f": "float", "b": "bfloat"}
_NUMPY_NAMES = {type_: f"{_PREFIXES[type_.name[0]]}{type_.bits}" for type_ in Type}
_TYPES = {name: type_ for type_, name in _NUMPY_NAMES.items()}
_TYPES |= {"longlong": Type.i64, "ulonglong": Type.u64}


def type_named(numpy_name: str) -> Type | None:
    return _TYPES.get(numpy_name)


@dataclass(frozen=True, repr=False)
class ScalarType:
    """A machine type such as `f32`. Calling it casts, as NumPy does outside a kernel."""

    type: Type

    @property
    def dtype(self) -> Any:
        """This attribute lets NumPy accept the type as a dtype."""
        import numpy as np

        if self.type is not Type.bf16:
            return np.dtype(_NUMPY_NAMES[self.type])
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)

    def __call__(self, value: Any) -> Any:
        if hasattr(value, "astype"):
            return value.astype(self.dtype)
        return self.dtype.type(value)

    def __repr__(self) -> str:
        return str(self.type)


@dataclass(frozen=True)
class ArrayType:
    """The value of an annotation such as `In[f32, "n"]`."""

    direction: Literal["in", "out", "inout"]
    element: object
    dimensions: tuple[object, ...]


@dataclass(frozen=True)
class Direction:
    """`In`, `Out` or `InOut`, which takes `[TYPE, DIMENSION, ...]`."""

    direction: Literal["in", "out", "inout"]

    def __getitem__(self, items: Any) -> ArrayType:
        element, *dimensions = items if isinstance(items, tuple) and items else (items,)
        return ArrayType(self.direction, element, tuple(dimensions))


class Intrinsic:
    """A function that `intrinsic_calls` or `maths` lowers by name, and that `fuse` can trace."""

    def __init__(self, name: str, summary: str) -> None:
        self.__name__, self.__doc__ = name, summary

    def __call__(self, *arguments: Any) -> Any:
        for argument in arguments:
            if apply := getattr(argument, "_apply_intrinsic", None):
                return apply(self.__name__, arguments)
        message = f"{self.__name__} runs only in a kernel, or in a function that one calls"
        raise AtlasError("UnsupportedOperation", message)

    def __repr__(self) -> str:
        return f"<atlasasm.lang.{self.__name__}>"


class PluginIntrinsic:
    """An intrinsic that another package defines, with `atlasasm.intrinsic`."""

    _definition: Definition


# As `Any`, type checkers let them stand in annotations.
In: Any = Direction("in")
Out: Any = Direction("out")
InOut: Any = Direction("inout")

i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 = map(ScalarType, Type)

global_id = Intrinsic("global_id", "(axis=None): the lane's index in the launch.")
lane_id = Intrinsic("lane_id", "(axis=None): the lane's index in its block.")
block_id = Intrinsic("block_id", "(axis=None): the block's index in the grid.")
block_dim = Intrinsic("block_dim", "(axis=None): the number of lanes in a block.")
grid_dim = Intrinsic("grid_dim", "(axis=None): the number of blocks.")
origin = Intrinsic("origin", "(): 0, unless a C host cuts a stream itself.")

unroll = Intrinsic("unroll", "(range): a constant range whose loop is written out.")
shared = Intrinsic("shared", "(type, *shape): a zeroed array for each block; a launch may size it.")
local = Intrinsic("local", "(type, *shape): a zeroed array for each lane.")
barrier = Intrinsic("barrier", "(): wait for the block's running lanes.")
fence = Intrinsic("fence", "(*, order='acq_rel', scope='device'): order this lane's accesses.")
block_add = Intrinsic("block_add", "(x): the sum over the block, in a fixed tree.")
block_min = Intrinsic("block_min", "(x): the least in the block.")
block_max = Intrinsic("block_max", "(x): the greatest in the block.")
scan_add = Intrinsic("scan_add", "(x): the integer sum over the block's lanes up to this one.")
block_count = Intrinsic("block_count", "(c): in how many of the block's lanes c is true.")
block_any = Intrinsic("block_any", "(c): whether c is true in any lane of the block.")
block_all = Intrinsic("block_all", "(c): whether c is true in every lane of the block.")

# All but `active_mask` also take `mask=`, and the shuffles take `width=`.
shuffle = Intrinsic("shuffle", "(x, lane): the x of that lane of the warp.")
shuffle_up = Intrinsic("shuffle_up", "(x, delta): the x of that many lanes below, or else its own.")
shuffle_down = Intrinsic("shuffle_down", "(x, delta): the x of that many lanes above, or its own.")
shuffle_xor = Intrinsic("shuffle_xor", "(x, bits): the x of the lane that differs in those bits.")
ballot = Intrinsic("ballot", "(c): the mask of the warp's lanes in which c is true.")
warp_any = Intrinsic("warp_any", "(c): whether c is true in any lane of the warp.")
warp_all = Intrinsic("warp_all", "(c): whether c is true in every lane of the warp.")
warp_add = Intrinsic("warp_add", "(x): the sum over the warp, in a fixed tree.")
warp_min = Intrinsic("warp_min", "(x): the least in the warp.")
warp_max = Intrinsic("warp_max", "(x): the greatest in the warp.")
warp_and = Intrinsic("warp_and", "(x): the bitwise and over the warp.")
warp_or = Intrinsic("warp_or", "(x): the bitwise or over the warp.")
warp_xor = Intrinsic("warp_xor", "(x): the bitwise exclusive or over the warp.")
match_any = Intrinsic("match_any", "(x): the mask of the warp's lanes whose x has the same bits.")
match_all = Intrinsic(
    "match_all", "(x): the mask of the warp's lanes if all have one x, or else 0."
)
active_mask = Intrinsic("active_mask", "(): the mask of the warp's lanes that run this together.")
warp_barrier = Intrinsic("warp_barrier", "(): wait for the warp's lanes, and order their accesses.")

# Each atomic also takes `order=` and `scope=`.
atomic_add = Intrinsic("atomic_add", "(array, index, x): add x; gives the old value.")
atomic_min = Intrinsic("atomic_min", "(array, index, x): keep the lesser; gives the old value.")
atomic_max = Intrinsic("atomic_max", "(array, index, x): keep the greater; gives the old value.")
atomic_and = Intrinsic("atomic_and", "(array, index, x): and with x; gives the old value.")
atomic_or = Intrinsic("atomic_or", "(array, index, x): or with x; gives the old value.")
atomic_xor = Intrinsic("atomic_xor", "(array, index, x): xor with x; gives the old value.")
atomic_exch = Intrinsic("atomic_exch", "(array, index, x): store x; gives the old value.")
atomic_cas = Intrinsic("atomic_cas", "(array, index, expected, x): gives the old value.")
atomic_inc = Intrinsic("atomic_inc", "(array, index, limit): add 1, but wrap from limit to 0.")
atomic_dec = Intrinsic("atomic_dec", "(array, index, limit): subtract 1, but wrap from 0 to limit.")
atomic_load = Intrinsic("atomic_load", "(array, index): load, acquiring by default.")
atomic_store = Intrinsic("atomic_store", "(array, index, x): store, releasing by default.")

sqrt = Intrinsic("sqrt", "(x): the square root.")
rsqrt = Intrinsic("rsqrt", "(x): 1 / sqrt(x).")
exp = Intrinsic("exp", "(x): e to the power x.")
log = Intrinsic("log", "(x): the natural logarithm.")
log2 = Intrinsic("log2", "(x): the logarithm to base 2.")
log10 = Intrinsic("log10", "(x): the logarithm to base 10.")
sin = Intrinsic("sin", "(x): the sine.")
cos = Intrinsic("cos", "(x): the cosine.")
tan = Intrinsic("tan", "(x): the tangent.")
tanh = Intrinsic("tanh", "(x): the hyperbolic tangent.")
sigmoid = Intrinsic("sigmoid", "(x): 1 / (1 + exp(-x)).")
atan2 = Intrinsic("atan2", "(y, x): the angle of the point (x, y).")
erf = Intrinsic("erf", "(x): the error function.")
erfc = Intrinsic("erfc", "(x): 1 - erf(x).")
floor = Intrinsic("floor", "(x): rounded down, in its own type.")
ceil = Intrinsic("ceil", "(x): rounded up, in its own type.")
trunc = Intrinsic("trunc", "(x): rounded toward zero, in its own type.")
rint = Intrinsic("rint", "(x): rounded to nearest even, in its own type.")
fma = Intrinsic("fma", "(a, b, c): a * b + c, rounded once.")
where = Intrinsic("where", "(condition, a, b): a or b, with no branch.")

bitcast = Intrinsic("bitcast", "(type, x): the bits of x as another type of that width.")
mulhi = Intrinsic("mulhi", "(a, b): the high half of the product.")
rotl = Intrinsic("rotl", "(x, count): rotated left.")
rotr = Intrinsic("rotr", "(x, count): rotated right.")
popc = Intrinsic("popc", "(x): the number of set bits.")
clz = Intrinsic("clz", "(x): the number of leading zero bits.")
ctz = Intrinsic("ctz", "(x): the number of trailing zero bits.")
ffs = Intrinsic("ffs", "(x): the position of the lowest set bit, counted from 1, or 0 if x is 0.")
brev = Intrinsic("brev", "(x): the bits in reverse order.")

philox = Intrinsic("philox", "(c0, c1, c2, c3, k0, k1): the four u32 of Philox4x32-10.")
uniform = Intrinsic("uniform", "(seed, counter, type=f32): a random number in [0, 1).")
normal = Intrinsic("normal", "(seed, counter, type=f32): a standard normal variate.")
hash32 = Intrinsic("hash32", "(x): a u32, mixed.")
hash64 = Intrinsic("hash64", "(x): a u64, mixed.")

pool_alloc = Intrinsic("pool_alloc", "(bytes): the handle of a new pool of constant size.")
pool_free = Intrinsic("pool_free", "(handle): free a pool.")
pool_load = Intrinsic("pool_load", "(type, handle, offset): load from a pool.")
pool_store = Intrinsic("pool_store", "(type, handle, offset, x): store to a pool.")
boundary_load = Intrinsic("boundary_load", "(type, offset): load from the boundary pool.")
boundary_store = Intrinsic("boundary_store", "(type, offset, x): store to the boundary pool.")
bound_map = Intrinsic("bound_map", "(class, page, byte): that offset in the boundary pool.")
cls_get = Intrinsic("cls_get", "(): the block's class.")
mirror = Intrinsic("mirror", "(class): its mirror.")
nbr_count = Intrinsic("nbr_count", "(class): how many neighbours it has.")
nbr_get = Intrinsic("nbr_get", "(class, n): its neighbour n, a constant.")
res_accum = Intrinsic("res_accum", "(class, x): add x to R[class].")
unity_test = Intrinsic("unity_test", "(epsilon): whether R summed to less at the launch.")
unity_class = Intrinsic("unity_class", "(class): whether it is a unity class.")
phase_get = Intrinsic("phase_get", "(): the lane's phase counter.")
phase_adv = Intrinsic("phase_adv", "(n): advance it by a constant.")
