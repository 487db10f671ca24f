"""NonMaxSuppression: one greedy loop that serves all images and classes at once."""

from __future__ import annotations

import math

from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_rank, scalar
from onnxkiln.prims import (
    Tensor,
    argsort,
    gather,
    maximum,
    minimum,
    nonzero,
    same_size,
    stack,
    take_along,
    where,
    while_loop,
)


@op("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None,
    iou_threshold: Tensor | None,
    score_threshold: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    graph = boxes.graph
    require_rank("boxes", boxes, 3)
    require_rank("scores", scores, 3)
    images = same_size(boxes, 0, scores, 0, "boxes are given for {} images, but scores for {}")
    count = same_size(boxes, 1, scores, 2, "there are {} boxes, but {} scores for each class")
    if max_output_boxes_per_class is None or count == 0:
        return graph.full([0, 3], 0, DType.i64)
    limit, classes = scalar(max_output_boxes_per_class, "the limit"), scores.shape[1]
    overlap_limit = 0 if iou_threshold is None else scalar(iou_threshold, "iou_threshold")

    # Only as many boxes as pass the threshold, in the class that has the most, enter the loop.
    scores = scores.reshape_unchecked([images, classes, count])
    if score_threshold is None:
        passes = graph.full(scores.shape, True, DType.bool)
    else:
        passes = scores > scalar(score_threshold, "the threshold")
    passing = passes.cast(DType.i64).sum(2, keepdims=True)
    width = graph.as_size(graph.to_dim(maximum(passing.max(), 0)), "the number of candidates")
    order = argsort(
        where(passes & scores.eq(scores), scores, -math.inf), 2, descending=True, count=width
    )
    edges = _edges(boxes.reshape([images, count, 4]), center_point_box)
    edges = [gather(edge, [graph.iota(images, 0, 3), order]) for edge in edges]
    ranks = graph.iota(width, 2, 3)

    def step(state: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        taken, alive = state
        best = where(alive, ranks, width).min(2, keepdims=True)
        overlap = _overlap(edges, [take_along(edge, best, 2) for edge in edges])
        alive = alive & ranks.ne(best) & ~(overlap > overlap_limit)
        chosen = where(best < width, take_along(order, best, 2), -1).squeeze(2)
        return (taken + 1 < limit) & alive.max(), [taken + 1, alive], [chosen]

    alive = ranks < passing
    _, (chosen,) = while_loop((limit > 0) & alive.max(), [graph.from_dim(0), alive], step)
    chosen = chosen.moveaxis(0, 2)
    places = nonzero(chosen >= 0)
    groups = places / chosen.shape[2]
    image = groups / classes
    return stack([image, groups - image * classes, gather(chosen.merge_axes(0, 3), [places])], 1)


def _edges(boxes: Tensor, center_point_box: int) -> list[Tensor]:
    """The two lower bounds, then the two upper ones."""
    a, b, c, d = (boxes[..., i] for i in range(4))
    if center_point_box:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]


def _overlap(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Intersection over union, which is NaN for two empty boxes."""

    def area(box: list[Tensor]) -> Tensor:
        return maximum(box[2] - box[0], 0) * maximum(box[3] - box[1], 0)

    shared = area([*map(maximum, first[:2], second[:2]), *map(minimum, first[2:], second[2:])])
    return shared / (area(first) + area(second) - shared)
