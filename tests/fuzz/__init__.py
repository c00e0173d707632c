"""Fuzzing of the project's own parsers. `python -m fuzz --help` says how to run it.

Each target is a module with:

    STAGES               how far an input can get
    ACCEPTED             the stage that makes an input worth changing further
    seeds()              inputs to start from, as bytes; the seeded tests take only the first few
    mutated(data, rng)   a change that knows the format
    mended(data)         the same input with right checksums and lengths
    check(data)          yields each stage that the input passes; any exception is a finding
"""

TARGETS = ("source", "ptx", "objects", "archives", "crate", "fatbins", "manifests", "debugger")
