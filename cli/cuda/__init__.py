"""The parts of `atlas-cuda`."""
