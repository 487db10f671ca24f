"""Sizes must stay simple expressions, or the kernels that follow cannot see that they are equal."""

import numpy as np
import pytest

from support.elaboration import elaborate, run


def result_type(body):
    text = f"""<ir_version: 10, opset_import: ["": 22]>
        main (float[N, 6, H] x, float[6, 6, 3] w) => (float[?, ?, ?] y) {{ {body} }}"""
    return str(elaborate(text).tensor.main.body.yielded[0].type)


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
