// A library's inputs and outputs, from its signature.

// By ONNX code: our name, C's, and NumPy's where it has the type.
const DTYPES = {
  1: ["f32", "FLOAT", "float32"],
  2: ["u8", "UINT8", "uint8"],
  3: ["i8", "INT8", "int8"],
  4: ["u16", "UINT16", "uint16"],
  5: ["i16", "INT16", "int16"],
  6: ["i32", "INT32", "int32"],
  7: ["i64", "INT64", "int64"],
  8: ["string", "STRING", "str_"],
  9: ["bool", "BOOL", "bool_"],
  10: ["f16", "FLOAT16", "float16"],
  11: ["f64", "DOUBLE", "float64"],
  12: ["u32", "UINT32", "uint32"],
  13: ["u64", "UINT64", "uint64"],
  16: ["bf16", "BFLOAT16"],
  17: ["f8e4m3fn", "FLOAT8E4M3FN"],
  18: ["f8e4m3fnuz", "FLOAT8E4M3FNUZ"],
  19: ["f8e5m2", "FLOAT8E5M2"],
  20: ["f8e5m2fnuz", "FLOAT8E5M2FNUZ"],
  21: ["u4", "UINT4"],
  22: ["i4", "INT4"],
  23: ["f4e2m1", "FLOAT4E2M1"],
  24: ["f8e8m0", "FLOAT8E8M0"],
  25: ["u2", "UINT2"],
  26: ["i2", "INT2"],
  27: ["f6e2m3", "FLOAT6E2M3"],
  28: ["f6e3m2", "FLOAT6E3M2"],
};

export const numpyType = ({ dtype }) => DTYPES[dtype]?.[2];
export const typeName = ({ dtype }) => DTYPES[dtype] ? `ONNX_TYPE_${DTYPES[dtype][1]}` : dtype;

/** The class that holds a port's elements in JavaScript. Narrow types go as their bits. */
export function typedArray({ dtype }) {
  const [, kind, bits] = DTYPES[dtype]?.[0].match(/^(b?f|[iu])(\d+)$/) ?? [];
  if (DTYPES[dtype]?.[0] === "string") return "Array";
  if (!bits || bits < 8) return "Uint8Array";
  if (kind.endsWith("f")) return bits > 16 ? `Float${bits}Array` : "Uint16Array";
  return `${bits > 32 ? "Big" : ""}${kind === "u" ? "Uint" : "Int"}${bits}Array`;
}

/** A size that depends on data has a made-up name, which would tell a reader nothing. */
export const showSize = (size) => String(size).startsWith("?") ? "?" : size;

export function portType({ kind, dtype, dims }) {
  const tensor = `${DTYPES[dtype]?.[0] ?? "?"}[${dims?.map(showSize).join(", ") ?? "*"}]`;
  return kind.split("_").reduceRight(
    (inner, outer) => outer === "tensor" ? inner : `${outer}<${inner}>`,
    tensor,
  );
}
