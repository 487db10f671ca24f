// One node in full: its types, attributes and operator documentation.

import { button, fill, h, withCode } from "../dom.js";
import { head, plural, tail } from "../format.js";
import { nodePrecision } from "../precision/nodes.js";

const MAX_LISTED = 30;
const STATES = {
  failed: "This node has an error.",
  blocked: "Blocked by an error before it, so its results are not known.",
};

export function inspect(canvas, context) {
  const { model, selection, selected: [node, ...others] } = canvas;
  const documentation = model.operators[node.op];
  const link = (target) =>
    button(tail(target.node, 36), () => selection.move([target]), {
      class: "link",
      title: target.node,
    });
  // The last formal parameter may repeat.
  const port = (side, position) => {
    const formals = documentation?.[side] ?? [];
    const [name, about] = formals[position] ?? formals.at(-1) ?? [`#${position}`];
    return h("dt", { title: about }, name);
  };
  const type = (text) => h("code", {}, text ?? "not known");

  const inputRow = (input, position) => {
    if (!input) return [port("inputs", position), h("dd", { class: "muted" }, "omitted")];
    const source = model.nodes[input[0]];
    const value = source.kind === "constant" && source.attributes.value;
    const known = value && h("span", { class: "muted" }, ` = ${head(value, 60)}`);
    return [
      port("inputs", position),
      h("dd", {}, type(source.outputs[input[1]]), known, h("div", {}, link(source))),
    ];
  };
  const outputs = node.outputs.map((text, position) => {
    const name = node.names?.[position];
    return [
      port("outputs", position),
      h("dd", {}, type(text), name && h("div", { class: "muted" }, name)),
    ];
  });
  const users = [
    ...new Set(node.outgoing.filter((edge) => !edge.isCapture).map((edge) => edge.target)),
  ];
  const links = (title, nodes) => {
    const item = (it) =>
      h("li", {}, h("span", { class: "muted" }, `${it.op ?? it.kind} `), link(it));
    return nodes.length > 0 && [h("h3", {}, title), someOf("ul", nodes, item)];
  };
  const attributes = Object.entries(node.attributes ?? {}).map(([name, value]) => [
    h("dt", { title: documentation?.attributes[name] }, name),
    h("dd", {}, h("code", {}, value ?? "many values")),
  ]);
  const subgraphs = (node.subgraphs ?? []).map((graph) =>
    button(`Open ${model.graphs[graph].name}`, () => canvas.open(graph))
  );
  const section = (title, rows) => rows.length > 0 && [h("h3", {}, title), h("dl", {}, rows)];
  const close = button("×", () => selection.set([]), { class: "quiet", "aria-label": "Close" });
  return [
    h("header", {}, h("h2", {}, node.op ?? `Graph ${node.kind}`), close),
    h("p", { class: "name", role: "status" }, node.node),
    node.state && h("p", { class: `verdict ${node.state}` }, verdict(node)),
    node.rounding && nodePrecision(node.rounding, context),
    subgraphs.length > 0 && h("div", { class: "cures" }, subgraphs),
    links(`Selected with ${plural(others.length, "other node")}`, others),
    node.inputs.length > 0 && [h("h3", {}, "Inputs"), someOf("dl", node.inputs, inputRow)],
    section("Outputs", outputs),
    node.source && sourceLines(node.source),
    section("Attributes", attributes),
    links(`Used by ${plural(users.length, "node")}`, users),
    documentation && [
      h("h3", {}, `${node.op}, version ${documentation.version}`),
      paragraphs(documentation.text),
    ],
  ];
}

const verdict = ({ state, difference }) =>
  difference
    ? `This is the first node to differ from the reference: ${difference}.`
    : STATES[state];

/** A list of the first few `items`, with a button for the rest. */
function someOf(tag, items, row) {
  const list = h(tag, {}, items.slice(0, MAX_LISTED).map(row));
  const more = button(`Show all ${items.length}`, () => {
    fill(list, items.map(row));
    more.remove();
  }, { class: "link" });
  return [list, items.length > MAX_LISTED && more];
}

/** The Python that the node was exported from, and the user's own line if that is a library's. */
function sourceLines({ file, line, text, module, caller }) {
  const place = [`${tail(file, 48)}:${line}`, module].filter(Boolean).join(" in ");
  return [
    caller && sourceLines(caller),
    h(
      "div",
      { class: "source" },
      h("p", { class: "muted", title: file }, place),
      text && h("code", {}, text),
    ),
  ];
}

/** As much of Markdown as ONNX's descriptions need in order to read well. */
function paragraphs(text) {
  const prose = (paragraph) => {
    const plain = paragraph.replace(/\[([^\]]+)\]\([^)\s]+\)/g, "$1").replaceAll("**", "");
    const flowed = plain.replace(/\n(?!\s*([-*] |\d+\. ))\s*/g, " ").trim();
    return flowed && h("p", { class: "documentation" }, withCode(flowed));
  };
  return text.split(/```\w*/).map((part, index) =>
    index % 2 ? h("pre", { tabindex: 0 }, part.trim()) : part.split(/\n\s*\n/).map(prose)
  );
}
