"""`Channel` and `pipeline`: the user's own stages, which are recorded, checked and then run."""
