"""The type rule of each primitive that computes a tensor. They build ops and verify them."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType, Shape, TensorType, element_count
from onnxkiln.ir.recipes import Constant, Recipe
from onnxkiln.prims.encodings import CODES, ROW_BLOCKS, Parameters
from onnxkiln.prims.routines import ROUTINES
from onnxkiln.prims.scalar import NUMBERS, ORDERED, SCALAR_FUNCTIONS
from onnxkiln.symbolic import Size, ceil_div, equal, less, size_max

Ints = tuple[int, ...]
ROUNDINGS = ("bf16", "i16", "i8")
REDUCTIONS = ("add", "mul", "min", "max")


def _require(condition: bool, message: str, code: str = "shape-mismatch") -> None:
    """The rules that most ops meet raise for themselves, as wording a message takes long."""
    if not condition:
        raise ModelError(code, message)


def _require_kind(what: str, dtype: DType, kinds: frozenset[str]) -> None:
    if dtype.kind not in kinds or dtype.is_narrow:
        raise ModelError("type-mismatch", f"{what} is not defined for {dtype}")


def _common_dtype(types: Sequence[TensorType]) -> DType:
    if len(dtypes := dict.fromkeys(each.dtype for each in types)) > 1:
        raise ModelError("type-mismatch", f"element types differ: {' and '.join(map(str, dtypes))}")
    return types[0].dtype


def _require_sizes(shape: Shape) -> None:
    for size in shape:
        if less(size, 0) == 1:
            raise ModelError("invalid-value", f"a size cannot be negative, but is {size}")


def _require_axis(x: TensorType, axis: int) -> None:
    if not 0 <= axis < len(x.shape):
        raise ModelError("invalid-axis", f"{x} has no axis {axis}")


def joint_shape(shapes: Sequence[Shape]) -> Shape:
    """Operands are scalars or of one rank, with a literal 1 wherever they differ."""
    shapes = [shape for shape in shapes if shape]
    if len(set(map(len, shapes))) > 1:
        raise ModelError("shape-mismatch", f"ranks differ: {shapes}")
    result = []
    for sizes in zip(*shapes, strict=True):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise ModelError("shape-mismatch", f"sizes differ: {' and '.join(map(str, sizes))}")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def window_count(length: Size, size: Size, stride: Size, dilation: int) -> Size:
    return size_max((length - (size - 1) * dilation - 1) // stride + 1, 0)


def constant(*, value: Constant) -> TensorType:
    if isinstance(value, Recipe):
        assert isinstance(value.result.type, TensorType)
        return value.result.type
    return TensorType(DType.of(value), value.shape)


def weight(*, name: str, value: Array, learned: bool | None = None) -> TensorType:
    """A constant of the model's own, from which recipes start."""
    return constant(value=value)


def iota(*, count: Size) -> TensorType:
    _require_sizes((count,))
    return TensorType(DType.i64, (count,))


def from_dims(*, values: Shape, shape: Shape, dtype: DType) -> TensorType:
    """A small tensor whose elements are sizes."""
    _require(element_count(shape) == len(values), f"{len(values)} values for shape {shape}")
    _require(dtype in (DType.i64, DType.i32, DType.bool), f"sizes as {dtype}", "type-mismatch")
    return TensorType(dtype, shape)


def nonce(*, reproducible: bool) -> TensorType:
    """A number that differs at each evaluation; if `reproducible`, in the same way in every run."""
    return TensorType(DType.u64, ())


def map_(
    *xs: TensorType,
    fn: str,
    to: DType | None = None,
    quantized: bool | None = None,
    contracts: bool | None = None,
) -> TensorType:
    """`quantized` marks a quantiser's scaling and its rounding, between which work may be moved.

    A sum that `contracts` need not round a term that is a product.
    """
    _require(fn == "add" or not contracts, "only a sum contracts", "invalid-attribute")
    shape = joint_shape([x.shape for x in xs])
    if fn in ("cast", "bitcast"):
        _require(len(xs) == 1, f"{fn} takes one operand", "invalid-operands")
        source = xs[0].dtype
        if to is None or DType.string in (source, to):
            raise ModelError("unsupported", f"converting {source} to {to} is not supported")
        same_width = source.itemsize == to.itemsize
        _require(fn == "cast" or same_width, f"{source} and {to} differ in width", "type-mismatch")
        return TensorType(to, shape)
    _require(fn in SCALAR_FUNCTIONS, f"there is no scalar function {fn!r}", "invalid-attribute")
    function = SCALAR_FUNCTIONS[fn]
    _require(len(xs) == function.arity, f"{fn} takes {function.arity} operands", "invalid-operands")
    if fn == "select":
        _require(xs[0].dtype is DType.bool, f"the condition is {xs[0].dtype}", "type-mismatch")
        return TensorType(_common_dtype(xs[1:]), shape)
    if fn == "byte_mul":
        are_bytes = [x.dtype for x in xs] == [DType.u8, DType.i8]
        _require(are_bytes, "byte_mul takes u8 and i8", "type-mismatch")
        return TensorType(DType.i32, shape)
    dtype = _common_dtype(xs)
    _require_kind(fn, dtype, function.kinds)
    return TensorType(DType.bool if function.compares else dtype, shape)


