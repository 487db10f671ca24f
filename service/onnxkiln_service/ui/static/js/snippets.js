// Code to copy, written for one job's platform, options and inputs. It needs only the bundle.

import { jobPath, query } from "./api.js";
import { numpyType, portType, typedArray, typeName } from "./ports.js";
import { storedToken } from "./token.js";
import { fileStem, fitsOnnxRuntime, isForTheWeb, libraryExtension } from "./variant.js";

const BUILD_COMMANDS = {
  ".so": "cc main.c ./model.so -o main && ./main",
  ".dylib": "cc main.c model.dylib -Wl,-rpath,@loader_path -o main && ./main",
  ".dll": "cl main.c model.lib && main",
};
const C_TYPES = { float32: "float", float64: "double", str_: "const char *" };

export function snippetsFor(job) {
  const native = [
    { title: "Python", language: "python", write: python },
    { title: "C", language: "c", write: c },
    fitsOnnxRuntime(job) && job.signature.inputs.every(numpyType) &&
    { title: "ONNX Runtime", language: "python", write: inOnnxRuntime },
  ].filter(Boolean);
  if (job.options.emit === "onnxruntime" && native.length > 2) native.unshift(native.pop());
  const web = [{ title: "JavaScript", language: "javascript", write: javascript }];
  return [...isForTheWeb(job) ? web : native, { title: "curl", language: "bash", write: curl }];
}

/** Each input with `dims` and repeating `values` that the model should accept. */
function exampleInputs({ signature, example }) {
  const ones = ({ dims = [] }) => dims.map((size) => typeof size === "number" ? size : 1);
  return signature.inputs.map((port, n) => ({
    ...port,
    dims: ones(port),
    values: [],
    ...example?.[n],
  }));
}

/** The signature and the example are those of a library's first entry. */
const firstEntry = ({ signature }) => Object.keys(signature.entries ?? {})[0];
const toEntry = (job) => firstEntry(job) ? `.entries[${JSON.stringify(firstEntry(job))}]` : "";
const unpack = (job) => `Unpack the bundle, ${fileStem(job)}.zip, and in its folder run`;
const list = (values) => `[${values.map((each) => JSON.stringify(each)).join(", ")}]`;
const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl(job) {
  const url = (path) => shellQuote(new URL(path, document.baseURI).href);
  const library = fileStem(job) + libraryExtension(job);
  const token = storedToken()
    ? ' -H "Authorization: Bearer ${ONNXKILN_TOKEN:?set it to your token}"'
    : "";
  // Only a whole answer takes the place of a library that is there.
  const fetch = (method, path, file = library) =>
    `curl --fail${method}${token} -o ${file}.part \\\n  ${url(path)} &&\n  mv ${file}.part ${file}`;
  const artifact = (emit, file) => fetch("", `${jobPath(job.id)}/artifacts/${emit}`, file);
  const download = `# Fetch the library of this job.\n${artifact("so")}`;
  // A compile answers with the library alone, which other weights would not fit.
  if (job.options.weights === "separate") {
    return `${download} &&\n${artifact("weights", `${fileStem(job)}.safetensors`)}`;
  }
  if (!job.own) return download;
  const options = query({ ...job.options, emit: null, from: job.id });
  return `${download}

# Or compile its files again. To replace one, add -F model=@FILE or -F data=@FILE.
${fetch(" -X POST", `v1/compile?${options}`)}`;
}

/** The items of a dictionary of inputs. Types that NumPy lacks are looked up in `types`. */
function pythonInputs(job) {
  const value = (port) => {
    const { kind, dims, values } = port;
    if (kind !== "tensor") return kind === "sequence" ? "[]" : "None";
    const type = numpyType(port) ? `np.${numpyType(port)}` : `types[${JSON.stringify(port.name)}]`;
    return values.length
      ? `np.resize(np.array(${list(values)}, ${type}), ${list(dims)})`
      : `np.zeros(${list(dims)}, ${type})`;
  };
  const item = (port) => `    ${JSON.stringify(port.name)}: ${value(port)},\n`;
  return exampleInputs(job).map(item).join("");
}

function python(job) {
  const lookUp = "types = {port.name: port.dtype for port in model.inputs}  # needs ml_dtypes\n";
  return `# ${unpack(job)} this.
import numpy as np
from loader import load

model = load("model${libraryExtension(job)}")${toEntry(job)}
${job.signature.inputs.every(numpyType) ? "" : lookUp}outputs = model.run({
${pythonInputs(job)}})
for port, output in zip(model.outputs, outputs):
    print(port.name, getattr(output, "shape", output))`;
}

