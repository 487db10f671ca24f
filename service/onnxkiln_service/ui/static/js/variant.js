// What tells one build of a model from another: in words, and in the names of its files.

const EXTENSIONS = { windows: ".dll", macos: ".dylib" };

export const isForTheWeb = ({ options }) => options.target === "wasm32";

export const libraryExtension = (job) =>
  isForTheWeb(job) ? ".wasm" : EXTENSIONS[job.options.platform] ?? ".so";

/** The options that change the library. */
function build({ name, files, options }) {
  const { target, platform, precision, shape, dim, tag, debug, profile } = options;
  const isEdited = files.some((file) => file.role === "original" && file.name === name);
  const words = [isEdited && "edited", target, platform, precision !== "f32" && precision];
  return [...words, ...shape, ...dim, tag, debug && "debug", profile && "profile"].filter(Boolean);
}

export function variantOf(job) {
  const { emit, verify } = job.options;
  return [...build(job), verify && "verify", emit !== "so" && `emit ${emit}`].filter(Boolean);
}

/** The name that a job's downloads go by, safe in a file system, a shell and a C comment. */
export function fileStem(job) {
  const safe = (text) => text.replace(/[^\w.-]+|^[.-]/g, "_");
  const words = build(job).map((word) => safe(word.replaceAll(",", "x")));
  return [safe(job.name.replace(/\.\w+$/, "")) || "model", ...words].join("-").slice(0, 200);
}
