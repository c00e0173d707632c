"""A CUDA C++ input as an object."""

from atlasasm.frontends.asm import Assembled
from atlasasm.frontends.cuda.compilation import CompiledFile
from atlasasm.frontends.cuda.templates import kernel_templates
from atlasasm.isa.module import Module
from atlasasm.objects.link.translations import cached_translation


def translate_cuda(compiled: CompiledFile) -> Assembled:
    sources = tuple(compiled.sources.values())
    templates = kernel_templates(sources)
    return Assembled(_module(compiled), compiled.warnings, sources, {}, templates, compiled.symbol)


def _module(compiled: CompiledFile) -> Module:
    ptx, debug_ptx, sources = compiled.ptx, compiled.debug_ptx, compiled.sources
    texts = [(each.name, each.text) for each in (ptx, debug_ptx, *sources.values()) if each]

    def translate() -> Module:
        from atlasasm.frontends.ptx import translate_ptx  # slow to import

        return translate_ptx(ptx, debug_ptx, sources)

    return cached_translation(ptx.name, ([*sources], texts), translate)
