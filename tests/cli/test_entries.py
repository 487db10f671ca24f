"""`compile` with several models, here and on a server."""

import numpy as np
import onnx
import pytest

from support.retraining import assert_computes, encoder_and_decoder


@pytest.mark.usefixtures("anywhere")
def test_an_entry_for_each_file(cli):
    models, feeds = encoder_and_decoder(1), {"ids": np.array([5, 6])}
    onnx.save(models["encoder"], "encoder.onnx")
    onnx.save(models["decoder"], "decoder.onnx", save_as_external_data=True, location="d.data")
    done = cli("compile", "decoder.onnx", "encoder.onnx", "--target", "host", "-o", "both.so")
    assert done.status == 0, done.err
    np.savez("x.npz", **feeds)
    cli("run", "both.so", "--entry", "encoder", "--inputs", "x.npz", "-o", "y.npz")
    assert_computes([np.load("y.npz")["state"]], models["encoder"], feeds)
    assert "--entry must be one of: decoder, encoder" in cli("run", "both.so").err
    assert cli("compile", "decoder.onnx", "encoder.onnx", "-o", "encoder.onnx").status == 2

    models["encoder"].graph.node[1].op_type = "Nonsense"
    onnx.save(models["encoder"], "encoder.onnx")
    done = cli("compile", "decoder.onnx", "encoder.onnx")
    assert done.status == 1 and "--> encoder.onnx" in done.err and "--> decoder" not in done.err
