// What tells one build of a model from another: in words, and in the names of its files.

import { bytes, head } from "./format.js";
import { portType } from "./ports.js";

const EXTENSIONS = { windows: ".dll", macos: ".dylib" };

export const isForTheWeb = ({ options }) => options.target === "wasm32";

export const libraryExtension = (job) =>
  isForTheWeb(job) ? ".wasm" : EXTENSIONS[job.options.platform] ?? ".so";

export const fileOf = ({ files }, wanted) => files.find(({ role }) => role === wanted);
export const modelsOf = ({ files }) => files.filter(({ role }) => role === "model");
export const hasEntries = (job) => modelsOf(job).length > 1 || Boolean(job.signature?.entries);

export const fitsOnnxRuntime = (job) =>
  !isForTheWeb(job) && !hasEntries(job) && job.options.weights !== "separate";

export function nameOf(job) {
  const models = modelsOf(job);
  return models.length > 1 ? models.map(({ name }) => name).join(" + ") : job.name;
}

/** The files and options that change the library. */
function build(job) {
  const { edited, options } = job;
  const { target, platform, precision, tolerance, shape, dim, tag, debug, profile } = options;
  const entries = modelsOf(job).length;
  const words = [edited && "edited", entries > 1 && `${entries} entries`, target, platform];
  if (precision !== "f32") words.push(precision);
  if (precision === "auto" && tolerance) words.push(`within ${tolerance}`);
  if (fileOf(job, "plan")) words.push("plan");
  if (options.weights === "separate") words.push("separate");
  return [...words, ...shape, ...dim, tag, debug && "debug", profile && "profile"].filter(Boolean);
}

export function variantOf(job) {
  const { emit, verify } = job.options;
  return [...build(job), verify && "verify", emit !== "so" && `emit ${emit}`].filter(Boolean);
}

/** Enough to tell a job from its namesakes: its options, its model's size and its inputs. */
export function describe(job) {
  const inputs = job.signature?.inputs.map((port) => `${port.name} ${portType(port)}`).join(", ");
  const size = job.files
    .filter(({ role }) => !["inputs", "plan", "library"].includes(role))
    .reduce((sum, file) => sum + file.size, 0);
  const states = [job.shared && "shared", job.kept && "kept"];
  return [...states, ...variantOf(job), bytes(size), inputs && head(inputs, 90)].filter(Boolean);
}

/** The name that a job's downloads go by, safe in a file system, a shell and a C comment. */
export function fileStem(job) {
  const safe = (text) => text.replace(/[^\w.-]+|^[.-]/g, "_");
  const words = build(job).map((word) => safe(word.replaceAll(",", "x")));
  if (job.name === "model.onnx") words.push(job.id.slice(-6));
  return [safe(job.name.replace(/\.\w+$/, "")) || "model", ...words].join("-").slice(0, 200);
}
