"""Sizes must stay simple expressions, or the kernels that follow cannot see that they are equal."""

import numpy as np
import onnx
import pytest

from onnxkiln import RunError, backend
from onnxkiln.ir import TensorType
from onnxkiln.symbolic import free_symbols
from support.elaboration import assert_same, elaborate, prepare, run, text_model
from support.peers import onnx_runtime


def result_type(body):
    text = f"""<ir_version: 10, opset_import: ["": 22]>
        main (float[N, 6, H] x, float[6, 6, 3] w) => (float[?, ?, ?] y) {{ {body} }}"""
    return str(elaborate(text).tensor.entries[0].body.yielded[0].type)


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ints("s", 0, 2, -1) + "y = Reshape(x, s)", "N, 2, 3*H"),
        ("s = Shape(x) y = Reshape(x, s)", "N, 6, H"),
        (ints("a", 0) + ints("b", 2**63 - 1) + "y = Slice(x, a, b)", "N, 6, H"),
        ('y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w)', "N, 6, (H + 1) // 2"),
        ("y = ConvTranspose<strides = [3]>(x, w)", "N, 6, 3*H"),
        ("s = Constant<value_floats = [1.0, 1.0, 2.0]>() y = Resize(x, , s)", "N, 6, 2*H"),
        (
            # The convolution has checked that H is not 0, so there is a last element.
            ints("a", -1) + ints("b", 2**63 - 1) + "c = Conv<pads = [1, 1]>(x, w)"
            "y = Slice(c, a, b, a)",
            "N, 6, 1",
        ),
    ],
)
def test_size_stays_simple(body, expected):
    assert result_type(body) == f"f32[{expected}]"


def test_a_check_in_a_branch_says_nothing_about_sizes_outside_it():
    text = """<ir_version: 10, opset_import: ["": 22]>
        main (bool c, float[N] x) => (float a, float[?] last) {
            minus_one = Constant<value_int = -1>()
            a = If(c) <
                then_branch = g () => (float v) { v = Gather(x, minus_one) },
                else_branch = h () => (float v) { v = Constant<value_float = 0.0>() }
            >
            start = Constant<value_ints = [-1]>()
            end = Constant<value_ints = [9223372036854775807]>()
            last = Slice(x, start, end)
        }"""
    assert run(text, False, np.zeros(0))[1].shape == (0,)


@pytest.mark.parametrize("width", ["3", "?"])
def test_no_size_of_a_wide_concat_names_all_its_inputs(width):
    names = [f"x{i}" for i in range(100)]
    inputs = ", ".join(f"float[?, {width}] {name}" for name in names)
    text = text_model(f"g ({inputs}) => (y) {{ y = Concat <axis = 0> ({', '.join(names)}) }}")
    ops = list(elaborate(text).tensor.entries[0].body.walk())
    types = [x.type for op in ops for x in op.results if isinstance(x.type, TensorType)]
    sizes = [n for type in types for n in type.shape] + [op.attrs.get("condition", 1) for op in ops]
    assert max(len(free_symbols(size)) for size in sizes) <= 24
    xs = [np.full((i % 3, 3), i, np.float32) for i in range(100)]
    given = [np.ones((0, 7), np.float32) if width == "?" else xs[0], *xs[1:]]
    assert_same(prepare(text)(given), [np.concatenate(xs)])


@pytest.mark.parametrize(
    ("nodes", "wraps"),
    [
        ("p = Mul (n, n)  q = Cast <to = 6> (p)", False),
        ("m = Cast <to = 6> (n)  q = Mul (m, m)", False),
        ("m = Cast <to = 6> (n)  two = Concat <axis = 0> (m, m)  q = ReduceProd (two)", False),
        ("p = Mul (n, huge)  q = Cast <to = 6> (p)", True),
        ("p = Concat <axis = 0> (n, huge)  q = Cast <to = 6> (p)", True),
    ],
)
def test_sizes_in_int32_wrap_around_or_are_refused(nodes, wraps):
    graph = f"""g (bool[N] x) => (int64[] y) <int64[1] huge = {{2654435761}}> {{
        n = Shape (x)  {nodes}  y = Cast <to = 7> (q) }}"""
    model = onnx.parser.parse_model(text_model(graph))
    ours, session = backend.prepare(model), onnx_runtime(model.SerializeToString())
    for size in (3, 46340, 46341):
        x = np.ones(size, bool)
        if wraps or size**2 < 2**31:
            assert_same(list(ours.run([x])), session.run(None, {"x": x}))
        else:
            with pytest.raises(RunError, match="2147488281 is computed from sizes as an int32"):
                ours.run([x])
