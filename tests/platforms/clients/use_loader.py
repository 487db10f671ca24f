"""Runs the bundle that it lies in, on Windows, and lets the outputs outlive their libraries."""

import gc
import os
import pickle
import tempfile
from pathlib import Path

import loader
import numpy as np

os.chdir(Path(__file__).parent)
models = [loader.load("model.dll", threads) for threads in (1, 2)]
models.append(pickle.loads(pickle.dumps(models[1])))
assert len({model._library.name for model in models}) == 3
outputs = [model.run(np.load("inputs.npz"))[0] for model in models]
assert not any(output.flags.owndata for output in outputs)

del models
gc.collect()
os.remove("model.dll")  # which Windows allows only once it is unloaded
assert not list(Path(tempfile.gettempdir()).glob("onnxkiln-*"))
np.save("outputs.npy", outputs)
del outputs
