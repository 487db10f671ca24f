from dataclasses import dataclass, field, replace

import pytest

from onnxkiln.basics.records import record


def define(decorator):
    @decorator
    class Point:
        x: int
        label: str = field(default="", hash=False)
        note: str = field(default="", compare=False, repr=False)

    return Point


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("eq", [False, True])
def test_a_record_behaves_as_a_frozen_dataclass(eq, slots):
    def behaviour(kind):
        first = kind(1, "a", "n")
        others = [first, replace(first), replace(first, note=""), kind(1), kind(2, "a"), (1, "a")]
        return repr(first), [(first == each, hash(first) == hash(each)) for each in others]

    ours, theirs = record(eq=eq, slots=slots), dataclass(frozen=True, eq=eq, slots=slots)
    assert behaviour(define(ours)) == behaviour(define(theirs))
