"""`kernel[grid, block]`, which remembers the kernels that it has made."""

from typing import Any, Generic, TypeVar

from atlasasm.runtime.config import LaunchConfig

# What a fast path returns for a call that is not like its own. `@kernel` needs it before NumPy.
MISSED = object()

_MOST_CONFIGS = 32

_Kernel = TypeVar("_Kernel")


class Configurable(Generic[_Kernel]):
    _configured: dict[object, _Kernel]

    def _configure(self, config: Any) -> _Kernel:
        """Check what is between the brackets, and make the kernel for that launch."""
        raise NotImplementedError

    def __getitem__(self, config: LaunchConfig | tuple[Any, ...]) -> _Kernel:
        """A `LaunchConfig`, or `grid, block`, perhaps followed by bytes of shared memory."""
        if type(config) is LaunchConfig:
            key = config.grid, config.block, config.lanes, config.shared
        elif type(config) is tuple:
            key = config
            # Other types may hide an error: 4.0 is refused, although it equals 4.
            for part in config:
                if type(part) is not int and not _are_integers(part):
                    return self._configure(config)
        else:
            return self._configure(config)
        kernel = self._configured.get(key)
        if kernel is None:
            if len(self._configured) >= _MOST_CONFIGS:
                self._configured.clear()
            kernel = self._configured[key] = self._configure(config)
        return kernel


def _are_integers(axes: object) -> bool:
    if type(axes) is not tuple:
        return False
    for axis in axes:  # noqa: SIM110, since a generator takes longer than the rest of a subscript
        if type(axis) is not int:
            return False
    return True
