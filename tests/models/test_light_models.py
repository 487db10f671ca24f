"""The nine networks that the onnx package ships without weights, against ONNX Runtime."""

import numpy as np
import pytest

from support.light_models import light_model, with_random_weights
from support.peers import compiled, onnx_runtime, relative_error

LARGE = ("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "vgg19", "zfnet512")
NAMES = ["shufflenet", "squeezenet"]
NAMES += [pytest.param(name, marks=pytest.mark.slow) for name in (*LARGE, "resnet50")]


@pytest.mark.parametrize("weights", [pytest.param("uniform", marks=pytest.mark.slow), "random"])
@pytest.mark.parametrize("name", NAMES)
def test_matches_onnx_runtime(name, weights):
    model, feeds = light_model(name)
    content = (with_random_weights(model) if weights == "random" else model).SerializeToString()
    del model
    expected = onnx_runtime(content).run(None, feeds)
    for got, want in zip(compiled(content).run(feeds), expected, strict=True):
        assert np.isfinite(want).all() and (weights == "uniform" or want.std() > 0)
        assert relative_error(got, want) <= 1e-3
