"""Between ONNX's `TypeProto` and the IR's types."""

from __future__ import annotations

from onnx import TensorProto, TensorShapeProto, TypeProto, helper

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, TensorType, Type
from onnxkiln.ir.onnx_types import ANY_SIZE, UNKNOWN, OptionalType, SequenceType, UnrankedType
from onnxkiln.symbolic import MAX_SIZE, Size, symbol


def text_of(field: str | bytes) -> str:
    """Protobuf hands over a string that is not valid UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def data_of(field: bytes) -> str:
    """A string that is data and no name. Encoding it in the same way gives back its bytes."""
    return field.decode(errors="surrogateescape")


def read_dtype(code: int) -> DType:
    if dtype := DType.from_code(code):
        return dtype
    known = code in TensorProto.DataType.values()
    name = TensorProto.DataType.Name(code).lower() if known else code
    raise ModelError("unsupported", f"the element type {name} is not supported")


def read_type(proto: TypeProto) -> Type:
    match proto.WhichOneof("value"):
        case "tensor_type" if proto.tensor_type.elem_type:
            dtype = read_dtype(proto.tensor_type.elem_type)
            if not proto.tensor_type.HasField("shape"):
                return UnrankedType(dtype)
            return TensorType(dtype, tuple(map(_read_size, proto.tensor_type.shape.dim)))
        case "sequence_type":
            return SequenceType(read_type(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(read_type(proto.optional_type.elem_type))
        case None | "tensor_type":
            return UNKNOWN
        case kind:
            raise ModelError("unsupported", f"a {kind.replace('_', ' ')} is not supported")


def _read_size(dim: TensorShapeProto.Dimension) -> Size:
    if dim.HasField("dim_value"):
        return dim.dim_value if 0 <= dim.dim_value <= MAX_SIZE else ANY_SIZE
    name = text_of(dim.dim_param)
    return ANY_SIZE if name in ("", "-1", "None") else symbol(name)


def write_type(type: Type) -> TypeProto:
    match type:
        case TensorType(dtype, shape):
            sizes = [size if isinstance(size, int) else None for size in shape]
            return helper.make_tensor_type_proto(dtype.code, sizes)
        case UnrankedType(dtype):
            return helper.make_tensor_type_proto(dtype.code, None)
        case SequenceType(element):
            return helper.make_sequence_type_proto(write_type(element))
        case OptionalType(element):
            return helper.make_optional_type_proto(write_type(element))
    return TypeProto()
