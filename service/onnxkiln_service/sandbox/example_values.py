"""Values for the inputs that a model divides by or takes as sizes, where zeros would fail."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

Json = dict[str, Any]

# By operator, the operands that must not be zero, and those whose zeros reach the result.
_NOT_ZERO = {
    **dict.fromkeys(("Div", "Mod", "Expand", "Tile", "TopK", "OneHot"), (1,)),
    **dict.fromkeys(("QuantizeLinear", "Reshape"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "Reciprocal", "Log"), (0,)),
    **{"Range": (2,), "Resize": (2, 3), "Slice": (4,)},
}
_KEEP_ZERO = {
    *("Abs", "Cast", "Expand", "Flatten", "Gather", "Identity", "Neg", "ReduceMax", "ReduceSum"),
    *("Reshape", "Slice", "Sqrt", "Squeeze", "Transpose", "Unsqueeze"),
}
_KEEP_ZERO_OF_ANY = {"Concat", "Mul"}


def with_usable_values(examples: list[Json], graph: Json) -> list[Json]:
    """`graph` is the page's description of the model."""
    users: dict[int, list[tuple[int, int]]] = defaultdict(list)
    nodes = graph["nodes"]
    for number, node in enumerate(nodes):
        for position, source in enumerate(node["inputs"]):
            if source:
                users[source[0]].append((number, position))
    must_not_be_zero: set[int] = set()
    for number in reversed(range(len(nodes))):  # a node's users come after it
        for user, position in users[number]:
            op = nodes[user].get("op")
            keeps_zero = op in _KEEP_ZERO_OF_ANY or (op in _KEEP_ZERO and position == 0)
            if position in _NOT_ZERO.get(op, ()) or (keeps_zero and user in must_not_be_zero):
                must_not_be_zero.add(number)

    def usable(example: Json, number: int) -> Json:
        if example["values"] or number not in must_not_be_zero:
            return example
        is_shape = any(nodes[user].get("op") == "Reshape" and at == 1 for user, at in users[number])
        ones = [1] * (sum(example["dims"]) - 1)
        return example | {"values": [*ones, -1] if is_shape and len(ones) < 32 else [1]}

    inputs = [n for n, node in enumerate(nodes) if node["kind"] == "input" and node["graph"] == 0]
    return list(map(usable, examples, inputs)) if len(inputs) == len(examples) else examples