def reshape(x: TensorType, *, shape: Shape) -> TensorType:
    _require_sizes(shape)
    have, want = element_count(x.shape), element_count(shape)
    if equal(have, want) == 0:
        raise ModelError("shape-mismatch", f"{x} has {have} elements, but {list(shape)} has {want}")
    return TensorType(x.dtype, shape)


def transpose(x: TensorType, *, perm: Ints) -> TensorType:
    valid = sorted(perm) == list(range(len(x.shape)))
    _require(valid, f"perm {list(perm)} is not an order of the axes of {x}", "invalid-attribute")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


def broadcast(x: TensorType, *, shape: Shape) -> TensorType:
    """Each size of `x` is the target's or 1, which may be known only at run time."""
    _require_sizes(shape)
    _require(len(shape) == len(x.shape), f"{x} and {list(shape)} differ in rank")
    for have, want in zip(x.shape, shape, strict=True):
        _require(equal(have, want) != 0 or equal(have, 1) != 0, f"{have} cannot become {want}")
    return TensorType(x.dtype, shape)


def slice_(x: TensorType, *, starts: Shape, steps: Shape, shape: Shape) -> TensorType:
    """Element i of an axis is `start + i * step`, which whoever builds it keeps in range."""
    _require_sizes(shape)
    _require(len(x.shape) == len(starts) == len(steps) == len(shape), f"wrong rank for {x}")
    return TensorType(x.dtype, shape)


def pad(x: TensorType, fill: TensorType, *, before: Shape, after: Shape) -> TensorType:
    _require_sizes(before + after)
    _require(len(x.shape) == len(before) == len(after), f"wrong rank for {x}")
    _require(fill.shape == (), f"the fill value is {fill}, not a scalar")
    sizes = zip(before, x.shape, after, strict=True)
    return TensorType(_common_dtype((x, fill)), tuple(a + n + b for a, n, b in sizes))


def concat(first: TensorType, *others: TensorType, axis: int) -> TensorType:
    _require_axis(first, axis)
    shape = list(first.shape)
    for x in others:
        _require(len(x.shape) == len(shape), f"{first} and {x} differ in rank")
        same = all(a == b for i, (a, b) in enumerate(zip(x.shape, shape, strict=True)) if i != axis)
        _require(same, f"{first} and {x} differ beside axis {axis}")
        shape[axis] += x.shape[axis]
    return TensorType(_common_dtype((first, *others)), tuple(shape))


def append(first: TensorType, *others: TensorType, axis: int) -> TensorType:
    """A `concat` of whole operands, one after another. In a loop, `first` may stay where it is."""
    joined = concat(first, *others, axis=axis)
    _require(set(first.shape[:axis]) <= {1}, f"{first} has sizes other than 1 before axis {axis}")
    return joined


def window(x: TensorType, *, axis: int, size: Size, stride: Size, dilation: int) -> TensorType:
    """`axis` counts the windows that fit, and a new last axis runs through each."""
    _require_axis(x, axis)
    positive = all(less(each, 1) != 1 for each in (size, stride, dilation))
    _require(positive, "a window's size, stride and dilation must be positive", "invalid-attribute")
    count = window_count(x.shape[axis], size, stride, dilation)
    return TensorType(x.dtype, (*x.shape[:axis], count, *x.shape[axis + 1 :], size))


def _indexed_shape(x: TensorType, indices: Sequence[TensorType], axis: int) -> Shape:
    _require(0 < len(indices) <= len(x.shape) - axis, f"{len(indices)} indices into {x}")
    for index in indices:
        _require(index.dtype in (DType.i32, DType.i64), f"an index is {index}", "type-mismatch")
    middle = joint_shape([index.shape for index in indices])
    return (*x.shape[:axis], *middle, *x.shape[axis + len(indices) :])


