#!/usr/bin/env python3
"""Runs numba-cuda's own tests, which its wheel ships, on the emulated GPU.

    numba_suite.py [--every N] [--engine NAME] [--debug] [NAME ...]

A NAME is a module, a class or a test below `numba.cuda.tests`, such as `cudapy.test_sm`. With none,
it runs MODULES. It prints a line for each test, and fails if one fails that is not in CANNOT_PASS.
Run it under `atlas-cuda` for tests that start other Python processes.
"""

import argparse
import collections
import inspect
import sys
import time
import unittest

from atlasasm.api.options import Options
from atlasasm.emulator.gpu import configure_process_gpu
from atlasasm.emulator.numba import install

PACKAGE = "numba.cuda.tests."
MODULES = """atomics warp_ops sm sync matmul laplace reduction localmem constmem random record_dtype
    montecarlo blackscholes mandel gufunc slicing array device_func intrinsics math idiv minmax"""
# By the end of a test's name, with the reason.
CANNOT_PASS = {
    "TestCudaLocalMem.test_struct_model_type_arr": "it writes 10 elements into an array of 1",
}


def cases_of(suite):
    for item in suite:
        yield from cases_of(item) if isinstance(item, unittest.TestSuite) else [item]


def named_cases(name):
    """A few modules have plain functions, which unittest does not find."""
    yield from cases_of(unittest.defaultTestLoader.loadTestsFromName(PACKAGE + name))
    members = vars(sys.modules[PACKAGE + name]) if PACKAGE + name in sys.modules else {}
    for key, member in members.items():
        if key.startswith("test_") and inspect.isfunction(member):
            yield unittest.FunctionTestCase(member)


def outcome_of(case):
    """A word, and the reason."""
    result = unittest.TestResult()
    result.buffer = True
    unittest.TestSuite([case]).run(result)  # a suite also sets up the class
    if problems := result.errors + result.failures:
        if "\nSkipped: " in problems[0][1]:  # by pytest.importorskip
            return "skipped", problems[0][1].splitlines()[-1]
        reason = next((x for end, x in CANNOT_PASS.items() if case.id().endswith(end)), None)
        return ("refused", reason) if reason else ("FAILED", "\n" + problems[0][1])
    if result.unexpectedSuccesses:
        return "FAILED", "it is expected to fail"
    if result.expectedFailures:
        return "xfailed", ""
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[f"cudapy.test_{x}" for x in MODULES.split()])
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--debug", action="store_true", help="build as atlas-cuda --debug does")
    options = parser.parse_args()
    configure_process_gpu(Options(options.engine))
    install(debug=options.debug)
    cases = [case for name in options.names for case in named_cases(name)]
    counts = collections.Counter()
    for case in cases[:: options.every]:
        start = time.process_time()
        word, reason = outcome_of(case)
        counts[word] += 1
        name, seconds = case.id().removeprefix(PACKAGE), time.process_time() - start
        print(f"{word:8}{seconds:5.1f} s  {name}  {reason}".rstrip(), flush=True)
    print(", ".join(f"{count} {word}" for word, count in counts.items()))
    return bool(counts["FAILED"]) or not counts["passed"]


if __name__ == "__main__":
    sys.exit(main())
