"""What the commands answer when a shell asks."""

import importlib
import os
import subprocess
import sys
import tomllib

import pytest

import atlasasm
from atlasasm.cli import entry
from atlasasm.cli.completion.scripts import COMMANDS
from helpers.tools import ROOT, run_command

TWO = """\
.equ WIDE = 0
.extern helper
.kernel first
.inout a f32[4]
.if WIDE
.param extra u32
.endif
    call @helper
.end
.kernel second
.out b u8[m]
    exit
.end
"""
PYTHON = """\
open("ran", "w")
from atlasasm import lang

@lang.kernel(lanes="w, h")
def blur(image: lang.In[f32, "h", "w"], out: Out[f32, "h, w"], gain: f32 = 1): ...

def helper(other): ...
"""


@pytest.fixture
def tab(project, monkeypatch, capsys):
    """The replies to fish, which takes whole words, with their descriptions."""
    (project / "two.atl").write_text(TWO)
    (project / "k.py").write_text(PYTHON)
    monkeypatch.setenv("PWD", str(project))

    def tab(line):
        module = importlib.import_module(f"atlasasm.cli.{line.split()[0].replace('-', '_')}")
        monkeypatch.setenv("_ATLAS_COMPLETE", "fish")
        monkeypatch.setenv("_ATLAS_LINE", line)
        with pytest.raises(SystemExit) as stop:
            entry.run_command(module.command)
        out, err = capsys.readouterr()
        assert (stop.value.code, err) == (0, "")
        return dict(reply.partition("\t")[::2] for reply in out.splitlines())

    return tab


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("atlas-run ", "broken.atl|k.py|saxpy.atl|two.atl|my data/"),
        ("atlas-run no", "notes.md"),
        ("atlas-cuda --check notes", "notes.md"),
        ("atlas-cuda k.py va", "values.csv"),
        ("atlas-cuda --error", "--error-exitcode"),
        ("atlas-run saxpy.atl ", "x=|y=|a=|n="),
        ("atlas-dbg saxpy.atl x=range:8 a:f32=1 ", "y=|n="),
        ("atlas-run --info --version --help saxpy.atl --nonsense -D 3 y", "y="),
        ("atlas-run saxpy.atl tw", "two.atl"),
        ("atlas-run saxpy.atl x=", "x=zeros:|x=ones:|x=range:|x=random:|x=values.csv|x=my data/"),
        ("atlas-run saxpy.atl x=ran", "x=range:|x=random:"),
        ("atlas-run saxpy.atl x=range:", ""),
        ("atlas-run saxpy.atl a=", ""),
        ("atlas-run saxpy.atl x=.h", "x=.hidden.csv"),
        ("atlas-run saxpy.atl x=bin:no", "x=bin:notes.md"),
        ("atlas-run saxpy.atl x=a.jpg:gr", "x=a.jpg:grey|x=a.jpg:green"),
        ("atlas-run saxpy.atl buf1:f32=va", "buf1:f32=values.csv"),
        (r"atlas-run 'saxpy'.atl x=my\ data/", "x=my data/first one.npy"),
        ('atlas-run saxpy.atl x="my data/f', "x=my data/first one.npy"),
        ("atlas-run saxpy.atl x=$PWD/va", "x=$PWD/values.csv"),
        ("atlas-run saxpy.atl -o ", "z="),
        ("atlas-run saxpy.atl --output=z=va", "--output=z=values.csv"),
        ("atlas-run saxpy.atl > no", "notes.md"),
        ("atlas-run two.atl > saxpy.atl -k ", "first|second"),
        ("atlas-run two.atl ", "a=|m="),
        ("atlas-run two.atl -k first -D WIDE=1 ", "a=|extra="),
        ("atlas-run two.atl -o a=a.npy -o ", "b="),
        ("atlas-as two.atl -D", "-DWIDE="),
        ("atlas-build two.atl --kernel s", "second"),
        ("atlas-build --list-targets --target cu", "cuda"),
        ("atlas-run --engine ", "auto|native|vector|c|opencl|cuda"),
        ("atlas-run --engine=v", "--engine=vector"),
        ("atlas-run --prof", "--profile|--profile-html"),
        ("atlas-run --trace-file no", "notes.md"),
        ("atlas-run --lanes ", ""),
        ("atlas-as -Wno-underf", "-Wno-underflow"),
        ("atlas-as -W e", "error"),
        ("atlas-as -I ", "my data/"),
        ("atlas-ld -l st", "std"),
        ("atlas-ld --format h", "hologram"),
        ("atlas-fmt ", "broken.atl|saxpy.atl|two.atl|my data/"),
        ("atlas-dbg --dap --ba", "--batch"),
        ("atlas-dis sa", "saxpy.atl"),
        ("atlas-dbg -x no", "notes.md"),
        ("atlas-run broken.atl -k ", ""),
        ("atlas-run absent.atl - broken.atl saxpy.atl x", "x="),
    ],
)
def test_what_is_offered(tab, line, expected):
    assert "|".join(tab(line)) == expected


