// The list of root causes, with their notes, help and cures.

import { button, h, withCode } from "./dom.js";
import { editorView } from "./edit/view.js";
import { plural } from "./format.js";
import { resubmit } from "./submit.js";

const SEVERITIES = ["error", "warning", "note"];

export function problemList(context) {
  const { job, selection } = context;
  const groups = SEVERITIES.map((name) =>
    job.diagnostics.filter(({ severity }) => severity === name)
  );
  const counts = groups.filter(({ length }) => length).map((all) =>
    plural(all.length, all[0].severity)
  );
  const items = new Map(groups.flat().map((each) => [each, problem(each, context)]));
  const press = () => {
    for (const [diagnostic, item] of items) {
      item.querySelector("button").ariaPressed = String(diagnostic === selection.diagnostic);
    }
  };
  selection.onChange(press);
  press();
  // An address may name a problem far down the list.
  requestAnimationFrame(() =>
    items.get(selection.diagnostic)?.scrollIntoView({ block: "nearest" })
  );
  const list = h("ol", {}, [...items.values()]);
  return h(
    "aside",
    { class: "problems", "aria-label": "Problems" },
    h("h2", {}, counts.join(", ")),
    list,
  );
}

function problem(diagnostic, context) {
  const { severity, code, message, location, notes, help } = diagnostic;
  const show = (place) => {
    context.selection.setProblem(diagnostic, place);
    context.tabs.showSelection();
  };
  const summary = [
    h("span", { class: "code" }, `${severity} · ${code}`),
    h("strong", {}, withCode(message)),
    h("span", { class: "place" }, describePlace(location)),
  ];
  const note = ({ message, location }) =>
    h(
      "li",
      {},
      location?.node ? button(message, () => show(location), { class: "link" }) : message,
    );
  const [advice, skeleton] = splitHelp(help ?? "");
  return h(
    "li",
    { class: `problem ${severity}` },
    button(summary, () => show(location), { class: "summary", "aria-pressed": "false" }),
    notes.length > 0 && h("ul", { class: "notes" }, notes.map(note)),
    help && h("p", { class: "help" }, h("b", {}, "Help: "), withCode(advice)),
    skeleton && h("pre", { tabindex: 0 }, skeleton),
    context.job.own && cures(diagnostic, skeleton, context),
  );
}

function describePlace({ node, op_type, path, file, line, column }) {
  const name = node && [...path, node].join(" › ");
  return [op_type, name, file && [file, line, column].filter(Boolean).join(":")].filter(Boolean)
    .join(" · ");
}

/** The help for an unknown operator ends in a function to fill in. */
function splitHelp(help) {
  const start = help.search(/^\s*</m);
  return start < 0
    ? [help, null]
    : [help.slice(0, start).trim(), help.slice(start).replace(/^\n+/, "")];
}

function cures({ code, options }, skeleton, context) {
  const { drafts, tabs } = context;
  const found = [];
  if (options.length) {
    const label = `Apply ${options.map(([name, value]) => `${name} ${value}`).join(", ")}`;
    found.push([label, () => resubmit(context, withCure(drafts.options, options))]);
  }
  if (skeleton) {
    found.push(["Define it", () => tabs.show("edit", () => editorView(context, { skeleton }))]);
  }
  if (code === "external-data") {
    const send = () => resubmit(context, {}, [...input.files].map((file) => ["data", file]));
    const input = h("input", { type: "file", multiple: true, onchange: send });
    found.push(["Choose the data files…", () => input.click()]);
  }
  const buttons = found.map(([label, action]) => button(label, action, { class: "primary" }));
  return found.length > 0 && h("div", { class: "cures" }, buttons);
}

/** A cure replaces what was given for the same input or dimension, and keeps the rest. */
function withCure(options, cure) {
  const changed = { ...options };
  for (const [name, value] of cure) {
    const separator = { shape: ":", dim: "=" }[name];
    const subject = (text) => text.slice(0, text.lastIndexOf(separator));
    const kept = separator ? changed[name].filter((old) => subject(old) !== subject(value)) : [];
    changed[name] = [...kept, value];
  }
  return changed;
}
