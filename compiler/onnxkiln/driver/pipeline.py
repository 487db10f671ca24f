"""Runs the stages in order, from a model or a dump to any artifact."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from onnxkiln import codegen, frontend, ir, lower, passes
from onnxkiln.basics.files import replacing
from onnxkiln.basics.outline import Outline
from onnxkiln.diagnostics import CompileError
from onnxkiln.driver import entries, separate_weights
from onnxkiln.driver.precision import plans
from onnxkiln.driver.private_details import remove_sources, sources_by_node, without_folders
from onnxkiln.driver.reading import read_request
from onnxkiln.driver.request import Outcome, Request, running_stage
from onnxkiln.driver.resume import refuse_disguised_dump, resume
from onnxkiln.driver.signature import with_input_conditions
from onnxkiln.driver.stages import EMITS, STAGES, Stage
from onnxkiln.driver.transforming import mark_stage, run_pass, verify_result, wants_verification
from onnxkiln.ir import Module
from onnxkiln.linking import archives, bundle, wheel
from onnxkiln.linking.description import Description
from onnxkiln.linking.head_start import HeadStart, room_for_code
from onnxkiln.linking.link import Linker
from onnxkiln.prims.folding import FOLD_BUDGET
from onnxkiln.target import Target, resolve_target


def run_stages(request: Request, outputs: Mapping[str, Path]) -> Outcome:
    """Writes each stage named in `outputs`; with none, only checks the model.

    The model's faults are in the outcome. One of ours raises InternalError.
    """
    needed = ["fused" if each == "weights" else each for each in outputs]
    last = max(needed or ["tensor"], key=EMITS.index)
    with compiling(request, outputs) as compilation:
        compilation.run_to(last)
    return compilation.outcome


@contextmanager
def compiling(request: Request, outputs: Mapping[str, Path]) -> Iterator[Compilation]:
    """A CompileError ends the block, and goes into the compilation's outcome."""
    with ExitStack() as cleanup:
        cleanup.callback(FOLD_BUDGET.reset, FOLD_BUDGET.set(request.limits.max_folded_elements))
        compilation = Compilation(request, outputs, cleanup)
        try:
            yield compilation
        except CompileError as error:
            compilation.outcome.diagnostics += error.diagnostics


def write_dump(module: Module, path: Path, *, elide: bool = False) -> None:
    with replacing(path) as scratch, open(scratch, "w", encoding="utf-8") as file:
        file.writelines(ir.stream_module(module, elide=elide))


