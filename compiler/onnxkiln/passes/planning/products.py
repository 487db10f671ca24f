"""The pass: marks each product with its `precision`, and each convolution with Winograd's tile."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Attrs, DType, Function, Op, Region, Value
from onnxkiln.passes.exactness import exact_values
from onnxkiln.passes.patches import is_depthwise
from onnxkiln.passes.planning.costs import Costs, Method
from onnxkiln.passes.planning.decisions import deciding_sizes
from onnxkiln.passes.products import is_reduction
from onnxkiln.passes.quantization.balance import Statistics, weighted_channels
from onnxkiln.passes.quantization.dequantized import Kind
from onnxkiln.passes.quantization.weights import low_precision_form
from onnxkiln.passes.rewrite import Settings
from onnxkiln.passes.winograd import is_learned
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant, is_finite
from onnxkiln.prims.index_maps import count_of, shape_of, typical_count
from onnxkiln.prims.queries import inputs_of, tensor_type

_PRODUCTS = frozenset((kiln.MATMUL, kiln.CONV))
_LEAST_GAIN = 0.95  # of the cost in f32; any less is within the model's error
# Products that stay in f32 may add these shares of all products' time, and of their f32 weights.
_SPARED_TIME, _SPARED_ROOM = 0.01, 0.02


def plan_products(entry: Function, settings: Settings) -> Function:
    """Works in place. The plan names the precision of some nodes, and `precision` of the rest."""
    planner = Planner(entry.body, settings)
    methods: dict[Op, Method] = {}
    for node in planner.nodes:
        is_spared = settings.precision == "i16" and planner.decides_sizes(node)
        precision = settings.plan.get(node, "f32" if is_spared else settings.precision)
        chosen = planner.methods(node, precision, insists=node in settings.plan)
        methods |= planner.balanced(chosen, settings.activations.get(node))
    if settings.precision == "i16":
        methods |= planner.not_worth_rounding(methods)
    for op, method in methods.items():
        op.attrs = with_method(op.attrs, method)
    return entry


def with_method(attrs: Attrs, method: Method) -> Attrs:
    chosen = {
        "precision": method.precision != "f32" and method.precision,
        "winograd": method.winograd,
        "activations": method.activations,
    }
    return attrs | {name: value for name, value in chosen.items() if value}


def node_name(loc: Location) -> str:
    """As a plan has it: inside a subgraph or a function, after the way there."""
    leaf = loc.leaves()[0]
    return "/".join((*leaf.path, leaf.node or ""))


class Planner:
    def __init__(self, body: Region, settings: Settings) -> None:
        self.body, self.settings, self.costs = body, settings, Costs.of(body, settings.target)
        self.nodes: dict[str, list[Op]] = defaultdict(list)  # with their products of f32
        for op in body.walk():
            if op.name in _PRODUCTS and tensor_type(op.result).dtype is DType.f32:
                self.nodes[node_name(op.loc)].append(op)

    def methods(self, node: str, precision: str, *, insists: bool = False) -> dict[Op, Method]:
        """For the node's products. One that is as fast in f32 stays so, unless all of them are
        and the caller `insists`."""
        plain = {op: self.cheapest(op, "f32") for op in self.nodes[node]}
        if precision in ("f32", "strict"):
            return plain
        rounded = {
            op: self.cheapest(op, precision) for op in plain if self.may_round(op, precision)
        }
        if precision == "bf16":  # which pays only on later CPUs than the one that costs are for
            faster = {op: each for op, each in rounded.items() if not plain[op].winograd}
        else:
            faster = {op: m for op, m in rounded.items() if m.cost < _LEAST_GAIN * plain[op].cost}
        return plain | (rounded if insists and not faster else faster)

    def balanced(self, methods: dict[Op, Method], activations: str | None) -> dict[Op, Method]:
        """With the statistics of their node, for the products in bytes that those describe."""
        count = Statistics.decode(activations).channels if activations else -1
        return {
            op: each._replace(activations=activations)
            if each.precision == "i8" and weighted_channels(op) == count
            else each
            for op, each in methods.items()
        }

    def decides_sizes(self, node: str) -> bool:
        return not self.deciding.isdisjoint(self.nodes[node])

    def can_take(self, node: str, precision: str) -> bool:
        return any(self.may_round(op, precision) for op in self.nodes.get(node, ()))

    def weight_products(self, node: str) -> list[Op]:
        return [op for op in self.nodes.get(node, ()) if weighted_channels(op)]

    def cheapest(self, op: Op, precision: str) -> Method:
        has_tiles = op.name == kiln.CONV and precision in ("f32", "i16")
        method = self.costs.winograd(op, precision) if has_tiles else None
        return method if method and self.may_transform(op) else self.costs.direct(op, precision)

    def not_worth_rounding(self, methods: dict[Op, Method]) -> dict[Op, Method]:
        """f32 for the products that gain least, as each may add as much error as a large one."""
        named = {op for node in self.settings.plan for op in self.nodes.get(node, ())}
        rounded = (op for op, each in methods.items() if each.precision == "i16")
        plain = {op: self.cheapest(op, "f32") for op in rounded if op not in named}
        time = _SPARED_TIME * sum(each.cost for each in methods.values())
        room = _SPARED_ROOM * sum(map(_weight_count, methods))
        changed = {}
        for op in sorted(plain, key=lambda op: plain[op].cost - methods[op].cost):
            slower = plain[op].cost - methods[op].cost
            larger = _weight_count(op) / 2
            if slower <= time and larger <= room:
                changed[op], time, room = plain[op], time - slower, room - larger
        return changed

    def may_transform(self, conv: Op) -> bool:
        x, w = conv.operands
        if self.settings.precision == "strict" or not is_constant(w) or low_precision_form(w):
            return False
        if x not in self.activations or conv.result in self.exact:
            return False
        return is_learned(w)

    def may_round(self, op: Op, precision: str) -> bool:
        """Weights that are quantised already stay as they are, as do those that are not finite."""
        weights, tuning = op.operands[1], self.settings.target.tuning
        has_no_gemm = is_depthwise(op) if op.name == kiln.CONV else is_reduction(op, tuning)
        if has_no_gemm or 0 in map(count_of, op.operands):
            return False
        if precision == "bf16" or not is_constant(weights):
            return True
        if (form := low_precision_form(weights)) is None:
            return is_finite(weights)
        is_half = form.dtype in (DType.f16, DType.bf16) and not form.count(Kind.SCALE)
        return is_half and is_finite(form.codes)

    @cached_property
    def deciding(self) -> set[Op]:
        return deciding_sizes(self.body, {op for ops in self.nodes.values() for op in ops})

    @cached_property
    def exact(self) -> set[Value]:
        return exact_values(self.body)

    @cached_property
    def activations(self) -> set[Value]:
        """The values that some product has gone into, as opposed to raw data."""
        found: set[Value] = set()
        for op in self.body.walk():
            inside = [inner.name for region in op.regions for inner in region.walk()]
            if not _PRODUCTS.isdisjoint((op.name, *inside)) or not found.isdisjoint(inputs_of(op)):
                found.update(op.results)
        return found


def _weight_count(op: Op) -> int:
    return typical_count(shape_of(op.operands[1])) if is_constant(op.operands[1]) else 0