def gather(x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    """NumPy's `x[:, ..., i, j]` from `axis` on. An index out of range is clamped."""
    _require_axis(x, axis)
    return TensorType(x.dtype, _indexed_shape(x, indices, axis))


def scatter(
    x: TensorType, updates: TensorType, *indices: TensorType, fn: str, in_place: bool | None = None
) -> TensorType:
    """A copy of `x` after `x[i, j] = updates`, in order. An index out of range is skipped.

    `in_place` is for a cache, whose earlier state nothing reads.
    """
    shape = _indexed_shape(x, indices, 0)
    _require(updates.shape == shape, f"the updates are {updates}, not {list(shape)}")
    if fn != "set":
        _require_reduction(fn, x.dtype)
    return TensorType(_common_dtype((x, updates)), x.shape)


def _require_reduction(fn: str, dtype: DType) -> None:
    _require(fn in REDUCTIONS, f"there is no reduction {fn!r}", "invalid-attribute")
    _require_kind(fn, dtype, ORDERED if fn in ("min", "max") else NUMBERS)


def reduce(
    x: TensorType,
    *,
    fn: str,
    axes: Ints,
    contracts: bool | None = None,
    may_skip_nan: bool | None = None,
) -> TensorType:
    """The reduced axes stay, with size 1. A sum that `contracts` need not round its products."""
    _require(fn == "max" or not may_skip_nan, "only a maximum skips NaN", "invalid-attribute")
    _require(fn == "add" or not contracts, "only a sum contracts", "invalid-attribute")
    _require_reduction(fn, x.dtype)
    for axis in axes:
        _require_axis(x, axis)
    _require(list(axes) == sorted(set(axes)), f"axes {list(axes)} repeat", "invalid-axis")
    return TensorType(x.dtype, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))


def scan(x: TensorType, *, fn: str, axis: int) -> TensorType:
    """The inclusive running reduction."""
    _require_reduction(fn, x.dtype)
    _require_axis(x, axis)
    return x


def sort(keys: TensorType, *, count: Size) -> TensorType:
    """Where the `count` least keys of each row are, least first. Ties keep their order."""
    _require(keys.dtype is DType.i64 and keys.shape != (), f"keys are {keys}", "type-mismatch")
    return TensorType(DType.i64, (*keys.shape[:-1], count))


def routine(
    *operands: TensorType, function: str, sizes: Shape, dtype: DType, shape: Shape
) -> TensorType:
    """One of routines.py, which is trusted to be given what it expects."""
    _require(function in ROUTINES, f"there is no routine {function!r}", "invalid-attribute")
    _require_sizes(shape)
    return TensorType(dtype, shape)


def _product_dtype(a: TensorType, b: TensorType) -> DType:
    if (a.dtype, b.dtype) == (DType.u8, DType.i8):
        return DType.i32
    _require_kind("a product", a.dtype, NUMBERS)
    return _common_dtype((a, b))


def _require_precision(precision: str | None, x: TensorType) -> None:
    valid = precision is None or (precision in ROUNDINGS and x.dtype is DType.f32)
    _require(
        valid, f"products of f32 may be rounded to {', '.join(ROUNDINGS)}", "invalid-attribute"
    )


def matmul(
    a: TensorType,
    b: TensorType,
    *,
    least_type: DType | None = None,
    precision: str | None = None,
    activations: str | None = None,
) -> TensorType:
    """[..., M, K] by [..., K, N], of one rank. u8 by i8 gives exact sums in i32.

    The model may allow `a` to be rounded to `least_type`: to i8, with a scale for each block.
    The user may allow both sides to be rounded to a `precision`, knowing `a`'s `activations`.
    """
    _require_precision(precision, a)
    _require(len(a.shape) == len(b.shape) >= 2, f"{a} and {b} are not matrices of one rank")
    _require(a.shape[-1] == b.shape[-2], f"inner sizes differ: {a.shape[-1]} and {b.shape[-2]}")
    batch = joint_shape([a.shape[:-2], b.shape[:-2]])
    return TensorType(_product_dtype(a, b), (*batch, a.shape[-2], b.shape[-1]))


