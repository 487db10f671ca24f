"""Small networks whose products are large enough to round, and samples for them."""

import numpy as np

from support.retraining import normal, with_weights

WIDTH = 128
_LAYERS = f"""g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
    [first] a = MatMul(x, w1)
    [bend] b = Tanh(a)
    [second] c = MatMul(b, w2)
    [third] y = MatMul(c, w3)
}}"""


def weights(*names):
    drawn = normal(0, **dict.fromkeys(names, (WIDTH, WIDTH)))
    return {name: w / np.float32(w.std() * WIDTH**0.5) for name, w in drawn.items()}


def layers():
    return with_weights(_LAYERS, **weights("w1", "w2", "w3"))


def rows(count, seed=0, scales=1, offsets=0):
    """Of differing sizes."""
    rng = np.random.default_rng(seed)
    drawn = (rng.standard_normal((20 + n, WIDTH)) * scales + offsets for n in range(count))
    return [{"x": each.astype(np.float32)} for each in drawn]
