"""Translates with T5: python translate.py t5.so t5/tokenizer.json "The house is wonderful."

pip install tokenizers optimum-onnx
optimum-cli export onnx -m google-t5/t5-small --no-post-process t5
onnxkiln compile t5/encoder_model.onnx t5/decoder_model.onnx t5/decoder_with_past_model.onnx \
    -o t5.so
"""

import sys
from collections.abc import Iterator
from typing import Any

import onnxkiln

START, END = 0, 1  # T5's tokens for those


def call(entry: onnxkiln.Model, values: dict[str, Any]) -> dict[str, Any]:
    outputs = entry.run({port.name: values[port.name] for port in entry.inputs})
    return {port.name: x for port, x in zip(entry.outputs, outputs, strict=True)}


def translate(model: onnxkiln.Model, tokens: list[int], most: int) -> Iterator[int]:
    """The likeliest tokens. The first step fills the caches, and later ones extend them."""
    mask = [[1] * len(tokens)]
    values: dict[str, Any] = {"input_ids": [tokens], "attention_mask": mask}
    state = call(model.entries["encoder_model"], values)["last_hidden_state"]
    values = {"encoder_hidden_states": state, "encoder_attention_mask": mask}
    decoder, token = model.entries["decoder_model"], START
    for _ in range(most):
        outputs = call(decoder, values | {"input_ids": [[token]]})
        if (token := int(outputs.pop("logits")[0, -1].argmax())) == END:
            return
        yield token
        values |= {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
        decoder = model.entries["decoder_with_past_model"]


def main(library: str, vocabulary: str, text: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(vocabulary)
    prompt = tokenizer.encode(f"translate English to German: {text}")
    print(tokenizer.decode(list(translate(onnxkiln.load(library), prompt.ids, 256))))


if __name__ == "__main__":
    main(*sys.argv[1:])
