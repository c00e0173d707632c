"""What a CUDA kernel asks of a launch's grid and block."""

import math

from atlasasm.isa.cuda_names import short_name
from atlasasm.isa.module import Body
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import launch_fault
from atlasasm.runtime.geometry import format_axes
from atlasasm.runtime.launch import Triple

_HOW_TO_LAUNCH = "such as kernel[LaunchConfig(4, 256)](...), or --grid 4 --block 256 in a command"
_HOW_TO_FILL = {
    "grid": "n / block rounds down: write (n + block - 1) / block, and skip the launch if n is 0"
}


def check_config(body: Body, config: LaunchConfig) -> None:
    """CUDA has no default launch. One in lanes needs no more, and `.reqntid` gives the block."""
    assert body.signature
    given = {"a grid": config.grid, "a block": config.block or body.signature.block}
    if not config.lanes and (missing := [name for name, value in given.items() if not value]):
        message = f"the launch of {short_name(body)} needs {' and '.join(missing)}"
        raise launch_fault("InvalidLaunchConfig", message, hint=_HOW_TO_LAUNCH)
    for name, axes in (("grid", config.grid), ("block", config.block)):
        if axes and 0 in axes:
            launch = f"the launch of {short_name(body)}"
            message = f"{launch} has an empty {name} ({format_axes(axes)}), which CUDA rejects"
            raise launch_fault("InvalidLaunchConfig", message, hint=_HOW_TO_FILL.get(name))


def check_block(body: Body, block: Triple) -> None:
    assert body.cuda and body.signature
    required, most = body.signature.block, body.cuda.most_threads
    if required and block != (*required.axes, 1, 1)[:3]:
        bound = f"exactly {' x '.join(map(str, required.axes))} threads"
    elif 0 < most < math.prod(block):
        bound = f"at most {most:,} threads (its __launch_bounds__)"
    else:
        return
    message = f"{short_name(body)} takes blocks of {bound}, not {format_axes(block)}"
    raise launch_fault("InvalidLaunchConfig", message, body.location)
