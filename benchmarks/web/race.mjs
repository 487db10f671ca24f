// node race.mjs MODEL.onnx FOLDER ROUNDS: runs the bundle in FOLDER and onnxruntime-web in turn.
// It prints the seconds of each run as JSON, and leaves each engine's outputs in FOLDER.

import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import * as ort from "onnxruntime-web";

const [onnx, folder, rounds] = process.argv.slice(2);
const ARRAYS = { float32: Float32Array, int64: BigInt64Array };
const WARM_UP_RUNS = 5; // the engine optimises a function only once it has been busy

const feeds = {};
for (const [index, { name, type, dims }] of JSON.parse(readFileSync(0)).entries()) {
  const { buffer } = new Uint8Array(readFileSync(`${folder}/input${index}`));
  feeds[name] = new ort.Tensor(type, new ARRAYS[type](buffer), dims);
}

ort.env.wasm.numThreads = 1;
const { load } = await import(pathToFileURL(`${folder}/model.mjs`));
const engines = { ours: await load(), ort: await ort.InferenceSession.create(readFileSync(onnx)) };

const seconds = { ours: [], ort: [] };
for (let round = -WARM_UP_RUNS; round < rounds; round++) {
  for (const name of round % 2 ? ["ours", "ort"] : ["ort", "ours"]) {
    const start = performance.now();
    const outputs = await engines[name].run(feeds);
    if (round >= 0) seconds[name].push((performance.now() - start) / 1000);
    if (round !== -1) continue;
    engines.ours.outputs.forEach((port, index) => {
      writeFileSync(`${folder}/${name}${index}`, outputs[port.name].data);
    });
  }
}
console.log(JSON.stringify(seconds));
