"""The commands: argument parsing and presentation only."""
