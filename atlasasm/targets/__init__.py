"""One folder a target: each renders the IR, and loads and launches the result."""
