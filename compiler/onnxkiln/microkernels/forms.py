"""How the operands of a GEMM are typed and packed. `kiln.contract` names its form.

The packing is the same for every CPU, so a library holds each weight once. The right side lies in
panels that are one cache line of sums wide.
"""

from __future__ import annotations

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Op
from onnxkiln.ir.verify import require
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import Size, less
from onnxkiln.target import CACHE_LINE

_LEAST_PANEL_BYTES = 16  # the shortest vector


@record
class Form:
    name: str
    left: DType
    right: DType | None  # None for codes of any width, which prims/encodings.py describes
    sums: DType
    run: int = 1  # neighbours along the depth that share a word, as a dot product takes them
    rounds_left: bool = False  # whether rows are rounded to integers, as row_packing.py packs them

    @property
    def has_codes(self) -> bool:
        """Each block of rows decodes them again, so blocks should be large."""
        return self.right is None

    def panel_width(self, columns: Size) -> int:
        width = CACHE_LINE // self.sums.itemsize
        while less(width // 2, columns) == 0 and width * self.sums.itemsize > _LEAST_PANEL_BYTES:
            width //= 2
        return width


PLAIN = {
    dtype: Form(dtype.name, dtype, dtype, dtype)
    for dtype in (DType.f32, DType.f64, DType.i32, DType.i64, DType.u32, DType.u64)
}
BYTES = Form("u8_i8", DType.u8, DType.i8, DType.i32, run=4)
BF16 = Form("bf16", DType.bf16, DType.bf16, DType.f32, run=2)
F32_BY_CODES = Form("f32_codes", DType.f32, None, DType.f32)
# The left side has a scale for each block of its depth, as the codes do.
BYTES_BY_CODES = Form("i8_codes", DType.i8, None, DType.f32)

# Floats that are rounded to integers, with a scale for each row or column and block of the depth.
I16 = Form("i16", DType.f32, DType.i16, DType.f32, run=2, rounds_left=True)
I8 = Form("i8", DType.f32, DType.i8, DType.f32, run=4, rounds_left=True)
MOST_ROUNDED_DEPTH = 512
# By Cauchy and Schwarz, no partial sum of blocks with these norms passes 2^31, though rounding adds
# up to 12 to each. The left one also bounds each element, which saves a search for the greatest.
LEFT_NORM, RIGHT_NORM = 32_700, 65_000
# Of two neighbours in each of so many words, the positive codes add up to 128 at most, and so do
# the negative ones. Their products with bytes then add up within 16 bits.
SHORT_SUM_STEPS, MOST_CODE_SUM = 4, 128
LEAST_FLOAT = 2.0**-149
ROUNDING_OFFSET = 1.5 * 2**23  # added to a float, it leaves the nearest integer in the last bits

FORMS = {
    form.name: form
    for form in (*PLAIN.values(), BYTES, BF16, F32_BY_CODES, BYTES_BY_CODES, I16, I8)
}


def form_of(contraction: Op) -> Form:
    return FORMS[contraction.attrs["form"]]


def check_form(contraction: Op) -> None:
    """Raises ModelError unless the operands are those of the form that it names."""
    attrs, (left, right, *_) = contraction.attrs, map(tensor_type, contraction.operands)
    message = f"the form must be one of {', '.join(FORMS)}"
    require(attrs["form"] in FORMS, message, "invalid-attribute")
    form, codes = form_of(contraction), attrs.get("codes", right.dtype)
    fits = left.dtype in (form.left, DType.u16 if form is BF16 else None)
    fits &= form.has_codes == ("zero" in attrs) and form.right in (codes, None)
    fits &= form.rounds_left == ("rounds" in attrs)
    fits &= not form.rounds_left or (
        attrs["block"] <= MOST_ROUNDED_DEPTH and attrs["block"] % 32 == 0
    )
    fits &= form.has_codes or right.dtype.bits == form.run * codes.bits
    fits &= form.left is not DType.i8 or (codes.is_integer and codes.bits <= 8)
    require(fits, f"these are not the operands of the form {form.name}", "type-mismatch")


def exact_form(left: DType, right: DType) -> Form | None:
    """The one that multiplies these types as they are."""
    exact = (form for form in FORMS.values() if not form.rounds_left)
    return next((form for form in exact if (form.left, form.right) == (left, right)), None)
