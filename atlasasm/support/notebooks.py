"""IPython and Jupyter, if the program runs in one. Nothing here imports them."""

import linecache
import sys
from typing import Any


def ipython_shell() -> Any:
    """None outside IPython."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find and find()


def cell_name(path: str) -> str | None:
    """Such as `In[2]`, if the path is a cell's. Cells that the history lacks may share a number."""
    describe = getattr(getattr(ipython_shell(), "compile", None), "format_code_name", None)
    if not (describe and (found := describe(path))):
        return None
    first = next((x for x in [*linecache.cache] if describe(x) == found), None)
    name = found[1].replace(" ", "")
    return name if first == path and name.startswith("In[") else None
