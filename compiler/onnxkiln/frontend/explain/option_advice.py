"""Finds the option that cures an error. One is suggested only after a walk with it has passed."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import islice

from onnxkiln.diagnostics import Diagnostic, Location
from onnxkiln.frontend.infer import inputs_outputs
from onnxkiln.frontend.infer.inference import Inference, Setting
from onnxkiln.ir import Region, Type
from onnxkiln.ir.onnx_types import ANY_SIZE
from onnxkiln.ops.support.branching import Forked
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.folding import sizes_of
from onnxkiln.symbolic import Dim, Size, Symbol, free_symbols, substitute, symbol

# Sizes that change together: axes of inputs as (position, axis), or a name that `dim` has fixed.
_Knob = tuple[tuple[int, int], ...] | Symbol
_Options = tuple[tuple[str, str], ...]

_RANKS = range(1, 6)
_SOUGHT = symbol("?sought")
_SEARCH_RADIUS = 2048
# Trials cost a walk each. They stop at this many nodes in all, but a model gets at least one.
_NODE_BUDGET, _MAX_TRIALS = 15_000, 12


def with_cures(setting: Setting, failed: Inference) -> list[Diagnostic]:
    visits = len(setting.module.main.body.ops) + failed.builder.inlined
    trials = min(max(_NODE_BUDGET // visits, 1), _MAX_TRIALS)
    diagnostics = []
    for each in failed.diagnostics:
        loc = each.location
        options: _Options = ()
        if each.code == "unknown-rank" and loc in failed.builder.origins.operands and trials:
            trials -= 1
            each = replace(each, help=_rank_help(setting, failed, loc))
        elif each.code == "unknown-rank" and loc.node in setting.names and trials >= len(_RANKS):
            trials -= len(_RANKS)
            options = _find_rank(setting, failed, loc)
        elif each.severity == "error":
            if trials and (declared := _as_declared(setting)).types != setting.types:
                trials -= 1
                options = _changes(setting, declared) if _is_cured(declared, failed, loc) else ()
            for knob in islice(_knobs(setting, failed, loc), 0 if options else trials):
                trials -= 1
                size = _find_size(setting, failed, loc, knob)
                if size is not None and not (options and size == 1):
                    options = _changes(setting, _turned(setting, knob, size))
                    if size != 1:  # which cures any broadcast, and is rarely what was meant
                        break
        if options:
            spelt = " and ".join(f"`{name}={value}`" for name, value in options)
            each = replace(each, help=f"this error goes away with {spelt}", options=options)
        diagnostics.append(each)
    return diagnostics


def _is_cured(cured: Setting, failed: Inference, loc: Location) -> bool:
    """Whether the error at `loc` is gone, and nothing new has appeared."""
    others = {each.location for each in failed.diagnostics} - {loc}
    found = Inference(cured).diagnostics
    return all(each.location in others for each in found if each.severity != "note")


def _as_declared(setting: Setting) -> Setting:
    """With each size that the model states as a number, whatever `shape` said."""
    types = list(setting.types)
    for position, argument in enumerate(setting.module.main.body.args):
        if stated := inputs_outputs.sizes_in(argument.type):
            pairs = zip(stated, inputs_outputs.sizes_in(types[position]), strict=True)
            sizes = [own if isinstance(own, int) else given for own, given in pairs]
            types[position] = inputs_outputs.with_sizes(types[position], sizes)
    return replace(setting, types=types)


def _changes(setting: Setting, cured: Setting) -> _Options:
    dims = [f"{s.name}={size}" for s, size in cured.fixed.items() if size != setting.fixed[s]]
    inputs = zip(cured.names, cured.types, setting.types, strict=True)
    shapes = [_spell(name, new) for name, new, old in inputs if new != old]
    return (*(("dim", each) for each in dims), *(("shape", each) for each in shapes))


def _find_rank(setting: Setting, failed: Inference, loc: Location) -> _Options:
    """For an input without a shape, where the model works with one rank only."""
    position, fitting = setting.names.index(loc.node), []
    for rank in _RANKS:
        types = list(setting.types)
        types[position] = inputs_outputs.with_sizes(types[position], [ANY_SIZE] * rank)
        if _is_cured(replace(setting, types=types), failed, loc):
            fitting.append(("shape", _spell(setting.names[position], types[position])))
    return tuple(fitting) if len(fitting) == 1 else ()


def _knobs(setting: Setting, failed: Inference, loc: Location) -> Iterator[_Knob]:
    """Equal sizes, such as an image's height and width, are tried together first."""
    groups: dict[int, list[tuple[int, int]]] = {}
    for name, axis in dict.fromkeys(failed.builder.origins.suspects.get(loc, ())):
        position = setting.names.index(name)
        size = inputs_outputs.sizes_in(setting.types[position])[axis]
        if isinstance(size, int):
            groups.setdefault(size, []).append((position, axis))
        elif isinstance(size.atom, Symbol) and size.atom in setting.fixed:
            yield size.atom
    yield from (tuple(group) for group in groups.values() if len(group) > 1)
    yield from ((place,) for group in groups.values() for place in group)
    # A size may be tied to equal ones that this error does not reach, as a mask's is to the text's.
    for size, group in groups.items():
        equal = [
            (position, axis)
            for position, type in enumerate(setting.types)
            for axis, each in enumerate(inputs_outputs.sizes_in(type))
            if each == size
        ]
        if len(equal) > len(group):
            yield tuple(equal)


