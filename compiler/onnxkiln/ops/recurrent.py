"""RNN, GRU and LSTM. The inputs of all steps are projected by one product, ahead of the loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from onnxkiln.basics.records import record
from onnxkiln.ir import DType
from onnxkiln.ops import activations as functions
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_choice, require_length, require_rank, with_shape
from onnxkiln.prims import Tensor, clip, gather, matmul, repeat, sigmoid, stack, tanh, where

Unary = Callable[[Tensor], Tensor]
# Takes one step's projected input and the states, the hidden one first. Gives the next states.
Cell = Callable[[Tensor, list[Tensor]], list[Tensor]]

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (functions.relu, {}),
    "tanh": (tanh, {}),
    "sigmoid": (sigmoid, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (functions.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (functions.thresholded_relu, {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "hardsigmoid": (functions.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (functions.elu, {"alpha": 1}),
    "softsign": (functions.softsign, {}),
    "softplus": (functions.softplus, {}),
}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@record
class _Direction:
    """The parameters of one direction of a layer."""

    index: int
    w: Tensor
    r: Tensor
    w_bias: Tensor
    r_bias: Tensor
    activations: Sequence[Unary]
    limit: float | None
    coarsen: Unary | None

    def gate(self, activation: int, x: Tensor) -> Tensor:
        x = x if self.limit is None else clip(x, -self.limit, self.limit)
        return self.activations[activation](x)

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        return matmul(self.coarsen(x) if self.coarsen else x, weights.transpose([1, 0]))


def _split(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    size = x.shape[axis] // count
    return [x.slice(axis, part * size, size) for part in range(count)]


def _activations(
    names: Sequence[str], alphas: Sequence[float] | None, betas: Sequence[float] | None
) -> list[Unary]:
    """Each function takes the next of the values that it needs."""
    given, result = {"alpha": iter(alphas or ()), "beta": iter(betas or ())}, []
    for name in map(str.lower, names):
        require_choice("an activation", name, _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name]
        values = {key: next(given[key], default) for key, default in defaults.items()}
        result.append(functools.partial(function, **values))
    return list(result)


def _layer(
    prepare: Callable[[Tensor, _Direction], tuple[Tensor, Cell]],
    gates: int,
    usual: list[str],
    inputs: Sequence[Tensor],
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    *,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,  # of opset 1; whether the model names the output says the same
    coarsen: Unary | None = None,  # no attribute: how a quantised layer rounds what it multiplies
) -> list[Tensor]:
    """`prepare` gives a direction's projected inputs and its cell; `usual` are the activations."""
    direction = "forward" if direction == "foward" else direction  # GRU-1's default is misspelt
    require_choice("direction", direction, _BACKWARDS)
    x, w, r = (each.widened() for each in inputs)
    require_rank("X", x, 3)
    require_rank("R", r, 3)
    x = x.moveaxis(0, 1) if layout else x
    graph, (steps, batch, features) = x.graph, x.shape
    count, hidden = len(_BACKWARDS[direction]), hidden_size or r.shape[2]
    w = with_shape("W", w, [count, gates * hidden, features], (x, 2))
    r = with_shape("R", r, [count, gates * hidden, hidden])
    bias = bias or graph.full([count, 2 * gates * hidden], 0, x.dtype)
    bias = with_shape("B", bias.widened(), [count, 2 * gates * hidden])
    names = (activations or usual * count)[: len(usual) * count]
    require_length("activations", names, len(usual) * count)
    chosen = _activations(names, activation_alpha, activation_beta)

    def start(state: Tensor | None) -> Tensor:
        if state is None:
            return graph.full([count, batch, hidden], 0, x.dtype)
        state = state.widened().moveaxis(0, layout)
        return with_shape("an initial state", state, [count, batch, hidden])

    if lengths is not None:
        lengths = with_shape("sequence_lens", lengths, [batch]).cast(DType.i64).unsqueeze(1)
        message = "sequence_lens must lie between 0 and the sequence's length, {}"
        graph.require((lengths >= 0) & (lengths <= steps), message, steps, code="invalid-value")
    results = []
    for i, backwards in enumerate(_BACKWARDS[direction]):
        own = chosen[i * len(usual) : (i + 1) * len(usual)]
        w_bias, r_bias = _split(bias[i], 2)
        projected, cell = prepare(x, _Direction(i, w[i], r[i], w_bias, r_bias, own, clip, coarsen))
        states = [start(each)[i] for each in initial]
        results.append(_run(cell, projected, states, lengths, backwards))
    sequences, *finals = zip(*results, strict=True)
    y = stack(sequences, 1)
    return [y.moveaxis(2, 0) if layout else y, *(stack(each, layout) for each in finals)]


