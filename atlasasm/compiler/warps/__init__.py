"""Warp scheduling: from operations at which lanes wait for each other, to code with no waiting.

`convergence.py` finds the `warp` operations to which a warp's lanes may come apart. The others
simply become `exchange`s, which a gang does in step. `scheduling.py` sends lanes that do come apart
to a loop, `scheduler.py`, that lets each group go on once it is complete. That loop needs to see
the other lanes of the warp, which `lanes.py` does for targets with and without gangs.
`precedence.py` proves that an `activemask` in some of a warp's lanes need not wait for the rest.
`yielding.py` lets the rest of a block run while one of its lanes spins.
"""
