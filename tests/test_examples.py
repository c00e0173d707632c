"""Each example against an independent answer, on both engines."""

import collections
import math
import runpy

import numpy as np
import pytest

import atlasasm
from helpers.budget import scaled
from helpers.python_kernels import defined
from helpers.tools import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture(params=["vector", "native"])
def example(request):
    def compiled(*names):
        program = atlasasm.load(*(EXAMPLES / f"{name}.atl" for name in names))
        assert not program.warnings
        return atlasasm.compile(program, engine=request.param)

    return compiled


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_saxpy_and_vector_add(example, rng):
    x, y = rng.normal(size=(2, 1001)).astype(np.float32)
    assert np.array_equal(example("saxpy")(x=x, y=y, a=-3), np.float32(-3) * x + y)
    assert np.array_equal(example("vector_add")(a=x, b=y), x + y)


def test_collatz(example):
    def steps(value):
        return 0 if value <= 1 else 1 + steps(3 * value + 1 if value % 2 else value // 2)

    assert example("collatz")(start=list(range(700))).tolist() == [steps(n) for n in range(700)]


def test_warp_sum(example, rng):
    x = rng.integers(0, 1000, 1001, np.uint32)
    assert example("warp_sum")(x=x).tolist() == [x.sum()]


def test_reduce(example, rng):
    x = rng.normal(size=1000).astype(np.float32)
    tree = np.pad(x, (0, 24)).reshape(4, 256)
    while tree.shape[1] > 1:
        tree = np.add(*np.hsplit(tree, 2))
    assert np.array_equal(example("reduce")(x=x), tree[:, 0])


def test_collectives(example, rng):
    x = rng.integers(-99, 99, 600, np.int32)
    running, total = example("collectives")(x=x)
    assert np.array_equal(running, np.concatenate([x[i : i + 256].cumsum() for i in (0, 256, 512)]))
    assert total.tolist() == [x.sum()]


def test_histogram(example, rng):
    x = rng.integers(0, 50, 100_000, np.uint8)
    assert np.array_equal(example("histogram")(x=x, bins=50), np.bincount(x))


def test_matmul(example, rng):
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((37, 50), (50, 21)))
    assert np.array_equal(example("matmul")(a=a, b=b), a @ b)


def test_mandelbrot(example):
    def steps(cx, cy):
        x = y = np.float32(0)
        for count in range(30):
            if x * x + y * y > 4:
                return count
            x, y = x * x - y * y + cx, (x + x) * y + cy
        return 30

    xs, ys = (np.arange(n, dtype=np.float32) * np.float32(3 / n) for n in (41, 19))
    wanted = [[steps(cx, cy) for cx in xs - 2] for cy in ys - np.float32(1.5)]
    assert example("mandelbrot")(h=19, w=41, limit=30).tolist() == wanted


def test_pools(example, rng):
    x = rng.integers(0, 2**63, 3000, np.uint64)
    for value, digit in zip(x, example("pools")(x=x), strict=True):
        counts = collections.Counter(str(value))
        assert counts[str(digit)] == max(counts.values())


def test_macros(example):
    x = np.linspace(-1, 1, 50, dtype=np.float32)
    np.testing.assert_allclose(example("macros")(x=x), np.exp(x), rtol=1e-6)


def test_linking(example, rng):
    a, b = rng.integers(0, 10_000, (2, 500), np.uint32)
    common = example("link_main", "link_util")(a=a, b=b)
    assert common.tolist() == list(map(math.gcd, a.tolist(), b.tolist()))


def test_stream(example, rng):
    x = rng.normal(size=5000).astype(np.float32)
    capped, over, first = example("stream").stream(x=x, limit=3, chunk=256)
    assert np.array_equal(capped, np.minimum(x, 3))
    assert (over[0], first[0]) == ((x > 3).sum(), (x > 3).argmax())


def test_blur(rng):
    image = rng.integers(0, 99, (19, 70)).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    wanted = (windows * np.outer([1, 2, 1], [1, 2, 1])).sum((2, 3)) / 16
    assert np.array_equal(
        atlasasm.compile(atlasasm.load(EXAMPLES / "blur.py"))(image=image), wanted
    )


def test_edges(rng):
    def weighted(picture, weights):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(picture, 1, "edge"), (3, 3))
        return (windows * weights).sum((2, 3))

    picture, sobel = rng.integers(0, 99, (40, 70)), np.outer([1, 2, 1], [-1, 0, 1])
    sums = weighted(picture, 1)
    slope = abs(weighted(sums, sobel)) + abs(weighted(sums, sobel.T))
    edges = runpy.run_path(EXAMPLES / "edges.py")["edges"].schedule(tile=8)
    assert np.array_equal(edges(picture.astype(np.float32), 721 / 9), slope > 721)


