// The Result tab: inputs and outputs, downloads, and code to copy.

import { download } from "./api.js";
import { codeBlock } from "./code/highlight.js";
import { actionButton, announce, button, card, copy, fill, h, table } from "./dom.js";
import { bytes, duration } from "./format.js";
import { portType } from "./ports.js";
import { IR_STAGES } from "./progress.js";
import { snippetsFor } from "./snippets.js";
import { resubmit } from "./submit.js";
import { fileStem, fitsOnnxRuntime, isForTheWeb, libraryExtension } from "./variant.js";

const STAGE_EXTENSIONS = {
  ...Object.fromEntries(IR_STAGES.map((stage) => [stage, `.${stage}.mlir`])),
  llvm: ".ll",
  asm: ".s",
  obj: ".o",
};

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

function ports(signature) {
  const entries = Object.entries(signature.entries ?? {});
  return entries.length
    ? entries.map(([name, each]) => card(`Entry ${name}`, portTable(each)))
    : card("Inputs and outputs", portTable(signature));
}

function portTable({ inputs, outputs }) {
  const rows = (side, all) =>
    all.map((
      port,
    ) => [h("span", { class: "muted" }, side), port.name, h("code", {}, portType(port))]);
  return table(["Kind", "Name", "Type"], [
    ...rows("input", inputs),
    ...rows("output", outputs),
  ]);
}

function downloads(context) {
  const { job, products } = context;
  const stem = fileStem(job);
  const offer = (label, path, name, className) =>
    actionButton(label, () => download(`${products.path}/${path}`, name), { class: className });
  const library = stem + libraryExtension(job);
  const size = job.artifacts.so?.size;
  const bundled = isForTheWeb(job) ? "JavaScript module" : "C header and loader";
  const weights = "weights" in job.artifacts &&
    offer(`${stem}.safetensors`, "artifacts/weights", `${stem}.safetensors`, "primary");
  const libraries = "so" in job.artifacts
    ? [
      offer(library + (size ? ` · ${bytes(size)}` : ""), "artifacts/so", library, "primary"),
      weights,
      offer(`Bundle with ${bundled}`, "artifacts/bundle", `${stem}.zip`),
      // pip installs a wheel only under the name that the server gives it.
      !isForTheWeb(job) && offer("Python wheel", "artifacts/wheel"),
      fitsOnnxRuntime(job) &&
      offer("For ONNX Runtime", "artifacts/onnxruntime", `${stem}-onnxruntime.zip`),
    ]
    : weights || job.own &&
        button("Compile the library", () => resubmit(context, { emit: "so" }), {
          class: "primary",
        });
  const stages = Object.entries(STAGE_EXTENSIONS)
    .filter(([emit]) => emit in job.artifacts)
    .map(([emit, extension]) => offer(emit, `artifacts/${emit}`, stem + extension, "link"));
  return card(
    "Downloads",
    h("div", { class: "row" }, libraries, job.onnx && offer("ONNX model", "onnx", `${stem}.onnx`)),
    cautions(context),
    h("div", { class: "row" }, h("span", { class: "muted" }, "Stages:"), stages),
  );
}

function cautions(context) {
  const { job } = context;
  const caution = (...content) => h("p", { class: "notice" }, content);
  const rebuild = () => resubmit(context, { profile: false });
  return [
    job.reports.verify?.passed === false && caution("This library failed its verification."),
    job.options.profile && caution(
      "This library has timers in every kernel, which slow it down. ",
      job.own && button("Compile it without them", rebuild, { class: "link" }),
    ),
    job.options.platform === "macos" &&
    caution("Libraries for macOS have never been run in our tests."),
  ];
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
  const all = snippetsFor(job);
  const choices = all.map((snippet) =>
    button(snippet.title, () => show(snippet), { class: "quiet" })
  );
  function show(snippet) {
    choices.forEach((choice, index) => choice.ariaPressed = String(all[index] === snippet));
    fill(holder, codeBlock(snippet.language, snippet.write(job)));
  }
  const copyShown = () => copy(holder.textContent).then(() => announce("Copied."));
  show(all[0]);
  return card(
    "Use it",
    h("div", { class: "row" }, choices, actionButton("Copy", copyShown, { class: "push" })),
    holder,
  );
}
