"""C++ names, and what PTX without DWARF gets from them."""

import pytest

from atlasasm.frontends.ptx.demangling import demangle
from atlasasm.frontends.ptx.mangled_types import mangled_parameters
from helpers.ptx import program_of

ANONYMOUS = "_ZN36_GLOBAL__N__c4040412_4_b_cu__Z4minef2anEPf"


@pytest.mark.parametrize(
    ("symbol", "plain", "declaration"),
    [
        ("saxpy", "saxpy", "saxpy"),
        ("_Zx", "_Zx", "_Zx"),
        ("_ZN8__main__4main12_3clocals_3e5scaleB2v7B4cw51Ef", "scale", "scale"),
        ("_ZN3app12_3clambda_3eB3v12B4cw51Ex", "<lambda>", "<lambda>"),
        ("_ZN3app12gr_c3_b6sse1B2v1Ex", "grösse1", "grösse1"),
        ("_Z9operatorsv", "operators", "operators()"),
        ("_ZN2ns3redIfLj4EEEvPT_", "red", "ns::red<float, 4>(float*)"),
        (f"__nv_static_25__c4040412_4_b_cu__Z4minef_{ANONYMOUS}", "an", "an(float*)"),
        ("_ZN27_INTERNAL_c4040412_4_b_cu_k3fooE", "foo", "foo"),
        ("_ZZ1kPfE4tile", "tile", "k(float*)::tile"),
        ("_ZN1AltERKS_", "operator<", "A::operator<(A const&)"),
        ("_ZZ1kPfENKUliE_clEi", "operator()", "k(float*)::{lambda(int)#1}::operator()(int)"),
        ("_Z1fPFviiEPA3_f", "f", "f(void (*)(int, int), float (*) [3])"),
    ],
)
def test_demangling(symbol, plain, declaration):
    assert (demangle(symbol).plain, str(demangle(symbol))) == (plain, declaration)


def test_bodies_get_the_shortest_unique_name():
    symbols = "_Z3onev", "_Z3twoILi1EEvv", "_Z3twoILi2EEvv", "_ZN1a1kEv", "_ZN1b1kEv", "c", "_Z1cv"
    program = program_of("".join(f".entry {symbol}() {{ ret; }}\n" for symbol in symbols))
    names = tuple(body.name for body in program._linked.module.bodies)
    assert names == ("one", "two_1", "two_2", "a_k", "b_k", "c", "c_2")


def test_a_symbol_tells_the_types_of_the_parameters():
    x, half, count, other = (each.type for each in mangled_parameters("_Z1kPKfPP6__halfm1A"))
    assert (x.kind, x.target.dtype_name, x.target.is_const) == ("pointer", "float32", True)
    assert (half.target.target.dtype_name, count.dtype_name) == ("float16", "uint64")
    assert other.kind == "struct"
    assert mangled_parameters("_Z1kIfEvN1AIT_E7pointerE") == []
