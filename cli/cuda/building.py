"""Building a program from source files with nvcc. Each file's object is cached.

As in `frontends.cuda.nvcc`, whose shell must not see the user's paths, nvcc gets copies of the
files and a response file. It runs in the current folder, so that relative paths in flags hold.
"""

import glob
import hashlib
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from atlasasm.frontends.asm.sources import decode_source, encoding_of
from atlasasm.frontends.cuda import nvcc, texture_references
from atlasasm.frontends.cuda.includes import find_headers
from atlasasm.frontends.cuda.jobs import placed
from atlasasm.frontends.cuda.options import macros
from atlasasm.objects.link.inputs import read_bytes
from atlasasm.support import cache
from atlasasm.support.diagnostics import listed, printable
from atlasasm.support.errors import AssemblyError
from atlasasm.support.version import VERSION

from .executables import library_refusal
from .nvcc_flags import read_flags
from .options import BuildOptions
from .programs import SOURCES, refusal

_ALWAYS = ("-g", "--expt-relaxed-constexpr", "--extended-lambda")
_HOW_TO_GET_NVCC = "put it on PATH, or install g++ and the extra, as with pip install '.[nvcc]'"
# Makefiles often name libraries that the program never calls. If it does, the linker says so.
_NVIDIA_LIBRARY = re.compile(
    r"cu(da|dart\w*|blas\w*|dnn\w*|fft\w*|rand\w*|solver\w*|sparse\w*|tensor|libos)|nccl|npp\w+"
)
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )([^'\n]+)")
_MISSING_HEADER = re.compile(r"fatal error: '?([^\s:']+)(?:: No such file|' file not found)")


class Built(NamedTuple):
    path: str
    debug_texts: Sequence[str]  # the PTX of -G, for the names and types that optimised PTX lacks

    def debug_ptx(self, kernel: str) -> str | None:
        return next((text for text in self.debug_texts if f".entry {kernel}(" in text), None)


class _Source(NamedTuple):
    name: str
    data: bytes
    suffix: str


class _Object(NamedTuple):
    content: bytes
    log: str  # warnings
    debug_ptx: str  # or empty


class _CompileError(Exception):
    """Its argument is what the compiler printed."""


def build(files: Sequence[str], options: BuildOptions, folder: Path) -> Built:
    """Show what the compiler prints. Raises an `AssemblyError` if it fails."""
    builder = _Builder(options, folder)
    sources = [builder.read(x) for x in files if x.lower().endswith(SOURCES)]
    others = [x for x in files if not x.lower().endswith(SOURCES)]
    try:
        objects = builder.compile(sources)
        _show("".join(x.log for x in objects))
        path = builder.link(objects, others, Path(files[0]).stem)
    except _CompileError as error:
        raise _explain(error.args[0], files) from None
    return Built(path, [x.debug_ptx for x in objects])


class _Builder:
    def __init__(self, options: BuildOptions, folder: Path) -> None:
        program = nvcc.find()
        if program is None:
            raise refusal("CompilerError", "building a program needs nvcc", _HOW_TO_GET_NVCC)
        self._nvcc, self._options, self._folder = program, options, folder
        self._flags = read_flags(options.cuda_flags, options.unoptimised)
        self._macros, self._definitions = macros(options.macros)
        self._tools = nvcc.fingerprint(), cache.folders_digest([os.path.dirname(__file__)])

    def read(self, name: str) -> _Source:
        """Bytes beyond ASCII stay as they are, since the program may print them."""
        data = read_bytes(name)
        if encoding_of(data) != "utf-8":
            data = decode_source(name, data).text.encode()
        data = re.sub(rb"\r\n?", b"\n", data.removeprefix("\ufeff".encode()))
        suffix = "." + name.rpartition(".")[2]
        suffix = ".cpp" if suffix == ".C" else suffix.lower()
        return _Source(name, data, ".cu" if self._flags.is_all_cuda else suffix)

    def compile(self, sources: Sequence[_Source]) -> list[_Object]:
        """What CUDA has removed is put back only in a program that fails without it.

        It goes into every C++ file or none, since it changes a type that they may share.
        """
        preludes = ("", nvcc.REMOVED_API, nvcc.REMOVED_API + texture_references.DEFINITIONS)
        for prelude in preludes:
            cached = [_cached(self._key(source, prelude)) for source in sources]
            if all(cached):
                return [*filter(None, cached)]
        prelude = ""
        while True:
            try:
                return self._compile_with(sources, prelude)
            except _CompileError as error:
                log = error.args[0]
                if prelude != preludes[2] and texture_references.ERROR.search(log):
                    prelude = preludes[2]
                elif not prelude and nvcc.REMOVED_NAMES.search(log):
                    prelude = preludes[1]
                else:
                    raise

    def _compile_with(self, sources: Sequence[_Source], prelude: str) -> list[_Object]:
        keys = [self._key(source, prelude) for source in sources]
        objects = [_cached(key) for key in keys]
        jobs = {
            number: self._commands(sources[number], prelude, self._stem(keys[number]))
            for number, found in enumerate(objects)
            if found is None
        }
        if jobs and sys.stderr.isatty():  # a file that includes Thrust takes half a minute
            _show(f"atlas-cuda: building {listed([sources[x].name for x in jobs])} ...")
        commands = [command for job in jobs.values() for command in job]
        results = iter(nvcc.run_all(commands, str(self._folder)))
        failures = []
        for number, job in jobs.items():
            source = sources[number]
            (status, log), *_ = [next(results) for _ in job]
            log = log.replace(self._stem(keys[number]) + source.suffix, source.name)
            if status:
                failures.append(log or f"nvcc failed with status {status}\n")
                continue
            made, headers = _read_outputs(self._stem(keys[number]), log)
            # A header that was saved meanwhile may have been read in either state.
            if self._key(source, prelude) == keys[number]:
                _store(keys[number], made, headers)
            objects[number] = made
        if failures:
            raise _CompileError("".join(failures))
        return [*filter(None, objects)]

    def _key(self, source: _Source, prelude: str) -> str:
        """With the headers that are found now, so that a new one which hides an old one counts."""
        dirs = self._options.include_dirs
        headers = find_headers(decode_source(source.name, source.data), dirs).by_path
        texts = [(path, header.source.text) for path, header in headers.items()]
        settings = self._flags, self._macros, self._definitions, dirs, os.getcwd()
        return cache.key_of("host object", source, prelude, texts, settings, self._tools)

    def _stem(self, key: str) -> str:
        """nvcc makes a file's private symbols from its name."""
        return str(self._folder / f"u{key[:12]}")

    def _commands(self, source: _Source, prelude: str, stem: str) -> list[list[str]]:
        """The first makes the object. A second makes PTX with names and types, for messages."""
        if source.suffix == ".c":
            prelude = ""
        elif prelude and source.suffix != ".cu":
            prelude = "#include <cuda_runtime.h>\n" + nvcc.REMOVED_API
        head = prelude + self._definitions + placed("", source.name).removesuffix("\n")
        Path(stem + source.suffix).write_bytes(os.fsencode(head) + source.data + b"\n")
        words = ["-iquote", os.path.dirname(source.name) or os.curdir, *self._macros]
        words += (f"-I{each}" for each in self._options.include_dirs)
        nvcc.write_response_file(Path(f"{stem}.options"), words)
        # The seed gives a static kernel one symbol in both.
        base = [self._nvcc, *_ALWAYS, f"--frandom-seed={Path(stem).name}", *self._flags.common]
        base += [f'-Xcompiler="@{stem}.options"', stem + source.suffix]
        first = [*base, "-c", "-MD", "-MF", f"{stem}.d", "-o", f"{stem}.o"]
        if self._flags.is_unoptimised:
            return [[*first, "-G"]]
        has_level = any(re.match("-O|--optimize|-Xcompiler=.*-O", x) for x in self._flags.common)
        first += ["-lineinfo"] if has_level else ["-lineinfo", "-O2"]
        second = [*base, "-G", "-ptx", "-o", f"{stem}.ptx"]
        return [first, second] if source.suffix == ".cu" else [first]

    def _links(self, others: Sequence[str]) -> list[str]:
        """Links to the user's objects and libraries, with names that are safe in a shell."""
        links = [self._folder / f"{n}{Path(x).suffix.lower()}" for n, x in enumerate(others)]
        for link, name in zip(links, others, strict=True):
            os.stat(name)
            link.symlink_to(os.path.abspath(name))
        return [*map(str, links)]

    def link(self, objects: Sequence[_Object], others: Sequence[str], name: str) -> str:
        """Never cached, since any library may have changed."""
        inputs = [self._folder / f"object{number}.o" for number in range(len(objects))]
        for path, made in zip(inputs, objects, strict=True):
            path.write_bytes(made.content)
        shared = (os.path.dirname(x) for x in others if x.lower().endswith(".so"))
        words = []
        for each in (*self._options.library_dirs, *shared):
            folder = os.path.abspath(each)
            words += [f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", folder]
        nvcc.write_response_file(self._folder / "link.options", words + self._runtime_folders())
        command = [self._nvcc, *self._flags.common, "-cudart=shared", *map(str, inputs)]
        command += [*self._links(others), f'-Xcompiler="@{self._folder}/link.options"']
        for library in (*self._options.host_libraries, *self._flags.libraries):
            if not re.fullmatch(r"[\w.+:-]+", library):
                raise refusal("InvalidArgument", f"{library!r} cannot be the name of a library")
            command += [] if _NVIDIA_LIBRARY.fullmatch(library) else [f"-l{library}"]
        # Without relocatable code there is nothing to link on the device's side, and that is slow.
        if not (self._flags.is_relocatable or others):
            command.append("--no-device-link")
        [(status, log)] = nvcc.run_all([[*command, "-o", f"{self._folder}/a"]], str(self._folder))
        if status:
            raise _CompileError(log)
        # Programs look for their data by their own name.
        (self._folder / "bin").mkdir()
        return str((self._folder / "a").rename(self._folder / "bin" / (name or "a.out")))

    def _runtime_folders(self) -> list[str]:
        """NVIDIA's wheels have no `libcudart.so`, which the linker looks for."""
        lib = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(self._nvcc))), "lib")
        found = sorted(glob.glob(os.path.join(glob.escape(lib), "libcudart.so*")))
        if not found:
            return []
        (self._folder / "libcudart.so").symlink_to(found[0])
        return [f"-L{self._folder}", f"-L{lib}"]


