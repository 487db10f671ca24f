/** The array for each element type. One that is not listed takes a byte, in a Uint8Array. */
interface Arrays {
  float32: Float32Array;
  float64: Float64Array;
  /** Real and imaginary parts in turn. */
  complex64: Float32Array;
  complex128: Float64Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  /** The bits of each number. */
  float16: Uint16Array;
  bfloat16: Uint16Array;
  string: string[];
}

type Data<Type> = Type extends keyof Arrays ? Arrays[Type] : Uint8Array;
type AlsoTaken<Type> = Type extends "string" ? never
  : Type extends "uint8" ? Uint8ClampedArray | readonly number[]
  : readonly (number | bigint | boolean)[];

export interface Input<Type extends string> {
  data: Data<Type> | AlsoTaken<Type>;
  dims: readonly number[];
}

export interface Output<Type extends string> {
  data: Data<Type>;
  dims: number[];
  type: Type;
}

export interface Port {
  name: string;
  kind: "tensor" | "sequence" | "optional" | "optional_sequence";
  dtype: string;
  /** A string names a size that varies. With null, the rank varies too. */
  dims: (number | string)[] | null;
}

export interface Entry<Given, Results> {
  readonly inputs: Port[];
  readonly outputs: Port[];
  /** Computes on the calling thread. Rejects with a RunError. */
  run(inputs: Given): Promise<Results>;
}

export interface Model extends Entry<Inputs, Outputs> {
  readonly metadata: Record<string, string>;
  /** By name. A module that has several runs only through these. */
  readonly entries: Entries;
}

export class RunError extends Error {}

type Content = URL | string | Response | BufferSource;
type Source = Content | WebAssembly.Module;

export interface LoadOptions {
  /** For a module with separate weights. The default is the .safetensors file beside it. */
  weights?: Content | Promise<Content>;
}

/** Each call gives a model with a memory of its own. The default is model.wasm, beside this file. */
export function load(source?: Source | Promise<Source>, options?: LoadOptions): Promise<Model>;
