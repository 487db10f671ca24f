// A text, and which nodes each of its lines comes from.

import { enclosingKeys, keyOf } from "../selection.js";

const STRING = /"((?:[^"\\]|\\.)*)"/g;
const QUOTED = String.raw`"(?:[^"\\]|\\.)*"`;
// A node, its operator, and the calls and subgraphs around it, innermost first.
const NODE = new RegExp(
  String.raw`(${QUOTED}|unknown)(?:\(${QUOTED}\))?((?: at ${QUOTED}\))*)`,
  "g",
);
const INPUT_NAMES = new RegExp(String.raw`input_names = \[((?:${QUOTED}(?:, )?)*)\]`);
const NODE_LINE = /^\s*(?:%[^=]*= )?"(?!onnx\.(?:NoValue|Yield|Return)")/;
const KERNEL_COMMENT = /^\s*(?:;|#|\/\/) nodes:(.*)/;
const ONNX_STAGES = ["imported", "inferred"];
const FUNCTION_NAME = new RegExp(String.raw`^\s*func\.func @(${QUOTED})`);
const LANGUAGES = { llvm: "llvm", asm: "gas" };

export class Listing {
  /** `origins` has a list of references for each line. Lines from one place share one list. */
  constructor(lines, language, file, origins, graph) {
    Object.assign(this, { lines, language, file, origins, graph });
  }

  static ofDump(text, stage, graph) {
    const lines = splitLines(text);
    const language = LANGUAGES[stage] ?? "mlir";
    const origins = language === "mlir" ? locationOrigins(lines) : kernelOrigins(lines, graph);
    if (graph && ONNX_STAGES.includes(stage)) {
      numberNamesakes(lines, origins);
      followCalls(lines, origins, graph);
    }
    return new Listing(lines, language, `${stage}.mlir`, origins, graph);
  }

  static ofSource(text, file, graph) {
    const lines = splitLines(text);
    const origins = graph ? [] : locationOrigins(lines);
    for (const node of graph?.nodes ?? []) {
      if (node.file === file) (origins[node.line - 1] ??= []).push(node);
    }
    return new Listing(lines, /^\s*\{/.test(text) ? "json" : "mlir", file, origins, graph);
  }

  /** The index of the line that a place starts at or, for one in a library, that of its call. */
  lineOf(place) {
    if (place.line && place.file === this.file) return place.line - 1;
    const isNamesake = this.#namesakesOf([place]);
    for (const key of place.node ? enclosingKeys(place) : []) {
      const [index] = this.#linesOf((it) => it.path && keyOf(it) === key && !isNamesake(it));
      if (index !== undefined) return index;
    }
  }

  /** The indices of the lines of the selected nodes, and of all that lies inside them. */
  marked(selection) {
    const isNamesake = this.#namesakesOf(selection.references);
    const found = this.#linesOf((it) => selection.covers(it) && !isNamesake(it));
    const [first] = selection.references;
    const start = first?.path && this.lineOf(first);
    if (!found.length) return start >= 0 ? [start] : [];
    // A call is its own line, and not those of its function, which other calls share.
    const functionAt = (index) => this.origins[index]?.[0]?.function;
    const hasFunctions = this.language !== "llvm" && this.language !== "gas" && start >= 0;
    return hasFunctions && selection.references.length === 1
      ? found.filter((index) => functionAt(index) === functionAt(start))
      : found;
  }

  /** A test for whether a reference is to another node that has the name of one of `meant`. */
  #namesakesOf(meant) {
    const nodes = meant.filter(({ path }) => path).flatMap((each) => this.graph?.find(each) ?? []);
    const byKey = Map.groupBy(nodes.filter((node) => "ordinal" in node), keyOf);
    return (reference) =>
      "ordinal" in reference &&
      byKey.get(keyOf(reference))?.every(({ ordinal }) => ordinal !== reference.ordinal);
  }

  #linesOf(isWanted) {
    const verdicts = new Map();
    const found = [];
    this.origins.forEach((references, index) => {
      if (!verdicts.has(references)) verdicts.set(references, references?.some(isWanted));
      if (verdicts.get(references)) found.push(index);
    });
    return found;
  }
}

