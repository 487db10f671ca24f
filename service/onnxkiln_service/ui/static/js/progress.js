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

export function activity(job) {
  if (job.status === "queued") return "Waiting for a worker…";
  return isPreparing(job) ? "The first build for a platform takes up to a minute…" : "Compiling…";
}

export function stageSteps(job) {
  const steps = [...STEPS];
  // A platform is prepared before the link. Other stages that are not listed come last.
  if (isPreparing(job)) steps.splice(steps.indexOf("obj"), 0, job.stage);
  else if (job.stage && !steps.includes(job.stage)) steps.push(job.stage);
  const current = steps.indexOf(job.stage);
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
