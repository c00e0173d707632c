"""Translated PTX in the disk cache, since reading an object beats translating."""

import functools
import os
from collections.abc import Callable
from importlib import import_module

from atlasasm.isa.module import Module
from atlasasm.objects.elf import read_module, write_module
from atlasasm.support import cache
from atlasasm.support.version import VERSION

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_TRANSLATOR_FOLDERS = ("support", "isa", "frontends/asm", "frontends/ptx", "objects/elf")


def cached_translation(name: str, inputs: object, translate: Callable[[], Module]) -> Module:
    """The `repr` of `inputs` must cover all that `translate` reads."""
    # Other files are named relative to the current folder.
    key = cache.key_of("module", _translator_digest(), os.path.abspath(""), name, inputs)
    if content := cache.read_entry(key, VERSION):
        return read_module(name, content)
    module = translate()
    if cache.folder():
        cache.write_entry(key, VERSION, write_module(module))
    return module


@functools.cache
def _translator_digest() -> bytes:
    folders = (os.path.join(_PACKAGE_ROOT, name) for name in _TRANSLATOR_FOLDERS)
    return cache.folders_digest([*folders, *import_module("atlasasm.grammar").__path__])
