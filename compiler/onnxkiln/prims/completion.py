"""Completes the types of `tensor` and `fused` text, where people may write more or less."""

from __future__ import annotations

from onnxkiln.ir import Function, Module, Op, Region, TensorType, Value
from onnxkiln.ir.onnx_types import ANY_SIZE, conflict
from onnxkiln.prims import kiln
from onnxkiln.prims.verify import PrimitiveVerifier, misdeclared
from onnxkiln.symbolic import Size, equal, symbol


def complete_types(module: Module) -> None:
    """Fills in what a declared type leaves open, and checks at run time a size that it adds.

    Works in place. Raises CompileError for whatever the verifier would refuse afterwards.
    """
    _Completion(module).run(module)


class _Completion(PrimitiveVerifier):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._checks: dict[Op, list[Op]] = {}

    def verify_function(self, function: Function, module: Module) -> None:
        for position, argument in enumerate(function.body.args):
            type = self._tensor(argument)
            shape = (
                symbol(f"?{position}.{axis}") if size == ANY_SIZE else size
                for axis, size in enumerate(type.shape)
            )
            argument.type = TensorType(type.dtype, tuple(shape))
        super().verify_function(function, module)
        function.attrs.pop("onnx.claims", None)

    def verify_region(self, region: Region, terminator: str) -> bool:
        sound = super().verify_region(region, terminator)
        if self._checks:
            region.ops = [each for op in region.ops for each in (*self._checks.pop(op, ()), op)]
        return sound

    def _check_result(self, op: Op, result: Value, type: TensorType) -> None:
        declared, result.type = result.type, type
        self._tensor(result)
        if conflict(declared, type):
            raise misdeclared(op, declared, type)
        claims = declared.shape if isinstance(declared, TensorType) else type.shape
        for size, claim in zip(type.shape, claims, strict=True):
            if claim not in (size, ANY_SIZE):
                self._require_bound(claim)
                if equal(size, claim) == 0 or not self._allows(kiln.CHECK):
                    raise misdeclared(op, declared, type)
                self._checks.setdefault(op, []).append(_check_of(op, size, claim))


def _check_of(op: Op, size: Size, claim: Size) -> Op:
    message = "a size is declared as {}, but is {}"
    attrs = {"condition": equal(size, claim), "message": message, "values": (claim, size)}
    return Op(kiln.CHECK, (), (), attrs, (), op.loc)
