"""How schedules stand in the IR.

A launch has `tasks`, the number of calls that the threads share. A kernel has `schedules`: a record
for each CPU that gets a version of its own, by the CPU's name. A chain has a `kind`, and its
kernels have the schedules.
"""

from __future__ import annotations

from typing import TypeAlias, get_type_hints

from onnxkiln.basics.records import record
from onnxkiln.ir import Op, Region
from onnxkiln.ir.verify import check_attributes
from onnxkiln.prims import kiln
from onnxkiln.schedules.chain_lines import LINE_AXES, chain_links
from onnxkiln.schedules.chain_rows import chain_rows
from onnxkiln.schedules.elementwise import MapSchedule, NestsSchedule
from onnxkiln.schedules.gemm import GemmSchedule
from onnxkiln.schedules.kernels import is_empty, kind_of, ops_named, sizes_in
from onnxkiln.schedules.nests import require_schedule
from onnxkiln.schedules.reductions import ReduceSchedule
from onnxkiln.symbolic import bounds, free_symbols
from onnxkiln.target import Cpu, Target

MOST_TASKS = 64  # enough to balance uneven cores, while each keeps whole panels
BY_ROWS, BY_LINES = "rows", "lines"  # the kinds of chain


@record
class TransformSchedule:
    epilogue_lanes: int

    def check(self, body: Region, cpu: Cpu) -> None:
        most = 4 * cpu.lanes
        is_vector = 0 < self.epilogue_lanes <= most and self.epilogue_lanes.bit_count() == 1
        require_schedule(is_vector, f"`epilogue_lanes` must be a power of two up to {most}")


Schedule: TypeAlias = (
    GemmSchedule | ReduceSchedule | TransformSchedule | MapSchedule | NestsSchedule
)
_RECORDS: dict[str, type[Schedule]] = {
    "contract": GemmSchedule,
    "reduce": ReduceSchedule,
    "transform": TransformSchedule,
    "map": MapSchedule,
    **dict.fromkeys(("concat", "scan", "scatter"), NestsSchedule),
}


def is_scheduled(launch: Op) -> bool:
    return "tasks" in launch.attrs


def kernels_of(launch: Op) -> list[Op]:
    return ops_named(launch.regions[0], kiln.KERNEL) or [launch]


def versions_of(launch: Op, target: Target) -> list[Cpu]:
    names = kernels_of(launch)[0].attrs["schedules"]
    return [cpu for cpu in target.cpus if cpu.name in names]


def schedule_of(kernel: Op, cpu: Cpu) -> Schedule:
    return _RECORDS[kind_of(kernel.regions[0])](**kernel.attrs["schedules"][cpu.name])


def check_schedules(launch: Op, target: Target) -> None:
    """Raises ModelError. A launch without `tasks` has yet to be scheduled."""
    (body,), kernels, kind = launch.regions, kernels_of(launch), launch.attrs.get("kind")
    if launch.name == kiln.CHAIN:
        find = {BY_ROWS: chain_rows, BY_LINES: chain_links}.get(str(kind))
        require_schedule(find and find(kernels), f"these kernels cannot hand each other {kind}")
    if not is_scheduled(launch):
        return
    least, most = bounds(launch.attrs["tasks"])
    known = {symbol for size in sizes_in(body) for symbol in size.symbols}
    is_valid = 1 <= least <= most <= MOST_TASKS and free_symbols(launch.attrs["tasks"]) <= known
    require_schedule(is_valid, f"`tasks` must be 1 to {MOST_TASKS}, from the kernel's own sizes")
    names = set(kernels[0].attrs.get("schedules", ()))
    first, *others = (cpu.name for cpu in target.cpus)
    message = f"each kernel needs the same `schedules`: for {first}, and any of {others}"
    require_schedule(first in names and names <= {first, *others}, message)
    require_schedule(all(set(op.attrs.get("schedules", ())) == names for op in kernels), message)
    for cpu in [] if is_empty(body) else versions_of(launch, target):
        schedules = [_checked(kernel, cpu, LINE_AXES * (kind == BY_LINES)) for kernel in kernels]
        heights = {each.block_rows for each in schedules if isinstance(each, GemmSchedule)}
        require_schedule(kind != BY_ROWS or len(heights) == 1, "a chain has one `block_rows`")


def _checked(kernel: Op, cpu: Cpu, given_axes: int) -> Schedule:
    (body,) = kernel.regions
    check_attributes(kernel.attrs["schedules"][cpu.name], get_type_hints(_RECORDS[kind_of(body)]))
    schedule = schedule_of(kernel, cpu)
    if isinstance(schedule, ReduceSchedule):
        schedule.check(body, cpu, given_axes)
    else:
        schedule.check(body, cpu)
    return schedule