def _run(
    cell: Cell, projected: Tensor, initial: list[Tensor], lengths: Tensor | None, backwards: bool
) -> list[Tensor]:
    """All hidden states, then the last of each state. Beyond its length a sequence gives zeros."""
    steps = projected.shape[0]

    def step(done: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        time = (steps - 1) - done if backwards else done
        following = cell(gather(projected, [time]), states)
        if lengths is None:
            return following, following[:1]
        live = time < lengths
        kept = [where(live, new, old) for new, old in zip(following, states, strict=True)]
        return kept, [where(live, following[0], 0)]

    finals, (sequence,) = repeat(projected.graph, steps, initial, step)
    if lengths is not None:
        finals = [where(lengths > 0, state, 0) for state in finals]
    return [sequence.flip(0) if backwards else sequence, *finals]


@op("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    **attributes: Any,
) -> list[Tensor]:
    def prepare(x: Tensor, d: _Direction) -> tuple[Tensor, Cell]:
        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            return [d.gate(0, d.times(states[0], d.r) + projected)]

        return d.times(x, d.w) + (d.w_bias + d.r_bias), cell

    return _layer(prepare, 1, ["tanh"], (x, w, r), bias, lengths, [initial_h], **attributes)


@op("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def prepare(x: Tensor, d: _Direction) -> tuple[Tensor, Cell]:
        split = 2 * d.r.shape[1]
        # Unless the reset gate comes after the product, the candidate's part has to wait for it.
        r_now, bias_now = (
            (d.r, d.r_bias) if linear_before_reset else (d.r[:split], d.r_bias[:split])
        )
        r_later, bias_later = d.r[split:], d.r_bias[split:]

        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            (h,) = states
            recurrent = d.times(h, r_now) + bias_now
            update, reset = _split(d.gate(0, projected[:, :split] + recurrent[:, :split]), 2)
            if linear_before_reset:
                remembered = reset * recurrent[:, split:]
            else:
                remembered = d.times(reset * h, r_later) + bias_later
            return [(1 - update) * d.gate(1, projected[:, split:] + remembered) + update * h]

        return d.times(x, d.w) + d.w_bias, cell

    usual = ["sigmoid", "tanh"]
    return _layer(prepare, 3, usual, (x, w, r), bias, lengths, [initial_h], **attributes)


@op("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def prepare(x: Tensor, d: _Direction) -> tuple[Tensor, Cell]:
        shape = [r.shape[0], 3 * d.r.shape[1]]
        looks = peepholes and _split(with_shape("P", peepholes, shape)[d.index], 3)

        def gate(which: int, total: Tensor, c: Tensor) -> Tensor:
            return d.gate(0, total + looks[which] * c if looks else total)

        def cell(projected: Tensor, states: list[Tensor]) -> list[Tensor]:
            h, c = states
            i, o, f, candidate = _split(d.times(h, d.r) + projected, 4)
            i = gate(0, i, c)
            c = (1 - i if input_forget else gate(2, f, c)) * c + i * d.gate(1, candidate)
            return [gate(1, o, c) * d.activations[2](c), c]

        return d.times(x, d.w) + (d.w_bias + d.r_bias), cell

    usual, initial = ["sigmoid", "tanh", "tanh"], [initial_h, initial_c]
    return _layer(prepare, 4, usual, (x, w, r), bias, lengths, initial, **attributes)
