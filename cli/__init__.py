"""The commands: argument parsing and presentation only.

Each `atlas_*` module is one command. The modules here import each other relatively, since this
folder is installed as `atlasasm.cli` and mypy reads it in place.
"""
