// Loads and runs a model that onnxkiln compiled for wasm32, in a browser or in Node 20 and later.
//
//     const model = await load();
//     const outputs = await model.run({ x: { data: new Float32Array(6), dims: [2, 3] } });

const SEQUENCE = 126, OPTIONAL = 127;
const WEIGHTS_EXTENSION = ".safetensors", ALIGNMENT = 64;
// By element type. Those that JavaScript lacks are given as their bits; the rest take one byte.
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  complex64: Float32Array,
  complex128: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
};
const ALSO_TAKEN = { uint8: "Uint8ClampedArray", float16: "Float16Array" };

const arrayOf = (dtype) => ARRAYS[dtype] ?? Uint8Array;
const kindOf = (value) => value?.[Symbol.toStringTag] ?? value?.constructor?.name ?? String(value);
const isPlace = (source) => typeof source === "string" || source instanceof URL;
const product = (dims) => dims.reduce((count, size) => count * size, 1);
const numbersIn = (dims, dtype) => product(dims) * (dtype.startsWith("complex") ? 2 : 1);

/** The model refused its inputs, or ran out of memory. */
export class RunError extends Error {
  name = "RunError";
}

/**
 * `source` is a URL, a path in Node, a Response, bytes, or a WebAssembly.Module. Separate `weights`
 * are any but the last. They default to the .safetensors file beside `source`.
 */
export async function load(source = new URL("model.wasm", import.meta.url), { weights } = {}) {
  const { exports } = await WebAssembly.instantiate(await compile(source = await source));
  if (!exports.kiln_seed) throw new RunError("this module was not made by onnxkiln");
  exports._initialize();
  exports.kiln_seed(crypto.getRandomValues(new BigUint64Array(1))[0]);
  const memory = new Memory(exports);
  if (exports.kiln_wrap_weights) await giveWeights(memory, await weights ?? beside(source));
  else if (weights) throw new RunError("this module has its weights inside it");
  return new Model(memory, JSON.parse(memory.text(exports.omCompilationInfo())));
}

function beside(source) {
  const place = kindOf(source) === "Response" ? source.url : source;
  if (!place || !isPlace(place) || /^(data|blob):/.test(place)) {
    return new URL(`model${WEIGHTS_EXTENSION}`, import.meta.url);
  }
  return String(place).replace(/(\.wasm)?(\?[^/]*)?$/, `${WEIGHTS_EXTENSION}$2`);
}

async function giveWeights(memory, source) {
  const name = isPlace(source) ? String(source) : source.url || "the file of weights";
  const bytes = await bytesOf(source).catch((error) => {
    throw new RunError(`cannot read the weights ${name}: ${error.message}`, { cause: error });
  });
  const { c } = memory,
    room = bytes.length < 2 ** 31 - ALIGNMENT && c.malloc(bytes.length + ALIGNMENT);
  if (!room) throw new RunError("out of memory: WebAssembly's weights have 2 GiB at most");
  const address = Math.ceil((room >>> 0) / ALIGNMENT) * ALIGNMENT;
  memory.view(Uint8Array, address, bytes.length).set(bytes);
  const weights = c.kiln_wrap_weights(address, BigInt(bytes.length));
  if (!weights) {
    throw new RunError(memory.text(c.kiln_last_error()).replace("the file of weights", () => name));
  }
  c.kiln_set_default_weights(weights);
}

async function bytesOf(source) {
  if (isPlace(source)) source = await read(source);
  if (source.ok === false) throw new Error(`status ${source.status}`);
  if (source.arrayBuffer) source = await source.arrayBuffer();
  return ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source);
}

async function compile(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (isPlace(source)) source = await read(source);
  if (kindOf(source) !== "Response") return WebAssembly.compile(source);
  if (!source.ok) throw new RunError(`cannot fetch ${source.url}: status ${source.status}`);
  // Streaming needs the right media type, which not every server sends.
  return source.headers.get("content-type") === "application/wasm"
    ? WebAssembly.compileStreaming(source)
    : WebAssembly.compile(await source.arrayBuffer());
}

