// The Precision tab: what rounding gained and cost, and each node's part in that.

import { actionButton, announce, button, card, emptyState, h, save, table } from "../dom.js";
import { errorSize, percent, plural, tail } from "../format.js";
import { showInGraph } from "../graph/view.js";
import { showOptions } from "../options.js";
import { bar } from "../result.js";
import { fileOf, fileStem, hasEntries } from "../variant.js";
import { precisionChip, precisionCounts } from "./nodes.js";
import { compileWithPins, isPinnedToF32, nameInPlan, planFile } from "./plan.js";
import { times, tradeOffPlot } from "./plot.js";

// `auto` keeps a margin for other samples, so a tolerance buys only a smaller error.
const MARGIN = 1.3;
const MEASURES = { relative_l2: "relative L2", differing_share: "share that differs" };

/** Whether it has any to show, or could be given some. */
export const hasPrecisions = (job) =>
  Boolean(job.reports.precision || fileOf(job, "plan")) ||
  job.own && !hasEntries(job) && job.options.emit !== "weights";

export async function precisionView(context) {
  const { job, products } = context;
  const report = job.reports.precision;
  const nodes = [...(await products.precisions()).values()];
  return h(
    "div",
    { class: "cards" },
    card("Speed against error", report ? tradeOff(report, context) : invitation(context)),
    nodes.length > 0 && card("Nodes", nodeTable(nodes, context)),
  );
}

function invitation(context) {
  const choose = () => showOptions(context, { precision: "auto" });
  return emptyState(
    "Not measured yet",
    "From samples of the inputs, the server can give each node the fastest precision that " +
      "keeps the outputs within a tolerance.",
    context.job.own && !hasEntries(context.job) &&
      actionButton("Choose precisions from samples…", choose, { class: "primary" }),
  );
}

function tradeOff(report, context) {
  const { error, tolerance, speedup, samples, outputs, reason, plan } = report;
  const { job } = context;
  const aimAt = (error) =>
    showOptions(context, { tolerance: Number((error * MARGIN).toPrecision(2)) })
      .catch(({ message }) => announce(message));
  const gain = speedup ? `${times(speedup)} as fast as f32` : "Its speed was not measured";
  const name = `${fileStem(job)}.plan.json`;
  const row = ({ name, error, measure }) => [name, errorSize(error), MEASURES[measure] ?? measure];
  return [
    reason ? h("p", { class: "notice" }, `Every node stays f32: ${reason}.`) : h(
      "p",
      {},
      h("b", {}, gain),
      `. The error is ${errorSize(error)}, and the tolerance ${tolerance}.`,
    ),
    tradeOffPlot(report, job.own && aimAt),
    h(
      "p",
      { class: "muted" },
      speedup && "The large point is measured. ",
      job.own
        ? "The line is predicted: click a point of it to aim there. "
        : "The line is predicted. ",
      `The plan was chosen on ${plural(samples.chosen_on, "sample")}, `,
      `and checked on ${samples.checked_on} more.`,
    ),
    table(["Output", "Error", "Measure"], outputs.map(row)),
    h(
      "div",
      { class: "row" },
      button("Download the plan", () => save(planFile(plan, name), name)),
      job.own && actionButton("Another tolerance…", () => showOptions(context)),
    ),
  ];
}

/** The largest part of the error first. */
function nodeTable(nodes, context) {
  const { job, products } = context;
  const changes = new Map();
  const compile = actionButton("Compile with these pins", () => compileWithPins(context, changes), {
    class: "primary push",
    disabled: true,
  });
  const reveal = async (name) => {
    const named = (await products.graph())?.nodes.filter((node) =>
      node.rounding && nameInPlan(node) === name
    );
    showInGraph(context, named ?? []);
  };
  const sorted = nodes.toSorted((a, b) => (b.error_share ?? 0) - (a.error_share ?? 0));
  const row = (node) => {
    const { name, precision, error_share: share } = node;
    const onchange = ({ target }) => {
      if (target.checked === isPinnedToF32(node)) changes.delete(name);
      else changes.set(name, target.checked);
      compile.disabled = !changes.size;
    };
    return [
      actionButton(tail(name, 48), () => reveal(name), { class: "link", title: name }),
      precisionChip(precision),
      share > 0 && h("div", { class: "share" }, bar(share / sorted[0].error_share), percent(share)),
      h("input", {
        type: "checkbox",
        checked: isPinnedToF32(node),
        disabled: !job.own,
        "aria-label": `Pin ${name} to f32`,
        onchange,
      }),
    ];
  };
  const list = table(["Node", "Precision", "Share of the error", "Pin to f32"], sorted.map(row));
  list.classList.add("tall");
  return [h("div", { class: "row" }, precisionCounts(nodes), job.own && compile), list];
}
