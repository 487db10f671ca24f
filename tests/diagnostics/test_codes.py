"""The codes in the sources and in `CODES` are the same."""

import ast
import re
from functools import cache
from pathlib import Path

from onnxkiln.diagnostics.codes import CODES

ROOT = Path(__file__).parents[2]


@cache
def nodes():
    paths = (path for top in ("compiler", "service") for path in (ROOT / top).rglob("*.py"))
    trees = (ast.parse(path.read_bytes()) for path in paths if path.name != "codes.py")
    return [node for tree in trees for node in ast.walk(tree)]


def strings_in(node):
    if isinstance(node, ast.IfExp):
        return strings_in(node.body) | strings_in(node.orelse)
    is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return {node.value} if is_string else set()


def codes_in_use():
    """The strings that are passed to, or are the default of, any parameter named `code`."""
    positions, found = {"Diagnostic": {1}, "ModelError": {0}}, set()
    for function in (node for node in nodes() if isinstance(node, ast.FunctionDef)):
        arguments = function.args
        names = [each.arg for each in arguments.args if each.arg != "self"]
        if "code" in names:
            positions.setdefault(function.name, set()).add(names.index("code"))
        defaults = [*zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)]
        defaults += zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        found.update(*(strings_in(value) for name, value in defaults if name.arg == "code"))
    for call in (node for node in nodes() if isinstance(node, ast.Call)):
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
        given = [call.args[i] for i in positions.get(name, ()) if i < len(call.args)]
        given += [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        found.update(*map(strings_in, given))
    return {code for code in found if re.fullmatch(r"[a-z_-]+", code)}


def test_every_code_in_the_sources_is_listed():
    used = codes_in_use()
    assert {"shape-mismatch", "parse-error", "cycle"} <= used
    assert used - CODES.keys() == set()


def test_every_listed_code_is_used():
    assert CODES.keys() - set().union(*map(strings_in, nodes())) == set()