async function read(place) {
  const isRemote = /^(https?|data|blob):/.test(place);
  if (isRemote || !globalThis.process?.versions?.node) return fetch(place);
  const files = "node:fs/promises"; // not spelt in the import, which bundlers would follow
  const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ files);
  return readFile(/^file:/.test(place) ? new URL(place) : place);
}

class Model {
  #memory;
  #entry;

  /** With an `entry`, it is that one alone. */
  constructor(memory, info, entry = null) {
    this.#memory = memory;
    this.#entry = entry;
    const ports = entry === null ? info : info.entries[entry];
    this.inputs = ports.inputs;
    this.outputs = ports.outputs;
    this.metadata = info.metadata;
    if (entry !== null) return;
    const named = Object.keys(info.entries ?? {}).map((
      name,
    ) => [name, new Model(memory, info, name)]);
    this.entries = named.length ? Object.fromEntries(named) : { main_graph: this };
  }

  /** Takes and gives values by name. It computes on the calling thread. */
  // deno-lint-ignore require-await
  async run(feeds) {
    const entries = Object.keys(this.entries ?? {});
    if (entries.length > 1) throw new RunError(`run one of the entries: ${entries.join(", ")}`);
    this.#checkNames(feeds);
    const memory = this.#memory, { c } = memory;
    try {
      const given = (name) => Object.hasOwn(feeds, name) ? feeds[name] : null;
      const tensors = this.inputs.map((port) => write(memory, port, port.kind, given(port.name)));
      const list = c.omTensorListCreate(memory.copy(Uint32Array.from(tensors)), count(tensors));
      memory.hold(list, c.omTensorListDestroyShallow);
      const results = this.#entry === null
        ? c.run_main_graph(list)
        : c.kiln_run_entry(memory.copy(new TextEncoder().encode(`${this.#entry}\0`)), list);
      if (!results) throw new RunError(memory.text(c.kiln_last_error()));
      memory.hold(results, c.omTensorListDestroy);
      return Object.fromEntries(this.outputs.map(({ name, dtype }, index) => [
        name,
        take(memory, dtype, c.omTensorListGetOmtByIndex(results, BigInt(index))),
      ]));
    } finally {
      memory.release();
    }
  }

  #checkNames(feeds) {
    const names = this.inputs.map(({ name }) => name);
    const refuse = (problem) => {
      const known = names.map((name) => `'${name}'`).join(", ") || "none";
      throw new RunError(`${problem}; the model's inputs: ${known}`);
    };
    if (!feeds || typeof feeds !== "object" || feeds[Symbol.iterator]) {
      refuse(`inputs must be an object of tensors by name, not ${kindOf(feeds)}`);
    }
    for (const name of Object.keys(feeds)) {
      if (!names.includes(name)) refuse(`there is no input '${name}'`);
    }
    for (const { name, kind } of this.inputs) {
      if (!Object.hasOwn(feeds, name) && !kind.startsWith("optional")) {
        refuse(`input '${name}' is missing`);
      }
    }
  }
}

/** The module's memory. A view lasts only until the next allocation, which may move it. */
class Memory {
  #held = [];

  constructor(exports) {
    this.c = exports;
  }

  view(Type, address, length) {
    return new Type(this.c.memory.buffer, address >>> 0, length);
  }

