// Works out what the files that a user hands over are, and which job they belong to.

import { button, h, showDialog } from "./dom.js";
import { bytes, looksLikeText, SNIFFED_BYTES } from "./format.js";
import { resubmit, submit } from "./submit.js";

const MAX_FILES = 10_000;
const MODEL_NAME = /\.(onnx|mlir|onnxtxt|onnxtext)(\.gz)?$/i;
// What lies beside a model in a download or a checkout, and is never its external data.
const CLUTTER =
  /\.(json|md|txt|ya?ml|toml|py|ipynb|pth?|ckpt|safetensors|h5|gguf|png|jpe?g|gif|svg|pdf)$|(^|\/)(LICENSE|pytorch_model[^/]*)$/i;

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
  const extras = files.filter((file) => ["data", "functions", "inputs"].includes(roles.get(file)));
  const parts = (chosen, folder) => chosen.map((file) => [roles.get(file), within(folder, file)]);
  const models = having("model").sort((a, b) => b.size - a.size);
  if (having("inputs").length > 1) throw new Error("Give one .npz of inputs, not several.");

  if (!models.length && context?.job.own) {
    const usable = extras.filter((file) =>
      roles.get(file) !== "data" || takesData(context.job, file)
    );
    const verify = having("inputs").length > 0;
    const folder = usable[0]?.name.match(/^[^/]*\//)?.[0];
    if (usable.length) {
      return resubmit(
        context,
        verify ? { verify } : {},
        parts(usable, folder),
        verify ? "profile" : "",
      );
    }
  }
  // With nothing that looks like a model, the server says what the largest file is.
  if (!models.length) {
    const largest = files.reduce((a, b) => b.size > a.size ? b : a);
    const others = extras.filter((file) => file !== largest && roles.get(file) !== "data");
    return submit([["model", within(folderOf(largest), largest)], ...parts(others, "")]);
  }
  const { model, libraries } = models.length > 1 ? await askForModel(models) : { model: models[0] };
  const rivals = models.filter((file) => file !== model);
  const isOfRival = ({ name }) =>
    !name.startsWith(model.name) && rivals.some((it) => name.startsWith(it.name));
  const folder = folderOf(model);
  const own = extras.filter((file) =>
    roles.get(file) !== "data" || file.name.startsWith(folder) && !isOfRival(file)
  );
  return submit([
    ["model", within(folder, model)],
    ...parts(own, folder),
    ...libraries ? rivals.map((file) => ["functions", within(folder, file)]) : [],
  ]);
}

const folderOf = ({ name }) => name.replace(/[^/]*$/, "");

const within = (folder, file) =>
  folder && file.name.startsWith(folder) ? new File([file], file.name.slice(folder.length)) : file;

function takesData({ diagnostics, files }, { name }) {
  const isMissing = diagnostics.some(({ code }) => code === "external-data");
  return isMissing || files.some((file) => file.role === "data" && name.endsWith(file.name));
}

/** A part of the API, or null for a file that is of no use. */
async function roleOf(file) {
  if (/\.npz$/i.test(file.name)) return "inputs";
  const start = await file.slice(0, SNIFFED_BYTES).arrayBuffer();
  const text = looksLikeText(start) ? new TextDecoder().decode(start).replace(/^\s*#.*/gm, "") : "";
  // A function's header has a domain and no IR version; as a proto, it begins with its name.
  const isFunction = /^\s*<(?![^>]*ir_version)[^>]*\bdomain\s*:/.test(text) ||
    !text && MODEL_NAME.test(file.name) && new Uint8Array(start)[0] === 0x0a;
  if (isFunction) return "functions";
  if (MODEL_NAME.test(file.name) || /ir_?version|func\.func/i.test(text)) return "model";
  return CLUTTER.test(file.name) ? null : "data";
}

/** Never resolves if the user leaves the question open. */
function askForModel(models) {
  return new Promise((resolve) => {
    const libraries = h("input", { type: "checkbox" });
    const choice = (model) =>
      button([model.name, h("span", { class: "muted" }, ` ${bytes(model.size)}`)], () => {
        dialog.close();
        resolve({ model, libraries: libraries.checked });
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