def _read_outputs(stem: str, log: str) -> tuple[_Object, list[str]]:
    """The object, and the headers that it was made from."""
    content, debug_ptx = Path(f"{stem}.o").read_bytes(), ""
    if os.path.exists(f"{stem}.ptx"):
        debug_ptx = os.fsdecode(Path(f"{stem}.ptx").read_bytes())
    headers = nvcc.prerequisites(os.fsdecode(Path(f"{stem}.d").read_bytes()))
    return _Object(content, log, debug_ptx), [x for x in headers if not x.startswith(stem)]


def _store(key: str, made: _Object, headers: Sequence[str]) -> None:
    about = json.dumps([made.log, made.debug_ptx, {path: _digest(path) for path in headers}])
    cache.write_entry(key, VERSION, about.encode() + b"\n" + made.content)


def _cached(key: str) -> _Object | None:
    entry = cache.read_entry(key, VERSION)
    if entry is None:
        return None
    about, _, content = entry.partition(b"\n")
    log, debug_ptx, digests = json.loads(about)
    is_current = all(old and _digest(path) == old for path, old in digests.items())
    return _Object(content, log, debug_ptx) if is_current else None


def _digest(path: str) -> str | None:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None


def _show(log: str) -> None:
    lines = (printable(line.expandtabs()) for line in log.splitlines())
    sys.stderr.write("".join(f"{line}\n" for line in lines))
    sys.stderr.flush()


def _explain(log: str, files: Sequence[str]) -> AssemblyError:
    """Show the log, unless a short message says it all. Returns the error to end with."""
    name, undefined, headers = listed(files), _UNDEFINED.findall(log), _MISSING_HEADER.findall(log)
    for symbol in (*undefined, *headers):
        if error := library_refusal(name, symbol):
            return error
    if "main" in undefined:
        advice = f"add the file that has it, or run one kernel with atlas-run {files[0]}"
        return refusal("UndefinedName", f"there is no main in {name}", advice)
    _show(log)
    hint = None
    if headers:
        hint = "-I DIR, before the files, adds a folder to search"
    elif undefined:
        hint = "name all of the program's files, and its libraries with -l before them"
    return refusal("InvalidSource", f"nvcc cannot build {name}", hint)
