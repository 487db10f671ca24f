"""Write the quantised, half-precision and language models: export_narrow.py FOLDER [NAME...].

Most are made from those that export_models.py wrote to FOLDER, by ONNX Runtime's own tools.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization as q
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from engines import Feeds
from exporting import export_all

_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
rng = np.random.default_rng(0)


def source(path: str, name: str) -> tuple[Path, Feeds]:
    folder = Path(path).parents[1] / name
    return folder / "model.onnx", dict(np.load(folder / "inputs.npz"))


def static(path: str, name: str, **options: Any) -> Feeds:
    """The static quantiser, calibrated on noise like the input."""
    model, feeds = source(path, name)
    samples = ({k: rng.standard_normal(v.shape, "f") for k, v in feeds.items()} for _ in range(8))

    class Reader(q.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(samples, None)

    q.quant_pre_process(model, path, skip_symbolic_shape=True)
    q.quantize_static(path, path, Reader(), per_channel=True, **options)
    return feeds


def language_model(path: str, precision: str, past: int = 128) -> Feeds:
    """As ONNX Runtime GenAI's builder writes it. The inputs are one token after `past` others."""
    with tempfile.TemporaryDirectory() as cache:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", _SMOLLM2]
        places = ["-o", Path(path).parent, "-c", cache, "-p", precision, "-e", "cpu"]
        subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], check=True)
    config = json.loads(Path(path).with_name("genai_config.json").read_text())["model"]["decoder"]
    empty = np.zeros((1, config["num_key_value_heads"], 0, config["head_size"]), "f")
    session = onnxruntime.InferenceSession(path)
    names = [value.name for value in session.get_inputs() if value.name.startswith("past")]

    def step(ids: np.ndarray, cache: list[np.ndarray]) -> Feeds:
        mask = np.ones((1, cache[0].shape[2] + ids.shape[1]), np.int64)
        return {"input_ids": ids, "attention_mask": mask, **dict(zip(names, cache, strict=True))}

    ids = rng.integers(100, 900, (1, past + 1))
    wanted = [name.replace("past_key_values", "present") for name in names]
    return step(ids[:, past:], session.run(wanted, step(ids[:, :past], [empty] * len(names))))


def resnet50_qdq(path: str) -> Feeds:
    return static(path, "resnet50", activation_type=q.QuantType.QUInt8)


def mobilenetv2_qdq(path: str) -> Feeds:
    return static(path, "mobilenetv2")


def resnet50_qoperator(path: str) -> Feeds:
    unsigned = q.QuantType.QUInt8
    return static(path, "resnet50", activation_type=unsigned, quant_format=q.QuantFormat.QOperator)


def regnet_qoperator(path: str) -> Feeds:
    unsigned = q.QuantType.QUInt8
    return static(path, "regnet", activation_type=unsigned, quant_format=q.QuantFormat.QOperator)


def minilm_f16(path: str) -> Feeds:
    model, feeds = source(path, "minilm")
    onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), path)
    return feeds


def minilm_int4(path: str) -> Feeds:
    model, feeds = source(path, "minilm")
    quantiser = MatMulNBitsQuantizer(onnx.load(model), block_size=32, accuracy_level=4)
    quantiser.process()
    quantiser.model.save_model_to_file(path)
    return feeds


def smollm2_int4(path: str) -> Feeds:
    return language_model(path, "int4")


def smollm2(path: str) -> Feeds:
    return language_model(path, "fp32")


MODELS = [
    smollm2_int4, resnet50_qdq, mobilenetv2_qdq, minilm_f16, minilm_int4,
    resnet50_qoperator, regnet_qoperator, smollm2,
]  # fmt: skip

if __name__ == "__main__":
    export_all(MODELS)
