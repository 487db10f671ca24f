"""Reads low-precision weights from their panels. prims/encodings.py describes those."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Op, Value
from onnxkiln.loops.ops import F32, I32
from onnxkiln.loops.sizes import Lanes, SizeBuilder
from onnxkiln.prims.encodings import Parameters, code_shifts, panel_operands
from onnxkiln.prims.index_maps import shape_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import Size
from onnxkiln.target import Cpu

_F32_MANTISSA, _F32_LEAST_EXPONENT = 23, -126


@record
class Encoding:
    codes: DType
    element: DType  # of the panels
    block: int
    zero: float
    parameters: tuple[DType, ...]  # of the operands after the two factors
    is_by_column: bool  # whether a line of scales has one for each column
    row_block: int  # the depth over which the left side shares a scale; 0 if it has none

    @staticmethod
    def of(op: Op) -> Encoding | None:
        if "block" not in op.attrs:
            return None
        element, *parameters = (tensor_type(each).dtype for each in panel_operands(op))
        is_by_column = bool(parameters) and shape_of(panel_operands(op)[-1])[-1] != 1
        codes, zero = op.attrs["codes"], op.attrs.get("zero", 0.0)
        block = 0 if "rounds" in op.attrs else op.attrs["block"]  # there, a pass lies in one block
        row_block = op.attrs.get("row_block", 0)
        return Encoding(codes, element, block, zero, tuple(parameters), is_by_column, row_block)

    def named(self, operands: Sequence[Value]) -> Parameters[Value]:
        return Parameters.of(operands, self.row_block)

    @property
    def shifts(self) -> list[int]:
        return code_shifts(self.element.bits, self.codes.bits)

    @property
    def name(self) -> str:
        return f"{self.codes}_{zlib.crc32(repr(self).encode()):08x}"


class ParameterPlace(NamedTuple):
    """What a function that decodes takes beside the place of its codes."""

    start: Size  # of its first column, in the panels of scales and zero points
    panel_stride: Size
    first_depth: Size


@record
class Decoder:
    b: SizeBuilder
    cpu: Cpu
    encoding: Encoding
    panel_width: int
    lanes: Lanes
    buffers: Parameters[Value]
    place: ParameterPlace

    def weights(self, elements: Value, column: int, depth: Size, field: int) -> Value:
        """Those in one `field` of a vector of elements, whose first field is at `depth`."""
        b, encoding = self.b, self.encoding
        fields = len(encoding.shifts)
        values = self._code_values(elements, field)
        line = self.line(depth if encoding.block % fields == 0 else depth + field)
        if self.buffers.zeros or encoding.zero:
            values = b.sub(values, self.zeros(line, column))
        return b.mul(values, self.scales(line, column)) if self.buffers.scales else values

    def line(self, depth: Size) -> Size:
        """Of the parameters, for a depth within this pass."""
        block = self.encoding.block
        return (self.place.first_depth + depth) // block if block else 0

    def scales(self, line: Size, column: int) -> Value:
        stored = self._load(self.buffers.scales, line, column)
        return stored if self.encoding.parameters[self._first] is DType.f32 else self._half(stored)

    def zeros(self, line: Size, column: int) -> Value:
        if self.buffers.zeros is None:
            return self.b.constant(self.encoding.zero, F32)
        stored = self._load(self.buffers.zeros, line, column)
        if self.encoding.parameters[-1] is DType.f32:
            return stored
        return self.b.convert("arith.sitofp", self.b.resize(stored, I32, signed=False), F32)

    def prefetch(self, line: Size, columns: Sequence[int]) -> None:
        for buffer in filter(None, (self.buffers.scales, self.buffers.zeros)):
            for column in columns:
                self.b.effect("kiln.prefetch", [buffer, self.b.size(self._offset(line, column))])

    @property
    def _first(self) -> int:
        return 2 if self.buffers.row_scales else 0

    def _load(self, buffer: Value | None, line: Size, column: int) -> Value:
        assert buffer is not None
        lane = self.lanes.position if self.encoding.is_by_column else 0
        return self.b.load(buffer, self._offset(line, column) + lane, self.lanes)

    def _offset(self, line: Size, column: int) -> Size:
        panel, within = divmod(column, self.panel_width)
        in_panel = line * self.panel_width + within if self.encoding.is_by_column else line
        return self.place.start + panel * self.place.panel_stride + in_panel

    def _code_values(self, elements: Value, field: int) -> Value:
        b, codes, element = self.b, self.encoding.codes, self.encoding.element
        if codes is DType.f16 and element is DType.u16:
            return self._half(elements)
        bits, shift = b.resize(elements, I32, signed=False), self.encoding.shifts[field]
        bits = b.apply("arith.shrui", bits, shift) if shift else bits
        if shift + codes.bits < element.bits:
            bits = b.apply("arith.andi", bits, (1 << codes.bits) - 1)
        return (
            _finite_float(b, bits, codes)
            if codes.is_float
            else b.convert("arith.sitofp", bits, F32)
        )

    def _half(self, bits: Value) -> Value:
        if self.cpu.converts_halves:
            return self.b.convert("kiln.from_half", bits, F32)
        return _finite_float(self.b, self.b.resize(bits, I32, signed=False), DType.f16)


def _finite_float(b: SizeBuilder, code: Value, dtype: DType) -> Value:
    """Weights that hold an infinity or a NaN are never encoded."""
    form = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    sign_bit = 1 << (dtype.bits - 1)
    shift, rebias = _F32_MANTISSA - form.nmant, (form.minexp - _F32_LEAST_EXPONENT) << _F32_MANTISSA
    if not rebias:
        return b.convert("arith.bitcast", b.apply("arith.shli", code, shift), F32)
    magnitude = b.apply("arith.andi", code, sign_bit - 1)
    normal = b.add(b.apply("arith.shli", magnitude, shift), rebias)
    subnormal = b.mul(b.convert("arith.sitofp", magnitude, F32), float(form.smallest_subnormal))
    is_subnormal = b.compare("slt", magnitude, 1 << form.nmant)
    bits = b.select(is_subnormal, b.convert("arith.bitcast", subnormal, I32), normal)
    sign = b.apply("arith.shli", b.apply("arith.andi", code, sign_bit), 32 - dtype.bits)
    return b.convert("arith.bitcast", b.apply("arith.ori", bits, sign), F32)