const splitLines = (text) => text.replace(/\r?\n$/, "").split(/\r?\n/);

function strings(text) {
  const bytes = (run) => Uint8Array.from(run.slice(1).split("\\"), (hex) => parseInt(hex, 16));
  const decode = (run) => new TextDecoder().decode(bytes(run));
  return [...text.matchAll(STRING)].map(([, body]) => body.replace(/(\\[0-9A-F]{2})+/g, decode));
}

export const inputNames = (header) => strings(header.match(INPUT_NAMES)?.[1] ?? "");

/** What is inside the `loc(...)` that ends a line. A name in there may itself hold " loc(". */
function locationOf(line) {
  let start = line.length;
  do start = line.lastIndexOf(" loc(", start - 1); while (
    start > 0 && line.slice(start).split('"').length % 2 === 0
  );
  return start > 0 ? line.slice(start + " loc(".length, -1) : null;
}

function parseLocation(text) {
  return [...text.matchAll(NODE)]
    .filter(([, name]) => name !== "unknown")
    .map(([, name, steps]) => ({ node: strings(name)[0], path: strings(steps).reverse() }));
}

/** Goes backwards, as aliases are defined last and an op with regions is located where it closes. */
function locationOrigins(lines) {
  const origins = new Array(lines.length).fill(null);
  const known = new Map();
  const closers = []; // by indentation
  for (let index = lines.length - 1; index >= 0; index--) {
    const line = lines[index];
    const location = locationOf(line);
    if (location && !known.has(location)) known.set(location, parseLocation(location));
    if (line.startsWith("#loc")) {
      known.set(line.split(" ", 1)[0], known.get(location));
      continue;
    }
    const indent = line.search(/\S|$/);
    if (line.startsWith("func.func", indent)) {
      origins[index] = inputNames(line).map((node) => ({ node, path: [] }));
    } else if (location) origins[index] = closers[indent] = known.get(location);
    else if (/[{:]$/.test(line)) origins[index] = closers[indent];
  }
  return origins;
}

/** Gives each op its `ordinal` among those of its name in its region, as the graph's nodes have. */
function numberNamesakes(lines, origins) {
  const regions = []; // by indentation: how often each name was met, and the last op's origins
  lines.forEach((line, index) => {
    const indent = line.search(/\S|$/);
    regions.length = Math.min(regions.length, indent + 1);
    const region = regions[indent] ??= { counts: new Map() };
    const [reference, ...others] = origins[index] ?? [];
    if (!reference) return;
    if (NODE_LINE.test(line)) {
      const ordinal = region.counts.get(reference.node) ?? 0;
      region.counts.set(reference.node, ordinal + 1);
      origins[index] = region.last = [{ ...reference, ordinal }, ...others];
    } else if (line[indent] === "}" && region.last) origins[index] = region.last;
  });
}

/** A line of a function stands for its node in every call. */
function followCalls(lines, origins, graph) {
  let name;
  lines.forEach((line, index) => {
    if (line.startsWith("  func.func")) [name] = strings(line.match(FUNCTION_NAME)?.[1] ?? "");
    if (!name || line.startsWith("#loc")) return;
    const named = origins[index]?.flatMap(({ node, ordinal }) =>
      graph.named(node).filter((each) => ordinal === undefined || each.ordinal === ordinal)
    );
    origins[index] = named?.filter((node) => node.function === name);
  });
}

/** In LLVM IR and assembly, a comment names the nodes of all that follows it, without paths. */
function kernelOrigins(lines, graph) {
  let references = null;
  const resolve = (node) => graph?.named(node).length ? graph.named(node) : [{ node }];
  return lines.map((line) => {
    const comment = line.match(KERNEL_COMMENT);
    if (comment) references = strings(comment[1]).flatMap(resolve);
    return references;
  });
}
