"""Sizes must stay simple expressions, or the kernels that follow cannot see that they are equal."""

import pytest

from support.elaboration import elaborate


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
