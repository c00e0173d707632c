"""Generated networks, against bounded FIFOs in plain Python that take turns at random."""

import collections
import functools
import random
import re

import numpy as np
import pytest

import atlasasm
from atlasasm.lang import In, InOut, f32, global_id, kernel


@kernel(lanes="n")
def mix(x: In[f32, "n"], state: InOut[f32, "n"]):
    i = global_id()
    state[i] = state[i] * 0.5 + x[i]


def generate(rng):
    """Each stage's steps: ("put", channel), ("get", channel) or ("change", channel)."""
    stages = [[] for _ in range(rng.randint(1, 4))]
    depths = [rng.randint(1, 3) for _ in range(rng.randint(1, 4))]
    for channel in range(len(depths)):
        producer, consumer = rng.choice(stages), rng.choice(stages)
        for _ in range(rng.randint(1, 5)):
            producer.insert(rng.randint(0, len(producer) // 2), ("put", channel))
            step = rng.choice(["get", "change"]), channel
            consumer.insert(rng.randint(len(consumer) * 2 // 3, len(consumer)), step)
    if rng.random() < 0.15:
        rng.choice(stages).append((rng.choice(["put", "get"]), rng.randrange(len(depths))))
    return stages, depths


def model(stages, depths, states, rng):
    """The final states, or the kind of the error."""
    for channel in range(len(depths)):
        puts, gets = (
            [n for n, x in enumerate(stages) for verb, c in x if c == channel and verb in verbs]
            for verbs in (["put"], ["get", "change"])
        )
        if len(puts) != len(gets) or len({*puts}) > 1 or len({*gets}) > 1:
            return "InvalidChannel"
    fifos, left = [collections.deque() for _ in depths], [*map(collections.deque, stages)]
    states, half = [*states], np.float32(0.5)

    def is_ready(verb, channel):
        return len(fifos[channel]) < depths[channel] if verb == "put" else fifos[channel]

    while ready := [n for n, steps in enumerate(left) if steps and is_ready(*steps[0])]:
        verb, channel = left[stage := rng.choice(ready)].popleft()
        if verb == "put":
            fifos[channel].append(states[stage])
        elif verb == "get":
            states[stage] = states[stage] * half + fifos[channel].popleft()
        else:
            states[stage] = fifos[channel].popleft() * half + states[stage]
    return "ChannelDeadlock" if any(left) else np.array(states).tobytes()


def run(stages, depths, states):
    channels = [atlasasm.Channel(x, name=f"c{n}") for n, x in enumerate(depths)]

    def stage(steps, state):
        for verb, channel in steps:
            if verb == "put":
                channels[channel].put(state)
            elif verb == "get":
                mix(channels[channel].get(), state)
            else:
                state = mix(state, channels[channel].get())
        return state

    return atlasasm.pipeline(*map(functools.partial, [stage] * len(stages), stages, states))


@pytest.mark.parametrize("seed", range(16))
def test_verdicts_and_bits(seed):
    rng, seen = random.Random(seed), set()
    for _ in range(60):
        stages, depths = generate(rng)
        states = np.random.default_rng(seed).random((len(stages), 3), np.float32)
        expected = model(stages, depths, states, rng)
        try:
            result = rng.choice([run, atlasasm.workload(run)])(stages, depths, states.copy())
        except atlasasm.AtlasError as error:
            # A stage that never gets past a deadlock does not show what it would do after it.
            is_hidden = expected == "InvalidChannel" and "no depth" in (error.diagnostic.hint or "")
            is_hidden |= expected == "ChannelDeadlock" and "has no producer" in error.message
            assert error.kind == expected or is_hidden
            seen.add(error.kind)
            if expected == "ChannelDeadlock":
                check_cure(error.diagnostic.hint or "", stages, depths, states, rng)
        else:
            assert np.array(result).tobytes() == expected
            seen.add("ran")
    assert len(seen) == 3


def check_cure(hint, stages, depths, states, rng):
    def deadlocks(changed):
        tried = [changed.get(channel, x) for channel, x in enumerate(depths)]
        return model(stages, tried, states, rng) == "ChannelDeadlock"

    cure = {int(channel): int(depth) for depth, channel in re.findall(r"(\d+) for c(\d+)", hint)}
    assert deadlocks(dict.fromkeys(range(len(depths)), 99)) == (not cure)
    assert deadlocks(cure) == (not cure)
    assert all(deadlocks(cure | {channel: depth - 1}) for channel, depth in cure.items())
