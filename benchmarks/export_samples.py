"""Write real samples for `precision=auto`: export_samples.py FOLDER [NAME...].

Each model gets `samples/`, for the compile, and `unseen/`, from other pictures, paragraphs and
recordings. Pictures are scikit-image's and scikit-learn's, text is Python's language reference, and
speech is CMU Sphinx's test data, from Debian's package pocketsphinx-testdata.

`quantized.onnx` is the peer: the model as ONNX Runtime's quantiser makes it.
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import transformers as hf
from huggingface_hub import hf_hub_download
from onnxruntime import quantization as q
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer
from skimage import data, transform
from sklearn.datasets import load_sample_images

from engines import Feeds

_COUNT = 32
_SPEECH = Path("/usr/share/pocketsphinx/test/data")
_WAV_HEADER = 44
_MEAN, _SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def pictures(part: slice) -> Iterator[Feeds]:
    """Crops of a third of a picture or more."""
    photographs = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]
    photographs += [*load_sample_images().images, data.stereo_motorcycle()[0], data.retina()]
    photographs += [np.dstack([each] * 3) for each in (data.camera(), data.coins())]
    rng = np.random.default_rng(part.start)
    for picture in cycle(photographs[part]):
        side = int(min(picture.shape[:2]) * rng.uniform(0.6, 1))
        top, left = (rng.integers(size - side + 1) for size in picture.shape[:2])
        crop = transform.resize(picture[top : top + side, left : left + side], (224, 224))
        yield {"image": ((crop - _MEAN) / _SPREAD).transpose(2, 0, 1)[None].astype(np.float32)}


def paragraphs(part: slice) -> list[str]:
    """Prose, without tables and code."""
    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    texts = (" ".join(block.split()) for block in blocks if block[:1].isupper())
    prose = list(dict.fromkeys(text for text in texts if len(text) > 250 and text.endswith(".")))
    return prose[part][part.start :: 3]


def minilm(part: slice) -> Iterator[Feeds]:
    tokenizer = hf.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    for text in paragraphs(part):
        yield dict(tokenizer(text, return_tensors="np", truncation=True, max_length=128))


def distilgpt2(part: slice) -> Iterator[Feeds]:
    tokenizer = hf.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    for text in paragraphs(part):
        yield {"input_ids": tokenizer(text, return_tensors="np")["input_ids"][:, :32]}


def whisper_encoder(part: slice) -> Iterator[Feeds]:
    """One to five recordings in a row."""
    extractor = hf.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    files = sorted([*_SPEECH.glob("*/*.wav"), *_SPEECH.glob("*.raw")])[part]
    if not files:
        raise SystemExit("whisper_encoder's samples need Debian's package pocketsphinx-testdata")
    clips = [np.fromfile(each, "<i2", offset=_WAV_HEADER) / 32768 for each in files]
    rng = np.random.default_rng(part.start)
    while True:
        chosen = rng.choice(len(clips), rng.integers(1, 6), replace=False)
        sound = np.concatenate([clips[each] for each in chosen]) * rng.uniform(0.5, 1)
        features = extractor(sound, sampling_rate=16_000, return_tensors="np")["input_features"]
        yield {"features": features}


def piper(part: slice) -> Iterator[Feeds]:
    """A paragraph's first words, with no noise, so that outputs can be compared."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", voice)).read_bytes())
    phonemizer = EspeakPhonemizer()
    for text in paragraphs(part):
        phonemes = phonemizer.phonemize(config["espeak"]["voice"], " ".join(text.split()[:6]))[0]
        ids = np.array([phonemes_to_ids(phonemes, config["phoneme_id_map"])])
        scales = np.array([0, 1, 0], np.float32)
        yield {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


SOURCES: dict[str, Callable[[slice], Iterator[Feeds]]] = {
    **dict.fromkeys(("resnet50", "mobilenetv2", "dinov2"), pictures),
    **{each.__name__: each for each in (minilm, distilgpt2, whisper_encoder, piper)},
}


def write(folder: Path, samples: Callable[[], Iterator[Feeds]]) -> None:
    if not (folder / f"{_COUNT - 1:02}.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for number, sample in enumerate(islice(samples(), _COUNT)):
            np.savez(folder / f"{number:02}.npz", **sample)


def quantize(folder: Path) -> None:
    """As its manual advises: convolutional networks statically, and the others dynamically."""
    source, path = folder / "model.onnx", folder / "quantized.onnx"
    samples = (dict(np.load(each)) for each in sorted(folder.glob("samples/*.npz")))

    class Reader(q.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(samples, None)

    q.quant_pre_process(source, path, skip_symbolic_shape=True)
    if folder.name in ("resnet50", "mobilenetv2"):
        unsigned = q.QuantType.QUInt8
        q.quantize_static(path, path, Reader(), per_channel=True, activation_type=unsigned)
    else:
        model = onnx.load(path)
        del model.graph.value_info[:]  # which the quantiser's own rewrites would contradict
        q.quantize_dynamic(model, path, op_types_to_quantize=["MatMul"])


if __name__ == "__main__":
    models, *names = sys.argv[1:]
    for name in names or SOURCES:
        for first, kind in enumerate(("samples", "unseen")):
            write(Path(models, name, kind), partial(SOURCES[name], slice(first, None, 2)))
        if not Path(models, name, "quantized.onnx").exists():
            quantize(Path(models, name))
