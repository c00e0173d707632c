"""Passes a long signal through channels: first those of its own stages, then a schedule's.

python examples/pipeline.py
"""

import numpy as np

import atlasasm
from atlasasm import ops
from atlasasm.lang import In, Out, f32, global_id, kernel

TILE = 4096


@kernel(lanes="n")
def rectify(x: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    out[i] = abs(x[i])


@kernel(lanes="n")
def smooth(x: In[f32, "n"], out: Out[f32, "n"]):
    i = global_id()
    out[i] = (x[max(i, 1) - 1] + x[i] + x[min(i + 1, len(x) - 1)]) / 3


@atlasasm.workload
def normalise(x, y):
    """Divide each tile by its mean, which a second branch computes."""
    samples, copies, means = atlasasm.Channel(), atlasasm.Channel(), atlasasm.Channel(depth=1)
    starts = range(0, len(x), TILE)

    def load():
        for start in starts:
            tile = rectify(x[start : start + TILE])
            samples.put(tile)
            copies.put(tile)

    def measure():
        for tile in copies:
            means.put(ops.mean(tile))

    def store():
        for start in starts:
            divide(samples.get(), means.get(), out=y[start : start + TILE])

    atlasasm.pipeline(load, measure, store)


@atlasasm.fuse
def divide(tile, mean):
    return tile / mean


@atlasasm.workload
def envelope(x):
    return smooth(smooth(rectify(x)))


def main():
    x = np.random.default_rng(0).standard_normal(100_000, np.float32)

    y = np.empty_like(x)
    normalise(x, y)
    print(f"the mean of the last tile is {y[-(len(x) % TILE) :].mean():.3f}")

    # No channel is written here: the schedule makes one for each array between two kernels.
    piped = envelope.schedule(depth=2, tile=TILE)
    print("the pipeline has the bits of plain calls:", np.array_equal(piped(x), envelope(x)))

    try:
        envelope.schedule(depth=1, tile=TILE)(x)
    except atlasasm.AtlasError as error:
        print(f"a depth of 1 is refused: {error.kind}")


if __name__ == "__main__":
    main()
