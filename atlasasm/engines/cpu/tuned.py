"""The results of tuning, which the disk cache keeps for each kernel, block and processor."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from atlasasm.compiler.options import CompileOptions
from atlasasm.runtime import kernel_cache
from atlasasm.runtime.records import from_json, to_json
from atlasasm.support import cache

_SUFFIX = ".tuning"

Outcome = Literal["faster", "no-gain", "different-bits", "too-long", "no-memory", "fault"]


class Settings(NamedTuple):
    """The fields of `CompileOptions` that tuning searches. With 0 the compiler chooses."""

    width: int = 0
    unrolling: int = 0
    coarsening: int = 0

    def applied_to(self, options: CompileOptions) -> CompileOptions:
        return dataclasses.replace(options, **self._asdict()) if any(self) else options

    def __str__(self) -> str:
        chosen = (f"{name} {value}" for name, value in self._asdict().items() if value)
        return ", ".join(chosen) or "the default code"


class Tuning(NamedTuple):
    """What a search found. `str()` says it in a sentence."""

    kernel: str
    lanes: int  # of the launch that was timed
    budget: float  # seconds
    outcome: Outcome
    settings: Settings = Settings()
    default_seconds: float = 0.0
    seconds: float = 0.0
    tried: int = 0  # the versions that were run, with the default
    is_complete: bool = False  # the search ended before its time did
    is_kept: bool = False  # in the disk cache

    @property
    def speed_up(self) -> float:
        return self.default_seconds / self.seconds if self.seconds else 1.0

    def __str__(self) -> str:
        versions = f"{self.tried} version{'s' * (self.tried != 1)} tried"
        versions += "" if self.is_complete else " before the time ran out"
        default = _duration(self.default_seconds)
        match self.outcome:
            case "faster":
                gain = f"{self.speed_up:.2f} times as fast with {self.settings}"
                found = f"{gain}: {_duration(self.seconds)}, not {default} ({versions})"
            case "no-gain":
                found = f"nothing is clearly faster than the default's {default} ({versions})"
            case "different-bits":
                found = "not tuned, since its result depends on the order of the lanes"
            case "too-long":
                found = f"not tuned, since a launch takes too long for {self.budget:g} s of tuning"
            case "no-memory":
                found = "not tuned, since there is no memory for a copy of what it writes"
            case "fault":
                found = "not tuned, since the launch fails"
        return f"{self.kernel}, {self.lanes:,} lane{'s' * (self.lanes != 1)}: {found}"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms")
    return f"{seconds * scale:.3g} {unit}"


def _fingerprint() -> str:
    from atlasasm.targets.llvm import toolchain

    return toolchain.fingerprint() + kernel_cache.compiler_digest().hex()


def _key(code_key: str) -> str:
    """Processors that share a cache each keep their own result."""
    return cache.key_of(code_key, _fingerprint())


def _read(key: str) -> Tuning | None:
    content = cache.read_entry(key, _fingerprint(), _SUFFIX)
    return None if content is None else from_json(Tuning, json.loads(content))


def read(code_key: str) -> Tuning | None:
    """The result for the kernel whose default code has this key."""
    return _read(_key(code_key))


def keep(code_key: str, tuning: Tuning) -> Tuning:
    """Returns it, with `is_kept` set if the cache took it."""
    kept = tuning._replace(is_kept=True)
    cache.write_entry(_key(code_key), _fingerprint(), json.dumps(to_json(kept)).encode(), _SUFFIX)
    return kept if read(code_key) == kept else tuning


def kept_results() -> Iterator[Tuning]:
    """Those that are valid for this compiler and processor."""
    return filter(None, (_read(path.stem) for path in cache.entries(_SUFFIX)))


def forget_all() -> int:
    """Returns how many there were. Raises `OSError` if the cache is read-only."""
    paths = cache.entries(_SUFFIX)
    for path in paths:
        path.unlink(missing_ok=True)
    return len(paths)
