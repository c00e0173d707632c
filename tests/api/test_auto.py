"""What `auto` chooses."""

import pytest

from atlasasm.api.engines import Engines
from atlasasm.link import Input, build
from atlasasm.runtime.launcher import Launcher
from atlasasm.runtime.machine import Machine

HEAD = ".param n u64\n.lanes n\nmov.u32 r0, 5\n"
STRAIGHT = HEAD + ".for i = 0, 20\nadd.u32 r0, r0, i\n.endfor"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path))


def chooser(source, name="auto"):
    (kernel,) = build([Input("test.atl", source)]).kernels.values()
    engines = Engines(kernel, name, threads=None, optimise=True)

    def choose(lanes, run=False):
        prepared = Launcher(kernel).prepare({"n": lanes}, Machine(1 << 30))
        return (prepared.run(engines.choose) if run else engines.choose(prepared.launch)).name

    return choose


def test_a_small_launch_is_not_worth_compiling_and_a_large_one_is():
    assert chooser(STRAIGHT)(1000) == "vector"
    assert chooser(STRAIGHT)(10**8) == "native"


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
    chooser(STRAIGHT, "native")(1, run=True)
    assert chooser(STRAIGHT)(3 * 10**6) == "native"


@pytest.mark.parametrize(("name", "lanes"), [("vector", 10**9), ("native", 1)])
def test_a_named_engine_is_never_replaced(name, lanes):
    assert chooser(STRAIGHT, name)(lanes) == name
