"""Finds the option that cures an error.

One is suggested only if a walk with it passes, and the model seems meant for its sizes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import islice, takewhile

from onnxkiln.diagnostics import Diagnostic, Location, Note
from onnxkiln.frontend.explain.intended_sizes import seems_intended
from onnxkiln.frontend.infer import inputs_outputs
from onnxkiln.frontend.infer.inference import Inference, Setting
from onnxkiln.ir import Region, Type
from onnxkiln.ir.onnx_types import ANY_SIZE
from onnxkiln.ops.support.branching import Forked
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.folding import sizes_of
from onnxkiln.symbolic import Dim, Size, Symbol, free_symbols, less, substitute, symbol

# Sizes that change together: axes of inputs as (position, axis), or names that `dim` has fixed.
_Place = tuple[int, int] | Symbol
_SizeGroup = tuple[_Place, ...]
_Options = tuple[tuple[str, str], ...]

_ABOUT_SIZES = ("shape-mismatch", "invalid-value", "invalid-axis", "unsupported")
_MAX_ECHOES = 3
_RANKS = range(1, 6)
_SOUGHT = symbol("?sought")
_SEARCH_RADIUS, _LONGEST_STRIDE = 2048, 65
# Trials cost a walk each. They stop at this many nodes in all, but a model gets at least three.
_NODE_BUDGET, _MAX_TRIALS = 15_000, 12


def with_cures(setting: Setting, failed: Inference) -> list[Diagnostic]:
    visits = len(setting.entry.body.ops) + failed.builder.inlined
    trials = min(max(_NODE_BUDGET // visits, 3), _MAX_TRIALS)
    diagnostics: list[Diagnostic] = []
    cured_too: set[Location] = set()
    for each in failed.diagnostics:
        loc = each.location
        if loc in cured_too and each.severity == "error":
            continue
        if each.code == "unknown-rank" and loc in failed.builder.origins.operands and trials:
            trials -= 1
            each = replace(each, help=_rank_help(setting, failed, loc))
        elif each.code == "unknown-rank" and loc.node in setting.names and trials >= len(_RANKS):
            trials -= len(_RANKS)
            if options := _find_rank(setting, failed, loc):
                each = replace(each, help=_goes_away(options), options=options)
        elif each.code in _ABOUT_SIZES and each.help is None:
            for cured in islice(_settings_to_try(setting, failed, loc), trials):
                trials -= 1
                if cured and (left := _left_after_cure(setting, cured, failed, loc)) is not None:
                    gone = [e.location for e in failed.errors if e.location not in {loc, *left}]
                    gone = [other for other in gone if other.path == loc.path]
                    each = _with_cure(each, setting, cured, gone)
                    cured_too.update(gone)
                    break
        diagnostics.append(each)
    return diagnostics


def _settings_to_try(
    setting: Setting, failed: Inference, loc: Location
) -> Iterator[Setting | None]:
    """The likeliest first. None stands for a search that cost a walk and found nothing."""
    if (declared := _as_declared(setting)).types != setting.types:
        yield declared
    suspects = dict.fromkeys(failed.builder.origins.suspects.get(loc, ()))
    for position in dict.fromkeys(setting.names.index(name) for name, _ in suspects):
        yield from _with_channels_moved(setting, failed, position)
    candidates = list(_size_groups(setting, failed, loc))
    # What the options have set is likelier to be wrong than what the model states.
    candidates = [group for group in candidates if _is_set_by_option(setting, group)] or candidates
    # Tracing bakes the batch into constants more often than any other size.
    for group in sorted(candidates, key=lambda group: not _is_batch(setting, group)):
        size = _find_size(setting, loc, group)
        yield None if size is None else _with_size(setting, group, size)


def _is_set_by_option(setting: Setting, group: _SizeGroup) -> bool:
    def is_set(position: int, axis: int) -> bool:
        stated = inputs_outputs.sizes_in(setting.entry.body.args[position].type)
        return not stated or stated[axis] != inputs_outputs.sizes_in(setting.types[position])[axis]

    return all(isinstance(place, Symbol) or is_set(*place) for place in group)


def _is_batch(setting: Setting, group: _SizeGroup) -> bool:
    shapes = map(inputs_outputs.sizes_in, setting.types)
    leading = {each[0].atom for each in shapes if each and isinstance(each[0], Dim)}
    return all(place in leading if isinstance(place, Symbol) else place[1] == 0 for place in group)


def _with_channels_moved(setting: Setting, failed: Inference, position: int) -> Iterator[Setting]:
    """An image with its few channels at the other end."""
    sizes = inputs_outputs.sizes_in(setting.types[position])
    known = inputs_outputs.sizes_in(failed.types[position])
    if len(sizes) < 3:
        return
    batch, first, *middle, last = sizes
    for channels, moved in (known[-1], [last, first, *middle]), (known[1], [*middle, last, first]):
        is_fewest = isinstance(channels, int) and all(less(n, channels) != 1 for n in known[1:])
        if is_fewest and moved != list(sizes[1:]):
            types = list(setting.types)
            types[position] = inputs_outputs.with_sizes(types[position], [batch, *moved])
            yield replace(setting, types=types)


def _with_cure(
    error: Diagnostic, given: Setting, cured: Setting, gone: list[Location]
) -> Diagnostic:
    options = _changes(given, cured)
    help = _goes_away(options)
    for name, old, new in zip(given.names, given.types, cured.types, strict=True):
        before, after = inputs_outputs.sizes_in(old), inputs_outputs.sizes_in(new)
        if len(before) > 2 and before != after and Counter(before) == Counter(after):
            help = (
                f"the axes of input '{name}' are in the wrong order: the model needs "
                f"{list(after)}, not {list(before)}, so transpose the data; {help}"
            )
    notes = [Note(f"the same cause shows at {each.op_type} '{each.node}'", each) for each in gone]
    return replace(error, notes=(*error.notes, *notes[:_MAX_ECHOES]), help=help, options=options)


def _goes_away(options: _Options) -> str:
    return "this error goes away with " + " and ".join(f"`{k}={v}`" for k, v in options)


def _left_after_cure(
    given: Setting, cured: Setting, failed: Inference, loc: Location
) -> set[Location] | None:
    """The errors that stay; None unless the options are sound advice for the one at `loc`."""
    declared = [argument.type for argument in cured.entry.body.args]
    if inputs_outputs.contradiction(cured.names, declared, cured.types, cured.fixed):
        return None
    left = _left_after(walk := Inference(cured), failed, loc)
    is_as_declared = cured.types == _as_declared(given).types != given.types
    if left is None or is_as_declared or seems_intended(cured.module, failed, walk, loc):
        return left
    return None


def _left_after(cured: Inference, failed: Inference, loc: Location) -> set[Location] | None:
    """The errors that stay; None unless the one at `loc` is gone, and nothing new has appeared."""
    before = {(each.code, each.location) for each in failed.diagnostics if each.location != loc}
    found = [e for e in cured.diagnostics if e.severity == "error" or e.code == "stale-type"]
    if not {(each.code, each.location) for each in found} <= before:
        return None
    return {each.location for each in found if each.severity == "error"}


def _as_declared(setting: Setting) -> Setting:
    """With each size that the model states as a number, whatever `shape` said."""
    types = list(setting.types)
    for position, argument in enumerate(setting.entry.body.args):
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
        if _left_after(Inference(replace(setting, types=types)), failed, loc) is not None:
            fitting.append(("shape", _spell(setting.names[position], types[position])))
    return tuple(fitting) if len(fitting) == 1 else ()


def _size_groups(setting: Setting, failed: Inference, loc: Location) -> Iterator[_SizeGroup]:
    """Equal sizes, such as an image's height and width, are tried together first."""
    groups: dict[int, list[_Place]] = {}
    for name, axis in dict.fromkeys(failed.builder.origins.suspects.get(loc, ())):
        position = setting.names.index(name)
        size = inputs_outputs.sizes_in(setting.types[position])[axis]
        if isinstance(size, int):
            groups.setdefault(size, []).append((position, axis))
        elif isinstance(size.atom, Symbol) and isinstance(n := setting.fixed.get(size.atom), int):
            groups[n] = list(dict.fromkeys([*groups.get(n, ()), size.atom]))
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


