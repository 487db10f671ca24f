"""Prints how alike the first sentence is to each of the others. The README makes its files."""

import sys

import numpy as np
from tokenizers import Tokenizer

import onnxkiln

model = onnxkiln.load("minilm.so")
tokenizer = Tokenizer.from_file("minilm/tokenizer.json")
tokenizer.no_padding()


def embed(sentence: str) -> np.ndarray:
    tokens = tokenizer.encode(sentence)
    inputs = {
        "input_ids": [tokens.ids],
        "attention_mask": [tokens.attention_mask],
        "token_type_ids": [tokens.type_ids],
    }
    (states,) = model.run(inputs)
    mean = states[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


first, *others = sys.argv[1:]
wanted = embed(first)
for other in others:
    print(f"{wanted @ embed(other):.2f} {other}")