class Compilation:
    """Only `module` refers to the IR, so each stage's is freed as the next takes its place."""

    module: Module
    linker: Linker

    def __init__(self, request: Request, outputs: Mapping[str, Path], cleanup: ExitStack) -> None:
        self.request, self.options, self.outputs = request, request.options, outputs
        self.target = resolve_target(self.options.target, self.options.platform)
        self.outcome = Outcome()
        self.verifies_ir = wants_verification()
        self._cleanup = cleanup
        self._models: entries.Models | None = None  # until they are inferred, if there are several
        self._separate: separate_weights.SeparateWeights | None = None
        self._wanted: separate_weights.Record | None = None  # of `emit=weights`'s library
        self._head_start: HeadStart | None = None
        self._node_names: set[str] = set()  # which a plan may use
        self._done = self._last = -1  # positions of stages: the one reached, and the goal

    def run_to(self, last: str) -> None:
        """Runs the stages that are still to come, up to `last` or an error."""
        steps = {
            "imported": self.read,
            "inferred": lambda: self.infer(decompose=self.is_due(STAGES["tensor"])),
            "tensor": self.simplify,
            "fused": self.fuse,
            "loops": self.lower,
            "llvm": self.generate,
            "asm": self.assemble,
            "obj": self.link_object,
            "so": self.link_library,
            "bundle": self.bundle,
            "wheel": self.pack_wheel,
            "onnxruntime": self.pack_for_onnx_runtime,
        }
        self._last = STAGES[last].position
        for stage in STAGES.values():
            if not self.outcome.failed and self.is_due(stage):
                if stage.name == "fused" and self.options.precision == "auto":
                    with running_stage("precision", self.request, self.outcome):
                        self.search_for_plan()
                with running_stage(stage.name, self.request, self.outcome):
                    self._require_constants_of_dump()
                    steps[stage.name]()
            # Machine code is made meanwhile, and archives take the file.
            if stage.name == min(last, "llvm", key=EMITS.index) and self._owes_weights:
                with running_stage("weights", self.request, self.outcome):
                    self.write_weights()

    def is_due(self, stage: Stage) -> bool:
        return self._done < stage.position <= self._last

    def run_passes(self, names: Iterable[str]) -> None:
        for name in names:
            self.module = run_pass(name, self.module, self.target, verify=self.verifies_ir)
        self._done = STAGES[self.module.attrs["kiln.stage"]].position

    # The stages

    def read(self) -> None:
        if self.options.emit == "weights":
            self.request, self._wanted = separate_weights.for_library(self.request)
            self.options = self.request.options
        if self.request.plan is not None:
            self.outcome.plan = plans.read_plan(self.request.plan)
        if self.request.entries:
            self._models = models = entries.Models(self.request, self.outputs.keys())
            self.module, self.outcome.used_files = models.joined(), models.used_files
            self.target = models.target
            self.outcome.target, self._done = self.target.name, STAGES["imported"].position
            return
        self.module, self.outcome.used_files = read_request(self.request)
        refuse_disguised_dump(self.module, self.request.model)
        self.target = resume(self.module, self.options, self.outputs)
        stage = STAGES[self.module.attrs["kiln.stage"]]
        self.outcome.source_stage, self.outcome.target = stage.name, self.target.name
        if self.outcome.plan and stage.binds_target:
            raise CompileError([plans.too_late(stage.name)])
        if stage.name == "inferred":  # which is inferred again, as `shape` and `dim` may change it
            self._done = STAGES["imported"].position
        else:
            self._finish_module(stage.name)

    def infer(self, *, decompose: bool) -> None:
        self._note_node_names()
        learned: set[ir.Op] = set()
        if self.options.weights == "separate":
            learned = frontend.learned_constants(self.module)
            self._separate = separate_weights.SeparateWeights(self.module, learned, self._wanted)
        if self._models:
            self._join_models(self._models, learned)
            return
        result = frontend.elaborate(
            self.module,
            shape=self.options.input_shapes,
            dim=self.options.dim_sizes,
            decompose=decompose,
            limits=self.request.limits,
            learned=learned,
        )
        self.outcome.diagnostics += result.diagnostics
        self.module = result.inferred
        self._finish_module("inferred")
        if result.tensor is None:  # it takes another walk to decompose the operators
            self._done = STAGES["imported"].position
        else:
            self.module = result.tensor
            mark_stage(self.module, "tensor", self.target)
            if self.verifies_ir:
                verify_result(self.module, "decompose")

    def _join_models(self, models: entries.Models, learned: set[ir.Op]) -> None:
        module, diagnostics = models.elaborate(learned)
        self.outcome.diagnostics += diagnostics
        self._models, self._done = None, STAGES["inferred"].position
        if module is not None:
            self.module = module
            mark_stage(module, "tensor", self.target)

    def simplify(self) -> None:
        if "onnxruntime" in self.outputs:  # before the work, as `accelerate` tries on each start
            frontend.require_tensor_ports(self.module.entries[0].signature)
        self._note_node_names()
        self.run_passes(passes.TO_TENSOR)
        for entry in self.module.entries:
            entry.signature = with_input_conditions(entry)
        self._finish_module("tensor")

    def search_for_plan(self) -> None:
        """The compile then goes on as if it had been given that plan."""
        # Few compiles need these, and every start would pay for them.
        from onnxkiln.driver.precision.report import precision_report
        from onnxkiln.driver.precision.samples import unusable
        from onnxkiln.driver.precision.search import Search

        self.options = self.options.changed(precision="f32")
        if self.request.inputs is None and self.outcome.plan:
            return
        source = STAGES[self.outcome.source_stage]
        if not (source.is_onnx or self.request.run_unchecked_code):
            raise unusable(f"code from `{source.name}` text is never run here", "send the model")
        self._require_constants_of_dump()
        self._note_node_names()
        search = Search(self.request, self.module, self.target, self._trial_library)
        found = search.run(self.outcome.plan, self._node_names)
        self.outcome.plan, self.outcome.reports["precision"] = found.plan, precision_report(found)

    def fuse(self) -> None:
        if self._separate:
            self._separate.repeat_choices(self.module)
        self._note_node_names()
        self.run_passes(passes.BEFORE_PLANNING)
        if plan := self.outcome.plan:
            plans.check_plan(plan, self.module, self._node_names, self.target)
            self.module.attrs |= plan.attributes()
        self.run_passes([passes.PLANNING, *passes.AFTER_PLANNING])
        if self._separate:
            self._separate.place(self.module, self.options, self.target.name)
        self._finish_module("fused")

    def write_weights(self) -> None:
        assert self._separate is not None and self._weights_file is not None
        self._separate.write(self._weights_file)
        self.outcome.reached.append("weights")
        self.outcome.written |= self.options.emit == "weights"

    def lower(self) -> None:
        self._withhold_sources()
        self.run_passes(passes.TO_LOOPS)
        on_kernel = self.program.add_kernel if self.is_due(STAGES["llvm"]) else None
        self.module = lower.lower(self.module, self.target, self.options.profile, on_kernel)
        self._finish_module("loops")

    def generate(self) -> None:
        if self.outcome.source_stage == "loops":
            self._withhold_sources()
        self.program.finish(self.module)
        self._signatures = {
            each.name: each.signature for each in self.module.entries if each.signature
        }
        self._source = self.module.attrs.get("kiln.source", {})
        del self.module
        self._start_on_weights()
        self._write_text("llvm", self.program.llvm)

    def assemble(self) -> None:
        self._write_text("asm", self.program.assembly)
        if self.is_due(STAGES["obj"]):
            self._code = self.program.objects()

    def link_object(self) -> None:
        if self.request.on_linking:
            self.request.on_linking(self.target)
        self.linker = Linker(self._folder, self._description, self._code)
        if "obj" in self.outputs:
            self.linker.link_object(self.outputs["obj"], self._embedded())
        if self.target.platform.format == "elf":
            self._finish("obj")

    def link_library(self) -> None:
        if self._needs_library:
            self.linker.link_library(self._library, self._embedded(), self._head_start)
        self._finish("so")

    def bundle(self) -> None:
        if "bundle" in self.outputs:
            bundle.write_bundle(
                self._library, self._description, self.outputs["bundle"], self._weights_file
            )
        self._finish("bundle")

    def pack_wheel(self) -> None:
        model = self.request.model
        file = (
            self.request.title
            or self.request.name
            or (model.name if isinstance(model, Path) else "")
        )
        if "wheel" in self.outputs:
            wheel.write_wheel(
                self._library, self._description, file, self.outputs["wheel"], self._weights_file
            )
        self._finish("wheel")

    def pack_for_onnx_runtime(self) -> None:
        frontend.require_tensor_ports(self._description.signature)
        library = self._folder / "custom_op"
        domain = self.linker.link_custom_op(library, self.program.weights())
        outline = frontend.read_outline(self.request.model, self.request.limits) or Outline()
        model = frontend.custom_op_model(self._description.info(), domain, outline)
        libraries = {f"model{self.target.platform.extension}": library}
        archives.write_archive(self.outputs["onnxruntime"], libraries, {"model.onnx": model})
        self._finish("onnxruntime")

    # What they share

    @cached_property
    def program(self) -> codegen.Program:
        """LLVM works on the first kernels while the later ones are lowered."""
        weights = self._separate.weights if self._separate else None
        if not self.is_due(STAGES["obj"]):
            return codegen.Program(self.target, None, weights)
        pool = codegen.thread_pool()
        self._cleanup.callback(pool.shutdown, cancel_futures=True)
        return codegen.Program(self.target, pool, weights)

    @cached_property
    def _folder(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="onnxkiln-")))

    @property
    def _needs_library(self) -> bool:
        return not self.outputs.keys().isdisjoint({"so", "bundle", "wheel"})

    def _start_on_weights(self) -> None:
        if not (self._needs_library and self.is_due(STAGES["so"])):
            return
        if room := room_for_code(self._description, self.program.line_count):
            self._head_start = HeadStart(self._library, self._folder, room, self._embedded())
            self._cleanup.callback(self._head_start.close)

    @property
    def _library(self) -> Path:
        return self.outputs.get("so", self._folder / "model.so")

    @property
    def _weights_file(self) -> Path | None:
        """Where separate weights are written, if any output needs them."""
        if self._separate is None or self.outputs.keys().isdisjoint({"weights", "bundle", "wheel"}):
            return None
        return self.outputs.get("weights") or self._folder / "model.safetensors"

    @property
    def _owes_weights(self) -> bool:
        is_placed = self._done >= STAGES["fused"].position and not self.outcome.failed
        return is_placed and bool(self._weights_file) and "weights" not in self.outcome.reached

    def _embedded(self) -> Iterable[memoryview]:
        return [memoryview(self._separate.stand_in())] if self._separate else self.program.weights()

    @property
    def _description(self) -> Description:
        first, *others = self._signatures.values()
        return Description(
            first,
            self.target,
            self.options.tag,
            self.program.strings,
            self.program.kernels,
            len(self._separate.stand_in()) if self._separate else self.program.weights_size,
            entries=self._signatures if others or self.request.entries else {},
            weights=self._separate.record if self._separate else None,
            source=self._source if self.options.debug else without_folders(self._source),
        )

    def _note_node_names(self) -> None:
        """At each stage, as nodes are inlined and folded away."""
        if self.outcome.plan or self.options.precision == "auto":
            self._node_names |= plans.node_names(self.module)

    def _trial_library(self, planned: Module, target: Target, path: Path) -> None:
        request = Request(None, limits=self.request.limits, on_linking=self.request.on_linking)
        with ExitStack() as cleanup:
            trial = Compilation(request, {"so": path}, cleanup)
            trial.module, trial.target = planned, target
            trial.run_passes(passes.AFTER_PLANNING)
            trial._finish("fused")
            trial.run_to("so")

    def _withhold_sources(self) -> None:
        """From here on, what locations hold goes into messages and labels."""
        if self.options.profile:
            self.outcome.sources = sources_by_node(self.module)
        if self.options.debug:
            self.module.attrs["kiln.debug"] = True
        else:
            remove_sources(self.module)

    def _require_constants_of_dump(self) -> None:
        """Inference does without elided constants, and asks for them itself where it cannot."""
        source = STAGES[self.outcome.source_stage]
        if not source.is_onnx and self._done == source.position:
            ir.require_constants(self.module)

    def _finish_module(self, stage: str) -> None:
        mark_stage(self.module, stage, self.target)
        if self.verifies_ir:
            verify_result(self.module, stage)
        if signature := self.module.entries[0].signature:
            self.outcome.signature = signature.ports_to_dict()
        if self.outcome.signature and self.module.entries[1:]:
            self.outcome.signature["entries"] = {
                each.name: each.signature.ports_to_dict()
                for each in self.module.entries
                if each.signature
            }
        if self.request.on_module:
            self.request.on_module(stage, self.module, self.outcome.diagnostics)
        if stage in self.outputs:
            write_dump(self.module, self.outputs[stage], elide=self.options.elide)
        self._finish(stage)

    def _write_text(self, stage: str, make: Callable[[], str]) -> None:
        if stage in self.outputs:
            with replacing(self.outputs[stage]) as scratch:
                scratch.write_text(make(), encoding="utf-8", errors="backslashreplace")
        self._finish(stage)

    def _finish(self, stage: str) -> None:
        self._done = STAGES[stage].position
        self.outcome.reached.append(stage)
        self.outcome.written |= stage == self.options.emit and stage in self.outputs
