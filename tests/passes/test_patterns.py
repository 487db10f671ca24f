from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Region
from onnxkiln.prims import Graph
from onnxkiln.prims.patterns import CONSTANT, equal_to, mapped, match, named


def arguments():
    graph = Graph(Region(), Location())
    return graph.argument(DType.f32, [3]), graph.argument(DType.f32, [3])


def test_a_match_names_its_parts():
    x, _ = arguments()
    halved = mapped("div", named("x"), equal_to(2))
    assert match(halved, (x / 2).value) == {"x": x.value}
    assert [match(halved, each.value) for each in (x / 3, x * 2, x)] == [None] * 3


def test_a_name_stands_for_one_value():
    x, y = arguments()
    square = mapped("mul", named("x"), named("x"))
    assert match(square, (x * x).value) and match(square, (x * y).value) is None


def test_an_alternative_that_fails_leaves_no_name_behind():
    x, _ = arguments()
    scaled = mapped("mul", named("x"), CONSTANT) | mapped("mul", CONSTANT, named("x"))
    assert match(scaled, (3 * x).value) == match(scaled, (x * 3).value) == {"x": x.value}
