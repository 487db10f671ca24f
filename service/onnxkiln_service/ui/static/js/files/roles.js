// What part of a request a file is for, by its name and a little of its content.

import { looksLikeText, SNIFFED_BYTES } from "../format.js";

const MODEL_NAME = /\.(onnx|mlir|onnxtxt|onnxtext)(\.gz)?$/i;
const ZIP_INDEX_BYTES = 64_000;
const PLAN_START_BYTES = 4_000_000; // it may come after other reports

export const folderOf = ({ name }) => name.replace(/[^/]*$/, "");
export const baseName = ({ name }) => name.split("/").at(-1);

/** A part of the API, or null for a file that is data if the model names it. */
export async function roleOf(file) {
  if (/\.(npz|npy)$/i.test(file.name) || /^input_\d+\.pb$/.test(baseName(file))) return "inputs";
  if (/\.(so|dll|dylib|wasm|whl)$/i.test(file.name)) return "library";
  if (/\.zip$/i.test(file.name)) return await roleOfZip(file);
  const start = await file.slice(0, SNIFFED_BYTES).arrayBuffer();
  const text = looksLikeText(start) ? new TextDecoder().decode(start).replace(/^\s*#.*/gm, "") : "";
  // A function's header has a domain and no IR version; as a proto, it begins with its name.
  const isFunction = /^\s*<(?![^>]*ir_version)[^>]*\bdomain\s*:/.test(text) ||
    !text && MODEL_NAME.test(file.name) && new Uint8Array(start)[0] === 0x0a;
  if (isFunction) return "functions";
  if (MODEL_NAME.test(file.name) || /ir_?version|func\.func/i.test(text)) return "model";
  return await isPlan(file) ? "plan" : null;
}

/** The names of its members are at its end. */
async function roleOfZip(file) {
  const index = await file.slice(-ZIP_INDEX_BYTES).text();
  if (/model\.(so|dll|dylib|wasm)/.test(index)) return "library";
  return /\.np[yz]|input_\d+\.pb/.test(index) ? "inputs" : null;
}

/** One that is named as a plan counts even if it is broken, so that the server says how. */
async function isPlan(file) {
  if (!/\.json$/i.test(file.name)) return false;
  return /plan/i.test(baseName(file)) ||
    /"nodes"\s*:\s*\{/.test(await file.slice(0, PLAN_START_BYTES).text());
}
