// A node's precision, as the graph and its panel show it.

import { actionButton, h } from "../dom.js";
import { percent } from "../format.js";
import { compileWithPins, isPinnedToF32 } from "./plan.js";

export const precisionChip = (precision, text = precision) =>
  h("span", { class: "chip", "data-precision": precision }, text);

/** A chip for each precision among `nodes`, with how many have it. */
export function precisionCounts(nodes) {
  const groups = Map.groupBy(nodes, ({ precision }) => precision);
  return [...groups.keys()].sort().map((name) =>
    precisionChip(name, `${groups.get(name).length} in ${name}`)
  );
}

export function precisionLegend({ nodes }) {
  const planned = new Set(nodes.flatMap(({ rounding }) => rounding ?? []));
  return planned.size > 0 && h("div", { class: "legend row" }, precisionCounts([...planned]));
}

export function nodePrecision(rounding, context) {
  const { name, precision, error_share: share, pinned } = rounding;
  const wouldPin = !isPinnedToF32(rounding);
  const toggle = actionButton(
    `${wouldPin ? "Pin to f32" : "Unpin"} and compile`,
    () => compileWithPins(context, [[name, wouldPin]]),
  );
  const facts = [pinned && "from the plan", share > 0 && `${percent(share)} of the error`];
  return h(
    "div",
    { class: "row" },
    precisionChip(precision),
    h("span", { class: "muted" }, facts.filter(Boolean).join(" · ")),
    context.job.own && toggle,
  );
}
