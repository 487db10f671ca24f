"""Write the benchmark models and their inputs: export_models.py FOLDER [NAME...].

`make bench` runs this in an environment of its own, from requirements-export.txt. Weights are the
publishers', but seeded for mobilenetv2, regnet, lstm and mlp, and trained here for the tree models.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers as hf
from catboost import CatBoostRegressor
from huggingface_hub import hf_hub_download
from lightgbm import LGBMRegressor
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from xgboost import XGBClassifier

from engines import Feeds
from exporting import export_all

rng = np.random.default_rng(0)
_TABLE = [("X", FloatTensorType([None, 40]))]


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def sentence(length: int) -> Feeds:
    ids = rng.integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


class Call(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *args: torch.Tensor) -> Any:
        return self.call(self.model, *args)


def export(
    path: str,
    model: torch.nn.Module,
    feeds: Feeds,
    call: Callable[..., Any] = lambda m, *a: m(*a)[0],
    dynamic: dict[str, dict[int, str]] | None = None,
    dynamo: bool = False,
) -> Feeds:
    args = tuple(torch.from_numpy(v) for v in feeds.values())
    extra = {"external_data": False} if dynamo else {"dynamic_axes": dynamic, "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(
            Call(model, call).eval(), args, path, input_names=list(feeds), dynamo=dynamo, **extra
        )
    return feeds


def download(path: str, repo: str, file: str, feeds: Feeds) -> Feeds:
    shutil.copyfile(hf_hub_download(repo, file), path)
    return feeds


def seeded(build: Callable[[], torch.nn.Module], sample: np.ndarray) -> torch.nn.Module:
    """Random weights with batch-norm statistics fitted, so that activations keep a usual scale."""
    torch.manual_seed(0)
    model = build().train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.from_numpy(sample))
    return model


def resnet50(path: str) -> Feeds:
    model = hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(path, model, {"image": normal(1, 3, 224, 224)}, dynamic={"image": {0: "batch"}})


def mobilenetv2(path: str) -> Feeds:
    config = hf.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = seeded(lambda: hf.MobileNetV2ForImageClassification(config), normal(4, 3, 224, 224))
    return export(path, model, {"image": normal(1, 3, 224, 224)})


def regnet(path: str) -> Feeds:
    """RegNetY-400MF, for its grouped convolutions."""
    sizes = {"hidden_sizes": [48, 104, 208, 440], "depths": [1, 3, 6, 6], "groups_width": 8}
    config = hf.RegNetConfig(num_labels=1000, **sizes)
    model = seeded(lambda: hf.RegNetForImageClassification(config), normal(4, 3, 224, 224))
    return export(path, model, {"image": normal(1, 3, 224, 224)})


def minilm(path: str) -> Feeds:
    return download(path, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", sentence(128))


def minilm_int8(path: str) -> Feeds:
    return download(path, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", sentence(128))


def dinov2(path: str) -> Feeds:
    model = hf.AutoModel.from_pretrained("facebook/dinov2-small")
    return export(path, model, {"image": normal(1, 3, 224, 224)}, dynamo=True)


def distilgpt2(path: str) -> Feeds:
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    feeds = {"input_ids": rng.integers(0, 50000, (1, 32))}
    return export(path, model, feeds, lambda m, i: m(i, use_cache=False).logits, dynamo=True)


def gpt2_decode(path: str) -> Feeds:
    """One token against a key-value cache whose length is dynamic."""
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    cache = {f"past_{kind}_{i}": normal(1, 12, 64, 64) for i in range(6) for kind in "kv"}

    def step(model: torch.nn.Module, ids: torch.Tensor, *past: torch.Tensor) -> Any:
        state = hf.DynamicCache()
        for i in range(6):
            state.update(past[2 * i], past[2 * i + 1], i)
        out = model(ids, past_key_values=state, use_cache=True)
        return out.logits, *(t for c in out.past_key_values.layers for t in (c.keys, c.values))

    feeds = {"input_ids": rng.integers(0, 50000, (1, 1)), **cache}
    return export(path, model, feeds, step, dynamic={name: {2: "past"} for name in cache})


def whisper_encoder(path: str) -> Feeds:
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return export(path, model, {"features": normal(1, 80, 3000)})


def piper(path: str) -> Feeds:
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    feeds = {
        "input": rng.integers(3, 60, (1, 48)),
        "input_lengths": np.array([48]),
        "scales": np.array([0, 1, 0], np.float32),  # no noise, so that outputs can be compared
    }
    return download(path, "rhasspy/piper-voices", file, feeds)


def mlp(path: str) -> Feeds:
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)
    model = nn.Sequential(*layers, nn.Softmax(-1))
    return export(path, model, {"x": normal(1, 32)}, lambda m, x: m(x))


def forest(path: str) -> Feeds:
    x, y = load_digits(return_X_y=True)
    x = x.astype(np.float32)
    model = RandomForestClassifier(100, max_depth=10, random_state=0).fit(x, y)
    Path(path).write_bytes(to_onnx(model, x[:1], options={"zipmap": False}).SerializeToString())
    return {"X": x[:1000]}


def lstm(path: str) -> Feeds:
    torch.manual_seed(0)
    model = torch.nn.LSTM(128, 256, num_layers=2)
    return export(path, model, {"x": normal(100, 1, 128)}, dynamic={"x": {0: "steps"}})


def table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Features, and a target with a long tail, on which trees grow unbalanced."""
    own = np.random.default_rng(0)
    x = own.standard_normal((rows, 40), np.float32)
    y = np.exp(x[:, 0]) * x[:, 1] + np.abs(x[:, 2:12]).max(1) ** 3 + own.standard_normal(rows)
    return x, y


def lightgbm(path: str) -> Feeds:
    x, y = table(20_000)
    model = LGBMRegressor(n_estimators=300, num_leaves=63, verbose=-1).fit(x, y)
    onnx.save(convert_lightgbm(model, initial_types=_TABLE), path)
    return {"X": x[:1000]}


def xgboost(path: str) -> Feeds:
    x, y = table(20_000)
    classes = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    model = XGBClassifier(n_estimators=100, max_depth=6).fit(x, classes)
    onnx.save(convert_xgboost(model, initial_types=_TABLE), path)
    return {"X": x[:1000]}


def catboost(path: str) -> Feeds:
    x, y = table(20_000)
    model = CatBoostRegressor(iterations=500, depth=6, verbose=0, allow_writing_files=False)
    model.fit(x, y).save_model(path, format="onnx")
    return {"features": x[:1000]}


def deep_forest(path: str) -> Feeds:
    x, y = table(10_000)
    model = RandomForestRegressor(50, max_features=0.3, random_state=0).fit(x, y)
    Path(path).write_bytes(to_onnx(model, x[:1]).SerializeToString())
    return {"X": x[:1000]}


MODELS = [
    resnet50, mobilenetv2, minilm, dinov2, distilgpt2, whisper_encoder, piper,
    minilm_int8, gpt2_decode, mlp, forest, lstm,
    lightgbm, xgboost, catboost, deep_forest, regnet,
]  # fmt: skip


if __name__ == "__main__":
    export_all(MODELS)
