"""Compares the lowerings of an intrinsic with its NumPy function, bit for bit."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from atlasasm.api.backend import compile
from atlasasm.api.program import assemble
from atlasasm.engines.cpu import availability
from atlasasm.engines.packages import obstacle_to_running
from atlasasm.engines.vector.values import DTYPES, UNSIGNED, Array, unsigned
from atlasasm.isa import intrinsics
from atlasasm.isa.intrinsics import PORTABLE, Definition
from atlasasm.isa.operands import IntrinsicCall
from atlasasm.isa.types import Type, format_value
from atlasasm.support import cache
from atlasasm.targets.builtin import BUILT_IN
from atlasasm.targets.llvm import processors

_RANDOM_CASES = 1 << 12


def check_lowerings(definition: Definition) -> list[str]:
    columns, checked = _cases([*definition.parameters.values()]), []
    wanted = _results(definition, "vector", columns)
    for target, engine in _runnable(definition):
        texts = {} if target == PORTABLE else {target: definition.lowerings[target]}
        digest = cache.key_of(definition.digest, target)
        alone = replace(definition, lowerings=texts, digest=digest)
        got = _results(intrinsics.define(alone, is_unique=False), engine, columns)
        for case in np.flatnonzero(got != wanted)[:1]:
            given = zip(columns, definition.parameters.values(), strict=True)
            call = f"{definition.name}({', '.join(_shown(x[case], type_) for x, type_ in given)})"
            found, right = (_shown(x[case], definition.result) for x in (got, wanted))
            raise definition.error(
                f"{call} is {right}, but the lowering for {target} gives {found}"
            )
        checked.append(target)
    return checked


def _shown(bits: np.integer, type_: Type) -> str:
    return format_value(int(bits), type_)


def _runnable(definition: Definition) -> Iterator[tuple[str, str]]:
    """Each lowering that this machine can run, with its engine."""
    has_native = not availability.obstacle()
    for target in definition.lowerings:
        if target in ("c", "opencl", "cuda"):
            if not obstacle_to_running(BUILT_IN[target]):
                yield target, target
        elif has_native and target in processors.host_targets():
            yield target, "native"
    if definition.portable and has_native:
        yield PORTABLE, "native"


def _results(definition: Definition, engine: str, columns: list[Array]) -> Array:
    types, result = tuple(definition.parameters.values()), definition.result
    callee = IntrinsicCall(definition.name, types, ()).callee
    lines = [f".in x{n} {type_}[n]" for n, type_ in enumerate(types)]
    lines += [f".out result {result}[n]", ".lanes n"]
    lines += [f"ld.{type_} r{n}, x{n}[%gid]" for n, type_ in enumerate(types)]
    lines.append(
        f'intrinsic.{result} r0, "{callee}", {", ".join(f"r{n}" for n in range(len(types)))}'
    )
    lines.append(f"st.{result} result[%gid], r0")
    arrays = {f"x{n}": x.view(DTYPES[types[n]]) for n, x in enumerate(columns)}
    return unsigned(compile(assemble("\n".join(lines)), engine=engine)(**arrays))


def _cases(types: list[Type]) -> list[Array]:
    """Each parameter's bits: every pair of edge values for each two parameters, then others."""
    rng, edges = np.random.default_rng(0), [*map(_edges, types)]
    parts = []
    for first, second in itertools.combinations(range(len(types)), 2):
        grids = np.meshgrid(edges[first], edges[second])
        part = [rng.choice(x, grids[0].size) for x in edges]
        part[first], part[second] = (grid.ravel() for grid in grids)
        parts.append(part)
    parts.append([np.resize(x, max(map(len, edges))) for x in edges])
    parts.append([np.frombuffer(rng.bytes(_RANDOM_CASES * x.itemsize), x.dtype) for x in edges])
    small = (rng.uniform(-70, 70, _RANDOM_CASES) for _ in types)
    parts.append(
        [
            unsigned((x if t.is_float else x.astype(int)).astype(DTYPES[t]))
            for x, t in zip(small, types, strict=True)
        ]
    )
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _edges(type_: Type) -> Array:
    """Where the arithmetic changes, with the neighbours and the negation of each."""
    if type_.is_float:
        plain = unsigned(np.array([0.5, 1, 1.5, 2.5, 2**31, 2**63], DTYPES[type_])).tolist()
        points = [1, 1 << type_.fraction_bits, type_.infinity_bits, type_.nan_bits, *plain]
    else:
        points = [1, 3, type_.bits, 1 << type_.bits // 2, type_.sign_bit]
    near = {point + step for point in points for step in (-1, 0, 1)}
    near |= {x ^ type_.sign_bit if type_.is_float else -x for x in near}
    return np.array(sorted({x & type_.mask for x in near}), UNSIGNED[type_.size])
