// Finds the external data that a model names, so that no other file is sent with it.

const OVERLAP = 8192; // more than any location takes
// A tensor's entry {key: "location", value}: in a proto, and in ONNX's three text forms.
// deno-lint-ignore no-control-regex
const IN_BINARY = /\x0a\x08location\x12/g;
const IN_TEXT = /"location"[\s,:]*(?:"?value"?\s*:\s*)?"((?:[^"\\]|\\.){1,4096})"/g;

const decode = (bytes) => new TextDecoder().decode(bytes);

/** A path as the compiler compares it. */
function normal(path) {
  const steps = [];
  for (const step of path.split(/[\\/]+/)) {
    if (step === ".." && steps.length && steps.at(-1) !== "..") steps.pop();
    else if (step !== ".") steps.push(step);
  }
  return steps.join("/");
}

/** A model may have gigabytes, so it is searched as a stream, and not parsed. */
export async function namedLocations(model) {
  const [first, second] = new Uint8Array(await model.slice(0, 2).arrayBuffer());
  const isPacked = first === 0x1f && second === 0x8b;
  const stream = model.stream();
  const reader = (isPacked ? stream.pipeThrough(new DecompressionStream("gzip")) : stream)
    .getReader();
  const found = new Set();
  let bytes = new Uint8Array();
  try {
    for (let chunk; !(chunk = await reader.read()).done;) {
      const kept = bytes.subarray(-OVERLAP);
      bytes = new Uint8Array(kept.length + chunk.value.length);
      bytes.set(kept);
      bytes.set(chunk.value, kept.length);
      for (const location of locationsIn(bytes)) found.add(normal(location));
    }
  } catch { /* the server says what is wrong with the file */ }
  return found;
}

function* locationsIn(bytes) {
  const text = new TextDecoder("latin1").decode(bytes); // a character for each byte
  for (const { index, 0: key } of text.matchAll(IN_BINARY)) {
    const at = index + key.length;
    const isLong = bytes[at] > 127;
    const length = isLong ? bytes[at] - 128 + 128 * bytes[at + 1] : bytes[at];
    const start = at + 1 + isLong;
    if (start + length <= bytes.length) yield decode(bytes.subarray(start, start + length));
  }
  for (const { index, 0: whole, 1: { length } } of text.matchAll(IN_TEXT)) {
    const end = index + whole.length - 1;
    const literal = decode(bytes.subarray(end - length, end));
    try {
      yield JSON.parse(`"${literal}"`);
    } catch {
      yield literal;
    }
  }
}

/** Those that a job has, and those that its errors ask for. */
export function locationsOf({ files, diagnostics }) {
  const missing = diagnostics
    .filter(({ code }) => code === "external-data")
    .flatMap(({ message }) => message.match(/'(.*)'/)?.[1] ?? []);
  return [...files.filter(({ role }) => role === "data").map(({ name }) => name), ...missing];
}

/** For each location, the file at that place in `folder`, or else one that came without a folder. */
export function filesAt(locations, files, folder) {
  const byName = new Map(files.map((file) => [file.name, file]));
  const found = new Map();
  for (const location of locations) {
    const file = byName.get(normal(folder + location)) ?? byName.get(location.split("/").at(-1));
    if (file && !found.has(file)) found.set(file, location);
  }
  return found;
}
