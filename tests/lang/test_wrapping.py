"""The warning for a result that wraps in 8 or 16 bits and is then widened."""

import textwrap

import pytest

import atlasasm
from support.python_kernels import defined
from support.tools import run_command

HEAD = """\
from atlasasm.lang import *
def times(x, y):
    return x * y
@kernel(lanes="n"{})
def f(a: In[u8, "n"], s: In[i16, "n"], narrow: Out[u8, "n"], wide: Out[i32, "n"]):
    i = global_id()
"""
PRODUCT = "wide[i] = a[i] * a[i]"


def source(body, options=""):
    return HEAD.format(options) + textwrap.indent(body, "    ")


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (PRODUCT, 7, "`*` wraps in u8, before its result is widened to i32"),
        ("wide[i] = s[i] + 1", 7, "`+` wraps in i16"),
        ("wide[i] = a[i] << 4", 7, "cast an operand first, as in i32(a) << b"),
        ("wide[i] = abs(a[i] - a[0])", 7, "`-` wraps"),
        ("wide[i] = (a[i] + a[0]) // 2", 7, "`+` wraps"),
        ("v = (a[i] + a[0]) / 2", 7, "widened to float"),
        ("t = 0\nfor j in range(n):\n    t += a[j] * a[j]", 9, "widened to int"),
        ("t = a[i]\nfor j in range(n):\n    t += a[j]\nwide[i] = t", 9, ":10:5: note: it is wid"),
        ("wide[i] = a[i] * a[i] if i else wide[0]", 7, "`*` wraps"),
        ("for j in (0, 1):\n    wide[j] = times(a[j], a[i])", 3, "in times, called here"),
    ],
)
def test_it_warns_once_at_the_operator(body, line, words):
    with pytest.warns(atlasasm.AtlasWarning):
        (warning,) = defined(source(body))["f"].program.warnings
    assert (warning.kind, warning.line) == ("narrow-wrap", line)
    assert words in str(warning)


@pytest.mark.parametrize(
    "body",
    [
        "wide[i] = i32(a[i]) * a[i]",
        "wide[i] = i32(a[i] * a[i])",
        "wide[i] = u8(a[i] * a[i])",
        "t: u8 = a[i] * a[i]\nwide[i] = t",
        "t = a[i] * a[i]\nwide[i] = int(t)",
        "narrow[i] = a[i] * a[i]",
        "wide[i] = (a[i] + 1) & 15",
        "wide[i] = 255 - a[i]",
        "wide[i] = s[i] // s[0] + n",
        "wide[i] = (a[i] > 0) + (a[0] > 0)",
        "v = wide[i] * wide[i] + n",
    ],
)
def test_it_is_silent(body):
    assert not defined(source(body))["f"].program.warnings


def test_the_commands_and_load_show_it_unless_it_is_turned_off(tmp_path):
    (path := tmp_path / "k.py").write_text(source(PRODUCT))
    for command in (("atlas-as", "--check"), ("atlas-run", "a=1", "s=1", "--engine", "vector")):
        shown = run_command(command[0], path, *command[1:])
        assert (shown.returncode, shown.stderr.count("[-Wnarrow-wrap]")) == (0, 1)
    assert run_command("atlas-as", "--check", path, "-Wno-narrow-wrap").stderr == ""
    assert run_command("atlas-as", "--check", path, "-Werror").returncode == 1
    assert [warning.kind for warning in atlasasm.load(path).warnings] == ["narrow-wrap"]
    assert not atlasasm.load(path, nowarn=["narrow-wrap"]).warnings
    assert not defined(source(PRODUCT, ", nowarn='narrow-wrap'"))["f"].program.warnings
