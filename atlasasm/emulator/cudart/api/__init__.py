"""The calls of CUDA's runtime API, each under its own name. `table.py` collects them."""
