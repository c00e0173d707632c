import ast
import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import atlasasm
from atlasasm.compiler.options import CompileOptions
from atlasasm.runtime import kernel_cache
from atlasasm.support import cache
from atlasasm.targets.llvm import toolchain
from helpers.tools import ROOT, SCRIPTS

SOURCE = """.in x u32[n]
.out y u32[n]
.lanes n
ldg.u32 r0, x[%gid]
add.u32 r0, r0, {}
stg.u32 y[%gid], r0
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows with each real compilation."""
    texts, real = [], toolchain.compile_object

    def counted(text, **options):
        texts.append(text)
        return real(text, **options)

    monkeypatch.setattr(toolchain, "compile_object", counted)
    return texts


def run(step=1, source=SOURCE, config=None, engine="native", **options):
    kernel = atlasasm.compile(atlasasm.assemble(source.format(step)), engine=engine, **options)
    x = np.arange(100, dtype=np.uint32)
    assert np.array_equal((kernel[config] if config else kernel)(x=x), x + step)


def test_a_second_kernel_object_compiles_nothing(folder, compiles):
    run()
    run(source="; moved down a line\n" + SOURCE)
    assert len(compiles) == 1


def test_other_code_options_and_blocks_have_entries_of_their_own(folder, compiles):
    run()
    run(step=2)
    run(opt=0)
    run(config=atlasasm.LaunchConfig(block=7))
    assert len(compiles) == len(list(folder.iterdir())) == 4


@pytest.mark.parametrize("engine", ["native", "c"])
def test_each_compile_option_is_in_the_key(folder, monkeypatch, engine):
    calls, key_of = [], cache.key_of
    monkeypatch.setattr(cache, "key_of", lambda *parts: calls.append(parts) or key_of(*parts))
    run(engine=engine)
    parts = next(parts for parts in calls if any(isinstance(x, CompileOptions) for x in parts))
    for field in dataclasses.fields(CompileOptions):
        change = {field.name: "another value"}
        others = (
            dataclasses.replace(x, **change) if isinstance(x, CompileOptions) else x for x in parts
        )
        assert key_of(*others) != key_of(*parts), field.name


# Prints the path of each module that the compiler and the CPU printers import.
LIST_IMPORTS = """
import importlib, pkgutil, sys
for name in ("atlasasm.compiler", "atlasasm.targets.llvm", "atlasasm.targets.c"):
    for found in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        importlib.import_module(found.name)
for name, module in sys.modules.items():
    if name.startswith("atlasasm."):
        print(module.__file__)
"""


def compiler_files(root):
    """Those modules and the data files beside them, relative to the package's `root`."""
    listing = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS], text=True)
    modules = {Path(line) for line in listing.splitlines()}
    # A package that holds only a docstring is imported just on the way to another.
    modules = {
        x for x in modules if len(ast.parse(x.read_bytes()).body) > 1 or x.stem != "__init__"
    }
    beside = {path for module in modules for path in module.parent.iterdir()}
    data = {x for x in beside if x.is_file() and x.suffix != ".py" and x.name[0] != "."}
    return sorted(path.relative_to(root) for path in modules | data)


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """The cache takes this copy for the installed package."""
    copy = tmp_path / "atlasasm"
    shutil.copytree(
        kernel_cache._PACKAGE_ROOT, copy, ignore=shutil.ignore_patterns("__pycache__", ".*")
    )
    monkeypatch.setattr(kernel_cache, "_PACKAGE_ROOT", str(copy))
    monkeypatch.setattr(kernel_cache, "compiler_digest", kernel_cache.compiler_digest.__wrapped__)
    return copy


def test_an_edit_to_any_file_of_the_compiler_changes_its_digest(package_copy):
    paths = compiler_files(Path(atlasasm.__file__).parent)
    assert {"compiler", "isa", "runtime", "targets"} <= {path.parts[0] for path in paths}
    digests = {kernel_cache.compiler_digest()}
    for path in paths:
        with (package_copy / path).open("ab") as stream:
            stream.write(b"\n")
        digest = kernel_cache.compiler_digest()
        assert digest not in digests, f"{path} is not hashed"
        digests.add(digest)


