"""What `auto` chooses."""

import pytest

from atlasasm.api.engines import EngineSelector
from atlasasm.objects.link import InputFile, build
from atlasasm.runtime.launcher import Launcher
from atlasasm.runtime.machine import Machine

HEAD = ".param n u64\n.lanes n\nmov.u32 r0, 5\n"
STRAIGHT = HEAD + ".for i = 0, 20\nadd.u32 r0, r0, i\n.endfor"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path))


def chooser(source, name="auto"):
    (kernel,) = build([InputFile("test.atl", source)]).kernels.values()
    engines = EngineSelector(kernel, name, threads=None, optimise=True)

    def choose(lanes, run=False):
        prepared = Launcher(kernel).prepare({"n": lanes}, Machine(1 << 30))
        return (
            prepared.run(engines.bind).engine_name if run else engines.choose(prepared.launch).name
        )

    return choose


def test_a_small_launch_is_not_worth_compiling_and_a_large_one_is():
    assert chooser(STRAIGHT)(1000) == "vector"
    assert chooser(STRAIGHT)(10**8) == "native"


def test_atomics_are_slow_to_interpret():
    choose = chooser(".out bins u32[8] merge add\n" + HEAD + "atom.add.u32 _, bins[r0], 1")
    assert [choose(lanes) for lanes in (1000, 4 * 10**6)] == ["vector", "native"]


def test_a_loop_may_be_long_even_in_one_lane():
    assert chooser(HEAD + "@top: loop r0, @top")(1) == "native"


def test_a_long_unrolled_listing_is_not_compiled_for_a_small_launch():
    assert chooser(HEAD + ".for i = 0, 12000\nadd.u32 r0, r0, i\n.endfor")(1000) == "vector"


def test_many_small_launches_come_to_pay_for_compiling():
    choose = chooser(STRAIGHT)
    names = [choose(1000) for _ in range(1500)]
    assert (names[0], names[-1]) == ("vector", "native")
    assert names == sorted(names, reverse=True)


def test_a_cached_kernel_is_chosen_sooner():
    assert chooser(STRAIGHT)(3 * 10**6) == "vector"
    chooser(STRAIGHT, "native")(1 << 14, run=True)  # a large launch has code of its own
    assert chooser(STRAIGHT)(3 * 10**6) == "native"


@pytest.mark.parametrize("cache", ["", None])
def test_code_that_is_loaded_is_chosen_at_once(cache, monkeypatch):
    if cache is not None:
        monkeypatch.setenv("ATLAS_CACHE_DIR", cache)
    (kernel,) = build([InputFile("test.atl", STRAIGHT)]).kernels.values()
    prepared = Launcher(kernel).prepare({"n": 8}, Machine(1 << 30))
    native, auto = (
        EngineSelector(kernel, x, threads=None, optimise=True) for x in ("native", "auto")
    )
    assert auto.choose(prepared.launch).name == "vector"
    prepared.run(native.bind)
    assert auto.choose(prepared.launch).name == "native"


@pytest.mark.parametrize(("name", "lanes"), [("vector", 10**9), ("native", 1)])
def test_a_named_engine_is_never_replaced(name, lanes):
    assert chooser(STRAIGHT, name)(lanes) == name


def repeated(lines, count):
    return f".for i = 0, {count}\n{lines}\n.endfor\n"


BRANCH = "bra.eq.u32 r0, i, @on\n@on:"


def test_one_small_loop_does_not_pay_for_compiling_a_long_listing():
    listing = repeated("ldg.u8 r1, [buf0 + i]", 2000)
    assert chooser(f"{HEAD}{listing}@top: loop r0, @top")(1) == "vector"


@pytest.mark.parametrize(
    "loop", ["@top:\n{}loop r0, @top", "@top: call @f\nloop r0, @top\n.func f\n{}.end"]
)
def test_the_rounds_of_a_long_loop_decide_whether_it_is_compiled(loop):
    source = loop.format(repeated("ldg.u8 r1, [buf0 + i]", 200))
    assert chooser(f"{HEAD}mov.u32 r0, 1\n{source}")(8) == "vector"
    assert chooser(f"{HEAD}mov.u32 r0, 1\n{source}")(10**7) == "native"
    assert chooser(f"{HEAD}mov.u32 r0, 1000\n{source}")(8) == "native"


def test_many_registers_across_many_branches_are_slow_to_compile():
    branches = repeated(BRANCH, 1500)
    numbered = repeated("mov.u32 r{1 + i % 200}, i", 1500)
    named = ".reg w[1500]\n" + repeated("mov.u32 w{i}, i", 1500)
    assert chooser(HEAD + numbered + branches)(3 * 10**6) == "native"
    assert chooser(HEAD + named + branches)(3 * 10**6) == "vector"


def test_a_large_local_array_makes_the_vector_engine_slow():
    source = HEAD + ".local scratch u32[{}]\nst.u32 scratch[r0], r0"
    assert chooser(source.format(8))(10**5) == "vector"
    assert chooser(source.format(8192))(10**5) == "native"


def test_a_shuffle_costs_the_vector_engine_more_than_an_addition():
    assert chooser(HEAD + repeated("add.u32 r0, r0, 1", 20))(4 * 10**6) == "vector"
    assert chooser(HEAD + repeated("shfl.xor.u32 r0, r0, 1", 20))(4 * 10**6) == "native"


def test_the_first_block_does_not_show_how_long_the_others_spin():
    source = HEAD + ".block 1\nmov.u32 r0, 1\n@top:\n" + repeated("ldg.u8 r1, [buf0 + i]", 200)
    assert chooser(source + "ld.u32 r2, [buf0]\nloop r0, @top")(500) == "vector"
    assert chooser(source + "ld.acquire.u32 r2, [buf0]\nloop r0, @top")(500) == "native"


def test_only_a_part_of_a_long_kernel_that_spins_runs_block_by_block():
    source = HEAD + ".block 1\nmov.u32 r0, 1\n" + repeated("ldg.u8 r1, [buf0 + i]", 2000)
    source += "@top:\nld.acquire.u32 r2, [buf0]\nloop r0, @top"
    assert chooser(source)(100) == "vector"
    assert chooser(source)(1000) == "native"