def _turned(setting: Setting, knob: _Knob, size: Size) -> Setting:
    if isinstance(knob, Symbol):
        return replace(setting, fixed={**setting.fixed, knob: size})
    types = list(setting.types)
    for position, axis in knob:
        sizes = list(inputs_outputs.sizes_in(types[position]))
        sizes[axis] = size
        types[position] = inputs_outputs.with_sizes(types[position], sizes)
    return replace(setting, types=types)


def _find_size(setting: Setting, failed: Inference, loc: Location, knob: _Knob) -> int | None:
    """With the size left open, the run-time checks are the equations for it."""
    opened = Inference(_turned(setting, knob, _SOUGHT))
    if any(error.location == loc for error in opened.errors):
        return None
    if isinstance(knob, Symbol):
        current = setting.fixed[knob]
    else:
        current = inputs_outputs.sizes_in(setting.types[knob[0][0]])[knob[0][1]]
    assert isinstance(current, int)
    size = _solve(opened.builder.graph.region, loc, opened.symbols, current)
    return size if size and _is_cured(_turned(setting, knob, size), failed, loc) else None


def _solve(region: Region, loc: Location, symbols: set[Symbol], current: int) -> int | None:
    """The size nearest to `current` that passes the checks."""
    sought = _SOUGHT.atom
    assert isinstance(sought, Symbol)
    checks = [op for op in region.walk() if op.name == kiln.CHECK]
    checks.sort(key=lambda op: op.loc != loc)
    # The model's other sizes stay open, so any value will do for them.
    samples: dict[Symbol, Size] = dict.fromkeys(symbols - {sought}, 1)
    conditions = [substitute(op.attrs["condition"], samples) for op in checks]
    conditions = [each for each in conditions if free_symbols(each) == {sought}]
    mentioned = [n for op in checks[:1] for n in op.attrs["values"] if isinstance(n, int)]
    nearby = range(max(current - _SEARCH_RADIUS, 1), current + _SEARCH_RADIUS)
    candidates = sorted({*nearby, *mentioned}, key=lambda n: (n == 1, abs(n - current)))
    for size in (each for each in candidates if each > 0 and each != current):
        if all(substitute(condition, {sought: size}) != 0 for condition in conditions):
            return size
    return None


def _rank_help(setting: Setting, failed: Inference, loc: Location) -> str:
    involved: set[Symbol] = set()
    for each in failed.builder.origins.operands[loc]:
        operand = each.condition if isinstance(each, Forked) else each
        if isinstance(operand, Tensor):
            elements = sizes_of(operand.value)
            sizes = (*operand.shape, *(() if elements is None else elements.flat))
            involved.update(*map(free_symbols, sizes))
    # Of a Reshape or the like, the data's sizes are not the trouble.
    lists = [x for x in failed.builder.origins.operands[loc][1:] if isinstance(x, Tensor)]
    involved = {s for x in lists for s in free_symbols(x.size)} or involved
    options = [
        f"`shape={_spell(name, type, involved)}`"
        for name, type in zip(setting.names, failed.types, strict=True)
        if inputs_outputs.symbols_in([type]) & involved
    ]
    given = replace(setting, types=failed.types, fixed=dict.fromkeys(involved & failed.symbols, 1))
    if options and not any(
        (each.code, each.location) == ("unknown-rank", loc) for each in Inference(given).errors
    ):
        return f"put a number for each SIZE in {' and '.join(options)}"
    sequences = [
        f"`shape={name}:...`"
        for name, type in zip(setting.names, failed.types, strict=True)
        if inputs_outputs.split_kind(type)[0] != "tensor" and not inputs_outputs.sizes_in(type)
    ]
    if sequences:
        return f"give the sizes of the elements with {' and '.join(sequences)}"
    return (
        "no `shape` option settles it; if the rank is always the same, declare it in `value_info`"
    )


def _spell(name: str, type: Type, blank: Container[Symbol] = ()) -> str:
    def word(size: Size) -> str:
        if not (isinstance(size, Dim) and isinstance(size.atom, Symbol)):
            return str(size)
        if size.atom in blank:
            return "SIZE"
        is_spellable = not set(size.atom.name) & set("?,:")
        return size.atom.name if is_spellable else "?"

    return f"{name}:{','.join(map(word, inputs_outputs.sizes_in(type)))}"