def test_the_script_sets_up_every_command():
    assert set(COMMANDS) == set(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_offers_its_options(tab, name):
    assert list(tab(f"{name} --he")) == ["--help"]


def test_a_python_kernel_is_read_and_not_run(tab, project):
    assert tab("atlas-run k.py ") == {
        "image=": "in f32[h, w]",
        "gain=": "param f32",
        "h=": "size",
        "w=": "size",
    }
    assert list(tab("atlas-run k.py -o ")) == ["out="]
    assert list(tab("atlas-build k.py -k ")) == ["blur"]
    assert not (project / "ran").exists()
    (project / "k.py").write_text("def (")
    assert list(tab("atlas-run k.py sa")) == ["saxpy.atl"]


def test_programs_and_packages_give_their_names(tab, project):
    (project / "package/ir").mkdir(parents=True)
    (project / "package/ir/program.atx").write_bytes(atlasasm.load("saxpy.atl").to_bytes())
    for path in ("package", "package/ir/program.atx"):
        assert tab(f"atlas-run {path} -o ") == {"z=": "out f32[n]"}


def test_a_pipe_is_not_opened_and_control_characters_are_not_offered(tab, project):
    os.mkfifo(project / "pipe.atl")
    (project / "va\nlid.csv").touch()
    assert list(tab("atlas-run pipe.atl x=va")) == ["x=values.csv"]


def test_tab_gives_up_on_a_source_that_never_loads(project):
    os.mkfifo(project / "pipe.inc")
    (project / "k.atl").write_text('.include "pipe.inc"\n')
    asking = {**os.environ, "_ATLAS_COMPLETE": "fish", "_ATLAS_LINE": "atlas-run k.atl -k "}
    done = run_command("atlas-run", env=asking)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_command_does_not_load_completion_to_start():
    code = "import sys, atlasasm.cli.atlas_run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "atlasasm.cli.atlas_run" in loaded
    assert not {"atlasasm.cli.completion.protocol", "click.shell_completion", "numpy"} & set(loaded)


def test_a_cuda_kernel_offers_its_own_names(tab, project):
    (project / "k.atx").write_bytes((ROOT / "tests/objects/samples/version1-cuda.atx").read_bytes())
    assert [*tab("atlas-run k.atx -k ")] == ["demo::scale"]
    assert tab("atlas-run k.atx by=2 ") == {"x=": "inout float *", "range=": "param Range"}


def test_workloads(tab, tmp_path):
    path = tmp_path / "w.py"
    marked = "@atlasasm.workload\ndef first(x): ...\n"
    path.write_text(f"{PYTHON}{marked}second = workload(helper)\n")
    offered = {"blur": "", "first": "workload", "second": "workload"}
    assert tab(f"atlas-run {path} -k ") == tab(f"atlas-dbg {path} -k ") == offered
    assert tab(f"atlas-run {path} -k second ") == {"other=": "argument"}
    assert "random:" in str(tab(f"atlas-run {path} -k first x=r"))
