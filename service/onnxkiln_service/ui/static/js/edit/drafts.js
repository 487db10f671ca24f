// A job's edits. The browser keeps them, so they outlive a reload, and go with any new compile.

import { announce } from "../dom.js";
import { IR_STAGES } from "../progress.js";

const STORE = "drafts";

const result = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database;

// A dump may be more than localStorage holds.
async function transact(use) {
  if (!database) {
    const opening = indexedDB.open("onnxkiln");
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    database = result(opening);
  }
  const transaction = (await database).transaction(STORE, "readwrite");
  const request = use(transaction.objectStore(STORE));
  transaction.commit(); // at once, as the page may be about to go
  return result(request);
}

export const hasDrafts = () => transact((store) => store.count()).catch(() => 0);
export const discardDrafts = (id) => transact((store) => store.delete(id)).catch(() => {});
export const discardAllDrafts = () => transact((store) => store.clear()).catch(() => {});

export class Drafts {
  #listeners = [];

  /** `stages` and `libraries` hold each edited text by name. The last of `stages` is compiled. */
  constructor(job, { stages = new Map(), libraries = new Map() } = {}) {
    Object.assign(this, { job, stages, libraries });
  }

  static async of(job) {
    return new Drafts(job, await transact((store) => store.get(job.id)).catch(() => undefined));
  }

  get stage() {
    return [...this.stages.keys()].at(-1);
  }

  /** What a compile would take from the editor. */
  get names() {
    return [this.stage, ...this.libraries.keys()].filter(Boolean);
  }

  /** `texts` is `stages` or `libraries`. A null `text` is the job's own again. */
  set(texts, name, text) {
    texts.delete(name);
    if (text !== null) texts.set(name, text);
    const { job, stages, libraries } = this;
    const isEmpty = !this.names.length;
    transact((store) => isEmpty ? store.delete(job.id) : store.put({ stages, libraries }, job.id))
      .catch(() => announce("This browser cannot store your edit. Compile it before you leave."));
    for (const listener of this.#listeners) listener();
  }

  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** The files to send, and `options` as they suit those. */
  request(options) {
    const { job, stage } = this;
    const [parts, without] = [[], []];
    if (stage) {
      const name = stage === "source" ? job.files.find(isModel).name : "edited.mlir";
      parts.push(["model", new File([this.stages.get(stage)], name)]);
    }
    for (const [name, text] of this.libraries) {
      if (text.trim()) parts.push(["functions", new File([text], name)]);
      else if (job.files.some((file) => file.name === name)) without.push(name);
    }
    // The stages after the first have the job's sizes in them already.
    const isSized = IR_STAGES.indexOf(stage) > 0;
    const sizes = (name) =>
      options[name].filter((it) => !isSized || !job.options[name].includes(it));
    return [parts, { ...options, shape: sizes("shape"), dim: sizes("dim"), without }];
  }
}

const isModel = ({ role }) => role === "model";
