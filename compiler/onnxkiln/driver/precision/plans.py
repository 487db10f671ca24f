"""The option `plan`: its format, and whether it fits a model."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.ir import Attrs, Module
from onnxkiln.passes import settings_of
from onnxkiln.passes.planning.products import Planner, node_name
from onnxkiln.passes.quantization.balance import Statistics, weighted_channels
from onnxkiln.target import Target

ATTRIBUTES = ("kiln.plan", "kiln.activations")  # of a module that follows a plan

Precision = Literal["f32", "i16", "bf16", "i8"]  # the most exact first

_MOST_BYTES = 64 << 20
_MOST_REFUSALS, _LONGEST_SHOWN = 5, 500


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    tolerance: float | None = Field(default=None, gt=0, allow_inf_nan=False)  # for `verify`
    nodes: dict[str, Precision]
    activations: dict[str, str] = {}  # the statistics of what an `i8` node reads

    @field_validator("nodes", mode="before")
    @classmethod
    def _as_typed(cls, nodes: Any) -> Any:
        if not isinstance(nodes, Mapping):
            return nodes
        return {name: p.strip().lower() if isinstance(p, str) else p for name, p in nodes.items()}

    @field_validator("activations")
    @classmethod
    def _decodable(cls, activations: dict[str, str]) -> dict[str, str]:
        for text in activations.values():
            Statistics.decode(text)
        return activations

    @property
    def coarsest(self) -> str:
        return max(self.nodes.values(), key=get_args(Precision).index, default="f32")

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def attributes(self) -> Attrs:
        used = {n: text for n, text in self.activations.items() if self.nodes.get(n) == "i8"}
        pairs = zip(ATTRIBUTES, (dict(self.nodes), used), strict=True)
        return {name: value for name, value in pairs if value}


def read_plan(source: Path | Mapping[str, Any]) -> Plan:
    """Also from the reports that hold it. Raises CompileError."""
    try:
        content = _parse(source) if isinstance(source, Path) else source
        for key in ("precision", "plan"):
            if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
                content = content[key]
        if not isinstance(content, Mapping):
            raise ValueError("it is not a JSON object")
        return Plan.model_validate(content)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        problem = f"at {' > '.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as unreadable:
        problem = str(unreadable)
    help = 'a plan is JSON, as in {"nodes": {"/fc/Gemm": "i16"}}'
    raise CompileError([_refusal(f"the plan cannot be read: {problem}", help)])


def node_names(module: Module) -> set[str]:
    ops = (op for function in module.functions for op in function.body.walk())
    return {node_name(leaf) for op in ops for leaf in op.loc.leaves() if leaf.node}


def check_plan(plan: Plan, module: Module, names: Collection[str], target: Target) -> None:
    """Refuses what would be ignored. `module` is about to have its products planned."""
    planners = [Planner(each.body, settings_of(module, target)) for each in module.entries]
    refusals = []
    for node, precision in plan.nodes.items():
        if node not in names:
            node = node[:_LONGEST_SHOWN]
            similar = get_close_matches(node, names, n=1)
            help = f"did you mean '{similar[0]}'?" if similar else "is it for another model?"
            refusals.append(_refusal(f"the plan names '{node}', and there is no such node", help))
        elif precision != "f32" and not any(each.can_take(node, precision) for each in planners):
            message = f"the plan has '{node}' in {precision}, but it has no product that can round"
            refusals.append(_refusal(message, "make it f32, or leave it out"))
        elif precision == "i8" and (text := plan.activations.get(node)):
            count = Statistics.decode(text).channels
            products = (op for each in planners for op in each.weight_products(node))
            if count not in map(weighted_channels, products):
                message = f"the plan's `activations` for '{node}' are for {count} input channels"
                refusals.append(_refusal(message, "make a plan for this model with `auto`"))
        if len(refusals) == _MOST_REFUSALS:
            break
    if refusals:
        raise CompileError(refusals)


def too_late(stage: str) -> Diagnostic:
    message = f"a `{stage}` dump has its kernels already, so `plan` cannot change them"
    return Diagnostic("error", "dump-mismatch", message, help="compile the model instead")


def _parse(path: Path) -> Any:
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB")
    return json.loads(path.read_bytes(), object_pairs_hook=_without_conflicts)


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    last = dict(pairs)
    for key, value in pairs:
        if value is not last[key] and value != last[key]:
            raise ValueError(f"'{key}' is given twice, with different values")
    return last


def _refusal(message: str, help: str) -> Diagnostic:
    return Diagnostic("error", "invalid-plan", message, help=help)
