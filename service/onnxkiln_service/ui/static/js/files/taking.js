// Works out which of the files that a user hands over are sent, and which job they belong to.

import { announce, loadingState, showDialog } from "../dom.js";
import { resubmit, submit } from "../submit.js";
import { filesAt, locationsOf, namedLocations } from "./external-data.js";
import { baseName, folderOf, roleOf } from "./roles.js";
import { packSamples, samplesAmong } from "./samples.js";
import { askForModels } from "./which-models.js";

const MAX_FILES = 10_000;
// Nearly every exporter's default, which tells no model from another.
const USUAL_NAME = /^(model|encoder|decoder)(_\w+)?\.onnx$/;
// A compiled library supplies the other options, and no code is made that could run.
const FOR_A_LIBRARY = {
  emit: "weights",
  ...Object.fromEntries(
    ["target", "platform", "precision", "shape", "dim", "verify", "profile"].map((
      it,
    ) => [it, null]),
  ),
};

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

/** Gives a function from a role to the files that have it. */
export async function byRole(files) {
  const roles = await Promise.all(files.map(roleOf));
  return (role) => files.filter((_, index) => roles[index] === role);
}

/** Starts a job from `files`. Without a model, they are for the job in `context` if it can use them. */
export async function takeFiles(files, context) {
  if (!files.length) return;
  const having = await byRole(files);
  if (!having("model").length && context?.job.own) {
    const data = filesAt(locationsOf(context.job), files, topFolder(files[0]));
    const parts = await extras(having, data, []);
    if (parts.length) return addToJob(context, parts, files);
  }
  const models = having("model").sort((a, b) => b.size - a.size);
  // With nothing that looks like a model, the server says what the largest file is.
  const largest = files.reduce((a, b) => b.size > a.size ? b : a);
  const { chosen, libraries } = models.length > 1
    ? await askForModels(models)
    : { chosen: [models[0] ?? largest], libraries: [] };
  const others = (all) => all.filter((file) => !chosen.includes(file));
  const data = new Map();
  for (const model of others(files).length ? chosen : []) {
    const locations = await whileReading(model.name, namedLocations(model));
    for (const found of filesAt(locations, others(files), folderOf(model))) data.set(...found);
  }
  const nameOf = (model) => USUAL_NAME.test(baseName(model)) ? model.name : baseName(model);
  const parts = [
    ...chosen.toSorted((a, b) => a.name < b.name ? -1 : 1)
      .map((model) => part("model", model, nameOf(model))),
    ...libraries.map((file) => part("functions", file)),
    ...await extras((role) => others(having(role)), data, chosen),
  ];
  // With a compiled library, the model is a retrained one, whose weights are wanted.
  return submit(sent(parts, files), has(parts, "library") ? FOR_A_LIBRARY : {});
}

function addToJob(context, parts, files) {
  const add = (changes, tab) => resubmit(context, changes, sent(parts, files), tab);
  if (has(parts, "library")) return add({ ...FOR_A_LIBRARY, without: ["plan"] });
  const isForAuto = has(parts, "inputs") && context.job.options.precision === "auto";
  if (isForAuto || has(parts, "plan")) return add({}, "precision");
  return has(parts, "inputs") ? add({ verify: true }, "profile") : add({});
}

const topFolder = ({ name }) => name.match(/^[^/]*\//)?.[0] ?? "";
const has = (parts, wanted) => parts.some(({ role }) => role === wanted);

/** `sources` are the user's files that it is made from. */
const part = (role, file, name = baseName(file), sources = [file]) => ({
  role,
  file: new File([file], name),
  sources,
});

/** The parts that go with the `models`, or with a job's own. `data` maps files to their locations. */
async function extras(having, data, models) {
  const spare = (role) => having(role).filter((file) => !data.has(file));
  const parts = [
    ...spare("functions").map((file) => part("functions", file)),
    ...[...data].map(([file, location]) => part("data", file, location)),
  ];
  // What merely lies in a model's folder may hold anything, and so may a bare array beside it.
  const occupied = new Set([...models, ...having("model"), ...data.keys()].map(topFolder));
  const isMeant = (file) =>
    folderOf(file)
      ? !occupied.has(topFolder(file))
      : !models.length || /\.(npz|zip)$/i.test(file.name);
  const samples = samplesAmong(spare("inputs")).filter(isMeant);
  if (samples.length) {
    const packed = await whileReading("the samples", packSamples(samples));
    parts.push(part("inputs", packed, packed.name, samples));
  }
  for (const role of ["plan", "library"]) {
    const loose = spare(role).filter((file) => !folderOf(file));
    if (loose.length > 1) throw new Error(`Give one ${role}, not several.`);
    parts.push(...loose.map((file) => part(role, file)));
  }
  return parts;
}

/** The parts as a form has them. Says which of the `files` stay behind. */
function sent(parts, files) {
  const taken = new Set(parts.flatMap(({ sources }) => sources));
  const left = files.filter((file) => !taken.has(file)).map(baseName);
  const more = left.length > 4 ? ` and ${left.length - 4} more` : "";
  if (left.length) {
    announce(`Not sent, as the model does not name them: ${left.slice(0, 4).join(", ")}${more}.`);
  }
  return parts.map(({ role, file }) => [role, file]);
}

async function whileReading(name, work) {
  const dialog = showDialog("Reading", loadingState(`Reading ${name}…`));
  try {
    const result = await work;
    if (!dialog.open) throw new Error("The upload was cancelled.");
    return result;
  } finally {
    dialog.close();
  }
}
