"""The pass: gives each launch its tasks, its versions, and a schedule for each of them."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.ir import Attrs, DType, Function, Op, Region, element_count
from onnxkiln.microkernels.forms import form_of
from onnxkiln.microkernels.table import cheapest
from onnxkiln.passes.rewrite import Settings
from onnxkiln.passes.scheduling.elementwise import schedule_map, schedule_nests
from onnxkiln.passes.scheduling.gemm import epilogue_lanes, schedule_gemm
from onnxkiln.passes.scheduling.reductions import schedule_reductions
from onnxkiln.prims import kiln
from onnxkiln.prims.derived import deriving_ops
from onnxkiln.prims.index_maps import count_of, shape_of, typical_count
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.type_rules import joint_shape
from onnxkiln.schedules import attributes
from onnxkiln.schedules.attributes import MOST_TASKS, Schedule, TransformSchedule, kernels_of
from onnxkiln.schedules.chain_lines import LINE_AXES
from onnxkiln.schedules.elementwise import counting_axis
from onnxkiln.schedules.gemm import GemmSchedule
from onnxkiln.schedules.kernels import (
    fingerprint,
    is_costly,
    is_empty,
    kind_of,
    multiply_adds_in,
    ops_named,
    renamed,
)
from onnxkiln.schedules.merged_sizes import with_merged_sizes
from onnxkiln.symbolic import Dim, Size, size_max, size_min, substitute
from onnxkiln.target import Cpu, Target, Tuning

_MOST_CHEAP_MAPS = 3


@record
class _Choice:
    sizes: tuple[Dim, ...]  # that `tasks` is in terms of
    tasks: Size
    schedules: list[dict[str, Attrs]]  # for each kernel, by CPU


def choose_schedules(entry: Function, settings: Settings) -> Function:
    """Works in place. A launch that has `tasks` keeps them, and its schedules."""
    choices: dict[Hashable, _Choice] = {}
    # What only the first run does needs no version for each CPU.
    least = replace(settings.target, cpus=settings.target.cpus[:1])
    targets = dict.fromkeys(deriving_ops(entry.body), least)
    for launch in _launches(entry.body):
        if attributes.is_scheduled(launch):
            continue
        merged, sizes, sums = with_merged_sizes(launch)
        key = fingerprint(merged, sizes), launch in targets
        if (choice := choices.get(key)) is None:
            try:
                choice = choices[key] = _choose(merged, sizes, targets.get(launch, settings.target))
            except ModelError as error:
                raise CompileError([error.at(launch.loc.leaves()[0])]) from None
        tasks = substitute(renamed(choice.tasks, choice.sizes, sizes), sums)
        launch.attrs = {**launch.attrs, "tasks": tasks}
        for kernel, schedules in zip(kernels_of(launch), choice.schedules, strict=True):
            kernel.attrs = {**kernel.attrs, "schedules": schedules}
    return entry


def _launches(region: Region) -> list[Op]:
    found = [op for op in region.ops if op.name in kiln.LAUNCHES]
    nested = (inner for op in region.ops if op.name in kiln.CONTROL for inner in op.regions)
    return found + [op for inner in nested for op in _launches(inner)]


def _choose(launch: Op, sizes: tuple[Dim, ...], target: Target) -> _Choice:
    (body,), kernels, kind = launch.regions, kernels_of(launch), launch.attrs.get("kind")
    tasks = _task_count(body, target.tuning)
    if is_empty(body):
        return _Choice(sizes, tasks, [{target.cpus[0].name: {}} for _ in kernels])
    by_cpu = {}
    for cpu in _versions(body, target):
        chosen = [_schedule(each.regions[0], cpu, tasks, kind) for each in kernels]
        by_cpu[cpu.name] = _in_step(chosen, cpu) if kind == attributes.BY_ROWS else chosen
    schedules = [
        {name: _attributes(chosen[position]) for name, chosen in by_cpu.items()}
        for position in range(len(kernels))
    ]
    return _Choice(sizes, tasks, schedules)


def _attributes(schedule: Schedule) -> Attrs:
    return {name: value for name, value in vars(schedule).items() if value is not None}


def _schedule(body: Region, cpu: Cpu, tasks: Size, chain: str | None) -> Schedule:
    match kind_of(body):
        case "contract":
            return schedule_gemm(body, cpu, in_row_chain=chain == attributes.BY_ROWS)
        case "reduce":
            return schedule_reductions(body, cpu, LINE_AXES * (chain == attributes.BY_LINES))
        case "transform":
            return TransformSchedule(epilogue_lanes(body, 4 * cpu.lanes, cpu))
        case "map":
            return schedule_map(body, cpu)
    return schedule_nests(body, cpu, is_shared=tasks != 1)


def _in_step(schedules: list[Schedule], cpu: Cpu) -> list[Schedule]:
    """The GEMMs of a chain take the same blocks of rows, which are whole tiles for each."""
    tiles = math.lcm(*(each.tile_rows for each in schedules if isinstance(each, GemmSchedule)))
    rows = math.ceil(cpu.tuning.chain_rows / tiles) * tiles
    return [replace(s, block_rows=rows) if isinstance(s, GemmSchedule) else s for s in schedules]


def _versions(body: Region, target: Target) -> list[Cpu]:
    """Of the CPUs that would get the same code, the least."""
    is_small = typical_count([_work(body, target.tuning)]) < target.tuning.least_versioned_work
    if is_small or _waits_for_memory(body):
        return [target.cpus[0]]
    forms = [form_of(op) for op in body.walk() if op.name == kiln.CONTRACT]
    distinct: dict[Hashable, Cpu] = {}
    for cpu in target.cpus:
        distinct.setdefault((cpu.level, *(cheapest(form, cpu).name for form in forms)), cpu)
    return list(distinct.values())


def _waits_for_memory(body: Region) -> bool:
    """Then wider vectors would gain too little to repay their compiling."""
    kind, maps = kind_of(body), ops_named(body, kiln.MAP)
    if kind in ("map", "concat"):
        return len(maps) <= _MOST_CHEAP_MAPS and not any(map(is_costly, maps))
    is_test = kind == "reduce" and tensor_type(body.yielded[0]).dtype is DType.bool
    return is_test or kind in ("scatter", "scan")


def _work(body: Region, tuning: Tuning) -> Size:
    """In multiply-adds."""
    counted = [op.operands[0] for op in ops_named(body, kiln.REDUCE)]
    counted += [op.operands[1] for op in body.ops if op.attrs.get("in_place")]
    return count_of((*counted, *body.yielded)[0]) * tuning.element_cost + multiply_adds_in(body)


def _task_count(body: Region, tuning: Tuning) -> Size:
    count = _work(body, tuning) // tuning.task_products
    for op in ops_named(body, kiln.SCATTER):
        if counting_axis(op) is None:  # then each task looks through all the indices
            data, updates, *indices = op.operands
            moved = count_of(updates) + (0 if op.attrs.get("in_place") else count_of(data))
            picks = size_max(element_count(joint_shape(list(map(shape_of, indices)))), 1)
            count = size_min(count, moved // (tuning.elements_for_an_index * picks))
    return size_min(size_max(count // 2 * 2, 1), MOST_TASKS)
