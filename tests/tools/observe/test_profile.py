"""The profile's counts against ones worked out from the programs, and its page in a browser."""

import html.parser
import subprocess

import numpy as np
import pytest

import atlasasm
from helpers.observing import observed
from helpers.tools import system_tool


def profiled(source, **arguments):
    profile = observed(atlasasm.Profile(), source, **arguments)
    return profile, {line.line: line for line in profile.lines}


def test_executions_utilisation_and_divergence():
    # Two blocks of two warps. Lanes 0-39 of each go round 1 + (lane & 1) times.
    _, lines = profiled("""
        .grid 2
        .block 64
        bra.ge.u32 %lane, 40, @end
        and.u32 r0, %lane, 1
        @again: loop r0, @again
        bra.eq.u32 %block, 9, @never
        @end: exit
        @never: trap 1
    """)
    found = {
        n: (x.executions, x.utilisation, x.branches, x.divergent_branches) for n, x in lines.items()
    }
    assert found == {
        3: (128, 1, 4, 2),
        4: (80, 80 / 128, 0, 0),
        5: (80 + 40, 120 / 256, 8, 4),
        6: (80, 80 / 128, 4, 0),
        7: (128, 1, 0, 0),
        8: (0, 0, 0, 0),
    }
    assert all((line.seconds > 0) == (line.executions > 0) for line in lines.values())


def test_a_macros_line_counts_all_its_uses(small_batches):
    _, lines = profiled(".macro m\nmov.u32 r0, 1\n.endm\n.grid 50\n.block 3\nm\nm")
    assert {number: line.executions for number, line in lines.items()} == {2: 300}


VECTOR, STRIDED = "one vector access", "an access for each lane, but one bounds test"
SHUFFLED = "vector accesses, and shuffles"


@pytest.mark.parametrize("opt", [0, 1])
@pytest.mark.parametrize(
    ("index", "patterns", "conflicts", "native"),
    [
        ("mov.u32 r0, %lane", {"contiguous": 128}, 0, VECTOR),
        ("mov.u32 r0, %block", {"uniform": 128}, 0, "one access for the whole vector"),
        ("mul.u32 r0, %lane, 2", {"strided": 128}, 4 * 1, SHUFFLED),
        ("mul.u32 r0, %lane, 32", {"strided": 128}, 4 * 31, STRIDED),
        ("mul.u32 r0, %lane, 33", {"strided": 128}, 0, STRIDED),
        ("sub.u32 r0, 63, %lane", {"strided": 128}, 0, STRIDED),
        ("xor.u32 r0, %lane, 1", {"scattered": 128}, 0, SHUFFLED),
        ("min.u32 r0, %lane, 32", {"contiguous": 64, "uniform": 64}, 0, "one vector access"),
        ("popc.u32 r0, %lane", {"scattered": 128}, 0, "a gather"),
    ],
)
def test_patterns_bank_conflicts_and_optimisation_remarks(index, patterns, conflicts, native, opt):
    profile = atlasasm.Profile()
    program = atlasasm.assemble(
        f".grid 2\n.block 64\n.shared s f32[4096]\n{index}\nlds.f32 r1, s[r0]"
    )
    atlasasm.compile(program, opt=opt).observed(profile)()
    line = profile.lines[-1]
    assert (line.patterns, line.bank_conflicts) == (patterns, conflicts)
    assert line.native == (native,) or not opt


@pytest.mark.parametrize(
    ("type_", "step", "conflicts"), [("u8", 1, 0), ("u8", 8, 1), ("f64", 1, 0), ("f64", 2, 2)]
)
def test_bank_conflicts_of_other_widths(type_, step, conflicts):
    _, lines = profiled(
        f".block 32\n.shared s {type_}[256]\nmul.u32 r0, %lane, {step}\nlds.{type_} r1, s[r0]"
    )
    assert lines[4].bank_conflicts == conflicts


TRANSPOSE = """
    .in a f32[32, 32]
    .out b f32[32, 32]
    .out total u32[1] merge add
    .grid 2, 2
    .block 16, 16
    ldg.f32 r0, a[%global.y, %global.x]
    stg.f32 b[%global.x, %global.y], r0
    bra.eq.u32 %block, 3, @end
    bra.ne.u32 %lane, 0, @end
    atom.add.u32 _, total[0], 1
    @end:
"""


def test_rows_of_a_block_bytes_and_branches():
    profile, lines = profiled(TRANSPOSE, a=np.zeros((32, 32), np.float32))
    assert [(lines[n].patterns, *lines[n].native) for n in range(6, 11)] == [
        ({"contiguous": 1024}, VECTOR),
        ({"strided": 1024}, STRIDED),
        ({}, "a real branch"),
        ({}, "masks, since lanes may differ"),
        ({"single": 3}, "the lanes take turns in registers, and memory is updated once"),
    ]
    moved = {array.name: (array.bytes_read, array.bytes_written) for array in profile.arrays}
    assert moved == {"a": (4096, 0), "b": (0, 4096), "total": (12, 12)}


@pytest.mark.parametrize("opt", [0, 1])
def test_a_memory_map_counts_each_access_in_its_cell(opt):
    source = ".in a u8[128, 64]\n.grid 2\n.block 8, 4\nldg.u8 r0, a[%lane.y + 2, %block]"
    profile = atlasasm.Profile()
    kernel = atlasasm.compile(atlasasm.assemble(source), opt=opt)
    kernel.observed(profile)(a=np.zeros((128, 64), np.uint8))
    (counts,) = profile._summary.counters.areas.values()
    expected = np.zeros((64, 64), int)
    expected[1:3, 0:2] = 16  # two rows a cell, and eight lanes a row
    assert np.array_equal(counts.map.reads.reshape(64, 64), expected)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_in_a_browser_keeps_source_text_as_text(tmp_path):
    trap = "</td></style><script>document.title = 'ran'</script><img src=x onerror=alert(1)> &amp;"
    path = tmp_path / '<b onclick="x">.atl'
    path.write_text(TRANSPOSE.replace("r0\n", f"r0 ; {trap}\n"))
    profile = atlasasm.Profile()
    atlasasm.compile(atlasasm.load(path)).observed(profile)(a=np.zeros((32, 32), np.float32))
    (tmp_path / "page.html").write_text(profile.html(), encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [
        system_tool("chromium"),
        *flags,
        f"--user-data-dir={tmp_path / 'user'}",
        "--dump-dom",
    ]
    shown = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    page = Page(shown.stdout)
    assert "Profile of main" in page.texts
    assert str(path) in page.texts
    assert any(text.endswith(trap) for text in page.texts)
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert not {"src", "onerror", "onclick"} & page.attributes
    # The graph and the maps of a, b and total; a box for each of four blocks, with its count.
    assert (page.tags.count("svg"), page.tags.count("rect")) == (5, 4)
    assert {"1,024", "768", "765", "256", "3"} <= set(page.texts)
