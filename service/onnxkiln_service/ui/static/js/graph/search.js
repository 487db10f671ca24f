// Finds nodes by name, operator or output, in every subgraph and function.

import { fill, h } from "../dom.js";
import { tail } from "../format.js";

const MAX_RESULTS = 50;

/** `onChoose` gets the node that is chosen. */
export function nodeSearch(model, onChoose) {
  let results = [];
  let active = 0;
  const list = h("ul", {
    role: "listbox",
    id: "node-results",
    "aria-label": "Nodes found",
    hidden: true,
    onmousedown: (event) => event.preventDefault(), // or the field would lose the focus, and close it
  });
  const input = h("input", {
    type: "search",
    role: "combobox",
    placeholder: "Find a node",
    "aria-label": "Find a node",
    "aria-controls": list.id,
    "aria-expanded": "false",
    oninput: search,
    onfocus: search,
    onblur: () => setOpen(false),
    onkeydown: key,
  });

  function setOpen(isOpen) {
    list.hidden = !isOpen;
    input.ariaExpanded = String(isOpen);
  }

  function search() {
    const wanted = input.value.trim().toLowerCase();
    const words = wanted.split(/\s+/);
    const namesOf = ({ node, names = [] }) => [node, ...names].map((name) => name.toLowerCase());
    const rank = (node) =>
      Number(!namesOf(node).includes(wanted)) + Number(node.kind !== "operator") / 2;
    const matches = (node) => {
      const text = [node.op ?? node.kind, ...node.path, ...namesOf(node)].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const all = wanted ? model.nodes.filter(matches).sort((a, b) => rank(a) - rank(b)) : [];
    results = all.slice(0, MAX_RESULTS);
    const rest = all.length - results.length;
    const note = rest ? `and ${rest} more` : !all.length && "No node matches";
    fill(list, results.map(option), note && h("li", { class: "muted" }, note));
    setOpen(wanted !== "");
    activate(0);
  }

  function option(node, index) {
    const onclick = () => choose(node);
    const content = [h("b", {}, node.op ?? node.kind), " ", tail(node.node, 48)];
    // Exporters mostly name an output after its node, which needs no repeating.
    const output = node.names?.find((name) => name && !name.startsWith(node.node));
    const place = [
      output && `→ ${tail(output, 32)}`,
      node.path.length && `in ${tail(node.path.join(" › "), 40)}`,
    ];
    content.push(h("span", { class: "muted" }, ` ${place.filter(Boolean).join(" ")}`));
    return h("li", { role: "option", id: `node-result-${index}`, onclick }, content);
  }

  function activate(index) {
    active = index;
    results.forEach((_, each) => list.children[each].ariaSelected = String(each === index));
    input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
    list.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function choose(node) {
    setOpen(false);
    onChoose(node);
  }

  function key(event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!results.length || !step && event.key !== "Enter") return;
    event.preventDefault();
    if (!step) return choose(results[active]);
    setOpen(true);
    activate((active + step + results.length) % results.length);
  }

  return h("div", { class: "search" }, input, list);
}