def conv(
    x: TensorType,
    w: TensorType,
    *,
    strides: Ints,
    dilations: Ints,
    groups: int,
    precision: str | None = None,
    winograd: int | None = None,
    activations: str | None = None,
) -> TensorType:
    """[N, C, *space] by [M, C / groups, *taps] gives [N, M, *space], without padding.

    With `winograd`, it is to be computed in tiles of so many points on each axis.
    """
    _require_precision(precision, x)
    same_rank = len(x.shape) == len(w.shape) == len(strides) + 2 == len(dilations) + 2
    _require(same_rank, f"{x} and {w} do not fit {len(strides)} spatial axes")
    positive = all(each > 0 for each in (*strides, *dilations, groups))
    _require(positive, "strides, dilations and groups must be positive", "invalid-attribute")
    _require(x.shape[1] == w.shape[1] * groups, f"the channels of {x} and {w} differ")
    space = map(window_count, x.shape[2:], w.shape[2:], strides, dilations)
    return TensorType(_product_dtype(x, w), (x.shape[0], w.shape[0], *space))


def unpack(x: TensorType, *, bits: int) -> TensorType:
    """Each byte of the last axis as its fields of `bits`, the lowest first."""
    _require(x.dtype is DType.u8 and x.shape != (), f"cannot unpack {x}", "type-mismatch")
    _require(bits in (2, 4), f"a field cannot have {bits} bits", "invalid-attribute")
    return TensorType(x.dtype, (*x.shape[:-1], x.shape[-1] * (8 // bits)))


# The rest are made by passes, not by operators.


def copy(x: TensorType) -> TensorType:
    """`x` stored densely, where a view of it would be slow to read."""
    return x


def defer(x: TensorType) -> TensorType:
    """The constant `x`. What is computed from it alone is not folded: see derived.py."""
    return x


def present(cache: TensorType, *, axis: int, length: Size) -> TensorType:
    """The output that a `kiln.cache` has become: its first `length` rows, where they lie."""
    _require_axis(cache, axis)
    return TensorType(cache.dtype, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))


def contract(
    a: TensorType,
    b: TensorType,
    *parameters: TensorType,
    form: str,
    batch: int,
    rows: int,
    columns: Size,
    codes: DType | None = None,
    block: int | None = None,
    zero: float | None = None,
    row_block: int | None = None,
    rounds: bool | None = None,
    balanced: bool | None = None,
    skips_zeros: bool | None = None,
) -> TensorType:
    """A GEMM: [*B, *M, *K] by panels [*B, P, *K, width] gives [*B, *M, columns].

    B has `batch` axes and M has `rows`. Each panel holds `width` of the columns. With `codes`, its
    elements each hold one or more of that type, from the last axis of K, which is so much shorter
    in `b`. With a `block`, they are quantised, as encodings.py says. `form` names the micro-kernels
    that can multiply these operands.

    One that `rounds` may round `a` to integers. Its panels have all of K as one axis, and a scale
    for each column and `block`. Bytes also have the sums of those codes. If it is `balanced`, the
    last operand is [*B, 2, K]: what each element of a row is multiplied by, and what is then added.

    One that `skips_zeros` has finite panels, and expects many zeros in `a`.
    """
    depth = a.shape[batch + rows :]
    if balanced is not None:
        affine = TensorType(DType.f32, (*b.shape[:batch], 2, element_count(depth)))
        valid = bool(balanced and rounds) and parameters[-1:] == (affine,)
        _require(valid, f"a balanced product rounds, and ends with {affine}", "type-mismatch")
        parameters = parameters[:-1]
    if rounds and depth and codes is not None:
        depth = (ceil_div(element_count(depth) * codes.bits, 32) * 32 // codes.bits,)
    fits = min(batch, rows) >= 0 and len(b.shape) == batch + len(depth) + 2 and len(depth) > 0
    _require(fits, f"{a} and {b} do not fit {batch} batch axes and {rows} row axes")
    panels, *packed, last, width = b.shape[batch:]
    _require(isinstance(width, int) and width > 0, f"{b} holds no panels")
    _require(less(panels * width, columns) != 1, f"{b} has fewer than {columns} columns")
    is_words = b.dtype in (DType.u8, DType.u16, DType.u32)
    holds_codes = codes is None or (is_words and b.dtype.bits % codes.bits == 0)
    _require(holds_codes, f"{b} holds no codes of {codes}", "type-mismatch")
    if rounds:
        lines = ceil_div(depth[0], block) if block else 1
        scales = TensorType(DType.f32, (*b.shape[: batch + 1], lines, width))
        valid = codes in (DType.i16, DType.i8) and (a.dtype, b.dtype) == (DType.f32, DType.u32)
        valid &= block is not None and block >= 0 and zero is None and row_block is None
        valid &= parameters == (scales,) * (1 if codes is DType.i16 else 2)
        _require(valid, "the operands are not floats, integers and their scales", "type-mismatch")
        dtype = DType.f32
    elif block is not None:
        valid = codes in CODES and block >= 0 and zero is not None
        _require(valid, "quantised panels need codes, a block and a zero", "invalid-attribute")
        _check_parameters(a, b, parameters, batch, rows, block, row_block)
        dtype = DType.f32
    else:
        plain = not parameters and zero is None and row_block is None
        _require(plain, "only quantised panels have parameters", "invalid-operands")
        right = TensorType(codes or b.dtype, ())
        dtype = DType.f32 if codes is DType.bf16 else _product_dtype(a, right)
    run = b.dtype.bits // codes.bits if codes else 1
    _require(depth == (*packed, last * run), f"the inner sizes of {a} and {b} differ")
    shape = joint_shape([a.shape[:batch], b.shape[:batch]])
    return TensorType(dtype, (*shape, *a.shape[batch : batch + rows], columns))


def _check_parameters(
    a: TensorType,
    b: TensorType,
    operands: Sequence[TensorType],
    batch: int,
    rows: int,
    block: int,
    row_block: int | None,
) -> None:
    row_scales, row_sums, scales, zeros = given = Parameters.of(operands, row_block)
    valid = len(operands) == sum(map(bool, given))
    valid &= a.dtype is (DType.f32 if row_block is None else DType.i8)
    if row_block is not None:
        valid &= row_block in ROW_BLOCKS and b.dtype is DType.u32 and scales is not None
        valid = valid and len(a.shape) == batch + rows + 1
        valid = valid and a.shape[-1] % row_block == block % row_block == 0
        blocks = valid and TensorType(DType.f32, (*a.shape[:-1], a.shape[-1] // row_block))
        valid &= row_scales == row_sums == blocks
    lines = ceil_div(element_count(a.shape[batch + rows :]), block) if block else 1
    for each, narrow in ((scales, DType.u16), (zeros, DType.u8)):
        if each and scales:
            valid &= each.dtype in (DType.f32, narrow) and each.shape == scales.shape
            valid &= each.shape in [(*b.shape[: batch + 1], lines, n) for n in (1, b.shape[-1])]
    _require(valid, "the operands are not the parameters of these panels", "type-mismatch")


def transform(
    x: TensorType, *direct: TensorType, matrix: tuple[tuple[float, ...], ...], image: Shape
) -> TensorType:
    """Multiplies `matrix` into each tile axis of [N, *(blocks, phases), *tile, C].

    With an `image`, the tiles are laid out as [N, *image, C]: on each axis, sample i of a tile goes
    to (block * samples + i) * phases + phase, and is dropped if that is past the end.

    `direct` then gives a second way to the same result, for pixels that the first would get wrong:
    the product of patches [N, *at least image, *taps, K] and a filter [*taps, K / groups, C].
    """
    rank = (len(x.shape) - 2) // 3
    grid, tile = x.shape[: 1 + 2 * rank], x.shape[1 + 2 * rank : -1]
    square = len(tile) == rank > 0 and len({*tile, *map(len, matrix)}) == 1 and len(matrix) > 0
    _require(square and len(image) in (0, rank), f"{x} does not fit the matrix and the image")
    _require(x.dtype is DType.f32, f"cannot transform {x.dtype}", "type-mismatch")
    _require(len(direct) == (2 if image else 0), "only an image has patches and a filter")
    if direct:
        patches, filter = direct
        _common_dtype((x, patches, filter))
        fits = len(filter.shape) == rank + 2 and len(patches.shape) == 2 * rank + 2
        if fits:
            groups = patches.shape[-1] // filter.shape[-2]
            fits = patches.shape[1 + rank :] == (*filter.shape[:-2], filter.shape[-2] * groups)
            fits &= filter.shape[-1] == x.shape[-1] and x.shape[-1] % groups == 0
            fits &= patches.shape[0] == grid[0] and 1 not in map(less, patches.shape[1:], image)
        _require(fits, f"{patches} and {filter} do not fit the image")
    shape = (grid[0], *image) if image else (*grid, *[len(matrix)] * rank)
    return TensorType(x.dtype, (*shape, x.shape[-1]))
