// A job's page: its progress while it runs, then its problems beside the other views.

import { jobPath, json } from "./api.js";
import { bookmarkSelection } from "./bookmark.js";
import { stagesView } from "./code/pane.js";
import { button, emptyState, failureState, fill, h, loadingState } from "./dom.js";
import { placeDivergence } from "./divergence.js";
import { Drafts } from "./edit/drafts.js";
import { editorView } from "./edit/view.js";
import { follow } from "./following.js";
import { graphView } from "./graph/view.js";
import { hasPrecisions, precisionView } from "./precision/view.js";
import { problemList } from "./problems.js";
import { Products } from "./products.js";
import { isFinished } from "./progress.js";
import { reportsView } from "./reports.js";
import { resultView } from "./result.js";
import { currentRoute, newPage, setTitle } from "./router.js";
import { Selection } from "./selection.js";
import { resubmit } from "./submit.js";
import { Tabs } from "./tabs.js";
import { titleBar } from "./title.js";
import { storedToken } from "./token.js";
import { hasEntries } from "./variant.js";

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

async function showFinished(job, drafts, page) {
  const tabs = new Tabs(job);
  const context = { job, drafts, tabs, products: new Products(job), selection: new Selection() };
  shown = context;
  if (job.status === "cancelled") {
    const again = job.own && button("Compile again", () => resubmit(context), { class: "primary" });
    return fill(page, titleBar(context), emptyState("This job was cancelled", null, again));
  }
  const hasDivergence = placeDivergence(job);
  await bookmarkSelection(context);
  // A job that fails `verify` has a library too.
  const isCompiled = job.status === "succeeded" || "verify" in job.reports;
  if (isCompiled) tabs.add("result", "Result", () => resultView(context));
  tabs.add("graph", "Graph", () => graphView(context));
  tabs.add("stages", "Stages", () => stagesView(context));
  if (isCompiled && !hasEntries(job)) tabs.add("profile", "Profile", () => reportsView(context));
  if (isCompiled && hasPrecisions(job)) {
    tabs.add("precision", "Precision", () => precisionView(context));
  }
  if (job.own) tabs.add("edit", "Edit", () => editorView(context));
  const problems = job.diagnostics.length > 0 && problemList(context);
  fill(page, titleBar(context), h("div", { class: "workspace" }, problems, tabs.element));
  if (job.status === "succeeded") tabs.start("result");
  else tabs.start(isCompiled && !hasDivergence ? "profile" : "graph");
}
