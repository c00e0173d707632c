"""Runs a chain of tasks tile by tile, so that its intermediate arrays stay in the cache."""
