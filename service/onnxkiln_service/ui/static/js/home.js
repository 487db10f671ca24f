// The start page: ways to give a model, and the recent jobs.

import { request } from "./api.js";
import { actionButton, button, card, fill, h, load } from "./dom.js";
import { jobList } from "./job-list.js";
import { newPage } from "./router.js";
import { submit } from "./submit.js";

const EXAMPLES = [
  { title: "AlexNet", about: "A classic, down to assembly", model: "alexnet" },
  { title: "Dynamic Reshape", about: "Sizes that stay symbolic", model: "dynamic_reshape" },
  { title: "Concat mismatch", about: "An error, traced to its source", model: "concat_mismatch" },
  {
    title: "Custom operator",
    about: "Defined by a function library",
    model: "custom_operator",
    functions: "custom_functions",
  },
];

export function showHome() {
  const { page } = newPage("home");
  const recent = h("div");
  fill(
    page,
    h("h1", {}, "See why a model fails, and what it became"),
    h("p", { class: "lead" }, "Compile an ONNX model to one fast, self-contained library."),
    h("div", { class: "ways" }, dropZone(), pasteForm()),
    h("h2", {}, "Or try an example"),
    h("div", { class: "examples" }, EXAMPLES.map(exampleButton)),
    card("Recent jobs", recent),
  );
  load(recent, "the jobs", () => jobList());
}

function dropZone() {
  return h(
    "div",
    { class: "drop-zone" },
    h("strong", {}, "Drop a model or its folder here"),
    h(
      "p",
      {},
      "Only the data that it names is sent, with any function library. Sample inputs can come beside it.",
    ),
    button("Choose files", () => document.getElementById("model").click(), { class: "primary" }),
  );
}

function pasteForm() {
  const compile = () => {
    if (text.reportValidity()) submit([["model", new File([text.value], "pasted.txt")]]);
  };
  const text = h("textarea", {
    "aria-label": "Model text",
    placeholder: "Or paste ONNX text, ONNX JSON or MLIR",
    required: true,
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
    onkeydown: ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && compile(),
  });
  return h("div", { class: "paste" }, text, button("Compile text", compile));
}

function exampleButton({ title, about, ...files }) {
  const part = async ([role, stem]) => {
    const name = `${stem}.onnxtxt`;
    return [role, new File([await (await request(`ui/examples/${name}`)).blob()], name)];
  };
  const start = async () => submit(await Promise.all(Object.entries(files).map(part)));
  return actionButton([h("strong", {}, title), h("span", { class: "muted" }, about)], start);
}
