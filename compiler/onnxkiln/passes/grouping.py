"""Decides which ops share a kernel.

Views are free: each kernel that reads one gets its own copy. Every other op joins the group that
computes one of its operands element for element, as long as nothing outside has used that group.
A kernel runs where its last op stood, so ops only ever move later.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from onnxkiln.ir import DType, Op, Shape, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import count_of, matching_axes, shape_of, view_chain
from onnxkiln.prims.patterns import ANY, mapped, matches
from onnxkiln.prims.queries import inputs_of
from onnxkiln.symbolic import Size

# Bounds the size of a loop body, and the depth of the recursion that lowers it.
_MAX_OPS = 120
_MAX_JOINED_OPS = 32
_WIDENED_BYTES = mapped("cast", ANY.of_type(DType.u8), to=DType.f32)


@dataclass(eq=False)
class Group:
    ops: list[Op] = field(default_factory=list)
    anchor: Op | None = None  # its first op that is neither elementwise nor a store
    is_open: bool = True
    size: int = 0  # ops, and the views between them

    @property
    def reduces(self) -> bool:
        return self.anchor is not None and self.anchor.name == kiln.REDUCE

    @property
    def is_plain(self) -> bool:
        return self.anchor is None and all(op.name in kiln.ELEMENTWISE for op in self.ops)


def find_groups(ops: list[Op]) -> dict[Op, Group]:
    """The group of each of a region's ops that runs in a kernel."""
    grouper = _Grouper(ops)
    for op in ops:
        if op.name not in kiln.VIEWS:
            grouper.place(op)
    return grouper.groups


def users_beneath_views(ops: list[Op]) -> dict[Value, set[Op]]:
    users: dict[Value, set[Op]] = defaultdict(set)
    for op in ops:
        if op.name not in kiln.VIEWS:
            for value in inputs_of(op):
                users[view_chain(value)[0]].add(op)
    return users


