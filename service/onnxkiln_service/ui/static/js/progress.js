// Where a job stands.

import { h } from "./dom.js";
import { duration } from "./format.js";

export const IR_STAGES = ["imported", "inferred", "tensor", "fused", "loops"];
export const TEXT_STAGES = [...IR_STAGES, "llvm", "asm"];
const STEPS = [...TEXT_STAGES, "obj", "so"];

export const isFinished = (job) => !["queued", "running"].includes(job.status);

export function statusChip({ status }) {
  return h("span", { class: `chip ${status}` }, status);
}

const isPreparing = ({ stage }) => stage?.startsWith("preparing");
const isSearching = ({ stage }) => stage?.startsWith("precision");

export function activity(job) {
  if (job.status === "queued") return "Waiting for a worker…";
  if (isSearching(job)) return `Choosing each node's ${job.stage}…`;
  return isPreparing(job) ? "The first build for a platform takes up to a minute…" : "Compiling…";
}

export function stageSteps(job) {
  const steps = [...STEPS];
  const stage = isSearching(job) ? "precision" : job.stage;
  if (job.options.precision === "auto") steps.splice(steps.indexOf("fused"), 0, "precision");
  // A platform is prepared before the link. Other stages that are not listed come last.
  if (isPreparing(job)) steps.splice(steps.indexOf("obj"), 0, stage);
  else if (stage && !steps.includes(stage)) steps.push(stage);
  const current = steps.indexOf(stage);
  const step = (name, position) =>
    h(
      "li",
      { class: position < current && "done", "aria-current": position === current && "step" },
      name,
    );
  return h("ol", { class: "steps", "aria-label": "Stages" }, steps.map(step));
}

export function timeTaken(job) {
  if (job.cached) return "from the cache";
  const total = Object.values(job.timings).reduce((sum, seconds) => sum + seconds, 0);
  return total > 0 && duration(total);
}
