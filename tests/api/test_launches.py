"""A launch's shape, its limits and its warnings."""

import pytest

import atlasasm
from atlasasm import LaunchConfig

# Gives the grid, the block and how many lanes started.
SHAPE = """
.out seen u64[7] merge max
.nowarn single-lane
    atom.max.u64 _, seen[0], %griddim.x
    atom.max.u64 _, seen[1], %griddim.y
    atom.max.u64 _, seen[2], %griddim.z
    atom.max.u64 _, seen[3], %blockdim.x
    atom.max.u64 _, seen[4], %blockdim.y
    atom.max.u64 _, seen[5], %blockdim.z
    atom.add.u64 _, seen[6], 1
"""


def launch(source, **config):
    kernel = atlasasm.compile(atlasasm.assemble(source), engine="vector")
    return kernel[LaunchConfig(**config)]()


@pytest.mark.parametrize(
    ("declared", "config", "seen"),
    [
        ("", {}, [1, 1, 1, 1, 1, 1, 1]),
        ("", {"grid": 3}, [3, 1, 1, 1, 1, 1, 3]),
        ("", {"lanes": 300}, [2, 1, 1, 256, 1, 1, 300]),
        (".block 4, 2", {}, [1, 1, 1, 4, 2, 1, 8]),
        (".block 4, 2", {"lanes": (5, 3, 2)}, [2, 2, 2, 4, 2, 1, 30]),
        (".lanes 10", {}, [1, 1, 1, 256, 1, 1, 10]),
        (".lanes 10", {"block": 4}, [3, 1, 1, 4, 1, 1, 10]),
        (".lanes 10", {"grid": 2}, [2, 1, 1, 256, 1, 1, 512]),
        (".param k u8 = 5\n.grid k - 1\n.block k", {}, [4, 1, 1, 5, 1, 1, 20]),
        (".grid 4", {"lanes": [2]}, [1, 1, 1, 256, 1, 1, 2]),
        ("", {"grid": (2**40, 0)}, [0] * 7),
        (".lanes 10", {"lanes": 0}, [0] * 7),
    ],
)
def test_what_is_left_out_comes_from_the_kernel(declared, config, seen):
    assert launch(declared + SHAPE, **config).tolist() == seen


@pytest.mark.parametrize(
    ("source", "config", "kind", "text"),
    [
        ("", {"block": (41, 5, 5)}, "InvalidLaunchConfig", "not 41 x 5 x 5 = 1,025"),
        ("", {"block": 0, "lanes": 5}, "InvalidLaunchConfig", "a block that has some, not 0"),
        ("", {"grid": (2**16, 2**15)}, "InvalidLaunchConfig", "the limit of 2,147,483,647"),
        (".param k u8 = 3\n.lanes k / 2", {}, "InvalidLaunchConfig", "k / 2 with k = 3 is 3/2"),
        (".param k u8 = 0\n.grid 4 / k", {}, "InvalidLaunchConfig", "division by zero"),
        (".param k u8 = 0\n.grid k - 1", {}, "InvalidLaunchConfig", "is -1"),
        (
            ".shared s u8[1 << 20]\nsts.u8 s[0], 0",
            {"shared": 1},
            "SharedMemoryAllocationFailed",
            "1,048,577 bytes (s: 1,048,576, shared: 1)",
        ),
    ],
)
def test_limits(source, config, kind, text):
    with pytest.raises(atlasasm.Fault) as caught:
        launch(f"{source}\nexit", **config)
    assert (caught.value.kind, caught.value.block) == (kind, None)
    assert text in caught.value.message


@pytest.mark.parametrize(
    "config",
    [{"grid": -1}, {"grid": ()}, {"block": (1, 1, 1, 1)}, {"lanes": 1.5}, {"grid": 1, "lanes": 1}],
    ids=str,
)
def test_a_malformed_config(config):
    with pytest.raises(atlasasm.AtlasError) as caught:
        LaunchConfig(**config)
    assert caught.value.kind == "InvalidLaunchConfig"


TILED = ".block 8\n.shared tile u8[8]\nsts.u8 tile[0], 0"


@pytest.mark.parametrize(
    ("source", "config", "kind"),
    [
        (TILED, {"block": 4}, "block-override"),
        ("mov.u64 r0, %gid", {}, "single-lane"),
        ("mov.u32 r0, r252", {}, "single-lane"),
    ],
)
def test_warnings(source, config, kind):
    with pytest.warns(atlasasm.AtlasWarning, match=f"-W{kind}") as caught:
        launch(source, **config)
    assert [(each.message.kind, each.filename) for each in caught] == [(kind, __file__)]
    assert launch(f".nowarn {kind}\n{source}", **config) is None


@pytest.mark.parametrize(
    ("source", "config"),
    [
        (TILED, {"block": (8, 1)}),
        (".block 8\nexit", {"block": 4}),
        ("mov.u64 r0, %gid", {"grid": 1}),
        (".block 1\nmov.u64 r0, %gid", {}),
        ("mov.u64 r0, %blockdim", {}),
        ("mov.u32 r252, 7\nmov.u32 r0, r252", {}),
    ],
)
def test_near_twins_are_silent(source, config, recwarn):
    launch(source, **config)
    assert not recwarn


@pytest.mark.parametrize("config", [{"grid": (3, 0)}, {"lanes": 0}, {"block": (4, 1, 0)}])
def test_a_launch_without_lanes_runs_nothing(config):
    kernel = atlasasm.compile(atlasasm.assemble("trap 1"))
    assert kernel[atlasasm.LaunchConfig(**config)]() is None
