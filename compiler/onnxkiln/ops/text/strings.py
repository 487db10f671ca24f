"""StringConcat and StringNormalizer."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_choice, with_shape
from onnxkiln.ops.text.calls import find, join, translate
from onnxkiln.ops.text.characters import case_changes
from onnxkiln.prims import Tensor, gather, nonzero
from onnxkiln.symbolic import equal, size_max

_UNICODE_LOCALE = re.compile(r"|C\.utf-?8|([a-z]{2,3})([_-][a-z]{2})?(\.utf-?8)?", re.IGNORECASE)
_PAIR_I_OTHERWISE = ("az", "crh", "ku", "tr", "tt")  # the languages with a dotless i


@op("StringConcat")
def string_concat(left: Tensor, right: Tensor) -> Tensor:
    return join(left, right)


def _case_changes(locale: str, *, upper: bool) -> dict[int, int]:
    if locale in ("C", "POSIX"):
        return {old: new for old, new in case_changes(upper).items() if old < 128}
    name = _UNICODE_LOCALE.fullmatch(locale)
    if not name or (name[1] or "").lower() in _PAIR_I_OTHERWISE:
        help = "use 'en_US.UTF-8' for the usual cases of Unicode, or 'C' for those of ASCII"
        raise ModelError("unsupported", f"the locale {locale!r} is not supported", help=help)
    return case_changes(upper)


@op("StringNormalizer")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    require_choice("case_change_action", case_change_action, ("LOWER", "UPPER", "NONE"))
    leading = [1] * (x.rank > 1)
    words = with_shape("the input", x, [*leading, *(x.shape[-1:] or [1])]).reshape([x.size])
    compared = words
    if stopwords and not is_case_sensitive:
        lower = _case_changes(locale, upper=False)
        compared, stopwords = translate(words, lower), [each.translate(lower) for each in stopwords]
    if case_change_action != "NONE":
        words = translate(words, _case_changes(locale, upper=case_change_action == "UPPER"))
    if stopwords:
        kept = nonzero(find(compared, np.unique(np.array(stopwords, object))) < 0)
        # If no word is left, an empty one stands for them.
        words = gather(words, [kept]).pad_axis(0, 0, equal(kept.size, 0), "")
        words = words.reshape_unchecked([size_max(kept.size, 1)])
    return words.reshape([*leading, words.size])
