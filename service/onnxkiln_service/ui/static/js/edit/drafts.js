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
  #otherTabs = new BroadcastChannel("onnxkiln.drafts");
  /** Each edited text, by name. */
  stages = new Map();
  libraries = new Map();
  /** The inputs whose type the edited stage has changed. */
  resized = [];

  constructor(job) {
    this.job = job;
  }

  /** Until `signal`, they follow what is edited in any other tab. */
  static async of(job, signal) {
    const drafts = new Drafts(job);
    drafts.#otherTabs.onmessage = ({ data }) => data === job.id && drafts.#load();
    signal.addEventListener("abort", () => drafts.#otherTabs.onmessage = null);
    await drafts.#load();
    return drafts;
  }

  async #load() {
    const stored = await transact((store) => store.get(this.job.id)).catch(() => undefined);
    this.stages = stored?.stages ?? new Map();
    this.libraries = stored?.libraries ?? new Map();
    this.resized = stored?.resized ?? [];
    for (const listener of this.#listeners) listener({ isFromElsewhere: true });
  }

  get stage() {
    return [...this.stages.keys()].at(-1);
  }

  /** What a compile would take from the editor. */
  get names() {
    return [...this.stages.keys(), ...this.libraries.keys()];
  }

  /** `kind` is "stages" or "libraries". A null `text` is the job's own again. */
  set(kind, name, text, resized = []) {
    if ((this[kind].get(name) ?? null) === text) return;
    if (text === null) this[kind].delete(name);
    else this[kind].set(name, text);
    if (kind === "stages") this.resized = resized;
    const { job: { id }, stages, libraries } = this;
    const record = this.names.length > 0 && { stages, libraries, resized: this.resized };
    transact((store) => record ? store.put(record, id) : store.delete(id)).then(
      () => this.#otherTabs.postMessage(id),
      () => announce("This browser cannot store your edit. Compile it before you leave."),
    );
    for (const listener of this.#listeners) listener({ isFromElsewhere: false });
  }

  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** The job's options, less the sizes that the edited text has settled. */
  get options() {
    const { options } = this.job;
    // The stages after the first have the job's sizes in them already.
    if (IR_STAGES.indexOf(this.stage) > 0) return { ...options, shape: [], dim: [] };
    const shape = options.shape.filter((text) => !this.resized.includes(inputOf(text)));
    return { ...options, shape };
  }

  /** The files to send, and the names of those to leave out. */
  request() {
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
    return [parts, without];
  }
}

/** Of a `shape` option. */
export const inputOf = (text) => text.slice(0, text.lastIndexOf(":"));

const isModel = ({ role }) => role === "model";
