"""Random programs that compute indices from coordinates, parameters and loop counters.

Each has two sources. One loads `x[index]`. The other takes the index in place of the load, and
also gives each lane's highest index, so it tells which lanes may run without a check. `x` is a
vector or a square matrix, and each element holds the sum of its indices.
"""

import random
from typing import NamedTuple

_BLOCKS = ((64, 1), (128, 1), (16, 4), (32, 2), (16, 16), (8, 2), (1, 1))
_TYPES = ("u64", "u64", "i64", "u32", "i32", "i32", "u16", "u8")
_POSITIONS = (
    "%gid",
    "%global.x",
    "%global.x",
    "%global.y",
    "%lane",
    "%lane.x",
    "%block",
    "%block.y",
)
PARAMETERS = "a", "b", "c"
_CONSTANTS = (1, 1, 2, 3, 4, 7, 8, 16, 31, 64, 100)


class IndexProgram(NamedTuple):
    loading: str
    tracing: str
    block: tuple[int, int]
    rank: int


def generate_indices(seed):
    return _Generator(seed).program()


def written_indices(text, block=(16, 2)):
    """From code in the registers `i` to `m`, where a line `use i` stands for a load of `x[i]`."""
    generator = _Generator(0)
    generator.type, generator.rank, generator.names = "u64", 1, [*"ijklm"]
    for line in text.replace("; ", "\n").splitlines():
        if line.startswith("use "):
            generator.load(f"x[{line[4:]}]", [line[4:]])
        else:
            generator.emit(line)
    return generator.finish(block)


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.type = self.random.choice(_TYPES[:-2])
        self.rank = self.random.choice((1, 1, 2))
        self.lines, self.names, self.labels = [], [], 0
        self.jumps = []  # the labels that end each open loop's round, and the loop

    def emit(self, line):
        self.lines.append((line, line))

    def register(self):
        self.names.append(f"v{len(self.names)}")
        return self.names[-1]

    def label(self):
        self.labels += 1
        return f"@l{self.labels}"

    def computed(self, opcode, *operands, type_=None):
        result = self.register()
        self.emit(f"{opcode}.{type_ or self.type} {result}, {', '.join(map(str, operands))}")
        return result

    def converted(self, value, source):
        return self.computed("cvt", value, type_=f"{self.type}.{source}")

    def fixed(self):
        if self.random.random() < 0.5:
            return self.computed("mov", self.random.choice(_CONSTANTS))
        value = self.converted(self.random.choice(PARAMETERS), "i64")
        if self.random.random() < 0.15:
            return self.computed("div.nofault", value, self.converted("%block.y", "u64"))
        return value

    def value(self, known, depth=2):
        pick = self.random
        if not depth or pick.random() < 0.15:
            if known and pick.random() < 0.6:
                return pick.choice(known[-3:])
            return self.converted(pick.choice(_POSITIONS), "u64")
        weights = {"add": 8, "sub": 3, "mul": 3, "min": 2, "max": 1, "rem": 1, "div": 1, "and": 1}
        weights |= {"or": 0.5, "xor": 0.5, "shl": 1, "shr": 1, "cvt": 1.5, "sel": 1, "from": 1}
        (opcode,) = pick.choices([*weights], [*weights.values()])
        left = self.value(known, depth - 1)
        if opcode == "cvt":
            other = pick.choice(_TYPES)
            return self.converted(self.computed("cvt", left, type_=f"{other}.{self.type}"), other)
        if opcode == "sel":
            other = self.value(known, depth - 1)
            self.emit(f"set{self.condition()}.{self.type} p0, {left}, {self.fixed()}")
            return self.computed("sel", "p0", left, other)
        if opcode == "from":
            return self.computed("sub", self.fixed(), left)
        if opcode in ("shl", "shr"):
            return self.computed(opcode, left, pick.randrange(1, 5))
        if opcode in ("div", "rem"):
            return self.computed(opcode, left, self.computed("max", self.fixed(), 1))
        if opcode == "and" and pick.random() < 0.5:
            mask = self.computed("not", self.computed("mov", pick.choice((1, 3, 15))))
            return self.computed("and", left, mask)
        is_varying = opcode != "mul" and pick.random() < 0.4
        return self.computed(
            opcode, left, self.value(known, depth - 1) if is_varying else self.fixed()
        )

    def condition(self):
        return self.random.choice(("lt", "lt", "le", "gt", "ge", "eq", "ne"))

    def access(self, known):
        narrow = [self.value(known, 3 - self.rank) for _ in range(self.rank)]
        wide = [self.computed("cvt", x, type_=f"u64.{self.type}") for x in narrow]
        form = self.random.choice(("narrow", "wide", "bytes", "pointer")[: 4 // self.rank])
        if form in ("narrow", "wide"):
            self.load(f"x[{', '.join(narrow if form == 'narrow' else wide)}]", wide)
            return
        offset = self.computed("shl", wide[0], 2, type_="u64")
        wrapped = self.computed("shr", offset, 2, type_="u64")
        if form == "bytes":
            self.load(f"[x + {wide[0]}*4]", [wrapped])
        else:
            self.emit(f"lea {(start := self.register())}, [x]")
            self.load(f"*{self.computed('add', start, offset, type_='u64')}", [wrapped])

    def load(self, address, indices):
        trace = ["mov.u64 item, 0"]
        for index in indices:
            trace += f"max.u64 highest, highest, {index}", f"add.u64 item, item, {index}"
        load = f"{'ld' if address.startswith('*') else 'ldg'}.u32 item, {address}"
        self.lines.append((load, "\n".join([*trace, "cvt.u32.u64 item, item"])))
        self.emit("mad.u32 total, total, 31, item")

    def branch(self, known, depth):
        after, joined = self.label(), self.computed("mov", self.value(known, 1))
        left = self.value(known, 1) if self.random.random() < 0.8 else self.fixed()
        self.emit(f"bra.{self.condition()}.{self.type} {left}, {self.fixed()}, {after}")
        self.statements([*known, left], depth - 1)
        if self.jumps and self.random.random() < 0.5:  # a `break` or a `continue`, of any loop
            test = f"{self.condition()}.{self.type} {self.value(known, 0)}, {self.fixed()}"
            self.emit(f"bra.{test}, {self.random.choice(self.jumps)}")
        self.emit(f"mov.{self.type} {joined}, {self.value(known, 1)}")
        self.emit(f"{after}:")
        known.append(joined)

    def loop(self, known, depth):
        pick, top, onward, after = self.random, self.label(), self.label(), self.label()
        start = self.value(known, 1) if pick.random() < 0.5 else self.fixed()
        step = self.computed("max", self.fixed(), 1) if pick.random() < 0.7 else 1
        span = self.computed("mul", self.fixed(), step) if pick.random() < 0.5 else self.fixed()
        opcode, test = pick.choice(
            [("add", "lt")] * 3 + [("add", "le"), ("sub", "gt"), ("add", "ne")]
        )
        end = self.computed(opcode, start, span) if pick.random() < 0.5 else self.fixed()
        counter, rounds = self.computed("mov", start), self.computed("mov", 0, type_="u32")
        follower, stride = self.computed("mov", self.value(known, 1)), self.fixed()
        leave = f"set{test}.{self.type} p0, {counter}, {end}\nbra.!p0 {after}"
        is_tested_first = pick.random() < 0.6
        self.emit(f"{top}:")
        self.emit(leave * is_tested_first)
        # A loop that is too long ends the tracing, and that launch is not compared.
        limit = f"add.u32 {rounds}, {rounds}, 1\nsetgt.u32 p0, {rounds}, 40\ntrap.p0 1"
        self.lines.append(("", limit))
        self.jumps += onward, after
        self.statements([*known, follower, counter, counter], depth - 1)
        del self.jumps[-2:]
        self.emit(f"{onward}:")
        if pick.random() < 0.3:  # a step that the loop itself computes
            stride = self.computed("shr", self.fixed(), 1)
        self.emit(f"{opcode}.{self.type} {counter}, {counter}, {step}")
        self.emit(f"add.{self.type} {follower}, {follower}, {stride}")
        self.emit(leave * (not is_tested_first))
        self.emit(f"bra {top}\n{after}:")
        known.append(pick.choice((counter, follower)))

    def statements(self, known, depth):
        if depth and self.random.random() < 0.75:
            self.random.choice((self.branch, self.loop, self.loop))(known, depth)
            if self.random.random() < 0.5:
                return
        self.access(known)

    def program(self):
        self.statements([], self.random.choice((1, 2, 2, 3)))
        return self.finish(self.random.choice(_BLOCKS))

    def finish(self, block):
        head = [
            f".in x u32[{', '.join('n' * self.rank)}]",
            ".inout totals u32[h, w]\n.inout highests u64[h, w]",
            *(f".param {name} i64" for name in PARAMETERS),
            f".lanes w, h\n.block {block[0]}, {block[1]}",
            f".reg item, total, highest, {', '.join(self.names)}",
            "mov.u32 total, 1\nmov.u64 highest, 0",
        ]
        own = "[%global.y, %global.x]"
        tail = f"stg.u32 totals{own}, total\nstg.u64 highests{own}, highest"
        sources = ("\n".join([*head, *lines, tail]) for lines in zip(*self.lines, strict=True))
        return IndexProgram(*sources, block, self.rank)
