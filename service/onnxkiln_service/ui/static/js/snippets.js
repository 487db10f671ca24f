// Code to copy, written for one job's files, options and inputs.

import { jobPath, query } from "./api.js";
import { numpyType, portType } from "./ports.js";
import { storedToken } from "./token.js";

export const SNIPPETS = [
  { title: "Python", language: "python", write: python },
  { title: "C", language: "c", write: c },
  { title: "curl", language: "bash", write: curl },
];

/** The name that a job's downloads go by, safe in a file system, a shell and a C comment. */
export const stem = ({ name }) =>
  name.replace(/\.\w+$/, "").replace(/[^\w.-]+|^[.-]/g, "_") || "model";

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const sampleSizes = ({ dims = [] }) => dims.map((size) => typeof size === "number" ? size : 1);

function curl(job) {
  const url = (path) => shellQuote(new URL(path, document.baseURI).href.replace(/\?$/, ""));
  const options = query({ ...job.options, emit: null });
  const command = `curl --fail-with-body${
    storedToken() ? ' -H "Authorization: Bearer $ONNXKILN_TOKEN"' : ""
  }`;
  return `# Fetch this job's library.
${command} -o ${stem(job)}.so \\
  ${url(`${jobPath(job.id)}/artifacts/so`)}

# Or compile the model. With more files: -F model=@... -F data=@... -F functions=@...
${command} --data-binary ${shellQuote(`@${job.name}`)} -o ${stem(job)}.so \\
  ${url(`v1/compile?${options}`)}`;
}

function python(job) {
  const input = (port) => {
    const value = port.kind === "tensor" && numpyType(port)
      ? `np.zeros([${sampleSizes(port).join(", ")}], np.${numpyType(port)}),`
      : `...,  # ${portType({ ...port, dims: sampleSizes(port) })}`;
    return `    ${JSON.stringify(port.name)}: ${value}\n`;
  };
  return `import numpy as np
import onnxkiln

model = onnxkiln.load("${stem(job)}.so")
outputs = model.run({
${job.signature.inputs.map(input).join("")}})
print([np.shape(output) for output in outputs])`;
}

function c(job) {
  const { inputs } = job.signature;
  const input = (port) => {
    const sizes = sampleSizes(port);
    const shape = sizes.length ? `(int64_t[]){${sizes.join(", ")}}` : "NULL";
    const type = portType({ ...port, dims: sizes });
    const value = port.kind === "tensor"
      ? `zeros(${shape}, ${sizes.length}, ${port.dtype})`
      : "NULL";
    return `        ${value}, // ${type}\n`;
  };
  return `// cc main.c ./${stem(job)}.so, with model.h from the bundle
#include <stdio.h>
#include <string.h>
#include "model.h"

static OMTensor *zeros(const int64_t *shape, int64_t rank, OM_DATA_TYPE type) {
    OMTensor *tensor = omTensorCreateEmpty(shape, rank, type);
    memset(omTensorGetDataPtr(tensor), 0, omTensorGetBufferSize(tensor));
    return tensor;
}

int main(void) {
    OMTensor *tensors[] = {
${inputs.map(input).join("")}    };
    OMTensorList *inputs = omTensorListCreate(tensors, ${inputs.length});
    OMTensorList *outputs = run_main_graph(inputs);
    if (!outputs) {
        fprintf(stderr, "%s\\n", kiln_last_error());
        return 1;
    }
    OMTensor *first = omTensorListGetOmtByIndex(outputs, 0);
    printf("%lld elements\\n", (long long)omTensorGetNumElems(first));
    omTensorListDestroy(outputs);
    omTensorListDestroy(inputs);
}`;
}
