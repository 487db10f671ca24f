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

export function stageSteps(job) {
  const known = STEPS.indexOf(job.stage);
  // The stages that are not listed, such as `verify`, all come last.
  const current = known < 0 && job.stage ? STEPS.length : known;
  const steps = current === STEPS.length ? [...STEPS, job.stage] : STEPS;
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
