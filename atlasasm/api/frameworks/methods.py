"""`to_jax` and `to_torch`. Every kernel has them, so this loads nothing until one is called."""

import importlib
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.errors import AtlasError

if TYPE_CHECKING:
    from atlasasm.api.frameworks.operations import Operation


class Exportable:
    def _operation(self, results: Any = None, writes: Collection[str] = ()) -> "Operation":
        raise NotImplementedError

    def to_jax(
        self,
        *,
        backward: "Exportable | None" = None,
        results: Any = None,
        writes: Collection[str] = (),
        backward_results: Any = None,
    ) -> Callable[..., Any]:
        """A function of JAX arrays, for `jit` and `vmap`, and with a `backward` kernel for `grad`.

        It changes no argument, and returns new arrays for those that the kernel writes. For a
        workload that cannot be traced, `results` and `writes` say what it returns and changes.
        """
        operations = self._operations(backward, results, writes, backward_results)
        _require("jax")
        from atlasasm.api.frameworks.jax_functions import jax_function

        return jax_function(*operations)

    def to_torch(
        self,
        *,
        backward: "Exportable | None" = None,
        results: Any = None,
        writes: Collection[str] = (),
        backward_results: Any = None,
    ) -> Callable[..., Any]:
        """A custom op of PyTorch, which takes and changes tensors as a plain call does arrays.

        The arguments are those of `to_jax`.
        """
        operations = self._operations(backward, results, writes, backward_results)
        _require("torch")
        from atlasasm.api.frameworks.torch_ops import torch_op

        return torch_op(*operations)

    def _operations(
        self, backward: object, results: Any, writes: Collection[str], backward_results: Any
    ) -> "tuple[Operation, Operation | None]":
        if isinstance(backward, Exportable):
            from atlasasm.api.frameworks.gradients import Backward

            pair = self._operation(results, writes), backward._operation(backward_results)
            Backward(*pair).check_names()
            return pair
        if backward is not None or backward_results is not None:
            wanted = "a kernel, a fused function or a workload"
            raise ArgumentError(f"backward= takes {wanted}, not {backward!r:.60}")
        return self._operation(results, writes), None


def refuse_declarations(results: Any, writes: Collection[str]) -> None:
    if results is not None or writes:
        raise ArgumentError("results= and writes= are for workloads: a kernel declares its own")


def _require(framework: str) -> None:
    try:
        importlib.import_module(framework)
    except ModuleNotFoundError as error:
        how = f"install atlasasm's extra, as with pip install '.[{framework}]'"
        message = f"to_{framework} needs {error.name}: {how}"
        raise AtlasError("MissingExtra", message) from None
