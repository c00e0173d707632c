"""A launch's counters, totalled by source line and by array."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from atlasasm.compiler.remarks import Remark, Remarks
from atlasasm.engines.cpu.engine import NativeEngine
from atlasasm.isa.cuda_lines import function_name
from atlasasm.isa.cuda_names import shortened
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.isa.operands import LocalName, array_of
from atlasasm.support.diagnostics import SourceFile
from atlasasm.tools.observe.profile.counters import Counters, InstructionCounts
from atlasasm.tools.observe.records import is_conditional
from atlasasm.tools.observe.source_lines import has_no_line, macro_stack

_HOT_SPOTS = 5
# A line of C++ has branches, accesses and shuffles, so each remark says which it is about.
_CUDA_REMARKS = {
    Remark.ONCE: "one access serves all threads of a vector",
    Remark.VECTOR: "the access is one vector load or store",
    Remark.SHUFFLED: "the access is a few vector loads or stores",
    Remark.SCALAR: "the access is scalar",
    Remark.STRIDED: "the access is made for each thread, with one bounds test",
    Remark.GATHER: "the access is a gather (slow)",
    Remark.BY_LANE: "the access is made one thread at a time (slow)",
    Remark.PRIVATISED: "the atomic goes to a copy for each core, if the array is small",
    Remark.LOCKED: "the atomic is a locked instruction for each thread (slow)",
    Remark.PERMUTED: "the shuffle stays in vector registers",
    Remark.IN_STEP: "the warp operation stays in vector registers",
    Remark.BRANCH: "only one side of the branch runs",
    Remark.MASK: "both sides of the branch run if threads differ",
}


@dataclass(frozen=True)
class LineProfile:
    """The totals of one source line, over all the instructions that it became."""

    file: str
    line: int
    executions: int  # counted, in lanes
    seconds: float  # timed, on the vector engine
    utilisation: float  # modelled: the share of its warps' lanes that were active
    branches: int  # modelled: how often a warp ran it, if it is a conditional branch
    divergent_branches: int  # modelled: how often the warp then diverged
    patterns: dict[str, int]  # counted: accesses by pattern, the most frequent first
    bank_conflicts: int  # modelled: extra passes over shared memory
    native: tuple[str, ...]  # the native compiler's optimisation remarks


@dataclass(frozen=True)
class ArrayProfile:
    name: str
    bytes_read: int
    bytes_written: int
    seconds: float  # of the instructions that moved them, on the vector engine

    @property
    def bandwidth(self) -> float:
        """In bytes per second."""
        return (self.bytes_read + self.bytes_written) / self.seconds if self.seconds else 0.0


class ProfileSummary:
    """The totals of a profile. The counters must not change afterwards."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self.observation = counters.observation
        self.classes = counters.hot_tier.profile()
        self.sources: dict[str, SourceFile] = {}
        self._pcs: dict[tuple[str, int], list[int]] = {}
        self._used_pcs: dict[tuple[str, int], list[int]] = {}  # by the line that uses their macro
        image, lines = self.observation.image, self.observation.lines
        self.name = shortened(function_name(image, 0))
        # The toolkit's code is charged to the user's line that calls it, if there is one.
        self.charged_to_callers = set() if 0 in lines.in_toolkit else lines.in_toolkit
        for pc in range(len(image.code)):
            if not has_no_line(image, pc) and pc not in self.charged_to_callers:
                for depth, frame in enumerate(macro_stack(lines.location(pc))):
                    self.sources.setdefault(frame.source.name, frame.source)
                    table = self._used_pcs if depth else self._pcs
                    table.setdefault((frame.source.name, frame.line), []).append(pc)
        counted = [counters.instructions.get(pc) for pcs in self._pcs.values() for pc in pcs]
        counted += counters.callees.values()
        self.seconds = sum(counts.seconds for counts in counted if counts)
        self.executions = sum(counts.executions for counts in counted if counts)

    @cached_property
    def remarks(self) -> Remarks:
        observation = self.observation
        engine = NativeEngine(observation.kernel, threads=1, optimise=observation.optimise)
        return engine.remarks(observation.launch) if engine.has_lowerings else Remarks(0, {})

    @cached_property
    def lines(self) -> tuple[LineProfile, ...]:
        """Every line that holds an instruction, in source order."""
        files = list(self.sources)
        keys = sorted(self._pcs, key=lambda key: (files.index(key[0]), key[1]))
        return tuple(self._line(*key, self._pcs[key]) for key in keys)

    @cached_property
    def macro_uses(self) -> tuple[LineProfile, ...]:
        """The lines that use a macro, each totalled over its expansion, which `lines` has too.

        A Python line that calls a helper has instructions of its own, and shows only those.
        """
        uses = ((key, pcs) for key, pcs in self._used_pcs.items() if key not in self._pcs)
        return tuple(self._line(*key, pcs) for key, pcs in uses)

    def is_call_total(self, line: LineProfile) -> bool:
        """Whether it only sums an inlined CUDA call, whose own lines have the same counts."""
        return self.observation.image.is_cuda and (line.file, line.line) not in self._pcs

    @cached_property
    def hot_spots(self) -> list[LineProfile]:
        ran = (line for line in self.lines if line.executions)
        return sorted(ran, key=lambda line: -line.seconds)[:_HOT_SPOTS]

    @cached_property
    def arrays(self) -> tuple[ArrayProfile, ...]:
        name_of = self.observation.catalog.area_name
        return tuple(
            ArrayProfile(name_of(area), counts.bytes_read, counts.bytes_written, counts.seconds)
            for area, counts in self.counters.areas.items()
        )

    def share(self, seconds: float) -> float:
        return seconds / self.seconds if self.seconds else 0.0

    def text_of(self, file: str, line: int) -> str:
        """The text of a source line, or if the source is missing, of its first instruction."""
        text = self.sources[file].line(line).rstrip()
        if text or (file, line) not in self._pcs or self.observation.image.is_cuda:
            return text
        return self.observation.scopes.instruction_text(self._pcs[file, line][0])

    def _line(self, file: str, line: int, pcs: list[int]) -> LineProfile:
        code = self.observation.image.code
        counts = {pc: self.counters.instructions.get(pc, InstructionCounts()) for pc in pcs}
        charged = [*counts.values(), *filter(None, map(self.counters.callees.get, pcs))]
        executions = sum(x.executions for x in charged)
        warps = sum(x.warps for x in charged)
        patterns = sum((x.patterns for x in charged), Counter[str]())
        return LineProfile(
            file,
            line,
            executions,
            seconds=sum(x.seconds for x in charged),
            utilisation=executions / (warps * WARP_SIZE) if warps else 0.0,
            branches=sum(x.warps for pc, x in counts.items() if is_conditional(code[pc])),
            divergent_branches=sum(x.divergent_warps for x in counts.values()),
            patterns=dict(patterns.most_common()),
            bank_conflicts=sum(x.bank_conflicts for x in charged),
            native=tuple(dict.fromkeys(x for pc in pcs for x in self._remark_texts(pc, code[pc]))),
        )

    def _remark_texts(self, pc: int, instruction: Instruction) -> list[str]:
        found = self.remarks.by_pc.get(pc, set())
        memory, is_reachable = instruction.memory, pc in self.observation.kernel.reachable
        if instruction.category == "warp":
            found = found & {Remark.PERMUTED, Remark.IN_STEP}
        elif instruction.is_memory_access or instruction.opcode.name == "res.accum":
            found = found - {Remark.PERMUTED, Remark.IN_STEP}
            if not found and is_reachable and memory and isinstance(array_of(memory), LocalName):
                return ["in registers"]
        else:
            found = found & {Remark.BRANCH, Remark.MASK}  # leave out remarks on the call stack
        if not found and is_conditional(instruction) and is_reachable:
            if self.observation.image.is_cuda:
                return ["the branch is settled when it is compiled"]
            return ["settled when it is compiled"]
        is_cuda = self.observation.image.is_cuda
        return [_CUDA_REMARKS[x] if is_cuda else x.value for x in Remark if x in found]