def _with_size(setting: Setting, group: _SizeGroup, size: Size) -> Setting:
    types, fixed = list(setting.types), dict(setting.fixed)
    for place in group:
        if isinstance(place, Symbol):
            fixed[place] = size
            continue
        position, axis = place
        sizes = list(inputs_outputs.sizes_in(types[position]))
        sizes[axis] = size
        types[position] = inputs_outputs.with_sizes(types[position], sizes)
    return replace(setting, types=types, fixed=fixed)


def _find_size(setting: Setting, loc: Location, group: _SizeGroup) -> int | None:
    """With the size left open, the run-time checks are the equations for it."""
    opened = Inference(_with_size(setting, group, _SOUGHT))
    if any(error.location == loc for error in opened.errors):
        return None
    if isinstance(place := group[0], Symbol):
        current = setting.fixed[place]
    else:
        current = inputs_outputs.sizes_in(setting.types[place[0]])[place[1]]
    assert isinstance(current, int)
    return _solve(opened.builder.graph.region, loc, opened.symbols, current)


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

    def passes(size: int) -> bool:
        return size > 0 and all(substitute(each, {sought: size}) != 0 for each in conditions)

    nearest = next((size for size in candidates if size != current and passes(size)), None)
    if nearest is None:
        return None
    # Where a stride rounds, a whole run of sizes passes. The one that it divides was meant.
    below = takewhile(passes, range(nearest - 1, nearest - _LONGEST_STRIDE, -1))
    run = [*below, *takewhile(passes, range(nearest, nearest + _LONGEST_STRIDE))]
    exact = [size for size in run if size % len(run) == 0 and size != current]
    return exact[0] if exact and len(run) < _LONGEST_STRIDE else nearest


def _rank_help(setting: Setting, failed: Inference, loc: Location) -> str | None:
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
    for blank in (involved & failed.symbols, failed.symbols):
        given = replace(setting, types=failed.types, fixed=dict.fromkeys(blank, 1))
        if blank and not any(
            each.location == loc and each.code == "unknown-rank" for each in Inference(given).errors
        ):
            options = [
                f"`shape={_spell(name, type, blank)}`"
                for name, type in zip(setting.names, failed.types, strict=True)
                if inputs_outputs.symbols_in([type]) & blank
            ]
            return f"put a number for each SIZE in {' and '.join(options)}"
    sequences = [
        f"`shape={name}:...`"
        for name, type in zip(setting.names, failed.types, strict=True)
        if inputs_outputs.split_kind(type)[0] != "tensor" and not inputs_outputs.sizes_in(type)
    ]
    if sequences:
        return f"give the sizes of the elements with {' and '.join(sequences)}"
    return None


def _spell(name: str, type: Type, blank: Container[Symbol] = ()) -> str:
    def word(size: Size) -> str:
        if not (isinstance(size, Dim) and isinstance(size.atom, Symbol)):
            return str(size)
        if size.atom in blank:
            return "SIZE"
        is_spellable = not set(size.atom.name) & set("?,:")
        return size.atom.name if is_spellable else "?"

    return f"{name}:{','.join(map(word, inputs_outputs.sizes_in(type)))}"
