// The Graph tab: the drawing and the selected node's details, over the text that they came from.

import { CodePane } from "../code/pane.js";
import { button, emptyState, fill, h } from "../dom.js";
import { entriesAlone } from "../entries.js";
import { plural, tail } from "../format.js";
import { precisionLegend } from "../precision/nodes.js";
import { currentRoute, markInHistory, remember } from "../router.js";
import { modelsOf } from "../variant.js";
import { GraphCanvas } from "./canvas.js";
import { inspect } from "./inspector.js";
import { nodeSearch } from "./search.js";

export async function graphView(context) {
  const [model, stages] = await Promise.all([context.products.graph(), context.products.stages()]);
  const usual = stages.includes("inferred") ? "inferred" : stages[0];
  const text = stages.length > 0 && new CodePane(context, stages, usual, "text").element;
  if (model) {
    return h("div", { class: "graph-and-text" }, graphPane(model, context), text);
  }
  if (modelsOf(context.job).length > 1) return [entriesAlone(context.job), text];
  return text ||
    emptyState("There is no graph to draw", "The job ended before the model was read.");
}

/** From another tab, to which Back then returns. */
export function showInGraph({ job, selection, tabs }, references) {
  markInHistory(job, tabs.current);
  selection.set(references);
  tabs.show("graph");
}

function graphPane(model, context) {
  const { job, selection } = context;
  const trail = h("nav", { class: "trail", "aria-label": "Subgraphs" });
  const count = h("span", { class: "muted count push" });
  const inspector = h("aside", { class: "inspector", "aria-label": "Node", tabindex: 0 });
  // A subgraph also draws the values that it takes from outside, so the node may not imply it.
  const rememberGraph = () => {
    const isImplied = canvas.graph === (canvas.selected[0]?.graph ?? 0);
    remember(job, { graph: isImplied ? null : canvas.graph });
  };
  const canvas = new GraphCanvas(model, selection, currentRoute().graph, () => {
    rememberGraph();
    const members = model.members(canvas.graph);
    const shown = members.filter((node) => canvas.shown.has(node)).length;
    fill(count, shown < members.length && `${shown} of `, plural(members.length, "node"));
    fill(trail, canvas.graph > 0 && breadcrumbs(canvas, canvas.graph));
  });
  const showDetails = () => {
    const hadFocus = inspector.contains(document.activeElement);
    inspector.hidden = !canvas.selected.length;
    fill(inspector, !inspector.hidden && inspect(canvas, context));
    inspector.scrollTop = 0;
    if (hadFocus) (inspector.hidden ? canvas.element : inspector).focus();
  };
  selection.onChange(showDetails);
  selection.onChange(rememberGraph);
  showDetails();

  const tool = (text, label, action) =>
    button(text, action, { class: "quiet", "aria-label": label, title: label });
  const toolbar = h(
    "div",
    { class: "toolbar" },
    nodeSearch(model, (node) => {
      selection.move([node]);
      canvas.element.focus();
    }),
    trail,
    count,
    tool("−", "Zoom out (Ctrl+wheel)", () => canvas.viewport.zoom(0.8)),
    tool("+", "Zoom in (Ctrl+wheel)", () => canvas.viewport.zoom(1.25)),
    tool("Fit", "Fit the graph", () => canvas.fit()),
  );
  return h(
    "div",
    { class: "graph" },
    h("section", { class: "pane" }, toolbar, precisionLegend(model), canvas.element),
    inspector,
  );
}

function breadcrumbs(canvas, graph, inner) {
  const owner = canvas.model.owner(graph);
  const { name } = canvas.model.graphs[graph];
  const label = owner ? `${tail(owner.node, 20)}: ${name}` : name;
  const crumb = inner ? button(label, () => canvas.open(graph, [inner]), { class: "link" }) : label;
  return [owner && [breadcrumbs(canvas, owner.graph, owner), " › "], crumb];
}
