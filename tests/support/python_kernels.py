"""Python kernels from text, and seeded random ones that plain Python can run too."""

import itertools
import linecache
import math
import random
import textwrap

import numpy as np

from atlasasm import lang

_numbers = itertools.count()


def defined(source, **names):
    """The names that the source defines, as if it were a notebook's cell."""
    name, text = f"cell{next(_numbers)}.py", textwrap.dedent(source).lstrip("\n")
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    namespace = {"math": math, "np": np, **{x: getattr(lang, x) for x in lang.__all__}, **names}
    exec(compile(text, name, "exec"), namespace)
    return namespace


def _wrapping(dtype):
    return lambda x: np.array(int(x) % 2**64, np.uint64).astype(dtype)[()]


DTYPES = {"u8": np.uint8, "i32": np.int32, "u32": np.uint32, "f32": np.float32, "f64": np.float64}
PLAIN_CASTS = {x: d if x[0] == "f" else _wrapping(d) for x, d in DTYPES.items()}
TYPES = ("int", *DTYPES)
LANES = 40


class Generator:
    """Each variable keeps one type, and an `int` stays small, since Python's do not wrap."""

    def __init__(self, seed):
        self.rng, self.helpers, self.loops = random.Random(seed), [], 0

    def source(self):
        lines = []
        for number in range(2):
            type_ = self.rng.choice(TYPES)
            body = [*self.block(2, f"return {{{type_}}}"), f"return {self.value(type_, 2)}"]
            lines += [f"def helper{number}(i, {self.variables()}):", *_indented(body)]
            self.helpers.append((f"helper{number}", type_))
        given = [f"{t}_in: In[{t}, 'n']" for t in DTYPES] + [
            f"{t}_out: Out[{t}, 'n']" for t in DTYPES
        ]
        body = ["i = global_id()", "int_a, int_b = i - 17, n % 7"]
        body += [f"{t}_a, {t}_b = {t}_in[i], {t}_in[n - 1 - i]" for t in DTYPES]
        body += self.block(3, "return") + self.block(3, "return")
        body += [f"{t}_out[i] = {t}_a + {t}_b" for t in DTYPES] + [
            "int_out[i] = int_a * 4096 + int_b"
        ]
        head = ["@kernel(lanes='n')", f"def main({', '.join(given)}, int_out: Out[i64, 'n']):"]
        return "\n".join([*lines, *head, *_indented(body), ""])

    def variables(self):
        return ", ".join(f"{type_}_{letter}" for type_ in TYPES for letter in "ab")

    def literal(self, type_):
        if type_[0] == "f":
            return self.rng.choice(["0.1", "2.5", "3", "-1.75", "1e-3"])
        return str(self.rng.choice([1, 2, 3, 7, 8, 100] + [-1, -5, -8] * (type_[0] == "i")))

    def value(self, type_, depth):
        rng = self.rng
        if depth <= 0:
            return f"{type_}_{rng.choice('ab')}"
        a, b = (self.value(type_, depth - rng.randint(1, 2)) for _ in "ab")
        number, is_float = self.literal(type_), type_[0] == "f"
        divisor = rng.choice([number, f"({b} or {type_}({number}))"])
        forms = [
            f"({a} {rng.choice('+-*')} {rng.choice([b, number])})",
            f"({number} {rng.choice('+-*')} {a})",
            f"({a} {rng.choice(['//', '%'])} {divisor})",
            f"({a} if {self.condition(depth - 1)} else {b})",
            f"({a} {rng.choice(['and', 'or'])} {b})",
            f"{rng.choice(['min', 'max'])}({a}, {b})",
            f"{rng.choice(['abs', '-'])}({a})",
            f"{type_}({self.value(rng.choice(TYPES if is_float else TYPES[:4]), depth - 1)})",
        ]
        if is_float:
            forms += [f"({a} / {b})", f"({a} * {self.value('int', 0)})"]
        else:
            count = rng.choice(["3", "9", f"({b} & 15)" if type_ == "int" else f"({b} & 47)"])
            forms += [f"({a} {rng.choice('&|^')} {b})", f"(~{a})"]
            forms += [f"({a} {rng.choice(['<<', '>>'])} {count})", f"({a} + ({self.condition(0)}))"]
        forms += [f"{name}(i, {self.variables()})" for name, t in self.helpers if t == type_]
        chosen = rng.choice(forms)
        return f"(int({chosen}) % 1009 - 500)" if type_ == "int" else chosen

    def condition(self, depth):
        rng, type_ = self.rng, self.rng.choice(TYPES)
        a, b, c = (self.value(type_, depth - 1) for _ in "abc")
        first, second = (rng.choice(["<", "<=", ">", ">=", "==", "!="]) for _ in "12")
        forms = [f"{a} {first} {b}", f"{a} {first} {self.literal(type_)}", f"i % 3 {first} 1"]
        if depth > 0:
            left, right = self.condition(depth - 1), self.condition(depth - 1)
            forms += [f"({left} and {right})", f"({left} or {right})", f"not {left}", f"not {a}"]
            forms += [f"{a} {first} {b} {second} {c}", "int_a % 5 in (0, 3)"]
        return rng.choice(forms)

    def block(self, depth, leave, in_loop=False):
        counted = range(self.rng.randint(1, 3))
        return [line for _ in counted for line in self.statement(depth, leave, in_loop)]

    def statement(self, depth, leave, in_loop):
        rng, type_ = self.rng, self.rng.choice(TYPES)
        form = rng.choice(
            ["assign", "swap", "update"] + ["if", "for", "while", "leave"] * (depth > 0)
        )
        if form == "assign" or (form == "update" and type_ == "int"):
            return [f"{self.value(type_, 0)} = {self.value(type_, 3)}"]
        if form == "swap":
            return [f"{type_}_a, {type_}_b = {self.value(type_, rng.randint(0, 1))}, {type_}_a"]
        if form == "update":
            return [f"{self.value(type_, 0)} {rng.choice('+-*')}= {self.value(type_, 2)}"]
        if form == "leave":
            way = rng.choice(["break", "continue"] * 2 * in_loop + [leave])
            way = way.format(**{t: self.value(t, 1) for t in TYPES})
            return [f"if {self.condition(1)} and i % 4 == {rng.randrange(4)}:", f"    {way}"]
        self.loops += 1
        name, body = f"k{self.loops}", self.block(depth - 1, leave, in_loop or form != "if")
        if form == "if":
            lines = [f"if {self.condition(2)}:", *_indented(body)]
        elif form == "for":
            bounds = ["3", "i % 4", "5, i % 7, -2", "i % 3, 4, i % 2 * 2 - 1", "-2, int_a % 6, 3"]
            steps = rng.choice([*(f"range({x})" for x in bounds), "(4, -1)", "unroll(range(2))"])
            lines = [f"for {name} in {steps}:", *_indented([f"int_b = int_b // 2 + {name}", *body])]
        else:
            test = f"{name} < 3 and {self.condition(1)}"
            lines = [f"{name} = 0", f"while {test}:", *_indented([f"{name} += 1", *body])]
        if rng.random() < 0.4:
            lines += ["else:", *_indented(self.block(depth - 1, leave, in_loop))]
        return lines


def _indented(lines):
    return [f"    {line}" for line in lines]


def inputs(seed):
    rng = np.random.default_rng(seed)
    whole = {x: rng.integers(-99, 99, LANES) for x in DTYPES}
    return {f"{x}_in": (n / 7 if x[0] == "f" else n).astype(DTYPES[x]) for x, n in whole.items()}


def lane_by_lane(source, given):
    """The outputs when Python itself runs the function, on NumPy's scalars."""
    namespace = defined(source, kernel=lambda **_: lambda f: f, unroll=iter, n=LANES, **PLAIN_CASTS)
    outputs = {f"{x}_out": np.zeros(LANES, d) for x, d in (*DTYPES.items(), ("int", np.int64))}
    with np.errstate(all="ignore"):
        for lane in range(LANES):
            namespace["global_id"] = lambda lane=lane: lane
            namespace["main"](**given, **outputs)
    return outputs
