"""A register tile: what one function of a micro-kernel computes, and what it is called with."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Op
from onnxkiln.microkernels.decoding import Encoding
from onnxkiln.microkernels.forms import Form, form_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import Size
from onnxkiln.target import Cpu

# So few rows gain nothing from preparing the panels in a pass of their own.
MOST_UNPREPARED_ROWS = 2


class Role(Enum):
    """Many rows share what is done to the panels: one function does it, and others read that."""

    WHOLE = "gemm"
    PREPARES = "prepare"
    READS_PREPARED = "prepared_gemm"


@record
class Panels:
    """The right side of one `kiln.contract`."""

    form: Form
    width: int
    element: DType
    encoding: Encoding | None

    @staticmethod
    def of(contraction: Op) -> Panels:
        type = tensor_type(contraction.operands[1])
        width = type.shape[-1]
        assert isinstance(width, int)
        return Panels(form_of(contraction), width, type.dtype, Encoding.of(contraction))

    @property
    def run(self) -> int:
        """The neighbours along the depth that one element holds."""
        return len(self.encoding.shifts) if self.encoding else self.form.run

    @property
    def step(self) -> int:
        """The depth that one step of the innermost loop covers."""
        return (self.encoding and self.encoding.row_block) or self.run

    @property
    def step_bytes(self) -> int:
        """What a step reads of one row."""
        return (
            self.element.itemsize if self.form.rounds_left else self.step * self.form.left.itemsize
        )

    @property
    def line(self) -> int:
        """The elements of a panel that a step takes."""
        return self.width * self.step // self.run

    def lanes(self, cpu: Cpu) -> int:
        """The CPU's vector, or the largest part of it that divides a panel."""
        return min(cpu.vector_bytes // self.form.sums.itemsize, self.width & -self.width)


@record
class Tile:
    """`rows` by `vectors` vectors of sums. It covers a part of one panel, or several."""

    cpu: Cpu
    panels: Panels
    rows: int
    vectors: int
    role: Role = Role.WHOLE
    span: int = 0  # the groups of a whole call, for a tile that skips zeros

    @property
    def lanes(self) -> int:
        return self.panels.lanes(self.cpu)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def columns(self) -> range:
        """The first of each vector."""
        return range(0, self.width, self.lanes)

    @property
    def panel_count(self) -> int:
        return -(-self.width // self.panels.width)

    @property
    def repeats(self) -> bool:
        """Whether one call can do several groups of columns."""
        return not self.panels.form.has_codes and self.width % self.panels.width == 0


class TileArguments(NamedTuple):
    """What a tile takes after its buffers: the left side, the row table, the panels, the sums.

    For encoded panels there follow their parameters and a `ParameterPlace`. Unless the tile does
    the whole work, the buffer of what is prepared comes last; for packed rows, their parameters do.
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
    prefetch_start: Size  # in the panels
    prefetch_stride: Size  # for each step