def test_workload(rng):
    b, matrix = rng.random(20), 4 * np.eye(20) - np.eye(20, k=1) - np.eye(20, k=-1)
    x, _ = runpy.run_path(EXAMPLES / "workload.py")["solve"](b)
    assert np.allclose(x, np.linalg.solve(matrix, b), rtol=0, atol=1e-9)


def test_pipeline(capsys):
    runpy.run_path(EXAMPLES / "pipeline.py", run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "the mean of the last tile is 1.000",
        "the pipeline has the bits of plain calls: True",
        "a depth of 1 is refused: ChannelDeadlock",
    ]


def python_example(name, engine):
    """The compiled kernel. With the engine "checked", it must have no finding."""
    program = atlasasm.load(EXAMPLES / f"{name}.py")
    assert not program.warnings
    if engine != "checked":
        return atlasasm.compile(program, engine=engine)

    def checked(**arguments):
        result = atlasasm.compile(program).observed(check := atlasasm.Check())(**arguments)
        assert not check.findings
        return result

    return checked


@pytest.mark.parametrize("engine", scaled("checked", "native"))
def test_tiled_matmul(engine, rng):
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((70, 19), (19, 65)))
    assert np.array_equal(python_example("tiled_matmul", engine)(a=a, b=b), a @ b)


@pytest.mark.parametrize(("engine", "length"), scaled(("checked", 10_000), ("native", 1_000_003)))
def test_single_pass_scan(engine, length, rng):
    x = rng.integers(-(2**31), 2**31, length, np.int32)
    found = python_example("single_pass_scan", engine)(x=x).out
    assert np.array_equal(found, x.cumsum(dtype=np.int32))


@pytest.mark.parametrize("engine", scaled("checked", "native"))
def test_path_tracer(engine):
    """Plain Python runs the same source, with the same random numbers."""
    h, w, samples = 9, 16, 2
    numbers = defined("""
        @kernel(lanes="m, n")
        def f(out: Out[f32, "n", "m"]):
            out[global_id(1), global_id(0)] = uniform(global_id(1), global_id(0))
    """)["f"](n=h * w, m=14 * samples + 1)
    source = (EXAMPLES / "path_tracer.py").read_text()
    plain = defined(source.replace("@kernel", "# "), __name__="plain")
    plain |= {"uniform": lambda seed, counter: numbers[seed, counter], "h": h, "w": w}
    scene, wanted = plain["SCENE"].view(np.recarray), np.zeros((h, w, 3), np.uint8)
    for y, x in np.ndindex(h, w):
        plain["global_id"] = (x, y).__getitem__
        plain["render"](scene, wanted, samples)
    found = python_example("path_tracer", engine)(scene=plain["SCENE"], h=h, w=w, samples=samples)
    assert np.abs(found.astype(int) - wanted).max() <= 1
    assert len(np.unique(wanted)) > 100


def test_hot_classes(rng):
    pick, profile = rng.integers(0, 2**32, 3000, np.uint32), atlasasm.Profile()
    atlasasm.compile(atlasasm.load(EXAMPLES / "hot_classes.atl")).observed(profile)(pick=pick)
    classes = np.where(pick % 5, (pick >> 8) % 6 * 17, (pick >> 8) % 96)
    assert list(profile.classes.accesses) == np.bincount(classes, minlength=96).tolist()


def test_the_examples_page_lists_every_example():
    page = (ROOT / "docs" / "examples.md").read_text()
    assert [path for path in EXAMPLES.glob("*.*") if f"examples/{path.name}" not in page] == []


def test_local_array(example, rng):
    x = np.sort(rng.uniform(-9, 9, (300, 7)).astype(np.float32))
    shuffled = rng.permuted(x, axis=1)
    assert np.array_equal(example("local_array")(x=shuffled), x[:, 3])


def test_pointers(example, rng):
    x = rng.integers(0, 1000, (4, 77), np.uint32)
    assert example("pointers")(x=x).tolist() == [x.sum()]


def test_recursion(example):
    wanted = [0, 1]
    while len(wanted) < 13:
        wanted.append(wanted[-2] + wanted[-1])
    assert example("recursion")(x=list(range(13))).tolist() == wanted
