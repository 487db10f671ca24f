"""ONNX operators, a module for each family."""

import importlib
import pkgutil
from functools import cache

from onnxkiln.ops.registry import OPERATORS, Operator

# Importing a family registers its operators. The others wait until a model needs more than these.
_COMMON_FAMILIES = (
    *("activations", "cast", "control", "convolution", "elementwise", "indexing", "movement"),
    *("linear_algebra", "normalization", "pooling", "random", "reductions", "resize"),
    *("selection", "shape", "slicing"),
)
for _family in _COMMON_FAMILIES:
    importlib.import_module(f"{__name__}.{_family}")
_COMMON = dict(OPERATORS)


@cache
def all_operators() -> dict[tuple[str, str], list[Operator]]:
    """By domain and name, each with its definitions, the newest first."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return OPERATORS


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = _COMMON.get((domain, name)) or all_operators().get((domain, name), [])
    return next((each for each in versions if each.since <= opset), None)
