"""The operators whose result can jump when an input changes in its last bit."""

from __future__ import annotations

from collections.abc import Iterable

from onnxkiln.ir import DType

# Those whose schemas give them floats alone, or do not say what they give.
_STEPS = frozenset(
    (
        *("Round", "Floor", "Ceil", "Sign", "Mod", "Hardmax", "ThresholdedRelu", "Shrink"),
        *("OneHot", "Range", "Bernoulli", "Multinomial", "BitCast", "QuantizeLinear", "Trunc"),
        *("GridSample", "RoiAlign", "MaxRoiPool", "Resize", "Upsample", "TreeEnsemble"),
    )
)


def is_discontinuous(name: str, results: Iterable[DType | None]) -> bool:
    """Any operator that makes integers or truth values of floats is."""
    return name in _STEPS or any(each is not None and not each.is_float for each in results)
