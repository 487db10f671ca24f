"""Chats with SmolLM2: python generate.py model.so tokenizer.json "Why is the sky blue?"

pip install "tokenizers<1" onnxruntime-genai torch transformers
python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \
    -p int4 -e cpu -o smollm2 --extra_options hf_token=false
onnxkiln compile smollm2/model.onnx -o model.so
"""

import sys
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

import onnxkiln

HEAD_SIZE = 64  # which the model's file leaves open


def generate(model: onnxkiln.Model, tokens: list[int], count: int) -> Iterator[int]:
    """The likeliest next tokens. Each step appends to the caches where they lie."""
    caches = {
        port.name: np.empty((1, port.dims[1], len(tokens) + count, HEAD_SIZE), port.dtype)
        for port in model.inputs
        if port.name.startswith("past_key_values")
    }
    presents = {name.replace("past_key_values", "present"): x for name, x in caches.items()}
    length = 0
    for _ in range(count):
        length += len(tokens)
        feeds = {"input_ids": [tokens], "attention_mask": np.ones((1, length), np.int64)}
        logits, *_ = model.run(feeds | caches, out=presents)
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main(library: str, vocabulary: str, question: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(vocabulary)
    prompt = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
    tokens = generate(onnxkiln.load(library), prompt.ids, 256)
    end = tokenizer.token_to_id("<|im_end|>")
    print(tokenizer.decode(list(takewhile(lambda token: token != end, tokens))))


if __name__ == "__main__":
    main(*sys.argv[1:])
