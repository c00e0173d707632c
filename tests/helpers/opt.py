"""Runs compiler passes and prints the IR, as LLVM's `opt` does. Run it with `PYTHONPATH=tests`.

    python -m helpers.opt KERNEL.atl PASS   the kernel's IR after that pass of the usual pipeline
    python -m helpers.opt KERNEL.atl        the IR that the LLVM printer gets
    python -m helpers.opt --fast KERNEL.atl [PASS]   the same for the kernel's fast version
    python -m helpers.opt TEST.ir           what the test's passes make of its input
    python -m helpers.opt --update TEST.ir  writes that into the file, as its expected output

A test has a line `; passes: NAME...`, and may have a line `; options: NAME=VALUE...`. Then come its
input, the line `; expected:` and the output.
"""

import argparse
import ast
import re
import sys
from pathlib import Path

import atlasasm
from atlasasm.compiler.ir.nodes import IRError
from atlasasm.compiler.ir.parser import parse_ir
from atlasasm.compiler.ir.printer import format_ir
from atlasasm.compiler.ir.verifier import verify
from atlasasm.compiler.lower.control_flow import lower
from atlasasm.compiler.options import CompileOptions, Feature, Specialisation
from atlasasm.compiler.pipeline import DEVICE_PASSES, PASSES, VECTORISING_PASSES, VERSIONING_PASSES
from atlasasm.targets.aot.program import declared_block

SEPARATOR = "; expected:\n"
EVERY_PASS = (*PASSES, *VECTORISING_PASSES)
FAST_PASSES = (*PASSES[: [x.name for x in PASSES].index("split")], *VERSIONING_PASSES)
BY_NAME = {each.name: each for each in (*EVERY_PASS, *DEVICE_PASSES, *VERSIONING_PASSES)}


def _words_after(key, text):
    return " ".join(re.findall(rf"^; {key}:(.*)", text, re.M)).split()


def _verify(kernel, when):
    try:
        verify(kernel)
    except IRError as error:
        raise IRError(f"{when}, {error}\n\nin this IR:\n{format_ir(kernel)}") from None


def output_of(test):
    """The text that a test's passes give. The IR is verified before and after each."""
    source = test.partition(SEPARATOR)[0]
    names = _words_after("passes", source)
    if not names or not BY_NAME.keys() >= {*names}:
        raise IRError(f"it needs a line `; passes:` with some of {', '.join(BY_NAME)}")
    given = dict(word.split("=") for word in _words_after("options", source))
    lacks = tuple(Feature[x.upper()] for x in given.pop("lacks", "").split(",") if x)
    options = CompileOptions(lacks=lacks, **{x: ast.literal_eval(given[x]) for x in given})
    _verify(kernel := parse_ir(source), "in the input")
    for name in names:
        BY_NAME[name].run(kernel, options)
        _verify(kernel, f"after the pass {name}")
    return format_ir(kernel)


def stages(kernel, block=None, options=None, passes=EVERY_PASS):
    """Each pass in turn, with the IR that it leaves."""
    options = options or CompileOptions(lacks=(Feature.VECTOR_DIVISION,))
    launch = Specialisation(block or declared_block(kernel), ragged=True)
    ir = lower(kernel, launch, options)
    for each in passes:
        each.run(ir, options)
        _verify(ir, f"after the pass {each.name}")
        yield each, ir


def show(path, last, update, fast):
    if path.suffix != ".ir":
        for kernel in atlasasm.load(path)._linked.kernels.values():
            for each, ir in stages(kernel, passes=FAST_PASSES if fast else EVERY_PASS):
                text = format_ir(ir)
                if each.name == last:
                    break
            print(text)
        return
    test = path.read_text()
    print(output := output_of(test), end="")
    if update:
        path.write_text(f"{test.partition(SEPARATOR)[0].rstrip()}\n\n{SEPARATOR}{output}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("last", nargs="?", choices=BY_NAME, metavar="PASS")
    parser.add_argument("--update", action="store_true")
    parser.add_argument("--fast", action="store_true")
    given = parser.parse_args()
    try:
        show(given.file, given.last, given.update, given.fast)
    except IRError as error:
        sys.exit(f"{given.file}: {error}")


if __name__ == "__main__":
    main()
