"""Runs pickled cases in whichever ONNX Runtime it finds, with one set of options for all."""

import os
import pickle
import sys

import onnxruntime

os.chdir(os.path.dirname(sys.argv[1]))
options = onnxruntime.SessionOptions()
options.log_severity_level = 4
results = [onnxruntime.__version__]
with open(sys.argv[1], "rb") as file:
    cases = pickle.load(file)
for library, runs in cases:
    options.register_custom_ops_library(os.path.abspath(library))
    session = onnxruntime.InferenceSession(
        os.path.join(os.path.dirname(library), "model.onnx"), options, ["CPUExecutionProvider"]
    )
    for feeds in runs:
        try:
            results.append(session.run(None, feeds))
        except Exception as error:
            results.append(str(error))
with open(sys.argv[1], "wb") as file:
    pickle.dump(results, file)
