"""The wording that the text report and the HTML report share."""

import math
from collections.abc import Iterator

from atlasasm.isa.cuda_terms import in_cuda_terms
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.errors import counted
from atlasasm.tools.observe.profile.summary import ArrayProfile, LineProfile, ProfileSummary

ARRAY_HEADINGS = ("array", "read", "written", "bandwidth")

_LONGEST_GAP = 4  # a longer run of lines with no instruction is left out


def headline(summary: ProfileSummary) -> str:
    observation = summary.observation
    lanes = counted(
        math.prod(observation.launch.geometry.extent), in_cuda_terms("lane", observation.image)
    )
    executions = counted(summary.executions, "instruction")
    text = f"{lanes} ran {executions} in {summary.seconds * 1000:,.1f} ms"
    return text if summary.counters.is_complete else f"{text}, before the launch was stopped"


def legend(summary: ProfileSummary) -> dict[str, str]:
    width = counted(summary.remarks.width, "lane")
    image, sums = summary.observation.image, "A macro's use sums what it expands to."
    if image.is_cuda:
        sums = "A line includes the toolkit's functions that it calls, but not your own."
        if summary.macro_uses:
            sums += " Figures in parentheses total an inlined call, whose own lines have them too."
    texts = {
        "Counted": f"executions (one for each lane), access patterns and bytes. {sums}",
        "Timed": "time and bandwidth, on the vector engine. The native engine is not timed.",
        "Modelled": "use (of lanes), divergence and bank conflicts, for a GPU with warps of 32 "
        "lanes and 32 banks of 4 bytes.",
        "Native": f"what the native engine's compiler chose, for vectors of {width}.",
    }
    if not summary.remarks.width:
        texts["Native"] = "nothing, since an intrinsic has no lowering for the native engine."
    return {kind: in_cuda_terms(text, image) for kind, text in texts.items()}


def figures(summary: ProfileSummary, line: LineProfile) -> tuple[str, ...]:
    """Its executions, its share of the time and its use of lanes."""
    if not line.executions:
        return "0", "", ""
    shares = map(percent, (summary.share(line.seconds), line.utilisation))
    form = "({})" if summary.is_call_total(line) else "{}"
    return tuple(map(form.format, (f"{line.executions:,}", *shares)))


def line_notes(summary: ProfileSummary, line: LineProfile) -> list[str]:
    if summary.is_call_total(line):
        return []
    found = []
    if line.branches:
        warps = f"{line.divergent_branches:,} of {counted(line.branches, 'time')}"
        found.append(f"diverges {warps}" if line.divergent_branches else "never diverges")
    if len(line.patterns) == 1:
        found += line.patterns
    elif total := sum(line.patterns.values()):
        found.append(", ".join(f"{name} {percent(n / total)}" for name, n in line.patterns.items()))
    if line.bank_conflicts:
        found.append(counted(line.bank_conflicts, "bank conflict"))
    if summary.observation.image.is_cuda:
        found += (f"native: {remark}" for remark in line.native)
    elif line.native:
        found.append(f"native: {', or '.join(line.native)}")
    return found


def percent(share: float) -> str:
    """A percentage that never rounds to 0% or 100%."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def array_cells(array: ArrayProfile) -> tuple[str, ...]:
    read, written = map(format_size, (array.bytes_read, array.bytes_written))
    return array.name, read, written, f"{array.bandwidth / 1e9:.3g} GB/s"


def listing(summary: ProfileSummary, file: str) -> Iterator[tuple[int, LineProfile | None] | None]:
    """The lines of a file to show, each with its profile if it has one. None marks a gap."""
    previous = None
    own = (line for line in (*summary.lines, *summary.macro_uses) if line.file == file)
    for line in sorted(own, key=lambda line: line.line):
        if previous is not None and line.line - previous > _LONGEST_GAP + 1:
            yield None
        elif previous is not None:
            yield from ((number, None) for number in range(previous + 1, line.line))
        yield line.line, line
        previous = line.line
