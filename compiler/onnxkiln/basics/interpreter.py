"""Python's settings, in a process that does nothing but compile."""

import atexit
import gc
import os
import sys

_NEW_OBJECTS = 1_000_000
_SWITCH_SECONDS = 0.0002


def tune_for_compiling() -> None:
    # NumPy's threads would spin after each small product, on the cores that LLVM needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would look for plugins in every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Most of what a compile makes lasts, and walking it again and again takes a quarter longer.
    gc.freeze()
    gc.set_threshold(_NEW_OBJECTS, 2, 2)
    atexit.register(gc.freeze)
    # LLVM's threads need the interpreter between their calls, and would wait 5 ms each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
