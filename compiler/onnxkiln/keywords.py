"""The keywords of a compile, among those of a caller that may pass any others."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from onnxkiln.driver.limit_settings import LimitSettings
from onnxkiln.driver.options import Options

COMPILE_KEYWORDS = (
    *Options.model_fields,
    *LimitSettings.model_fields,
    *("data", "functions", "inputs"),
)
_NOT_FOR_RUNNING = ("emit", "elide", "profile", "weights")
_LIKENESS = 0.75


def compile_keywords(keywords: Mapping[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """Those that shape a library which is then run, and those in `also`.

    ONNX Runtime and ONNX's test runner pass others, which are left out. One that looks like ours,
    misspelt, raises ValueError, as leaving it out could change the results.
    """
    known = (*COMPILE_KEYWORDS, *also)
    for name, value in keywords.items():
        if name in _NOT_FOR_RUNNING and value != Options.model_fields[name].default:
            raise ValueError(f"`{name}` is for `onnxkiln.compile`, and not for a model to be run")
        if name not in known and (alike := difflib.get_close_matches(name, known, 1, _LIKENESS)):
            raise ValueError(f"there is no option `{name}`; did you mean `{alike[0]}`?")
    return {name: value for name, value in keywords.items() if name in known}
