"""`triton.autotune`, with no timing.

Times on a CPU say nothing about a GPU, and each configuration takes seconds to compile. So the
smallest one that fits is chosen, the same in every run, and the kernel runs only once.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, OutOfResources

_BEST, _NOT_CHOSEN = [0.0] * 3, [math.inf] * 3  # three quantiles of a time


def install() -> None:
    prune = Autotuner.prune_configs

    def smallest_first(tuner: Any, keywords: dict[str, Any]) -> list[Any]:
        tuner._has_chosen = False  # each tuning starts here
        return sorted(prune(tuner, keywords), key=_work_of_a_thread)

    Autotuner.prune_configs, Autotuner._bench = smallest_first, _rate
    Autotuner._has_chosen = False  # for a subclass that prunes by itself


def _work_of_a_thread(config: Any) -> float:
    """Roughly, if the configuration's numbers are the sizes of blocks."""
    sizes = (x for x in config.kwargs.values() if isinstance(x, int) and x > 0)
    return math.prod(sizes) / int(config.num_warps)


def _rate(tuner: Any, *args: Any, config: Any, **keywords: Any) -> list[float]:
    if tuner._has_chosen:
        return _NOT_CHOSEN
    if conflicts := keywords.keys() & config.kwargs.keys():
        raise ValueError(f"the call gives {', '.join(sorted(conflicts))}, which autotune sets")
    if not tuner.user_defined_pre_hook:
        tuner.pre_hook = functools.partial(_reset_to_zero, tuner.reset_to_zero)
    keywords |= config.all_kwargs()
    if config.pre_hook:  # it may set the shape of a descriptor's block
        config.pre_hook(tuner.nargs | keywords)
    try:
        tuner.fn.run(*args, **keywords | {"warmup": True})._init_handles()
    except (OutOfResources, CompileTimeAssertionFailure):
        return _NOT_CHOSEN
    tuner._has_chosen = True
    return _BEST


def _reset_to_zero(names: Iterable[str], arguments: Mapping[str, Any], reset_only: bool) -> None:
    """Triton calls it once after tuning. Its own hook takes only tensors."""
    for value in (arguments[name] for name in names):
        if hasattr(value, "zero_"):
            value.zero_()
        elif value is not None:
            value[...] = 0
