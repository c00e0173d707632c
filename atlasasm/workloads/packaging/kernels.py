"""Links the kernels of some tasks, from any programs and front ends, into one program."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from atlasasm.isa.image import Image
from atlasasm.isa.module import Body, Constant, Module, SharedArray
from atlasasm.isa.operands import ConstantName, SharedName
from atlasasm.objects.link import LinkedProgram, link_module
from atlasasm.objects.link.inputs import Unit
from atlasasm.objects.link.merging import merge
from atlasasm.objects.link.resolution import definitions, resolve
from atlasasm.runtime.launch import Triple
from atlasasm.targets.aot.program import stored_module
from atlasasm.workloads.graph import Task


def link_tasks(tasks: Iterable[Task], reserved: str) -> tuple[LinkedProgram, dict[Task, str]]:
    """The program, and the name there of each task's kernel. No kernel is named `reserved`.

    Built code serves one shape of block, so a kernel has a copy for each.
    """
    copies: dict[tuple[Image, Triple], str] = {}
    names, units, taken = {}, [], {reserved}
    for task in tasks:
        image, block = task.checked.image, task.binding.geometry.block
        key = image, (1, 1, 1) if 0 in block else block
        if key not in copies:
            module = _module_of(image)
            others = {x.name for x in definitions(module)[1:]}
            wanted = image.kernel.name
            numbered = (f"{wanted}_{n}" if n > 1 else wanted for n in count(1))
            copies[key] = name = next(x for x in numbered if x not in taken and x not in others)
            taken.add(name)
            module = replace(module, bodies=(_renamed(image.kernel, name), *module.bodies[1:]))
            units.append(Unit(name, _private(stored_module(module, {name: key[1]}))))
        names[task] = copies[key]
    return link_module(merge(resolve(units, []))), names


def _module_of(image: Image) -> Module:
    """The kernel first, and what it uses. An image may have renamed a module's arrays."""
    constants: dict[str, Constant] = {}
    shared: dict[str, SharedArray] = {}
    for placement in image.placements:
        body = placement.body
        own = {x.name for x in body.constants} | {x.name for x in body.shared}
        for pc, instruction in enumerate(body.instructions, placement.start):
            for leaf, placed in zip(instruction.leaves(), image.code[pc].leaves(), strict=True):
                match leaf, placed:
                    case ConstantName(name), ConstantName(new) if new in image.constants:
                        if name not in own:
                            constants[name] = replace(image.constants[new], name=name)
                    case SharedName(name), SharedName(new) if new in image.shared:
                        if name not in own:
                            shared[name] = replace(image.shared[new], name=name)
    bodies = tuple(placement.body for placement in image.placements)
    variables = tuple(image.variables.values())
    return Module(bodies, (*constants.values(),), (*shared.values(),), variables=variables)


def _renamed(kernel: Body, name: str) -> Body:
    cuda = kernel.cuda
    if cuda and name != kernel.name:  # the linker keeps one kernel for each symbol
        cuda = replace(cuda, symbol=cuda.symbol + name.removeprefix(kernel.name))
    return replace(kernel, name=name, bare=False, cuda=cuda)


def _private(module: Module) -> Module:
    """Two kernels of one program each bring a copy of what they both use."""
    bodies = tuple(x if x.is_kernel else replace(x, exported=False) for x in module.bodies)
    constants = tuple(replace(x, exported=False) for x in module.constants)
    return replace(module, bodies=bodies, constants=constants)