function inOnnxRuntime(job) {
  return `# Unpack ${fileStem(job)}-onnxruntime.zip, and in its folder run this.
import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.register_custom_ops_library("./model${libraryExtension(job)}")
session = onnxruntime.InferenceSession("model.onnx", options)
outputs = session.run(None, {
${pythonInputs(job)}})
for port, output in zip(session.get_outputs(), outputs):
    print(port.name, output.shape)`;
}

function javascript(job) {
  const value = (port) => {
    const { kind, dims, values } = port;
    if (kind !== "tensor") return kind === "sequence" ? "[]" : "null";
    const length = dims.join(" * ") || 1;
    const array = typedArray(port);
    const items = array.startsWith("Big")
      ? `[${values.map((it) => `${it}n`).join(", ")}]`
      : list(values);
    const data = values.length
      ? `${array}.from({ length: ${length} }, (_, i) => ${items}[i % ${values.length}])`
      : `new ${array}(${length})${array === "Array" ? '.fill("")' : ""}`;
    return `{ data: ${data}, dims: ${list(dims)} }`;
  };
  return `// ${unpack(job)}:
// node main.mjs
import { load } from "./model.mjs";

const model = ${firstEntry(job) ? `(await load())${toEntry(job)}` : "await load()"};
const outputs = await model.run({
${exampleInputs(job).map((port) => `  ${JSON.stringify(port.name)}: ${value(port)},\n`).join("")}});
for (const [name, output] of Object.entries(outputs)) console.log(name, output?.dims ?? output);`;
}

function cLiteral(value) {
  if (typeof value !== "string") return value;
  const escape = (byte) => `\\${byte.toString(8).padStart(3, "0")}`;
  const bytes = (text) => [...new TextEncoder().encode(text)].map(escape).join("");
  return `"${value.replace(/[^ -~]+|["\\?]/g, bytes)}"`;
}

function cInput(port) {
  const array = (type, items) =>
    items.length ? `(${type}[]){${items.map(cLiteral).join(", ")}}, ${items.length}` : "NULL, 0";
  if (port.kind !== "tensor") {
    const type = port.kind === "sequence" ? "KILN_TYPE_SEQUENCE" : "KILN_TYPE_OPTIONAL";
    return `filled(${array("int64_t", [0])}, ${type}, NULL, 0)`;
  }
  const name = numpyType(port);
  const type = C_TYPES[name] ?? (/int\d/.test(name) && `${name}_t`);
  const values = name === "str_" && !port.values.length ? [""] : port.values;
  return `filled(${array("int64_t", port.dims)}, ${typeName(port)}, ${
    array(type, type ? values : [])
  })`;
}

function c(job) {
  const inputs = exampleInputs(job);
  const suffix = /^\w+$/.test(job.options.tag ?? "") ? `_${job.options.tag}` : "";
  const run = firstEntry(job)
    ? `kiln_run_entry${suffix}(${cLiteral(firstEntry(job))}, inputs)`
    : `run_main_graph${suffix}(inputs)`;
  return `// ${unpack(job)}:
// ${BUILD_COMMANDS[libraryExtension(job)]}
#include <stdio.h>
#include <string.h>
#include "model.h"

// A tensor that repeats \`values\`, or with none holds zeros.
static OMTensor *filled(const int64_t *shape, int64_t rank, OM_DATA_TYPE type,
                        const void *values, int64_t count) {
    OMTensor *tensor = omTensorCreateEmpty(shape, rank, type);
    char *data = omTensorGetDataPtr(tensor);
    int64_t bytes = omTensorGetBufferSize(tensor), n = omTensorGetNumElems(tensor);
    memset(data, 0, bytes);
    for (int64_t i = 0; count && i < n; i++)
        memcpy(data + i * (bytes / n), (char *)values + i % count * (bytes / n), bytes / n);
    return tensor;
}

int main(void) {
    OMTensor *tensors[] = {
${
    inputs.map((port) => `        ${cInput(port)}, // ${portType(port)}\n`).join("") ||
    "        NULL,\n"
  }    };
    OMTensorList *inputs = omTensorListCreate(tensors, ${inputs.length});
    OMTensorList *outputs = ${run};
    if (!outputs) {
        fprintf(stderr, "%s\\n", kiln_last_error${suffix}());
        return 1;
    }
    OMTensor *first = omTensorListGetOmtByIndex(outputs, 0);
    printf("%lld elements\\n", (long long)omTensorGetNumElems(first));
    omTensorListDestroy(outputs);
    omTensorListDestroy(inputs);
}`;
}
