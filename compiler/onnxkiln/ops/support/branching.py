"""Builds a branch for each case of a choice, and joins their results, whatever their kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TypeVar

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Op, Region
from onnxkiln.ops.support.forks import Cases, Choice, Outcome, Variant, describe
from onnxkiln.ops.support.forks import Forked as Forked
from onnxkiln.ops.support.sequence_values import Data, joint_layout, layout_of
from onnxkiln.prims import Graph, Tensor, if_else, kiln
from onnxkiln.prims.control import bound_symbols
from onnxkiln.prims.folding import sizes_of
from onnxkiln.prims.queries import beneath_reshapes
from onnxkiln.symbolic import Size, Symbol, free_symbols, substitute

T = TypeVar("T")

LONGEST_LIST = 8  # of sizes or axes, where its length is open

# Whoever walks subgraphs reports their faults rather than raising them. Inside this, it holds them
# back and raises `SubgraphFault`, as the fault may be that of one case only.
HOLD_FAULTS: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar(
    "hold_faults", default=nullcontext
)
_IS_ONE_CASE = ContextVar("is_one_case", default=False)
_NOT_THE_MODELS = ("unknown-rank", "unsupported", "internal-error")


class SubgraphFault(ModelError):
    pass


@record
class Branch:
    """Built but not yet finished, as the form of its results depends on the other branches too."""

    cases: Cases
    region: Region
    values: list[Outcome]

    @staticmethod
    def build(choice: Choice, cases: Cases, make: Callable[[], Sequence[Outcome]]) -> Branch:
        with choice.assuming(cases), choice.graph.inside(Region()) as region:
            values = [x.narrowed() if isinstance(x, Forked) else x for x in make()]
        return Branch(cases, region, values)

    @cached_property
    def symbols(self) -> set[Symbol]:
        return bound_symbols(self.region)

    @cached_property
    def ops(self) -> set[Op]:
        return set(self.region.walk())

    def is_outer(self, sizes: Iterable[Size]) -> bool:
        return not any(free_symbols(size) & self.symbols for size in sizes)


@contextmanager
def _one_case() -> Iterator[None]:
    token = _IS_ONE_CASE.set(True)
    try:
        with HOLD_FAULTS.get()():
            yield
    finally:
        _IS_ONE_CASE.reset(token)


def branch_or_misfit(
    choice: Choice, cases: Cases, make: Callable[[], Sequence[Outcome]]
) -> Branch | SubgraphFault:
    """For an If. Where it is built for one rank of several, a branch need not fit that rank."""
    try:
        with _one_case() if _IS_ONE_CASE.get() else nullcontext():
            return Branch.build(choice, cases, make)
    except SubgraphFault as fault:
        if fault.code in _NOT_THE_MODELS:
            raise
        return fault


def by_case(
    choice: Choice, groups: Sequence[Cases], build: Callable[[Cases], Sequence[Outcome]]
) -> list[Outcome]:
    """Builds each group of cases, the likeliest first. One that does not fit is refused at run
    time, unless none fits."""
    if len(groups) == 1:
        return list(build(groups[0]))

    def fail(cases: Cases, error: ModelError) -> list[Outcome]:
        if not isinstance(error, SubgraphFault):
            raise error
        with choice.assuming(cases):
            return list(build(cases))  # which reports it at its own node

    branches, misfits = [], {}
    for cases in groups:
        try:
            with _one_case():
                branch = Branch.build(choice, cases, partial(build, cases))
        except ModelError as error:
            if error.code in _NOT_THE_MODELS:
                return fail(cases, error)
            misfits[cases] = error
        else:
            branches.append(branch)
    if not branches:
        return fail(groups[0], misfits[groups[0]])
    left: Cases = frozenset().union(*groups)
    for cases, misfit in misfits.items():
        left -= cases
        message = f"it cannot take what {describe(choice)} gives in this run: {misfit.message}"
        choice.require(left, message)
    return join(choice, branches, keeps_sizes=True)


def by_number(
    graph: Graph, number: Size, values: Iterable[int], build: Callable[[int], Outcome]
) -> Outcome:
    """`build(number)`, for a number that is sure to be one of `values`."""
    if isinstance(number, int):
        return build(number)
    choice = Choice(graph.from_dim(number), graph.loc)
    groups = [frozenset([case]) for case in choice.possible(values)]
    return by_case(choice, groups, lambda cases: [build(min(cases))])[0]


def join(choice: Choice, branches: Sequence[Branch], *, keeps_sizes: bool) -> list[Outcome]:
    """With `keeps_sizes`, small integer results that are known in each branch stay apart."""
    graph = choice.graph
    if len(branches) == 1:
        graph.region.ops.extend(branches[0].region.ops)
        return branches[0].values
    columns = zip(*(branch.values for branch in branches), strict=True)
    joints = [_joint(choice, branches, column, keeps_sizes) for column in columns]
    # A branch whose results all bypass it would be dropped as unused, and its checks with it.
    must_stay = any(isinstance(joint, _Bypass) for joint in joints) and any(
        op.name == kiln.CHECK for branch in branches for op in branch.ops
    )

    def finish(side: int) -> list[Tensor]:
        graph.region.ops.extend(branches[side].region.ops)
        tensors = [tensor for joint in joints for tensor in joint.send(side)]
        return [*tensors, graph.constant(True)] if must_stay else tensors

    if not must_stay and all(isinstance(joint, _Bypass) for joint in joints):
        return [joint.receive([]) for joint in joints]
    sides = [(branch.cases, side) for side, branch in enumerate(branches)]
    results = switch(choice, sides, finish)
    if must_stay:
        graph.require(results.pop(), "a branch failed")
    return [joint.receive(results) for joint in joints]


def merged(x: Forked) -> Outcome:
    """A plain tensor, unless the ranks differ."""
    variants = x.possible()
    if len({len(variant.shape) for variant in variants.values()}) > 1:
        return x.narrowed()
    return switch(x.choice, list(variants.items()), lambda variant: [variant.tensor()])[0]


def of_one_rank(x: Outcome, reason: str, preferred: int | None = None) -> Data:
    """For a place that cannot hold several ranks: a check rules out all but one."""
    while isinstance(x, Forked) and isinstance(x := merged(x), Forked):
        ranks = [len(variant.shape) for variant in x.possible().values()]
        x = x.assume_rank(next((n for n in ranks if n == preferred), ranks[0]), reason)
    return x


def switch(
    choice: Choice, sides: Sequence[tuple[Cases, T]], make: Callable[[T], list[Tensor]]
) -> list[Tensor]:
    (cases, first), *rest = sides
    if not rest:
        return make(first)
    return if_else(choice.among(cases), partial(make, first), partial(switch, choice, rest, make))


# One result of all the branches. `send` gives what a branch yields for it, and `receive` takes
# its own from the front of what the branches gave.


@record
class _Bypass:
    """Each branch only reshapes what was there before, or gives known sizes."""

    result: Outcome

    def send(self, side: int) -> list[Tensor]:
        return []

    def receive(self, results: list[Tensor]) -> Outcome:
        return self.result


class _Container:
    """A sequence or an optional."""

    def __init__(self, values: Sequence[Data]) -> None:
        self._values, self._layout = values, layout_of(values[0])
        for value in values[1:]:
            self._layout = joint_layout(self._layout, value, values[0])

    def send(self, side: int) -> list[Tensor]:
        return self._layout.flatten(self._values[side])

    def receive(self, results: list[Tensor]) -> Outcome:
        return self._layout.rebuild(results.pop(0) for _ in range(len(results)))


class _Padded:
    """One tensor carries any of the ranks, with leading sizes of 1. Where a branch gives several,
    a number goes with it that says which."""

    def __init__(
        self, choice: Choice, branches: Sequence[Branch], values: Sequence[Tensor | Forked]
    ) -> None:
        self._choice, self._branches, self._values = choice, branches, values
        by_form: dict[_Form, list[tuple[Branch, Sequence[Size]]]] = {}
        self._variants = [x.possible() if isinstance(x, Forked) else {} for x in values]
        for branch, x, variants in zip(branches, values, self._variants, strict=True):
            for variant in [_whole(x)] if isinstance(x, Tensor) else variants.values():
                by_form.setdefault(_form(variant), []).append((branch, variant.shape))
        self._shapes = {form: _joint_shape(choice, found) for form, found in by_form.items()}
        self._forms = list(self._shapes)
        self._rank = max(map(len, self._shapes.values()))
        self._is_numbered = len(self._forms) > 1 and any(isinstance(x, Forked) for x in values)

    def send(self, side: int) -> list[Tensor]:
        x = self._values[side]
        if isinstance(x, Tensor):
            return self._padded(_whole(x))
        return switch(x.choice, list(self._variants[side].items()), self._padded)

    def _padded(self, variant: Variant) -> list[Tensor]:
        form = _form(variant)
        shape = _filled(self._shapes[form], variant.shape)
        padded = variant.tensor().reshape_unchecked(shape).with_rank(self._rank)
        if not self._is_numbered:
            return [padded]
        return [padded, variant.graph.constant(self._forms.index(form), DType.i64)]

    def receive(self, results: list[Tensor]) -> Outcome:
        data = results.pop(0)
        variants = [
            Variant(data.graph, data.value, _filled(shape, data.shape[self._rank - len(shape) :]))
            for shape in self._shapes.values()
        ]
        if len(variants) == 1:
            return variants[0].tensor()
        if self._is_numbered:
            inner = next(x.choice for x in self._values if isinstance(x, Forked))
            return Forked(Choice(results.pop(0), inner.origin), dict(enumerate(variants)))
        forms = (_form(_whole(x)) for x in self._values if isinstance(x, Tensor))
        chosen = [variants[self._forms.index(form)] for form in forms]
        return _forked(self._choice, self._branches, chosen)


def _joint(
    choice: Choice, branches: Sequence[Branch], values: Sequence[Outcome], keeps_sizes: bool
) -> _Bypass | _Container | _Padded:
    tensors = [x for x in values if isinstance(x, Tensor | Forked)]
    if len(tensors) < len(values):
        plain = [x for x in values if not isinstance(x, Forked)]
        if len(plain) < len(values):
            raise ModelError("type-mismatch", "only some of the branches give a tensor")
        return _Container(plain)
    types = [x.type if isinstance(x, Tensor) else x.then for x in tensors]
    if other := next((each for each in types if each.dtype is not types[0].dtype), None):
        message = f"the branches give different element types: {types[0]} and {other}"
        raise ModelError("type-mismatch", message)
    outer = [each for each in map(_from_outside, branches, tensors) if each is not None]
    if len(outer) == len(branches):
        are_sizes = all(sizes_of(variant.data) is not None for variant in outer)
        is_one_source = len({variant.data for variant in outer}) == 1
        if len(set(map(_form, outer))) > 1 or (keeps_sizes and are_sizes and not is_one_source):
            return _Bypass(_forked(choice, branches, outer))
        shape = _joint_shape(choice, list(zip(branches, (v.shape for v in outer), strict=True)))
        if is_one_source and None not in shape:
            return _Bypass(Variant(choice.graph, outer[0].data, _filled(shape, shape)).tensor())
    return _Padded(choice, branches, tensors)


def _forked(choice: Choice, branches: Sequence[Branch], variants: Sequence[Variant]) -> Forked:
    pairs = zip(branches, variants, strict=True)
    return Forked(choice, {case: each for branch, each in pairs for case in sorted(branch.cases)})


def _from_outside(branch: Branch, x: Tensor | Forked) -> Variant | None:
    """`x` in terms that hold after the branch, if the branch computes none of its elements."""
    if isinstance(x, Forked) or not branch.is_outer(x.shape):
        return None
    if (sizes := sizes_of(x.value)) is not None and branch.is_outer(sizes.flat):
        return _whole(x.graph.from_dims(sizes.flat, x.dtype, x.shape))
    source = beneath_reshapes(x.value)
    return None if source.op in branch.ops else Variant(x.graph, source, x.shape)


def _whole(x: Tensor) -> Variant:
    return Variant(x.graph, x.value, x.shape)


# A rank; and the length of what may be a list of sizes, as that may become a rank.
_Form = tuple[int, int | None]


def _form(variant: Variant) -> _Form:
    match variant.shape:
        case (int(length),) if variant.type.dtype is DType.i64 and length <= LONGEST_LIST:
            return 1, length
    return len(variant.shape), None


def _joint_shape(
    choice: Choice, found: Sequence[tuple[Branch, Sequence[Size]]]
) -> list[Size | None]:
    """The sizes that hold in all these branches. N does, if it is 1 only where N is."""
    ones = [choice.sizes_of_one(branch.cases) for branch, _ in found]

    def common(sizes: Sequence[Size]) -> Size | None:
        if all(branch.is_outer([size]) for (branch, _), size in zip(found, sizes, strict=True)):
            for candidate in sizes:
                pairs = zip(sizes, ones, strict=True)
                if all(substitute(candidate, one) == substitute(n, one) for n, one in pairs):
                    return candidate
        return None

    return [common(sizes) for sizes in zip(*(shape for _, shape in found), strict=True)]


def _filled(shape: Sequence[Size | None], others: Sequence[Size | None]) -> tuple[Size, ...]:
    sizes = (other if size is None else size for size, other in zip(shape, others, strict=True))
    return tuple(size for size in sizes if size is not None)
