"""Running source text under an observer."""

import contextlib
import re
import textwrap
import warnings

import atlasasm


def observed(observer, source, config=None, **arguments):
    """The observer, after the launch. The first line of the source that is not blank is line 1."""
    program = atlasasm.assemble(textwrap.dedent(source).lstrip("\n"))
    kernel = atlasasm.compile(program).observed(observer)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", atlasasm.AtlasWarning)
        (kernel[config] if config else kernel)(**arguments)
    return observer


def findings(source, *, on=(), faults=False, every_block=False, **arguments):
    check = atlasasm.Check(on=on, every_block=every_block)
    with contextlib.suppress(*[atlasasm.Fault][:faults]):
        observed(check, source, **arguments)
    return check.findings


def variant(source, side):
    """The source with the first or the second side of each `«racy|sound»`."""
    return re.sub("«(.*?)\\|(.*?)»", lambda match: match[side], source, flags=re.DOTALL)
