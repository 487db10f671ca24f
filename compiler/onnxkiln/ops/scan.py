"""Scan: a loop over the rows of its inputs."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ops.control import as_tensor
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.subgraphs import Body, with_steady_ranks
from onnxkiln.prims import Tensor, gather, repeat, same_size
from onnxkiln.symbolic import Size


def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> list[Tensor]:
    state_count = _state_count(inputs, body, num_scan_inputs)
    scanned = []
    for x, axis, backward in zip(
        inputs[state_count:],
        _each(scan_input_axes, num_scan_inputs, "scan_input_axes"),
        _each(scan_input_directions, num_scan_inputs, "scan_input_directions"),
        strict=True,
    ):
        scanned.append((x.flip(axis) if backward else x).moveaxis(axis, 0))

    def step(index: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = [
            as_tensor(each) for each in body(*states, *(gather(x, [index]) for x in scanned))
        ]
        return results[:state_count], results[state_count:]

    final, stacked = repeat(inputs[0].graph, _common_length(scanned), inputs[:state_count], step)
    axes = _each(scan_output_axes, len(stacked), "scan_output_axes")
    directions = _each(scan_output_directions, len(stacked), "scan_output_directions")
    outputs = zip(stacked, axes, directions, strict=True)
    return final + [(y.flip(0) if back else y).moveaxis(0, axis) for y, axis, back in outputs]


op("Scan", since=9)(with_steady_ranks(scan))


@op("Scan", since=8)
@with_steady_ranks
def scan_batches(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: list[int] | None,
) -> list[Tensor]:
    """Axis 0 is the batch and axis 1 is scanned. Past a row's length its outputs are zero."""
    graph, state_count = inputs[0].graph, _state_count(inputs, body, num_scan_inputs)
    longest = _common_length([x.moveaxis(1, 0) for x in inputs[state_count:]])

    def scan_row(index: Tensor, _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        row = [gather(x, [index]) for x in inputs]
        length = longest
        if lengths is not None:
            length = graph.as_size(graph.to_dim(gather(lengths, [index])), "a sequence length")
        results = scan(
            *row[:state_count],
            *(x[:length] for x in row[state_count:]),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = [y.pad_axis(0, 0, longest - length) for y in results[state_count:]]
        return [], results[:state_count] + padded

    batch = _common_length([*inputs] if lengths is None else [*inputs, lengths])
    return repeat(graph, batch, [], scan_row)[1]


def _state_count(inputs: Sequence[Tensor], body: Body, scanned: int) -> int:
    if not 0 < scanned <= len(inputs) or body.result_count < len(inputs) - scanned:
        message = f"num_scan_inputs is {scanned}, with {len(inputs)} inputs and a body that has "
        raise ModelError("invalid-attribute", f"{message}{body.result_count} outputs")
    return len(inputs) - scanned


def _common_length(tensors: Sequence[Tensor]) -> Size:
    message = "the scanned inputs differ in length: {} and {}"
    lengths = [same_size(tensors[0], 0, each, 0, message) for each in tensors]
    return min(lengths, key=lambda length: not isinstance(length, int))


def _each(values: list[int] | None, count: int, name: str) -> list[int]:
    if values and len(values) != count:
        raise ModelError("invalid-attribute", f"{name} has {len(values)} entries, not {count}")
    return values or [0] * count
