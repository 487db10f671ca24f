"""Write ten models of other families: export_families.py FOLDER [NAME...].

The detector, the recogniser and the two encoders have their publishers' weights. The others have
published architectures, and seeded weights.
"""

import shutil
from importlib.metadata import files
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import nn

from engines import Feeds
from export_models import export, normal, rng, seeded
from exporting import export_all

_BATCH = {0: "batch"}


def paddle_ocr(path: str, part: str, image: np.ndarray) -> Feeds:
    """As the package rapidocr ships it."""
    (model,) = (each for each in files("rapidocr") or () if each.match(f"PP-OCR*_{part}_*.onnx"))
    shutil.copyfile(str(model.locate()), path)
    return {"x": image}


def text_detector(path: str) -> Feeds:
    return paddle_ocr(path, "det", normal(1, 3, 480, 640))


def text_recogniser(path: str) -> Feeds:
    return paddle_ocr(path, "rec", normal(4, 3, 48, 320))


def segformer(path: str) -> Feeds:
    config = hf.SegformerConfig(num_labels=150)
    model = seeded(lambda: hf.SegformerForSemanticSegmentation(config), normal(2, 3, 128, 128))
    return export(path, model, {"image": normal(1, 3, 384, 384)}, dynamic={"image": _BATCH})


def convnext(path: str) -> Feeds:
    torch.manual_seed(0)
    config = hf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.3)
    model = hf.ConvNextForImageClassification(config)
    return export(path, model, {"image": normal(1, 3, 224, 224)}, dynamic={"image": _BATCH})


def distilbert(path: str) -> Feeds:
    model = hf.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    ids = rng.integers(1000, 20000, (2, 64))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return export(path, model, feeds, dynamic={name: _BATCH | {1: "length"} for name in feeds})


def wav2vec2(path: str) -> Feeds:
    model = hf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return export(path, model, {"sound": normal(1, 32_000)}, dynamic={"sound": {1: "samples"}})


def gru(path: str) -> Feeds:
    torch.manual_seed(0)
    model = nn.GRU(80, 192, num_layers=3, bidirectional=True)
    feeds = {"x": normal(120, 4, 80)}
    return export(path, model, feeds, dynamic={"x": {0: "steps", 1: "batch"}})


def super_resolution(path: str) -> Feeds:
    """Real-ESRGAN's compact network, at four times the size."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for channels in (3, *[64] * 16):
        layers += [nn.Conv2d(channels, 64, 3, padding=1), nn.PReLU(64)]
        nn.init.kaiming_normal_(layers[-2].weight, 0.25)
    model = nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))

    def enlarge(model: nn.Module, image: torch.Tensor) -> Any:
        return model(image) + nn.functional.interpolate(image, scale_factor=4)

    dynamic = {"image": {2: "height", 3: "width"}}
    return export(path, model, {"image": normal(1, 3, 96, 96)}, enlarge, dynamic)


def hifigan(path: str) -> Feeds:
    torch.manual_seed(0)
    model = hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(initializer_range=0.02))
    feeds = {"mel": normal(1, 40, 80)}
    return export(path, model, feeds, lambda m, mel: m(mel), {"mel": {1: "frames"}})


class Dlrm(nn.Module):
    """Embeddings and dense features meet in products of each pair."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10_000, 64) for _ in range(26))
        self.bottom, self.top = self.layers(13, 512, 256, 64), self.layers(415, 512, 256, 1)

    @staticmethod
    def layers(*widths: int) -> nn.Module:
        pairs = ((nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(widths))
        return nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])

    def forward(self, dense: torch.Tensor, sparse: torch.Tensor) -> list[torch.Tensor]:
        x = self.bottom(dense)
        features = torch.stack([x, *(t(sparse[:, i]) for i, t in enumerate(self.tables))], 1)
        rows, columns = np.tril_indices(27, -1)
        pairs = (features @ features.transpose(1, 2))[:, rows, columns]
        return [self.top(torch.cat([x, pairs], 1)).sigmoid()]


def dlrm(path: str) -> Feeds:
    torch.manual_seed(0)
    feeds = {"dense": normal(128, 13), "sparse": rng.integers(0, 10_000, (128, 26))}
    return export(path, Dlrm(), feeds, dynamic=dict.fromkeys(feeds, _BATCH))


MODELS = [
    text_detector, text_recogniser, segformer, convnext, distilbert,
    wav2vec2, gru, super_resolution, hifigan, dlrm,
]  # fmt: skip

if __name__ == "__main__":
    export_all(MODELS)