def test_a_new_file_deep_in_the_compiler_misses_the_cache(folder, compiles, package_copy):
    run()
    (package_copy / "compiler/new/rules").mkdir(parents=True)
    (package_copy / "compiler/new/rules/first.ir").write_text("")
    run()
    assert len(compiles) == 2


def test_bytecode_and_an_editors_files_do_not_miss_the_cache(folder, compiles, package_copy):
    run()
    (package_copy / "compiler/__pycache__").mkdir()
    (package_copy / "compiler/__pycache__/options.pyc").write_text("")
    (package_copy / "compiler/.#options.py").symlink_to("nowhere")  # how Emacs locks a file
    run()
    assert len(compiles) == 1


def test_another_processor_or_llvm_does_not_use_the_entry(folder, compiles, monkeypatch):
    run()
    monkeypatch.setattr(toolchain, "fingerprint", lambda: "another")
    run()
    assert len(compiles) == 2


def test_a_cached_kernel_faults_at_the_lines_of_its_present_source(folder, compiles):
    for blank_lines in (0, 3):
        program = atlasasm.assemble(
            "\n" * blank_lines + ".out y u8[2]\n.block 2\nstg.u8 y[%lane - 1], 1"
        )
        with pytest.raises(atlasasm.Fault, match=r"y\[-1\] is outside") as caught:
            atlasasm.compile(program, engine="native")()
        assert caught.value.line == blank_lines + 3
    assert len(compiles) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-900] + bytes([data[-900] ^ 1]) + data[-899:],
        lambda data: bytes(len(data)),
    ],
)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, compiles, damage):
    run()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    run()
    assert len(compiles) == 2
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_is_not_run(folder):
    run(step=1)
    (first,) = folder.iterdir()
    run(step=2)
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    run(step=2)


def test_another_users_entry_is_not_run(folder, compiles, monkeypatch):
    run()
    real = os.fstat
    monkeypatch.setattr(os, "fstat", lambda f: os.stat_result((*real(f)[:4], 54321, *real(f)[5:])))
    run()
    assert len(compiles) == 2


def test_a_folder_that_cannot_be_made_only_costs_time(folder, compiles):
    folder.write_text("a file is in the way")
    run()
    run()
    assert len(compiles) == 2


def test_a_read_only_folder_is_still_read(folder, compiles, monkeypatch):
    def refuse(*_arguments, **_options):
        raise PermissionError

    run()
    # Permissions alone would not stop a test that runs as root.
    monkeypatch.setattr(cache, "atomic_write", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    run()
    run(step=2)
    assert len(compiles) == 2


def test_an_empty_setting_turns_the_cache_off(compiles, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", "")
    run()
    run()
    assert len(compiles) == 2


def test_trimming_removes_the_entries_used_longest_ago(tmp_path):
    for age, name in enumerate(["new.kernel", "old.kernel", "oldest.kernel", "other.txt"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (0, 1000 - age))
    cache.trim(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == {"new.kernel", "old.kernel", "other.txt"}


def test_trimming_removes_old_drafts_but_none_that_is_being_written(tmp_path):
    for name in (".atlas-old.tmp", ".atlas-new.tmp"):
        (tmp_path / name).touch()
    os.utime(tmp_path / ".atlas-old.tmp", (0, 0))
    cache.trim(tmp_path, 250)
    assert os.listdir(tmp_path) == [".atlas-new.tmp"]


@pytest.mark.parametrize("make", [lambda path, _: os.mkfifo(path), Path.symlink_to])
def test_a_pipe_or_link_in_an_entrys_place_is_replaced_and_not_written_to(folder, make):
    (other := folder.with_name("other")).write_text("kept")
    folder.mkdir()
    make(folder / "key.kernel", other)
    assert cache.read_entry("key", "toolchain") is None
    cache.write_entry("key", "toolchain", b"code")
    assert (cache.read_entry("key", "toolchain"), other.read_text()) == (b"code", "kept")


def test_processes_may_fill_the_cache_at_once(folder):
    example = ROOT / "examples" / "saxpy.atl"
    command = [SCRIPTS / "atlas-run", example, "x=1,2", "y=3,4", "--engine", "native", "-o", "z=-"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert {process.communicate(timeout=120)[0] for process in processes} == {"5.5\n9.0\n"}
    assert [path.suffix for path in folder.iterdir()] == [".kernel"]