  text(address) {
    const bytes = this.view(Uint8Array, address);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    return decoder.decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  /** Gives `address` back, and frees it on `release`. */
  hold(address, free) {
    if (!address) throw new RunError("out of memory: WebAssembly has 4 GiB at most");
    this.#held.push([address, free]);
    return address;
  }

  release() {
    for (const [address, free] of this.#held.splice(0)) free(address);
  }

  copy(array) {
    const size = array.byteLength;
    const address = this.hold(size < 2 ** 31 && this.c.malloc(size + 1), this.c.free);
    this.view(Uint8Array, address, size).set(new Uint8Array(array.buffer, array.byteOffset, size));
    return address;
  }

  /** An OMTensor with a copy of `array`. */
  tensor(array, dims, code) {
    const shape = this.copy(BigInt64Array.from(dims, BigInt));
    const tensor = this.c.omTensorCreate(this.copy(array), shape, count(dims), code);
    return this.hold(tensor, this.c.omTensorDestroy);
  }
}

const count = (list) => BigInt(list.length);

/** Gives the address of an OMTensor for `value`. */
function write(memory, port, kind, value) {
  const refuse = (problem) => {
    throw new RunError(`input '${port.name}' ${problem}`);
  };
  const container = (values, inner, code) => {
    const elements = Uint32Array.from(values, (each) => write(memory, port, inner, each));
    return memory.tensor(elements, [elements.length], code);
  };
  if (kind.startsWith("optional")) {
    const values = value === null || value === undefined ? [] : [value];
    return container(values, kind === "optional" ? "tensor" : "sequence", OPTIONAL);
  }
  if (kind === "sequence") {
    if (!Array.isArray(value)) refuse(`is ${kindOf(value)}, but must be an array of tensors`);
    return container(value, "tensor", SEQUENCE);
  }
  if (!value?.data || !value.dims?.[Symbol.iterator]) refuse("must be { data, dims }");
  const dims = Array.from(value.dims, (size) => typeof size === "bigint" ? Number(size) : size);
  if (!dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    refuse(`has the dims [${dims}], which are not sizes`);
  }
  const convert = port.dtype === "string" ? writeStrings : asNumbers;
  const array = convert(value.data, port.dtype, refuse, memory);
  const needed = numbersIn(dims, port.dtype);
  if (array.length !== needed) refuse(`has ${array.length} values, but [${dims}] needs ${needed}`);
  return memory.tensor(array, dims, port.code);
}

/** Typed arrays are never converted, as that would hide a mistake. Plain ones are, if they fit. */
function asNumbers(data, dtype, refuse) {
  const Type = arrayOf(dtype);
  if ([Type.name, ALSO_TAKEN[dtype]].includes(kindOf(data))) return data;
  const isWhole = /^(bool|u?int(8|16|32|64))$/.test(dtype);
  if (!Array.isArray(data) || !(isWhole || Type.name.startsWith("Float"))) {
    refuse(`is ${kindOf(data)}, but the model takes ${dtype}, as ${Type.name}`);
  }
  const array = new Type(data.length), isBig = Type.name.startsWith("Big");
  for (const [index, value] of data.entries()) {
    const isExact = Number.isSafeInteger(value) || ["bigint", "boolean"].includes(typeof value);
    const isUsable = isExact || (!isWhole && typeof value === "number");
    if (isUsable) array[index] = isBig ? BigInt(value) : Number(value);
    if (!isUsable || (isWhole && BigInt(array[index]) !== BigInt(value))) {
      refuse(`holds ${value}, which is no ${dtype}`);
    }
  }
  return array;
}

/** Each element is an address, in eight bytes. */
function writeStrings(data, _, refuse, memory) {
  if (!Array.isArray(data)) refuse(`is ${kindOf(data)}, but the model takes an array of strings`);
  return BigUint64Array.from(data, (text) => {
    if (typeof text !== "string") refuse(`holds ${kindOf(text)}, but the model takes strings`);
    if (text.includes("\0")) refuse("holds a string with a NUL character");
    return BigInt(memory.copy(new TextEncoder().encode(`${text}\0`)) >>> 0);
  });
}

/** A copy of what an OMTensor holds. */
function take(memory, dtype, tensor) {
  const { c } = memory, code = c.omTensorGetDataType(tensor), at = c.omTensorGetDataPtr(tensor);
  const rank = Number(c.omTensorGetRank(tensor));
  const dims = Array.from(memory.view(BigInt64Array, c.omTensorGetShape(tensor), rank), Number);
  const length = numbersIn(dims, dtype);
  if (code === SEQUENCE || code === OPTIONAL) {
    const addresses = memory.view(Uint32Array, at, dims[0]);
    const elements = Array.from(addresses, (each) => take(memory, dtype, each));
    return code === SEQUENCE ? elements : elements[0] ?? null;
  }
  const text = (cell) => memory.text(Number(BigInt.asUintN(32, cell)));
  const data = dtype === "string"
    ? Array.from(memory.view(BigUint64Array, at, length), text)
    : memory.view(arrayOf(dtype), at, length).slice();
  return { data, dims, type: dtype };
}
