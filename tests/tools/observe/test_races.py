"""The race checker against one that compares every pair of accesses."""

import collections
import random
import tracemalloc

import numpy as np
import pytest

import atlasasm
from atlasasm.engines.vector.events import POOLS
from atlasasm.isa.opcode import Effect
from atlasasm.objects.link import InputFile, build
from atlasasm.runtime.launcher import Launcher
from atlasasm.runtime.machine import Machine
from atlasasm.tools.observe.check import stamps
from atlasasm.tools.observe.check.racecheck import RaceChecker
from atlasasm.tools.observe.check.shadow_memory import ShadowMemory
from atlasasm.tools.observe.observation import LaunchObserver, Observation, run_observed
from atlasasm.tools.observe.records import lane_record
from helpers.budget import scaled
from helpers.generator import generate
from helpers.observing import findings, observed

PastAccess = collections.namedtuple("Touch", "block lane barriers kind pc")


class BruteForce(LaunchObserver):
    """The definition of a race, applied to each lane's access and all that came before it."""

    def __init__(self, observation):
        self.observation = observation
        self.history = collections.defaultdict(list)
        self.barriers = collections.Counter()
        self.racing = {}  # by time and lane, the (lane, pc) of each rival

    def byte(self, address, offset):
        if address.area.kind == "buffer":
            return (
                self.observation.launch.memory.buffers[address.area.key].data.ctypes.data + offset
            )
        return address.area, address.owner, offset

    def before_free(self, batch, lanes, handles):
        for gid, handle in zip(
            (lanes.ids + batch.first_gid).tolist(), handles.tolist(), strict=True
        ):
            bytes_ = [(POOLS, handle, i) for i in range(batch.launch.memory.pools.size(handle))]
            self.touch(gid, "write", batch.scheduler.current.pc, bytes_)

    def after_step(self, step):
        width, transfer = step.batch.layout.width, step.transfer
        if Effect.BARRIER in step.operation.instruction.opcode.effects:
            self.barriers.update(
                set(((step.group.lanes.ids + step.batch.first_gid) // width).tolist())
            )
        if transfer and transfer.area.kind != "resonance":
            kind = (
                "atomic"
                if transfer.loads and transfer.stores
                else "read"
                if transfer.loads
                else "write"
            )
            # Of lanes that write at once, the checker reports all but the last.
            for index in reversed(range(step.group.lanes.count)):
                pc, gid, _, _, address, _ = lane_record(step, index)
                self.touch(
                    gid,
                    kind,
                    pc,
                    [self.byte(address, address.offset + i) for i in range(address.type.size)],
                )

    def touch(self, gid, kind, pc, bytes_):
        block = gid // self.observation.launch.geometry.block_size
        new = PastAccess(block, gid, self.barriers[block], kind, pc)
        for byte in bytes_:
            for old in self.history[byte]:
                conflicts = old.kind != kind or kind == "write"
                is_ordered = old.lane == gid or (
                    old.block == block and old.barriers != new.barriers
                )
                if conflicts and not is_ordered:
                    self.racing.setdefault((self.observation.time, gid), set()).add(
                        (old.lane, old.pc)
                    )
            self.history[byte].append(new)


def racy_program(rng):
    """Mostly each lane keeps to its own bytes, so that many accesses do not race."""
    blocks, width = rng.choice((1, 1, 2, 5, 20)), rng.choice((1, 2, 3, 8))
    size = blocks * width * 8 + 32
    lines = [f".inout a u8[{size}]", f".inout b u8[{size}]", f".shared s u8[{size}]"]
    lines += [".shared box u64[1]", f".grid {blocks}", f".block {width}"]
    lines += ["bra.ne.u32 %lane, 0, @made", f"pool.alloc r9, {size}", "sts.u64 box[0], r9"]
    lines += [
        "@made: bar.sync 0",
        "lds.u64 r9, box[0]",
        f"mov.u32 r8, {rng.choice((0, 1, 2))}",
        "@again:",
    ]
    for number in range(rng.randrange(2, 9)):
        if rng.random() < 0.35:
            lines.append(rng.choice(("bar.sync 1", "bar.sync 1", "block.add.u32 r5, 1")))
        if rng.random() < 0.08:
            lines += [f"seteq.u64 p0, %gid, {rng.randrange(1, 9)}", "exit.p0"]
        guard = rng.choice(
            ("ne.u64 %gid, 1", "ne.u32 %lane, 0", "gt.u32 %lane, 1", "eq.u32 %lane, 99")
        )
        lines.append(f"bra.{guard}, @past{number}")
        action = rng.choice(("ld", "ld", "st", "atom"))
        type_ = rng.choice(("u32", "u64") if action == "atom" else ("u8", "u16", "u32", "u64"))
        step = int(type_[1:]) // 8 if action == "atom" else 1
        lines += [
            f"add.u64 r1, %lane, {rng.choice((0, 0, 0, 1))}",
            f"rem.u64 r1, r1, {rng.choice((width, width, width, 1, 2))}",
            f"mad.u64 r1, %block, {rng.choice((width, width, width, 0))}, r1",
            f"mad.u64 r1, r1, 8, {rng.choice((0, 0, rng.randrange(0, 9, step)))}",
        ]
        target = rng.choice(("a", "a", "b", "s", "buf0", "pool"))
        if target == "pool" and action != "atom":
            lines.append(
                f"pool.load.{type_} r2, r9, r1"
                if action == "ld"
                else f"pool.store.{type_} r9, r1, 1"
            )
        else:
            address, region = f"[{target.replace('pool', 'a')} + r1]", "s" if target == "s" else "g"
            forms = {
                "ld": f"ld{region}.{type_} r2, {address}",
                "st": f"st{region}.{type_} {address}, 1",
            }
            lines.append(forms.get(action, f"atom.add.{type_} _, {address}, 1"))
        lines.append(f"@past{number}:")
    lines += ["loop r8, @again", *rng.choice(([], ["bar.sync 2"]))]
    lines += [f"bra.ne.u32 %lane, {width - 1}, @end", "pool.free r9", "@end:"]
    memory = np.zeros(2 * size + 8, np.uint8)
    start = rng.choice((0, 8, size))
    return "\n".join(lines), {"a": memory[:size], "b": memory[start : start + size]}


@pytest.mark.parametrize("first", scaled(*range(0, 1500, 100)))
def test_exactly_the_accesses_that_race_are_found(first, small_batches, monkeypatch):
    racing_programs = 0
    for seed in range(first, first + 100):
        rng = random.Random(seed)
        source, arguments = racy_program(rng)
        monkeypatch.setattr(stamps, "_MIN_EPOCH_BITS", rng.choice((6, 30)))
        (kernel,) = build([InputFile("test.atl", source)]).kernels.values()
        prepared = Launcher(kernel).prepare(arguments, Machine(1 << 30), allows_races=True)
        observation = Observation(kernel, prepared.launch, {})
        layout, found = stamps.Stamps(kernel, prepared.launch.geometry), []
        layout.last_epoch = rng.choice((layout.last_epoch, 3))

        def report(hazards, observation=observation, layout=layout, found=found):
            for own, other in zip(hazards.stamps.tolist(), hazards.others.tolist(), strict=True):
                key = observation.time, layout.gid_of(own)
                found.append((key, (layout.gid_of(other), layout.pc_of(other))))

        checker = RaceChecker(
            prepared.launch, layout, ShadowMemory(layout, prepared.launch), report
        )
        observation.observers += [checker, expected := BruteForce(observation)]
        run_observed(prepared, observation)
        assert {key for key, _ in found} == expected.racing.keys(), f"seed {seed}\n{source}"
        assert all(other in expected.racing[key] for key, other in found), f"seed {seed}"
        reported = [x for x in findings(source, **arguments) if x.kind == "race"]
        assert sum(finding.count for finding in reported) == len(found)
        racing_programs += bool(found)
    assert 30 < racing_programs < 90


@pytest.mark.parametrize("seed", range(80))
def test_race_free_programs_get_no_report(seed):
    source, arguments = generate(seed)
    assert [x for x in findings(source, **arguments) if x.kind == "race"] == []


def test_a_race_is_found_after_more_barriers_than_a_stamp_can_count():
    source = """
        .inout x u32[n]
        .grid n / 1024
        .block 1024
        bra.ne.u32 %block, 0, @end
        stg.u32 x[%gid], 1
        mov.u32 r0, 2100
        @wait: bar.sync 0
        xor.u32 r2, %lane, 1
        ldg.u32 r1, x[r2]
        loop r0, @wait
        BARRIER
        stg.u32 x[%gid], 2
        @end:
    """
    x = np.zeros(1 << 20, np.uint32)
    assert not findings(source.replace("BARRIER", "bar.sync 1"), x=x, every_block=True)
    (race,) = findings(source.replace("BARRIER", ""), x=x, every_block=True)
    assert (race.count, [access.line for access in race.accesses]) == (1024, [12, 9])


@pytest.mark.parametrize(("type_", "most"), [("u8", 16), ("f32", 4)])
def test_shadow_memory_keeps_within_its_bound_when_everything_races(type_, most):
    source = f"""
        .inout x {type_}[n]
        .lanes n
        shr.u64 r1, %gid, 1
        ldg.{type_} r0, x[r1]
        stg.{type_} x[r1], r0
    """
    x = np.zeros(1 << 21, {"u8": np.uint8, "f32": np.float32}[type_])
    observed(atlasasm.Check(), source, x=x[:64])
    tracemalloc.start()
    check = observed(atlasasm.Check(every_block=True), source, x=x)
    shadows = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.Filter(True, "*/shadow_memory.py")]
    )
    tracemalloc.stop()
    assert len(check.findings) == 2
    assert most - 1 < sum(x.size for x in shadows.statistics("filename")) / x.nbytes < most + 0.01
