"""Measures the library's errors. `PYTHONPATH=tests python -m library.measuring` prints them."""

import mpmath
import numpy as np
from library.calling import DTYPES, FLOATS, call

EXACT = {"pow": mpmath.power, "atan2": mpmath.atan2, "erf": mpmath.erf, "erfc": mpmath.erfc}


def of_every_size(generator, type_, count):
    """Positive and finite, with one in eight subnormal."""
    info = np.finfo(DTYPES[type_])
    patterns = generator.integers(1, (2 * info.maxexp - 1) << info.nmant, count)
    patterns[::8] = generator.integers(1, 2 << generator.integers(0, info.nmant, count)[::8])
    return generator.permutation(patterns).astype(f"u{info.bits // 8}").view(info.dtype)


def with_signs(generator, x):
    return x * generator.choice((-1, 1), x.shape).astype(x.dtype)


def _pow_samples(generator, type_, count):
    """Results over the whole range. A base near sqrt(2) strains the logarithm most."""
    info, share = np.finfo(DTYPES[type_]), count // 5
    bases = [
        of_every_size(generator, type_, share),
        generator.uniform(0.5, 2, share),
        generator.uniform(1.38, 1.45, share) / generator.choice((1, 2), share),
        1 + generator.uniform(-0.9, 0.9, share) ** 9,
        generator.uniform(0, 100, share),
    ]
    x = np.concatenate(bases).astype(info.dtype)
    x[x == 1] = 3
    y = generator.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(x)) / np.log2(x)
    x[-share::2], y[-share::2] = -x[-share::2], np.rint(y[-share::2])
    return x, y.astype(info.dtype)


def _atan2_samples(generator, type_, count):
    """Unrelated sizes, then like sizes, then ratios near 1/2, where the method changes."""
    share = count // 4
    y, x = (of_every_size(generator, type_, 4 * share) for _ in range(2))
    y[share : 3 * share] = x[share : 3 * share] * generator.uniform(0, 1, 2 * share)
    y[3 * share :] = x[3 * share :] * generator.uniform(0.45, 0.6, share)
    y, x = generator.permuted(np.stack([y, x])[:, y > 0], axis=0)
    return with_signs(generator, y), with_signs(generator, x)


def _erf_samples(generator, type_, count):
    share, underflow = count // 5, {"f32": 11, "f64": 28}[type_]
    parts = [generator.uniform(-reach, reach, share) for reach in (0.5, 2, 6)]
    parts.append(generator.uniform(0, underflow, share))
    parts.append(with_signs(generator, np.minimum(of_every_size(generator, type_, share), 1e6)))
    return (np.concatenate(parts).astype(DTYPES[type_]),)


def samples(function, type_, count):
    generator = np.random.default_rng(list(function.encode()))
    sampler = {"pow": _pow_samples, "atan2": _atan2_samples}.get(function, _erf_samples)
    return sampler(generator, type_, count)


def _error(got, exact, info):
    """In ULP of the exact value. Infinity counts as the value that follows the greatest."""
    beyond = mpmath.ldexp(1, info.maxexp)
    got, exact = (max(-beyond, min(beyond, value)) for value in (mpmath.mpf(got), exact))
    exponent = max(mpmath.frexp(exact)[1] - 1, info.minexp)
    return float(mpmath.ldexp(abs(got - exact), info.nmant - exponent))


def worst_error(function, type_, count):
    arguments = samples(function, type_, count)
    results = call(f"{function}_{type_}", *arguments)
    assert not np.isnan(results).any()
    info, rows = np.finfo(DTYPES[type_]), np.stack([results, *arguments], axis=1).tolist()
    with mpmath.workprec(120):
        return max(_error(got, EXACT[function](*given), info) for got, *given in rows)


def worst_of_every_f32(function):
    """From 2^-27 to 11, with both signs. The f64 function is exact enough to judge."""
    first, last = np.array([2.0**-27, 11], np.float32).view(np.uint32).tolist()
    worst, chunk = 0.0, 1 << 16
    for start in range(first, last, chunk):
        size = np.arange(start, start + chunk, dtype=np.uint32).view(np.float32)
        for x in (size, -size):
            got, exact = (call(f"{function}_{t}", x, engines=["native"]) for t in FLOATS)
            ulp = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
            worst = np.maximum(worst, (abs(got - exact) / ulp).max())
    return float(worst)


def _table_row(function):
    single, double = (worst_error(function, type_, 500_000) for type_ in FLOATS)
    if function.startswith("erf"):
        single = max(single, worst_of_every_f32(function))
    return f"| `{function}` | {single:.2f} | {double:.2f} |"


if __name__ == "__main__":
    print("| Function | f32 | f64 |\n|---|---|---|")
    for name in EXACT:
        print(_table_row(name), flush=True)
