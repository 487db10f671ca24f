"""The register tile, which is the innermost loops of every matrix product and convolution."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from onnxkiln.ir import DType
from onnxkiln.lower.decoding import Encoding
from onnxkiln.symbolic import Size
from onnxkiln.target import Cpu


class Role(Enum):
    """Many rows share what is done to the weights: one function does it, and tiles read that."""

    WHOLE = "tile"
    PREPARES = "prepare"
    READS_PREPARED = "prepared_tile"


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` vectors of sums of `dtype`. A step takes `run` factors of each row."""

    cpu: Cpu
    rows: int
    vectors: int
    panel_width: int
    factor: DType  # of the left side
    dtype: DType
    run: int
    encoding: Encoding | None = None
    role: Role = Role.WHOLE

    @property
    def lanes(self) -> int:
        return tile_lanes(self.panel_width, self.dtype, self.cpu)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def columns(self) -> range:
        """The first of each vector."""
        return range(0, self.width, self.lanes)

    @property
    def panels(self) -> int:
        """How many it reads side by side."""
        return -(-self.width // self.panel_width)

    @property
    def elements(self) -> int:
        """How many a step takes of each column of a panel."""
        return self.run // len(self.encoding.shifts) if self.encoding else self.run

    @property
    def line(self) -> int:
        """The elements of a panel that a step takes."""
        return self.panel_width * self.elements

    @property
    def unrolled(self) -> int:
        """Steps in one turn of its loop. Several save instructions, where most work is done."""
        is_usual = self.rows in (1, tallest_tile(self.vectors, self.factor, self.cpu))
        decodes = self.decodes_floats and self.role is Role.WHOLE
        # With values in between, more steps would spill registers.
        if decodes or not is_usual or not _has_one_instruction(self.factor, self.cpu):
            return 1
        is_short = self.rows * self.vectors <= 12 and self.factor.itemsize >= 4
        return 4 if is_short else 2

    def prefetches_at(self, step: int) -> bool:
        """Tall tiles share that work. For one row and few panels, the CPU does it better."""
        return step % 2 == 0 if self.rows > 1 else self.panels > 2

    @property
    def repeats(self) -> bool:
        """Whether one call can do several groups of columns."""
        return self.encoding is None and self.width % self.panel_width == 0

    @property
    def decodes_floats(self) -> bool:
        return self.encoding is not None and self.factor is DType.f32

    @property
    def screens_bytes(self) -> bool:
        """Without VNNI, x86's quickest product of bytes saturates, but only with a few weights."""
        is_old_x86 = self.cpu.arch == "x86_64" and not self.cpu.byte_dot
        return self.factor is DType.u8 and is_old_x86

    @property
    def prepared(self) -> tuple[DType, int] | None:
        """The type of what `Role.PREPARES` writes, and how many for each step."""
        if self.decodes_floats:
            return DType.f32, self.run * self.width
        return (DType.i16, 1) if self.screens_bytes else None

    @property
    def name(self) -> str:
        name = f"{self.role.value}_{self.rows}x{self.width}_{self.factor}"
        if self.panel_width != 16:
            name += f"_{self.panel_width}"
        return f"{name}_{self.run}_{self.encoding.name}" if self.encoding else name


class TileArguments(NamedTuple):
    """What a tile takes after its buffers: the left side, the row table, the panels, the sums.

    For encoded panels there follow their parameters and a `ParameterPlace`. Unless the tile does
    the whole work, the buffer of what is prepared comes last.
    """

    left_start: Size  # added to each row's offset
    panel_stride: Size
    sum_stride: Size  # between rows
    groups: Size  # of columns, side by side; 1 unless the tile `repeats`
    group_stride: Size  # on the left side, where each group has channels of its own
    taps: Size
    tap_stride: Size  # on the left side
    line_taps: Size  # after each so many taps,
    line_gap: Size  # the next lies this much further on
    steps: Size  # in each tap
    resumes: Size  # whether the sums hold an earlier pass
    ahead: Size  # where in the panels it starts to prefetch
    pace: Size  # and how far that moves with each step


def tile_lanes(panel_width: int, dtype: DType, cpu: Cpu) -> int:
    """The CPU's vector, or the largest part of it that divides a panel."""
    return min(cpu.vector_bytes // dtype.itemsize, panel_width & -panel_width)


def _has_one_instruction(factor: DType, cpu: Cpu) -> bool:
    """Whether such factors are multiplied and added as they are loaded."""
    if factor is DType.u16:
        return cpu.bf16_dot is not None
    if factor is DType.u8:
        return cpu.byte_dot is not None and not cpu.has_signed_dot
    return factor.is_float and cpu.has_fma


def tallest_tile(vectors: int, factor: DType, cpu: Cpu) -> int:
    """As many rows as leave registers for one row of a panel and for one factor."""
    if factor is DType.i8:
        spare = 2 * vectors + 3  # for codes both packed and unpacked, and their mask
    elif _has_one_instruction(factor, cpu):
        spare = vectors + 1
    elif factor.itemsize >= 4:
        spare = vectors + 2
    else:
        spare = 2 * vectors + 4  # for both sides widened, or for the sums of the columns
    return max(1, min(cpu.tuning.most_tile_rows, (cpu.registers - spare) // vectors))
