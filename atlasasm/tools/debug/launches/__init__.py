"""A program's earlier launches: saving them, and following a value back into them."""
