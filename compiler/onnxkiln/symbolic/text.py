"""Sizes as text: `2*N + (past + 1) // 2`. An odd name stands in quotes, a signed one in `int()`."""

from __future__ import annotations

import ast
import keyword
import operator
from collections.abc import Callable

from onnxkiln.symbolic.dim import Apply, Atom, Size, Symbol, symbol
from onnxkiln.symbolic.functions import FUNCTIONS, floor_div, modulo

_OPERATORS: dict[type[ast.operator], Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floor_div,
    ast.Mod: modulo,
}


def format_size(size: Size) -> str:
    if isinstance(size, int):
        return str(size)
    text = ""
    for atoms, factor in sorted(size.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
        factors = [str(abs(factor))] if abs(factor) != 1 or not atoms else []
        alone = len(atoms) == 1 and not factors and (factor > 0 or bool(text))
        factors += [_format_atom(atom, alone) for atom in atoms]
        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += sign + "*".join(factors)
    return text


def _format_atom(atom: Atom, alone: bool) -> str:
    if isinstance(atom, Symbol):
        plain = atom.name.isascii() and atom.name.isidentifier()
        name = atom.name if plain and not keyword.iskeyword(atom.name) else repr(atom.name)
        return f"int({name})" if atom.signed else name
    assert isinstance(atom, Apply)
    if atom.function != "floordiv":
        return f"{atom.function}({format_size(atom.left)}, {format_size(atom.right)})"
    left, right = (
        format_size(side) if isinstance(side, int) or isinstance(side.atom, Symbol) else f"({side})"
        for side in (atom.left, atom.right)
    )
    return f"{left} // {right}" if alone else f"({left} // {right})"


def parse_size(text: str) -> Size:
    """The inverse of `format_size`. Raises ValueError on anything else."""
    # A printed size is expanded already, but a product of sums would grow exponentially.
    limit = 1000 + 20 * len(text)
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body, limit)
    except (SyntaxError, RecursionError, MemoryError, ValueError):
        raise ValueError(f"{text[:200]!r} is not a size expression") from None


def _evaluate(node: ast.expr, limit: int) -> Size:
    match node:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return symbol(name)
        case ast.Call(ast.Name(id="int"), [ast.Name(id=name) | ast.Constant(value=str(name))], []):
            return symbol(name, signed=True)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, limit)
        case ast.Call(ast.Name(id=name), [left, right], []) if name in FUNCTIONS:
            function = FUNCTIONS[name]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            function = _OPERATORS[type(op)]
        case _:
            raise ValueError
    size = function(_evaluate(left, limit), _evaluate(right, limit))
    if not isinstance(size, int) and len(size.key) > limit:
        raise ValueError
    return size
