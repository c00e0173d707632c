"""Canonicalises loops: any control flow becomes nested loops, and the blocks are put in order.

An irreducible cycle gets one header, which dispatches on a variable. In the order, only a latch
jumps backwards. A loop's blocks are contiguous, and so are the blocks that one block dominates.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import common_ancestor, predecessors, reachable, update_structure
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop
from atlasasm.compiler.ir.ops import Stage
from atlasasm.compiler.options import CompileOptions
from atlasasm.isa.types import Type

_Node = Block | Loop


def canonicalise_loops(kernel: KernelIR, _options: CompileOptions) -> None:
    for region in kernel.regions:
        region.blocks = _ordered_blocks(region.blocks[0])
        update_structure(region)
    kernel.stage = Stage.LOOPS


def _ordered_blocks(entry: Block) -> list[Block]:
    orders: dict[Loop | None, list[_Node]] = {}
    pending: list[tuple[Loop | None, list[Block]]] = [(None, reachable(entry))]
    while pending:
        loop, members = pending.pop()
        inner = _find_loops(loop, members)
        pending += inner.items()
        orders[loop] = _order(members, inner)
    blocks: list[Block] = []
    stack = orders[None][::-1]
    while stack:
        node = stack.pop()
        if isinstance(node, Loop):
            stack += orders[node][::-1]
        else:
            blocks.append(node)
    return blocks


def _find_loops(outer: Loop | None, members: list[Block]) -> dict[Loop, list[Block]]:
    """The outermost loops among `members`, to which any blocks that they need are added."""
    cycles = list(_cycles(members))
    sources = predecessors(members)
    loops = {}
    for cycle in cycles:
        inside = set(cycle)
        entries = [block for block in cycle if not inside.issuperset(sources[block])]
        location = entries[0].location
        preheader, header, latch = Block(location), Block(location), Block(location)
        preheader.successors, latch.successors = [header], [header]
        ends = [x for target in entries for x in sources[target] if x in inside]
        latch.ends_short_loop = all(x.ends_short_loop for x in ends)
        for end in ends:
            end.ends_short_loop = False
        added = [header, latch]
        builder = IRBuilder(header)
        choice = Variable("loop_entry", Type.u32)
        for number, target in enumerate(entries):
            for source in sources[target]:
                onward = latch if source in inside else preheader
                if len(entries) > 1:
                    builder.block = builder.new_block()
                    builder.set(choice, number)
                    builder.jump(onward)
                    onward = builder.block
                    (added if source in inside else members).append(onward)
                source.successors = [onward if s is target else s for s in source.successors]
        builder.block = header
        builder.dispatch(partial(builder.get, choice), list(enumerate(entries)))
        added += _between(header, inside)
        members += (preheader, *added)
        loops[Loop(header, latch, outer)] = added + cycle
    return loops


def _between(header: Block, cycle: set[Block]) -> list[Block]:
    """The blocks by which a header dispatches into its cycle."""
    found = [header]
    for block in found:
        found += (successor for successor in block.successors if successor not in cycle)
    return found[1:]


def _cycles(members: list[Block]) -> Iterator[list[Block]]:
    """The strongly connected components that hold a cycle, ignoring edges to `members[0]`."""
    unvisited = set(members[1:])
    path = [(members[0], iter(members[0].successors))]
    numbers = {members[0]: 0}  # of the blocks not yet in a component
    open_blocks, roots = [members[0]], [0]
    while path:
        block, successors = path[-1]
        successor = next(successors, None)
        if successor is None:
            path.pop()
            if roots[-1] == numbers[block]:
                component = open_blocks[roots[-1] :]
                del open_blocks[roots.pop() :]
                for member in component:
                    del numbers[member]
                if len(component) > 1 or block in block.successors:
                    yield component
        elif successor in unvisited:
            unvisited.remove(successor)
            numbers[successor] = len(open_blocks)
            roots.append(len(open_blocks))
            open_blocks.append(successor)
            path.append((successor, iter(successor.successors)))
        elif numbers.get(successor):
            while roots[-1] > numbers[successor]:
                roots.pop()


def _order(members: list[Block], inner: dict[Loop, list[Block]]) -> list[_Node]:
    """Orders the acyclic graph of a loop's own blocks and its inner loops."""
    node_of: dict[Block, _Node] = {block: block for block in members}
    for each, blocks in inner.items():
        node_of.update(dict.fromkeys(blocks, each))
    root = members[0]
    edges: dict[_Node, list[_Node]] = defaultdict(list)
    edge_counts: dict[_Node, int] = defaultdict(int)
    arrived: dict[_Node, list[_Node]] = defaultdict(list)
    for block in members:
        for successor in block.successors:
            if successor is not root and node_of.get(successor) not in (None, node_of[block]):
                edges[node_of[block]].append(node_of[successor])
                edge_counts[node_of[successor]] += 1

    rank = {node: number for number, node in enumerate(dict.fromkeys(node_of.values()))}
    dominator: dict[_Node, _Node] = {root: root}
    depth: dict[_Node, int] = {root: 0}
    children: dict[_Node, list[_Node]] = defaultdict(list)
    ready: list[tuple[int, _Node]] = [(0, root)]
    while ready:
        _, node = heapq.heappop(ready)
        for after in edges[node]:
            arrived[after].append(node)
            if len(arrived[after]) == edge_counts[after]:
                above = dominator[after] = common_ancestor(arrived[after], dominator, depth)
                depth[after] = depth[above] + 1
                children[above].append(after)
                heapq.heappush(ready, (rank[after], after))

    order: list[_Node] = []
    stack: list[_Node] = [root]
    while stack:
        node = stack.pop()
        order.append(node)
        stack += children[node][::-1]
    return order
