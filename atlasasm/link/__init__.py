"""From any mix of sources, objects and archives to one verified program."""

from atlasasm.link.building import Linked, build
from atlasasm.link.inputs import Input, read_input

__all__ = ["Input", "Linked", "build", "read_input"]
