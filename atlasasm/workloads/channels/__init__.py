"""`Channel` and `pipeline`: stages that the user writes, which are recorded, checked and then run."""
