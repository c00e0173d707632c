"""Calls a workload's package from a C program, on NumPy arrays."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from atlasasm.runtime.abi import C_FLAGS
from helpers.packages import (
    STRICT,
    cuda_headers,
    manifest_of,
    output_of,
    require,
    shim_environment,
)
from helpers.tools import require_c_library, system_tool

_UNTOUCHED, _GAP = 0xA5, 64

# Its arguments are the threads, the timeout, and each field's offset in the file `memory`, or -1.
_HOST = """
#include "STEM.h"
#define PLACE(field) NEXT; if (at >= 0) call.field = (__typeof__(call.field))(void *)(memory + at);
#define LOAD(field) NEXT; if (at >= 0) memcpy(&call.field, memory + at, sizeof call.field);
#define NEXT at = atol(*words++)
int main(int count, char **words) {
    FILE *file = fopen("memory", "r+b");
    fseek(file, 0, SEEK_END);
    size_t size = (size_t)ftell(file);
    unsigned char *memory = (unsigned char *)aligned_alloc(64, size);
    rewind(file);
    if (count < 3 || fread(memory, 1, size, file) != size) return 1;
    atlas_options options;
    memset(&options, 0, sizeof options);
    options.threads = (unsigned)atoi(words[1]);
    options.timeout = atof(words[2]);
    words += 3;
    long at;
    STEM_arguments call = STEM_defaults();
    FIELDS
    atlas_fault fault = {"", "", "", 0, 0, 0, 0, {0}, ""};
    int status = STEM_launch(&call, &options, &fault);
    printf("[%d, \\"%s\\", %ld, %ld, %ld]\\n%s", status, fault.kind, (long)fault.line,
           (long)fault.block, (long)fault.lane, fault.message);
    rewind(file);
    fwrite(memory, 1, size, file);
    free(memory);
    return fclose(file);
}
"""


class Outcome(NamedTuple):
    status: int
    kind: str
    line: int
    block: int
    lane: int
    message: str
    arrays: dict  # by the names of the arguments, as the call left them


class Host:
    """A program over a package of any built-in target. It is built in the current folder."""

    def __init__(self, package, *flags, compiler="gcc"):
        manifest = manifest_of(package)
        self.workload, target = manifest["workload"], manifest["target"]["name"]
        self._emulator, self._environment = [], os.environ
        code, stem = Path(package, "codegen", target), Path(self.workload["header"]).stem
        fields = [
            f"{'LOAD' if x['role'] == 'scalar' else 'PLACE'}({x['field']})"
            for x in self.workload["arguments"]
        ]
        text = _HOST.replace("STEM", stem).replace("FIELDS", " ".join(fields) + " PLACE(workspace)")
        Path("host.c").write_text(text)
        others = sorted(code.glob("*.o"))
        if target == "c":
            output_of("gcc", *C_FLAGS, "-O0", *flags, "-c", *code.glob("*.c"))
            others = [f"{x.stem}.o" for x in code.glob("*.c")]
        elif target == "opencl":
            require(target, to_run=True)
            require_c_library("CL/cl.h", "-lOpenCL")
            others = ["-lOpenCL"]
        elif target == "cuda":
            self._environment = shim_environment(code)
            libraries = self._environment["LD_LIBRARY_PATH"]
            others = ["-isystem", cuda_headers(), "-L", libraries, "-lcuda"]
        elif target.startswith("aarch64"):
            compiler, others = "aarch64-linux-gnu-gcc", [*others, "-static"]
            self._emulator = [system_tool("qemu-aarch64"), "-cpu", "max,pauth=off"]
        standard = "-std=c++11" if "++" in compiler else "-std=c11"
        libraries = *others, "-pthread", "-lm"
        output_of(
            compiler, standard, *STRICT, *flags, "-I", code, "host.c", *libraries, "-o", "host"
        )

    def call(self, arguments, *, threads=0, timeout=0, at=None):
        """`at` places a field in another's memory: `{"y": ("x", 4)}` is 4 bytes into x."""
        values, offsets, size = {}, {}, _GAP
        for x in self.workload["arguments"]:
            dtype = np.dtype(x["type"] if x["type"] == "bool" else _dtype(x["type"], arguments, x))
            blank = np.full(int(np.prod(x["shape"])) * dtype.itemsize, _UNTOUCHED, np.uint8)
            if x["role"] == "result" or x["name"] in arguments:
                given = arguments.get(x["name"], blank.view(dtype).reshape(x["shape"]))
                values[x["name"]] = np.array(given, dtype)
        values["workspace"] = np.full(self.workload["workspace_bytes"], _UNTOUCHED, np.uint8)
        for name, value in values.items():
            offsets[name], size = size, size + value.nbytes + -value.nbytes % _GAP + _GAP
        offsets["workspace"] += 1  # any alignment will do
        offsets |= {name: offsets[other] + more for name, (other, more) in (at or {}).items()}
        memory = np.full(size, _UNTOUCHED, np.uint8)
        arrays = {k: np.ndarray(x.shape, x.dtype, memory, offsets[k]) for k, x in values.items()}
        for name in (name for name in values if name not in (at or {})):
            arrays[name][...] = values[name]
        if not arguments.get("workspace") and "workspace" not in (at or {}):
            del offsets["workspace"], arrays["workspace"]
        expected = memory.copy()
        names = [*(x["name"] for x in self.workload["arguments"]), "workspace"]
        report = self._run(memory, threads, timeout, *(offsets.get(name, -1) for name in names))
        unchanged = {x["name"] for x in self.workload["arguments"] if x["role"] in ("in", "scalar")}
        for name in arrays.keys() - unchanged:
            place = slice(offsets[name], offsets[name] + arrays[name].nbytes)
            expected[place] = memory[place]
        assert np.array_equal(memory, expected), "it wrote outside its outputs"
        return Outcome(*report, arrays)

    def _run(self, memory, *words):
        memory.tofile("memory")
        command = [*self._emulator, "./host", *map(str, words)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=120, env=self._environment
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        memory[:] = np.fromfile("memory", np.uint8)
        fields, message = done.stdout.split("\n")
        return *json.loads(fields), message


def _dtype(type_, arguments, described):
    if type_ == "record":
        return arguments[described["name"]].dtype
    return f"{type_[0]}{int(type_[1:]) // 8}"
