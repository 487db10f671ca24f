"""The routines of the C runtime that `kiln.routine` can call, each with its meaning in NumPy.

They are for work that does not suit loops over dense tensors. In C, the routine `name` is

    int64_t kiln_routine_name(KilnRun *run, const KilnWord *words);

whose words are the result's buffer, the operands' buffers and then `sizes`. It returns 0, or sets
the run's error. A result whose size depends on data takes two routines: one counts, one fills.
"""

from __future__ import annotations

from collections.abc import Callable

from onnxkiln.ir import Array

# Each takes the operands, and `sizes` and the result's `shape` by keyword.
ROUTINES: dict[str, Callable[..., Array]] = {}
