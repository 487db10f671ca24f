"""Variants of an entry that `precision=auto` runs, to learn what rounding each node would cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnxkiln.ir import DType, Function, Op, Region
from onnxkiln.ir.signature import Port
from onnxkiln.passes.patches import channels_first
from onnxkiln.passes.planning.costs import Method
from onnxkiln.passes.planning.products import with_method
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.passes.transposes import permuted
from onnxkiln.prims import Graph, Tensor, if_else, kiln, stack

SWITCHES = "kiln.switches"  # the input that picks each node's variant

Variants = Sequence[Mapping[Op, Method]]  # of one node: in each, a method for all its products


def with_switches(entry: Function, nodes: Sequence[Variants]) -> Function:
    """One library then serves every trial. It takes one more input, with a number for each node."""
    assert entry.signature is not None
    inputs = (*entry.signature.inputs, Port(SWITCHES, DType.i32, (len(nodes),)))
    body = Region(list(entry.body.args), entry.body.ops)
    Graph(body, entry.loc).argument(DType.i32, [len(nodes)])
    signature = replace(entry.signature, inputs=inputs)
    return _Switched(replace(entry, body=body, signature=signature), nodes).run()


def with_moments(entry: Function, products: Sequence[Op]) -> Function:
    """With one more output for each product: the mean and the mean square of each input channel."""
    assert entry.signature is not None
    ports = [Port(f"kiln.moments.{n}", DType.f32, (2, "?")) for n in range(len(products))]
    signature = replace(entry.signature, outputs=(*entry.signature.outputs, *ports))
    return replace(_Observed(entry, products).run(), signature=signature)


class _Switched(Rewriter):
    def __init__(self, entry: Function, nodes: Sequence[Variants]) -> None:
        super().__init__(entry)
        self.variants = {
            op: (number, [each[op] for each in variants])
            for number, variants in enumerate(nodes)
            for op in variants[0]
        }

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op not in self.variants:
            return super().rewrite(op)
        (number, methods), operands = self.variants[op], [self.new[each] for each in op.operands]
        switch, is_conv = self.new[self.entry.body.args[-1]][number], op.name == kiln.CONV

        def product(method: Method) -> list[Tensor]:
            result = self.graph.emit(op.name, operands, **with_method(op.attrs, method))
            # A branch gives channels last, or there would be two transposes around each.
            return [permuted(result, [0, *range(2, result.rank), 1]) if is_conv else result]

        def from_on(position: int) -> list[Tensor]:
            if len(set(methods[position:])) == 1:
                return product(methods[position])
            branches = partial(product, methods[position]), partial(from_on, position + 1)
            return if_else(switch.eq(position), *branches)

        (result,) = from_on(0)
        return [channels_first(result) if is_conv else result]


class _Observed(Rewriter):
    def __init__(self, entry: Function, products: Sequence[Op]) -> None:
        super().__init__(entry)
        self.products = products

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op is not self.entry.body.ops[-1]:
            return super().rewrite(op)
        results = [self.new[each] for each in op.operands]
        return self.copy(op, [*results, *map(self.moments, self.products)])

    def moments(self, product: Op) -> Tensor:
        x = self.new[product.operands[0]]
        channels = 1 if product.name == kiln.CONV else x.rank - 1
        others = [axis for axis in range(x.rank) if axis != channels]
        return stack([x.mean(others), (x * x).mean(others)], 0)
