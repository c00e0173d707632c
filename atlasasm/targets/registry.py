"""The targets by name."""

from atlasasm.targets.target import Target


def targets() -> dict[str, Target]:
    return {}