class _Grouper:
    def __init__(self, ops: list[Op]) -> None:
        self.groups: dict[Op, Group] = {}
        self.users = users_beneath_views(ops)
        self.latest: Group | None = None  # of those with an anchor

    def place(self, op: Op) -> None:
        producers = list(dict.fromkeys(filter(None, map(self.group_of, inputs_of(op)))))
        group = None
        if op.name in kiln.KERNEL_OPS:
            hosts = [each for each in producers if self.may_join(op, each)]
            group = max(hosts, key=lambda each: each.anchor is not None, default=None) or Group()
            if group.anchor is None and op.name in kiln.ANCHORS:
                group.anchor, self.latest = op, group
            for other in producers:
                if other is not group and self.may_absorb(op, group, other, other in hosts):
                    self.add(group, other.ops)
            self.add(group, [op])
        for other in producers:
            other.is_open &= other is group

    def add(self, group: Group, ops: list[Op]) -> None:
        group.ops += ops
        group.size += sum(1 + len(view_chain(op.operands[0])[1]) for op in ops)
        self.groups.update(dict.fromkeys(ops, group))

    def group_of(self, value: Value) -> Group | None:
        source = view_chain(value)[0].op
        return self.groups.get(source) if source else None

    def edges(self, op: Op, group: Group) -> list[tuple[int, Value]]:
        """The operands of `op` that `group` computes, with their positions."""
        return [(i, each) for i, each in enumerate(op.operands) if self.group_of(each) is group]

    def may_join(self, op: Op, group: Group) -> bool:
        if not group.is_open or group.size >= _MAX_OPS or count_of(op.result) == 0:
            return False
        if group.anchor is not None and group.anchor.name in kiln.NO_EPILOGUE:
            return False
        if group.anchor and group.anchor.name == kiln.CONCAT and not self.suits_pieces(op, group):
            return False
        # Its user is in a later kernel, which had better read the bytes than the floats.
        if matches(_WIDENED_BYTES, op.result) and self.latest not in (group, None) and group.anchor:
            return False
        return all(self.follows(op, *edge, group) for edge in self.edges(op, group))

    def suits_pieces(self, op: Op, join: Group) -> bool:
        """Each piece of a join repeats its epilogue, and need not line up with a view's axes."""
        assert join.anchor is not None
        is_direct = all(each.op in self.groups for _, each in self.edges(op, join))
        return is_direct and len(join.anchor.operands) * len(join.ops) <= _MAX_JOINED_OPS

    def follows(self, op: Op, position: int, operand: Value, group: Group) -> bool:
        """Whether `op` needs `operand` at the very moment when `group` has it in a register."""
        source, chain = view_chain(operand)
        assert source.op is not None
        kinds = {view.name for view in chain}
        if source.op.name in kiln.STORES or count_of(source) == 0:
            return False
        # Schedules tell values apart by their counts, so these must agree in form, too.
        if any(count_of(view.result) != count_of(source) for view in chain):
            return False
        if op.name in kiln.STORES:
            in_order = all(map(_keeps_innermost, chain)) or group.is_plain
            return position == 0 and kinds <= {kiln.RESHAPE, kiln.TRANSPOSE} and in_order
        if not kinds <= {kiln.RESHAPE} or (op.name == kiln.GATHER and position == 0):
            return False
        # A reduction's loops cannot follow a reshape that cuts or joins the rows they run along.
        recut = _innermost(shape_of(source)) != _innermost(shape_of(operand))
        if recut and (op.name == kiln.REDUCE or group.reduces):
            return False
        if op.name == kiln.REDUCE:
            return group.anchor is None or (group.reduces and _same_rows(op, group.anchor))
        if op.name not in kiln.ELEMENTWISE:
            return False
        if count_of(operand) == count_of(op.result):
            return True
        if not group.reduces or op.name != kiln.MAP:
            return False
        assert group.anchor is not None
        row, whole = shape_of(group.anchor.result), shape_of(group.anchor.operands[0])
        return shape_of(op.result) == whole and shape_of(operand) in (row, ())

    def may_absorb(self, op: Op, group: Group, other: Group, could_join: bool) -> bool:
        """Whether `other` can be computed on demand inside `group`, each element once."""
        if not (other.is_open and other.is_plain) or group.size + other.size >= _MAX_OPS:
            return False
        if op.name in kiln.TILED:
            return False
        if could_join and (group.anchor is None or group.reduces):
            return True
        members = {op, *other.ops}
        if any(not self.users[each.result] <= members for each in other.ops):
            return False
        for position, operand in self.edges(op, other):
            if any(view.name in (kiln.BROADCAST, kiln.WINDOW) for view in view_chain(operand)[1]):
                return False
            if op.name in kiln.ELEMENTWISE and count_of(operand) != count_of(op.result):
                return False
            if any(map(_joins_innermost, view_chain(operand)[1])):
                return False
            if (op.name, position) in ((kiln.GATHER, 0), (kiln.PAD, 1)):
                return False
        return True


def _same_rows(a: Op, b: Op) -> bool:
    return (shape_of(a.operands[0]), a.attrs["axes"]) == (shape_of(b.operands[0]), b.attrs["axes"])


def _innermost(shape: Shape) -> Size:
    return next((size for size in reversed(shape) if size != 1), 1)


def _joins_innermost(view: Op) -> bool:
    """Whoever reads through it has to divide, to find the axes beneath."""
    if view.name != kiln.RESHAPE:
        return False
    runs = matching_axes(shape_of(view.operands[0]), shape_of(view.result))
    return bool(runs) and len(runs[-1][0]) > 1


def _keeps_innermost(view: Op) -> bool:
    """Otherwise the group's vectors would have to be stored lane by lane."""
    if view.name != kiln.TRANSPOSE:
        return True
    shape: Shape = shape_of(view.operands[0])
    moved = [axis for axis in view.attrs["perm"] if shape[axis] != 1]
    return not moved or moved[-1] == max(moved)
