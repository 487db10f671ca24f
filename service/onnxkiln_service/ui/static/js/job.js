// A job's page: its progress while it runs, then its problems beside the other views.

import { jobEvents, jobPath, json, request } from "./api.js";
import { stagesView } from "./code/pane.js";
import { actionButton, button, emptyState, failureState, fill, h, loadingState } from "./dom.js";
import { editorView } from "./editor.js";
import { graphView } from "./graph/view.js";
import { showOptions } from "./options.js";
import { problemList } from "./problems.js";
import { Products } from "./products.js";
import { isFinished, stageSteps, statusChip, timeTaken } from "./progress.js";
import { reportsView } from "./reports.js";
import { resultView } from "./result.js";
import { newPage, setTitle } from "./router.js";
import { Selection } from "./selection.js";
import { resubmit } from "./submit.js";
import { Tabs } from "./tabs.js";

const RECONNECT_MS = 1500;

export async function showJob(id) {
  const { page, signal } = newPage("job", "Job");
  fill(page, loadingState("Loading the job…"));
  try {
    let job = await json(jobPath(id), { signal });
    setTitle(job.name);
    if (!isFinished(job)) job = await follow(job, page, signal);
    if (!signal.aborted) showFinished(job, page);
  } catch (error) {
    const gone = error.status === 404;
    const action = gone
      ? h("a", { href: "#/" }, "See the recent jobs")
      : button("Try again", () => showJob(id));
    fill(
      page,
      failureState(gone ? "Job not found" : "Could not load the job", error, action),
    );
  }
}

/** Shows progress until the job ends. A job outlives a restart of the server, and so does this. */
async function follow(job, page, signal) {
  const cancel = actionButton(
    "Cancel",
    () => request(`${jobPath(job.id)}/cancel`, { method: "POST" }),
  );
  const status = h("div", { role: "status" });
  const show = (note) => {
    const doing = job.status === "queued" ? "Waiting for a worker…" : "Compiling…";
    fill(status, h("p", { class: "muted" }, note ?? doing), stageSteps(job));
  };
  fill(page, h("div", { class: "state" }, h("h1", {}, job.name), status, cancel));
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

function showFinished(job, page) {
  const tabs = new Tabs(job.id);
  const context = { job, tabs, products: new Products(job), selection: new Selection() };
  if (job.status === "cancelled") {
    const again = button("Compile again", () => resubmit(job, {}), { class: "primary" });
    return fill(page, titleBar(context), emptyState("This job was cancelled", null, again));
  }
  const succeeded = job.status === "succeeded";
  if (succeeded) tabs.add("result", "Result", () => resultView(context));
  tabs.add("graph", "Graph", () => graphView(context));
  tabs.add("stages", "Stages", () => stagesView(context));
  if (succeeded) tabs.add("profile", "Profile", () => reportsView(context));
  tabs.add("edit", "Edit", () => editorView(context));
  const problems = job.diagnostics.length > 0 && problemList(context);
  fill(page, titleBar(context), h("div", { class: "workspace" }, problems, tabs.element));
  tabs.start();
}

function titleBar(context) {
  const { job } = context;
  const { target, shape, dim } = job.options;
  const facts = [timeTaken(job), target, ...shape, ...dim].filter(Boolean);
  const remove = async () => {
    if (!confirm(`Delete the job for ${job.name}, with its files?`)) return;
    await request(jobPath(job.id), { method: "DELETE" });
    location.hash = "#/";
  };
  return h(
    "div",
    { class: "title-bar" },
    h("h1", {}, job.name),
    statusChip(job),
    h("span", { class: "muted facts" }, facts.join(" · ")),
    actionButton("Sizes and target…", () => showOptions(context)),
    actionButton("Delete", remove, { class: "quiet" }),
  );
}
