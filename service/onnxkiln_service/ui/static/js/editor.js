// Edits a job's text, or its function library, and compiles that as a new job.

import { button, fill, h, load, select } from "./dom.js";
import { IR_STAGES } from "./progress.js";
import { libraries, resubmit } from "./submit.js";

// A dump with its constants takes at least twice the model's size, which a text area must hold.
const MAX_WHOLE_BYTES = 1_000_000;

export function textArea(label, placeholder, compile) {
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && compile();
  const plain = { spellcheck: "false", autocapitalize: "off", wrap: "off" };
  return h("textarea", { "aria-label": label, placeholder, onkeydown, ...plain });
}

/** Opens on `stage` at `line`, or with the `skeleton` of a function added to the library. */
export async function editorView({ job, products }, { stage, line, skeleton } = {}) {
  const stages = (await products.stages()).filter((name) =>
    ["source", ...IR_STAGES].includes(name)
  );
  const isLarge = (await products.upload()).size > MAX_WHOLE_BYTES;
  const model = textArea("Model text", "Paste ONNX text, ONNX JSON or MLIR", compile);
  const library = textArea(
    "Function library",
    "ONNX functions that define custom operators",
    compile,
  );
  library.defaultValue = libraries.get(job.id) ?? "";
  library.value = [library.value, skeleton].filter(Boolean).join("\n");
  const chooser = select(stages, stage, { "aria-label": "Stage to edit", onchange: open });
  const holder = h("div", { class: "fill" }, model);
  const notice = h("span", { class: "muted" });
  const position = h("span", { class: "muted count push" });
  let onlyInfers = false;

  // Diagnostics give lines, which a text area does not number.
  model.onkeyup = model.onclick = model.onfocus = () => {
    const before = model.value.slice(0, model.selectionStart).split("\n");
    fill(position, `Line ${before.length}, column ${before.at(-1).length + 1}`);
  };

  function open() {
    return load(holder, "the text", async () => {
      const elide = isLarge && chooser.value !== "source";
      const text = await products.text(chooser.value, { elide });
      model.value = model.defaultValue = text.replaceAll("\r\n", "\n");
      onlyInfers = elide && IR_STAGES.indexOf(chooser.value) < 2;
      fill(notice, elide && "Weights are left out, so only shape inference can run.");
      return model;
    });
  }

  function compile() {
    const parts = [];
    const changes = {};
    if (model.value !== model.defaultValue) {
      const name = chooser.value === "source" ? job.name : "edited.mlir";
      parts.push(["model", new File([model.value], name)]);
      if (onlyInfers) Object.assign(changes, { emit: "inferred", verify: false, profile: false });
      // The later stages have the sizes in them already.
      if (IR_STAGES.indexOf(chooser.value) > 0) Object.assign(changes, { shape: [], dim: [] });
    }
    if (library.value !== library.defaultValue && library.value.trim()) {
      parts.push(["functions", new File([library.value], "functions.onnxtxt")]);
    }
    resubmit(job, changes, parts);
  }

  if (stages.length) await open();
  // The view is not on the page until this function has returned.
  if (skeleton || line) {
    requestAnimationFrame(() => skeleton ? library.focus() : goToLine(model, line));
  }
  const bar = (...content) => h("div", { class: "toolbar" }, content);
  const run = button("Compile", compile, { class: "primary push", title: "Ctrl+Enter" });
  return h(
    "div",
    { class: "split editor" },
    h("section", { class: "pane" }, bar(stages.length > 0 && chooser, notice, position), holder),
    h("section", { class: "pane" }, bar(h("h2", {}, "Function library"), run), library),
  );
}

function goToLine(area, line) {
  const start = area.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  area.setSelectionRange(start, start);
  area.focus();
  area.scrollTop = line * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2;
}
