"""Times models that take strings, called from Python, beside ONNX Runtime on one thread."""

import os
import timeit
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

import onnxkiln

ROUNDS = 9


def encoder(words, gives_strings):
    values = {"values_strings": words[::-1]}
    if not gives_strings:
        values = {"values_int64s": range(len(words))}
    node = helper.make_node(
        "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_strings=words, **values
    )
    result = TensorProto.STRING if gives_strings else TensorProto.INT64
    x = helper.make_tensor_value_info("x", TensorProto.STRING, ["n"])
    y = helper.make_tensor_value_info("y", result, ["n"])
    opsets = [helper.make_opsetid("ai.onnx.ml", 2), helper.make_opsetid("", 18)]
    graph = helper.make_graph([node], "encoder", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def best_times(calls, repeats):
    """They take turns, so that a change in the machine's speed meets both."""
    rounds = [[timeit.timeit(call, number=repeats) for call in calls] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0) / repeats


def main():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    print("vocabulary  output   strings  onnxkiln µs  ONNX Runtime µs  speed")
    for vocabulary, gives_strings in ((20, False), (20_000, False), (20, True)):
        words = [f"word {i}" for i in range(vocabulary)]
        model = encoder(words, gives_strings)
        ours = onnxkiln.load(onnxkiln.compile(model), threads=1)
        theirs = onnxruntime.InferenceSession(model, options)
        for count in (1, 100, 10_000):
            feeds = {"x": np.random.default_rng(0).choice(words, count).astype(object)}
            np.testing.assert_array_equal(ours.run(feeds), theirs.run(None, feeds))
            calls = (partial(ours.run, feeds), partial(theirs.run, None, feeds))
            our_time, their_time = best_times(calls, 20_000 // (count + 20) + 1) * 1e6
            print(
                f"{vocabulary:10}  {'string' if gives_strings else 'int64':7}  {count:7}"
                f"  {our_time:11.1f}  {their_time:15.1f}  {their_time / our_time:4.2f}x"
            )


if __name__ == "__main__":
    main()
