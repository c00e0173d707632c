"""The instruction set and programs, as plain data."""
