// The Result tab: inputs and outputs, downloads, and code to copy.

import { download } from "./api.js";
import { codeBlock } from "./code/highlight.js";
import { actionButton, announce, button, card, fill, h, table } from "./dom.js";
import { bytes, duration } from "./format.js";
import { portType } from "./ports.js";
import { IR_STAGES } from "./progress.js";
import { SNIPPETS, stem } from "./snippets.js";

const EXTENSIONS = {
  ...Object.fromEntries(IR_STAGES.map((stage) => [stage, `.${stage}.mlir`])),
  llvm: ".ll",
  asm: ".s",
  obj: ".o",
  so: ".so",
  bundle: ".zip",
  wheel: ".whl",
};
const ARCHIVES = ["bundle", "wheel"];

export function resultView(context) {
  const { job } = context;
  const facts = [job.signature && ports(job.signature), timings(job)];
  const canRun = job.signature && "so" in job.artifacts;
  return h(
    "div",
    { class: "cards" },
    h("div", {}, downloads(context), facts),
    canRun && snippets(job),
  );
}

function ports({ inputs, outputs }) {
  const rows = (side, all) =>
    all.map((
      port,
    ) => [h("span", { class: "muted" }, side), port.name, h("code", {}, portType(port))]);
  const content = table(["Kind", "Name", "Type"], [
    ...rows("input", inputs),
    ...rows("output", outputs),
  ]);
  return card("Inputs and outputs", content);
}

function downloads({ job, products }) {
  const offer = (emit, label, className) => {
    // pip installs a wheel only under the name that the server gives it.
    const name = emit === "wheel" ? undefined : stem(job) + EXTENSIONS[emit];
    const fetch = () => download(`${products.path}/artifacts/${emit}`, name);
    const exists = (ARCHIVES.includes(emit) ? "so" : emit) in job.artifacts;
    return exists && actionButton(label, fetch, { class: className });
  };
  const size = job.artifacts.so?.size;
  const stages = Object.keys(EXTENSIONS).filter((emit) => !["so", ...ARCHIVES].includes(emit));
  return card(
    "Downloads",
    h(
      "div",
      { class: "row" },
      offer("so", `${stem(job)}.so${size ? ` · ${bytes(size)}` : ""}`, "primary"),
      offer("bundle", "Bundle with C header and loader"),
      job.options.target !== "wasm32" && offer("wheel", "Python wheel"),
    ),
    h(
      "div",
      { class: "row" },
      h("span", { class: "muted" }, "Stages:"),
      stages.map((emit) => offer(emit, emit, "link")),
    ),
  );
}

function timings(job) {
  const entries = Object.entries(job.timings);
  const longest = Math.max(...Object.values(job.timings));
  const row = ([stage, seconds]) =>
    h(
      "div",
      { class: "bar-row" },
      h("span", {}, stage),
      bar(seconds / longest),
      h("span", {}, duration(seconds)),
    );
  return entries.length > 0 &&
    card("Compile time", h("div", { class: "timings" }, entries.map(row)));
}

export function bar(fraction) {
  const filled = h("span");
  filled.style.width = `${100 * fraction}%`;
  return h("span", { class: "bar" }, filled);
}

function snippets(job) {
  const holder = h("div");
  const choices = SNIPPETS.map((snippet) =>
    button(snippet.title, () => show(snippet), { class: "quiet" })
  );
  function show(snippet) {
    choices.forEach((choice, index) => choice.ariaPressed = String(SNIPPETS[index] === snippet));
    fill(holder, codeBlock(snippet.language, snippet.write(job)));
  }
  async function copy() {
    // Browsers offer the clipboard only to pages that are local or served over HTTPS.
    if (navigator.clipboard) await navigator.clipboard.writeText(holder.textContent);
    else {
      getSelection().selectAllChildren(holder);
      document.execCommand("copy");
    }
    announce("Copied.");
  }
  show(SNIPPETS[0]);
  return card(
    "Use it",
    h("div", { class: "row" }, choices, actionButton("Copy", copy, { class: "push" })),
    holder,
  );
}
