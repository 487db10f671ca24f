"""Python's collector, in a process that does nothing but compile."""

import gc

_NEW_OBJECTS = 200_000


def collect_garbage_rarely() -> None:
    """Most of what a compile makes lasts, and walking it again and again takes a quarter longer."""
    gc.freeze()
    gc.set_threshold(_NEW_OBJECTS, 2, 2)
