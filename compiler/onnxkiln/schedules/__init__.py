"""Schedules: how each kernel's loops run, as records that stand in the IR.

passes/scheduling/ chooses them and lower/ obeys them. Beside each record is what follows from it
and the kernel's shapes, which both need, and the check that edited text must pass.
"""
