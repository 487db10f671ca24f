// Plans, which give nodes their precisions.

import { resubmit } from "../submit.js";
import { fileOf } from "../variant.js";

export const nameInPlan = ({ node, path }) => [...path, node].join("/");

/** Like the compiler, this also takes the reports that hold a plan. */
export function readPlan(text) {
  const content = JSON.parse(text);
  const report = content.precision ?? content;
  return { nodes: {}, ...report.plan ?? report };
}

/** In the form of the nodes of the report `precision`. */
export const plannedNodes = (plan) =>
  Object.entries(plan.nodes).map(([name, precision]) => ({
    name,
    precision: String(precision).trim().toLowerCase(),
    pinned: true,
  }));

export const isPinnedToF32 = ({ pinned, precision }) => pinned && precision === "f32";

export const planFile = (plan, name) => new File([`${JSON.stringify(plan, null, 2)}\n`], name);

/** Compiles again. `pins` maps the names of nodes to whether they are held at f32, or set free. */
export async function compileWithPins(context, pins) {
  const { job, products, tabs } = context;
  const plan = await products.plan();
  const nodes = new Map(Object.entries(plan.nodes));
  for (const [name, isPinned] of pins) {
    if (isPinned) nodes.set(name, "f32");
    else nodes.delete(name);
  }
  if (!nodes.size) return resubmit(context, { without: ["plan"] }, [], tabs.current);
  const name = fileOf(job, "plan")?.name ?? "pins.json";
  const file = planFile({ ...plan, nodes: Object.fromEntries(nodes) }, name);
  return resubmit(context, {}, [["plan", file]], tabs.current);
}
