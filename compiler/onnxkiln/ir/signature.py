"""What the caller of an entry sees: its inputs and outputs, by name."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, get_args

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir.types import DType

PortKind: TypeAlias = Literal["tensor", "sequence", "optional", "optional_sequence"]
PORT_KINDS: tuple[PortKind, ...] = get_args(PortKind)
SIGNATURE = "kiln.signature"  # the attribute of an entry that holds it, in IR text


@record(slots=True)
class Port:
    """An input or an output. Its function holds it in one or more tensors: its parts."""

    name: str
    dtype: DType | None  # None only in a faulty model
    # A string names a size that varies. None where the rank is unknown.
    dims: tuple[int | str, ...] | None
    kind: PortKind = "tensor"
    # An output whose rank varies is a tensor to the caller, and a sequence of one to its function.
    has_open_rank: bool = False
    is_checked_when_read: bool = False  # generated code checks its sizes, so the runtime does not
    labels: tuple[int | str, ...] = ()  # of the columns of a classifier's scores
    is_map: bool = False  # whether ONNX gives each row as a map from those labels
    example: tuple[int | str, ...] = ()  # a value for each column, where the model refuses most

    @property
    def element_type(self) -> DType:
        assert self.dtype is not None
        return self.dtype

    @property
    def part_types(self) -> list[DType]:
        """A sequence is its elements and their shapes. An optional is a flag and a sequence."""
        if self.kind == "tensor":
            return [self.element_type]
        sequence = [self.element_type, DType.i64]
        return sequence if self.kind == "sequence" else [DType.bool, *sequence]

    def to_dict(self) -> dict[str, Any]:
        """For IR text and for JSON."""
        fields = {
            "name": self.name,
            "kind": self.kind,
            "dtype": self.dtype.code if self.dtype else 0,
        }
        flags = {"is_tensor": self.has_open_rank, "is_checked_when_read": self.is_checked_when_read}
        return {
            **fields,
            **({} if self.dims is None else {"dims": self.dims}),
            **{name: True for name, is_set in flags.items() if is_set},
            **self.facts(),
        }

    def facts(self) -> dict[str, Any]:
        """Those that it has, of the facts that generated code does not need."""
        facts = {"labels": self.labels, "is_map": self.is_map, "example": self.example}
        return {name: fact for name, fact in facts.items() if fact}

    @staticmethod
    def from_dict(fields: Any) -> Port | None:
        """None if `fields` does not describe a port."""
        if not (isinstance(fields, dict) and type(fields.get("dtype")) is int):
            return None
        port = Port(
            fields.get("name"),  # type: ignore[arg-type]
            DType.from_code(fields["dtype"]),
            fields.get("dims"),
            fields.get("kind"),  # type: ignore[arg-type]
            fields.get("is_tensor", False),
            fields.get("is_checked_when_read", False),
            fields.get("labels", ()),
            fields.get("is_map", False),
            fields.get("example", ()),
        )
        flags = (port.has_open_rank, port.is_checked_when_read, port.is_map)
        is_valid = (
            isinstance(port.name, str)
            and isinstance(port.kind, str)
            and port.kind in PORT_KINDS
            and all(isinstance(flag, bool) for flag in flags)
            and all(map(_holds_integers_and_strings, (port.labels, port.example)))
            and (port.dims is None or _are_sizes(port.dims))
        )
        return port if is_valid else None


@record(slots=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    # What the entry requires of its inputs' sizes. They guide the choice of made-up inputs.
    conditions: tuple[str, ...] = ()

    def ports_to_dict(self) -> dict[str, Any]:
        return {
            "inputs": tuple(port.to_dict() for port in self.inputs),
            "outputs": tuple(port.to_dict() for port in self.outputs),
        }

    def to_dict(self) -> dict[str, Any]:
        return self.ports_to_dict() | ({"conditions": self.conditions} if self.conditions else {})

    @staticmethod
    def from_dict(fields: Any) -> Signature:
        """Raises ModelError."""
        inputs, outputs = _ports(fields, "inputs"), _ports(fields, "outputs")
        conditions = fields.get("conditions", ())
        if not (isinstance(conditions, tuple) and all(isinstance(c, str) for c in conditions)):
            raise ModelError("invalid-ir", f"the conditions of {SIGNATURE} must be strings")
        return Signature(inputs, outputs, conditions)


def _ports(signature: Any, side: str) -> tuple[Port, ...]:
    listed = signature.get(side) if isinstance(signature, dict) else None
    if isinstance(listed, tuple):
        ports = tuple(filter(None, map(Port.from_dict, listed)))
        if len(ports) == len(listed):
            return ports
    raise ModelError("invalid-ir", f"{SIGNATURE} does not describe the {side}")


def _holds_integers_and_strings(values: object) -> bool:
    return isinstance(values, tuple) and all(type(each) in (int, str) for each in values)


def _are_sizes(dims: Any) -> bool:
    return _holds_integers_and_strings(dims) and all(
        isinstance(dim, str) or 0 <= dim < 2**63 for dim in dims
    )
