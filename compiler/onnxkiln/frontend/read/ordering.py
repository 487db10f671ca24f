"""Puts a graph's nodes in an order in which each follows its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import AttributeProto, GraphProto, NodeProto


def subgraphs(node: NodeProto) -> list[AttributeProto]:
    return [attribute for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[NodeProto], depth: int = 0) -> Iterator[tuple[NodeProto, int]]:
    """Each node, before those nested in it, with the number of subgraphs around it."""
    for node in nodes:
        yield node, depth
        for attribute in subgraphs(node):
            yield from all_nodes(attribute.g.node, depth + 1)


def sort_nodes(nodes: Sequence[NodeProto]) -> tuple[list[int], list[list[int]]]:
    """Positions in `nodes`, as close to the given order as can be; and one cycle of each tangle."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            producers.setdefault(name, position)

    def needs(position: int) -> Iterator[int]:
        return (producers[name] for name in names_read(nodes[position]) if name in producers)

    order: dict[int, None] = {}
    cycles: list[list[int]] = []
    for root in range(len(nodes)):
        if root in order:
            continue
        path, pending, depths = [root], [needs(root)], {root: 0}
        tangled = 0  # the path is part of a known cycle up to here
        while path:
            needed = next(pending[-1], None)
            if needed is None:
                order[path.pop()] = None
                pending.pop()
                tangled = min(tangled, len(path))
            elif needed not in order and needed not in depths:
                depths[needed] = len(path)
                path.append(needed)
                pending.append(needs(needed))
            elif needed not in order:
                if depths[needed] >= tangled:
                    cycles.append(path[depths[needed] :])
                tangled = len(path)
    return list(order), cycles


def names_read(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around them."""
    yield from node.input
    for attribute in subgraphs(node):
        yield from _captures(attribute.g)


def _captures(graph: GraphProto) -> Iterator[str]:
    local = {each.name for each in graph.input} | {each.name for each in graph.initializer}
    local.update(each.values.name for each in graph.sparse_initializer)
    for node in graph.node:
        # A node cannot read its own output: it means an outer value of the same name.
        yield from (name for name in node.input if name in node.output and name not in local)
        local.update(node.output)
    read = [name for node in graph.node for name in names_read(node)]
    yield from (name for name in (*read, *(o.name for o in graph.output)) if name not in local)
