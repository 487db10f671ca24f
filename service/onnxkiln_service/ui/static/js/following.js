// A job that is still running.

import { jobEvents, jobPath, request } from "./api.js";
import { actionButton, fill, h } from "./dom.js";
import { activity, isFinished, stageSteps } from "./progress.js";
import { describe, nameOf } from "./variant.js";

const RECONNECT_MS = 1500;

/** Shows progress until the job ends. A job outlives a restart of the server, and so does this. */
export async function follow(job, page, signal) {
  const cancel = actionButton(
    "Cancel",
    () => request(`${jobPath(job.id)}/cancel`, { method: "POST" }),
  );
  const status = h("div", { role: "status" });
  const show = (note) => {
    fill(status, h("p", { class: "muted" }, note ?? activity(job)), stageSteps(job));
  };
  const facts = h("p", { class: "muted facts" }, describe(job).join(" · "));
  fill(
    page,
    h("div", { class: "state" }, h("h1", {}, nameOf(job)), facts, status, job.own && cancel),
  );
  show();
  while (!signal.aborted) {
    try {
      for await (job of jobEvents(job.id, signal)) {
        if (isFinished(job)) return job;
        show();
      }
    } catch (error) {
      if (error.status < 500) throw error;
      show("The connection was lost. Trying again…");
    }
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}
