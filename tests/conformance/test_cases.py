"""Small models of the kinds that ONNX compilers get wrong. Each file says what it is about.

One library must give the stored outputs for every run, or refuse it with the stored message.
"""

import ml_dtypes
import numpy as np
import pytest

from onnxkiln import backend
from support.cases import NAMES, parse_tensor, read_case, tensor_words


@pytest.mark.parametrize("name", NAMES)
def test_case(name):
    case = read_case(name)
    case.check(backend.prepare(case.model, **case.options).run)


@pytest.mark.parametrize(
    "dtype",
    [np.float16, np.float32, np.float64, np.uint64, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2],
)
def test_the_text_of_a_tensor_keeps_every_bit(dtype):
    random = np.random.default_rng(0).bytes(1024)
    special = np.array([-0.0, np.nan, -np.nan, np.inf]).astype(
        np.float64 if dtype is np.uint64 else dtype
    )
    array = np.frombuffer(random + special.tobytes(), dtype).reshape(2, -1)
    again = parse_tensor(" ".join(tensor_words(array)))
    assert (again.dtype, again.shape, again.tobytes()) == (
        array.dtype,
        array.shape,
        array.tobytes(),
    )


def test_the_text_of_a_tensor_keeps_every_string():
    array = np.array(["", "two words", 'a "quote" \\', "line\nbreak", "层"], object)
    assert parse_tensor(" ".join(tensor_words(array))).tolist() == array.tolist()
