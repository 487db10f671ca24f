"""What the service needs beyond the public names. Private to this distribution.

Importing this module is quick: each name is imported on first use, so that a process that only
serves requests never loads the compiler. To add a name, add one line to each list.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxkiln.diagnostics import Location as Location
    from onnxkiln.diagnostics import Note as Note
    from onnxkiln.diagnostics import Report as Report
    from onnxkiln.diagnostics import from_json as from_json
    from onnxkiln.diagnostics import render as render
    from onnxkiln.diagnostics import to_json as to_json
    from onnxkiln.diagnostics.render import Format as Format
    from onnxkiln.diagnostics.report import printable as printable
    from onnxkiln.driver import build as build
    from onnxkiln.driver import preload as preload
    from onnxkiln.files import replacing as replacing
    from onnxkiln.frontend import Limits as Limits
    from onnxkiln.frontend import external_files as external_files
    from onnxkiln.frontend import operators as operators
    from onnxkiln.frontend import source_text as source_text
    from onnxkiln.frontend.graph_description import describe_graph as describe_graph
    from onnxkiln.inspection import declared_inputs as declared_inputs
    from onnxkiln.inspection import source_texts as source_texts
    from onnxkiln.ir import Module as Module
    from onnxkiln.linking.toolchain import cache_folder as cache_folder
    from onnxkiln.linking.toolchain import warm_up as warm_up
    from onnxkiln.opt import PASS_NAMES as PASS_NAMES
    from onnxkiln.opt import Opt as Opt
    from onnxkiln.options import EMITS as EMITS
    from onnxkiln.options import EXTENSIONS as EXTENSIONS
    from onnxkiln.options import IR_STAGES as IR_STAGES
    from onnxkiln.options import Emit as Emit
    from onnxkiln.pipeline import write_dump as write_dump
    from onnxkiln.prims.graph import FOLD_BUDGET as FOLD_BUDGET
    from onnxkiln.reports.inputs import accepted_inputs as accepted_inputs
    from onnxkiln.reports.inputs import read_inputs as read_inputs
    from onnxkiln.reports.inputs import seeded_inputs as seeded_inputs
    from onnxkiln.reports.profile import profile_model as profile_model
    from onnxkiln.reports.text import format_report as format_report
    from onnxkiln.request import InternalError as InternalError
    from onnxkiln.request import Outcome as Outcome
    from onnxkiln.request import Request as Request
    from onnxkiln.target import LEVELS as LEVELS
    from onnxkiln.target import TARGET_NAMES as TARGET_NAMES
    from onnxkiln.target import resolve_target as resolve_target

_HOMES = {
    "EMITS": "options",
    "EXTENSIONS": "options",
    "Emit": "options",
    "FOLD_BUDGET": "prims.graph",
    "Format": "diagnostics.render",
    "IR_STAGES": "options",
    "InternalError": "request",
    "LEVELS": "target",
    "Limits": "frontend",
    "Location": "diagnostics",
    "Module": "ir",
    "Note": "diagnostics",
    "Opt": "opt",
    "Outcome": "request",
    "PASS_NAMES": "opt",
    "Report": "diagnostics",
    "Request": "request",
    "TARGET_NAMES": "target",
    "accepted_inputs": "reports.inputs",
    "build": "driver",
    "cache_folder": "linking.toolchain",
    "declared_inputs": "inspection",
    "describe_graph": "frontend.graph_description",
    "external_files": "frontend",
    "format_report": "reports.text",
    "from_json": "diagnostics",
    "operators": "frontend",
    "preload": "driver",
    "printable": "diagnostics.report",
    "profile_model": "reports.profile",
    "read_inputs": "reports.inputs",
    "render": "diagnostics",
    "replacing": "files",
    "resolve_target": "target",
    "seeded_inputs": "reports.inputs",
    "source_text": "frontend",
    "source_texts": "inspection",
    "to_json": "diagnostics",
    "warm_up": "linking.toolchain",
    "write_dump": "pipeline",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"onnxkiln.{_HOMES[name]}"), name)
