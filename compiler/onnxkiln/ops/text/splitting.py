"""Operators that match patterns: Tokenizer, StringSplit and RegexFullMatch."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.contrib import contrib_op
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import require_positive, require_rank
from onnxkiln.ops.text.automata import automaton
from onnxkiln.ops.text.calls import Pieces
from onnxkiln.ops.text.patterns import Anchor, Chain, literal, parse
from onnxkiln.prims import Tensor, gather, maximum, where
from onnxkiln.symbolic import MAX_SIZE, less

_START_MARK, _END_MARK = "\x02", "\x03"


def _in_rows(pieces: Pieces, x: Tensor, padding: str, *, marked: bool = False) -> Tensor:
    """The pieces of each element of `x` along a new last axis, as long as the most of them."""
    graph, counts = x.graph, pieces.counts.unsqueeze(1)
    longest = graph.as_size(graph.to_dim(maximum(counts.max(), 0)), "the number of pieces")
    width = longest + 2 * less(0, longest) if marked else longest
    places = graph.iota(width, 1, 2) - int(marked)
    padded = pieces.strings.pad_axis(0, 0, 1, padding)
    starts = pieces.bounds[:-1].unsqueeze(1)
    rows = gather(padded, [where(places < counts, starts + places, pieces.strings.size)])
    if marked:
        rows = where(places < 0, _START_MARK, where(places.eq(counts), _END_MARK, rows))
    return rows.reshape_unchecked([*x.shape, width])


@contrib_op("Tokenizer", kinds=("string",))
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    require_rank("the input", x, 1, or_more=True)
    require_positive("mincharnum", mincharnum)
    if not separators and not tokenexp:
        raise ModelError("invalid-attribute", "Tokenizer needs either separators or tokenexp")
    if list(separators) == [""] or (not separators and tokenexp == "."):
        separators, tokenexp = (), "(?s)."  # both ask for every character
    pieces, least = Pieces.whole(x), min(mincharnum, MAX_SIZE)
    for separator in separators:
        if (pattern := automaton(parse(separator))).matches_nothing:
            message = f"the separator {separator!r} is not supported, as its match can be empty"
            raise ModelError("unsupported", message, help="make it match at least one character")
        pieces = pieces.split(pattern, between=True, least=least)
    if not separators:
        pieces = pieces.split(automaton(parse(tokenexp)), least=least)
    return _in_rows(pieces, x, pad_value, marked=bool(mark))


@op("StringSplit")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, Tensor]:
    pieces = Pieces.whole(x)
    if not delimiter:
        pieces = pieces.split(automaton(parse("(?s)[^[:space:]](.*[^[:space:]])?")))  # trims
    pattern = automaton(literal(delimiter) if delimiter else parse("[[:space:]]+"))
    pieces = pieces.split(pattern, between=True, most_cuts=max(-1, min(maxsplit, MAX_SIZE)))
    return _in_rows(pieces, x, ""), pieces.counts.reshape(x.shape)


@op("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    anchored = Chain((Anchor.TEXT_START, parse(pattern), Anchor.TEXT_END))
    return Pieces.whole(x).split(automaton(anchored)).counts.cast(DType.bool).reshape(x.shape)
