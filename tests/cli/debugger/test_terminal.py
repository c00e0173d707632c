"""The real prompt, typed at through a terminal."""

import re
import subprocess
import sys

import pytest

from helpers.terminal import terminal
from helpers.tools import ROOT, system_tool

SOURCE = """\
.out results u32[n]
.lanes n
.reg counter
    mov.u32 counter, 0
@forever:
    add.u32 counter, counter, 1
    stg.u32 results[%gid], counter
    bra @forever
"""
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:3[0-8]|9[0-7])[;m]")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "spin.atl").write_text(SOURCE)
    return tmp_path


def test_completion_repetition_ctrl_c_and_history(folder):
    with terminal("atlas-dbg spin.atl n=4", folder) as user:
        user.wait_for(" ->  4 |", "lane 0 (0 of block 0) | line 4 | step 0")
        user.type("reverse-", "Tab")
        user.wait_for("reverse-next", "reverse-continue")
        user.type("", "C-c")
        user.wait_for("reverse-\n(atlas)\n", "| step 0")
        user.type("tbr", "Tab")
        user.wait_for("(atlas) tbreak")
        user.type(" @f", "Tab")
        user.wait_for("tbreak @forever")
        user.type(" if cou", "Tab")
        user.wait_for("if counter")
        user.type(" == 2 && res", "Tab")
        user.wait_for("&& results")
        user.type("[0] == 2", "Enter")
        user.wait_for("Breakpoint 1 at spin.atl:6")
        user.type("c", "Enter")
        user.wait_for("met by 4 lanes", "| line 6 | step 7")
        user.type("s", "Enter")
        user.wait_for("changed: counter = 3", "| step 8")
        user.type("", "Enter")
        user.wait_for("| line 8 | step 9")
        assert COLOUR.search(user.screen(colours=True))

        user.type('dprintf 8, "running" if counter == 9', "Enter")
        user.wait_for("Breakpoint 2")
        user.type("continue", "Enter")
        user.wait_for("running\nrunning")
        user.type("", "C-c")
        user.wait_for("Interrupted.", "block 0) | line")
        user.type("print counter > 8", "Enter")
        user.wait_for("counter > 8 = true")
        user.type("reverse-step", "Enter")
        user.type("print nonsense", "Enter")
        user.wait_for("error: nothing is named nonsense", "block 0) | line")
        user.type("", "C-d")
        user.wait_for("status 0")

    with terminal("atlas-dbg spin.atl n=4", folder) as user:
        user.wait_for("| step 0")
        user.type("", "Up")
        user.wait_for("(atlas) print nonsense")


def test_no_color_means_no_colour(folder):
    with terminal(
        "atlas-dbg spin.atl n=999 -e 'step 3' -e 'view/h results'", folder, NO_COLOR="1"
    ) as user:
        user.wait_for("999 elements", "| step 3")
        user.type("print %gid + 1")
        user.wait_for("%gid + 1")
        assert not COLOUR.search(user.screen(colours=True))


def test_the_prompt_opens_though_the_program_came_through_a_pipe(folder):
    with terminal("cat spin.atl | atlas-dbg - n=4", folder) as user:
        user.wait_for("| step 0")
        user.type("reload", "Enter")
        user.wait_for("standard input cannot be read again")


def test_python_opens_the_prompt_inside_an_event_loop(folder):
    (folder / "main.py").write_text(
        "import asyncio, atlasasm\n"
        "async def main():\n"
        "    print(atlasasm.compile(atlasasm.load('spin.atl')).debug(n=4))\n"
        "asyncio.run(main())"
    )
    with terminal(f"{sys.executable} main.py", folder) as user:
        user.wait_for("| line 4 | step 0")
        user.type("step 2", "Enter")
        user.wait_for("| line 7 | step 2")
        user.type("", "C-d")
        user.wait_for("<Debugger: step, step 2, lane 0 at line 7>", "status 0")


def test_the_picture_in_the_readme_is_current():
    system_tool("tmux")
    script = ROOT / "docs" / "generate_picture.py"
    drawn = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout

    def words(svg):
        return re.sub(r"<style>.*</style>|<[^>]*>|&#160;|\s", "", svg.decode(), flags=re.DOTALL)

    assert words(drawn) == words((ROOT / "docs" / "debugger.svg").read_bytes()), "run `make docs`"
