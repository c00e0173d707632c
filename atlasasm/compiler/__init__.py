"""Lowering to a small typed IR, and the analyses and passes that targets choose from."""
