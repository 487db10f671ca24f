// Works out what the files that a user hands over are, and which job they belong to.

import { announce, button, h, loadingState, showDialog } from "./dom.js";
import { filesAt, locationsOf, namedLocations } from "./external-data.js";
import { bytes, looksLikeText, SNIFFED_BYTES } from "./format.js";
import { resubmit, submit } from "./submit.js";

const MAX_FILES = 10_000;
const MODEL_NAME = /\.(onnx|mlir|onnxtxt|onnxtext)(\.gz)?$/i;
// Nearly every exporter's default, which tells no model from another.
const USUAL_NAME = /^(model|encoder|decoder)(_\w+)?\.onnx$/;

/** The files of a drop. Those from a folder have their path in it as their name. */
export async function droppedFiles({ items }) {
  // The items are gone once the event is over.
  const dropped = [...items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const files = [];
  async function add(entry) {
    if (entry.name.startsWith(".")) return;
    if (files.length > MAX_FILES) throw new Error("The folder has too many files.");
    if (entry.isFile) {
      const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
      return files.push(new File([file], entry.fullPath.slice(1)));
    }
    const reader = entry.createReader();
    const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    for (let batch; (batch = await next()).length;) for (const each of batch) await add(each);
  }
  for (const [entry, file] of dropped) {
    if (entry?.isDirectory) await add(entry);
    else if (file) files.push(file);
  }
  if (!files.length) throw new Error("The folder is empty.");
  return files;
}

/** Starts a job from `files`. Without a model, they are for the job in `context` if it can use them. */
export async function takeFiles(files, context) {
  if (!files.length) return;
  const roles = new Map(await Promise.all(files.map(async (file) => [file, await roleOf(file)])));
  const having = (role) => files.filter((file) => roles.get(file) === role);
  const models = having("model").sort((a, b) => b.size - a.size);
  // An .npz that merely lies in a folder may hold anything.
  const inputs = having("inputs").filter((file) => !folderOf(file));
  const libraries = having("functions");

  if (!models.length && context?.job.own) {
    const folder = files[0].name.match(/^[^/]*\//)?.[0] ?? "";
    const parts = extras(filesAt(locationsOf(context.job), files, folder), libraries, inputs);
    if (inputs.length > 1) throw new Error("Give one .npz of inputs, not several.");
    if (parts.size) {
      const [changes, tab] = inputs.length ? [{ verify: true }, "profile"] : [{}, ""];
      return resubmit(context, changes, chosen(parts, files), tab);
    }
  }
  // With nothing that looks like a model, the server says what the largest file is.
  const largest = files.reduce((a, b) => b.size > a.size ? b : a);
  const { model, hasLibraries } = models.length > 1
    ? await askForModel(models)
    : { model: models[0] ?? largest };
  const others = (all) => all.filter((file) => file !== model);
  const locations = files.length > 1 ? await whileReading(model, namedLocations(model)) : [];
  const parts = extras(
    filesAt(locations, others(files), folderOf(model)),
    others([...libraries, ...hasLibraries ? models : []]),
    others(inputs),
  );
  const base = model.name.slice(folderOf(model).length);
  const name = USUAL_NAME.test(base) ? model.name : base;
  // With a compiled library, the model is a retrained one, whose weights are wanted.
  const [library] = others(having("library")).filter((file) => !folderOf(file) && !parts.has(file));
  if (library) parts.set(library, ["library", library.name]);
  const options = library ? { emit: "weights" } : {};
  return submit(chosen(new Map([[model, ["model", name]], ...parts]), files), options);
}

const folderOf = ({ name }) => name.replace(/[^/]*$/, "");

/** The role and the name under which each file goes. */
function extras(data, libraries, inputs) {
  const as = (role) => (file) => [file, [role, file.name.split("/").at(-1)]];
  return new Map([
    ...libraries.map(as("functions")),
    ...inputs.length === 1 ? inputs.map(as("inputs")) : [],
    ...[...data].map(([file, location]) => [file, ["data", location]]),
  ]);
}

/** The parts to send. Says which of the `files` stay behind. */
function chosen(parts, files) {
  const left = files.filter((file) => !parts.has(file)).map(({ name }) => name.split("/").at(-1));
  const more = left.length > 4 ? ` and ${left.length - 4} more` : "";
  if (left.length) {
    announce(`Not sent, as the model does not name them: ${left.slice(0, 4).join(", ")}${more}.`);
  }
  return [...parts].map(([file, [role, name]]) => [role, new File([file], name)]);
}

async function whileReading({ name }, work) {
  const dialog = showDialog("Reading", loadingState(`Reading ${name}…`));
  try {
    const result = await work;
    if (!dialog.open) throw new Error("The upload was cancelled.");
    return result;
  } finally {
    dialog.close();
  }
}

/** A part of the API, or null for a file that is data if the model names it. */
async function roleOf(file) {
  if (/\.npz$/i.test(file.name)) return "inputs";
  if (/\.(so|dll|dylib|wasm|whl)$/i.test(file.name)) return "library";
  const start = await file.slice(0, SNIFFED_BYTES).arrayBuffer();
  const text = looksLikeText(start) ? new TextDecoder().decode(start).replace(/^\s*#.*/gm, "") : "";
  // A function's header has a domain and no IR version; as a proto, it begins with its name.
  const isFunction = /^\s*<(?![^>]*ir_version)[^>]*\bdomain\s*:/.test(text) ||
    !text && MODEL_NAME.test(file.name) && new Uint8Array(start)[0] === 0x0a;
  if (isFunction) return "functions";
  return MODEL_NAME.test(file.name) || /ir_?version|func\.func/i.test(text) ? "model" : null;
}

/** Never resolves if the user leaves the question open. */
function askForModel(models) {
  return new Promise((resolve) => {
    const libraries = h("input", { type: "checkbox" });
    const choice = (model) =>
      button([model.name, h("span", { class: "muted" }, ` ${bytes(model.size)}`)], () => {
        dialog.close();
        resolve({ model, hasLibraries: libraries.checked });
      });
    const title = "Which model is to be compiled?";
    const dialog = showDialog(
      title,
      h("form", { method: "dialog" }, [
        h("h2", {}, title),
        h("div", { class: "choices" }, models.map(choice)),
        h("label", { class: "check" }, libraries, "The others define its functions"),
        h("div", { class: "actions" }, h("button", {}, "Cancel")),
      ]),
    );
  });
}
