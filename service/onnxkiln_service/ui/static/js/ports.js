// A library's inputs and outputs, from its signature.

// By ONNX code: our name, and NumPy's where it has the type.
const DTYPES = {
  1: ["f32", "float32"],
  2: ["u8", "uint8"],
  3: ["i8", "int8"],
  4: ["u16", "uint16"],
  5: ["i16", "int16"],
  6: ["i32", "int32"],
  7: ["i64", "int64"],
  8: ["string", "str_"],
  9: ["bool", "bool_"],
  10: ["f16", "float16"],
  11: ["f64", "float64"],
  12: ["u32", "uint32"],
  13: ["u64", "uint64"],
  16: ["bf16"],
  17: ["f8e4m3fn"],
  18: ["f8e4m3fnuz"],
  19: ["f8e5m2"],
  20: ["f8e5m2fnuz"],
  21: ["u4"],
  22: ["i4"],
  23: ["f4e2m1"],
  24: ["f8e8m0"],
  25: ["u2"],
  26: ["i2"],
  27: ["f6e2m3"],
  28: ["f6e3m2"],
};

export const numpyType = ({ dtype }) => DTYPES[dtype]?.[1];

/** A size that depends on data has a made-up name, which would tell a reader nothing. */
export const showSize = (size) => String(size).startsWith("?") ? "?" : size;

export function portType({ kind, dtype, dims }) {
  const tensor = `${DTYPES[dtype]?.[0] ?? "?"}[${dims?.map(showSize).join(", ") ?? "*"}]`;
  return kind.split("_").reduceRight(
    (inner, outer) => outer === "tensor" ? inner : `${outer}<${inner}>`,
    tensor,
  );
}
