// A job's page: its progress while it runs, then its problems beside the other views.

import { jobEvents, jobPath, json, request } from "./api.js";
import { bookmarkSelection } from "./bookmark.js";
import { stagesView } from "./code/pane.js";
import { actionButton, button, emptyState, failureState, fill, h, loadingState } from "./dom.js";
import { Drafts } from "./edit/drafts.js";
import { editorView } from "./edit/view.js";
import { graphView } from "./graph/view.js";
import { problemList } from "./problems.js";
import { Products } from "./products.js";
import { activity, isFinished, stageSteps } from "./progress.js";
import { reportsView } from "./reports.js";
import { resultView } from "./result.js";
import { currentRoute, newPage, setTitle } from "./router.js";
import { Selection } from "./selection.js";
import { resubmit } from "./submit.js";
import { Tabs } from "./tabs.js";
import { titleBar } from "./title.js";
import { storedToken } from "./token.js";
import { describe } from "./variant.js";

const RECONNECT_MS = 1500;

let shown = null;

/** The context of the job whose page is open, if there is one. */
export const shownJob = () => shown?.job.id === currentRoute().id ? shown : null;

export async function showJob(id) {
  const { page, signal } = newPage("job", "Job");
  fill(page, loadingState("Loading the job…"));
  try {
    let job = await json(jobPath(id), { signal });
    setTitle(job.name);
    const drafts = await Drafts.of(job, signal);
    shown = { job, drafts };
    if (!isFinished(job)) job = await follow(job, page, signal);
    if (!signal.aborted) await showFinished(job, drafts, page);
  } catch (error) {
    const gone = error.status === 404;
    const action = gone
      ? h("a", { href: "#/" }, "See the recent jobs")
      : button("Try again", () => showJob(id));
    if (gone && storedToken()) error.message += " If it is a colleague's, ask them to share it.";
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
    fill(status, h("p", { class: "muted" }, note ?? activity(job)), stageSteps(job));
  };
  const facts = h("p", { class: "muted facts" }, describe(job).join(" · "));
  fill(page, h("div", { class: "state" }, h("h1", {}, job.name), facts, status, job.own && cancel));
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

async function showFinished(job, drafts, page) {
  const tabs = new Tabs(job);
  const context = { job, drafts, tabs, products: new Products(job), selection: new Selection() };
  shown = context;
  if (job.status === "cancelled") {
    const again = job.own && button("Compile again", () => resubmit(context), { class: "primary" });
    return fill(page, titleBar(context), emptyState("This job was cancelled", null, again));
  }
  await bookmarkSelection(context);
  // A job that fails `verify` has a library too.
  const isCompiled = job.status === "succeeded" || "verify" in job.reports;
  if (isCompiled) tabs.add("result", "Result", () => resultView(context));
  tabs.add("graph", "Graph", () => graphView(context));
  tabs.add("stages", "Stages", () => stagesView(context));
  if (isCompiled) tabs.add("profile", "Profile", () => reportsView(context));
  if (job.own) tabs.add("edit", "Edit", () => editorView(context));
  const problems = job.diagnostics.length > 0 && problemList(context);
  fill(page, titleBar(context), h("div", { class: "workspace" }, problems, tabs.element));
  tabs.start(job.status === "succeeded" ? "result" : isCompiled ? "profile" : "graph");
}
