// Asks which job to compare one with.

import { h, load, showDialog } from "../dom.js";
import { jobList } from "../job-list.js";
import { comparisonAddress } from "../router.js";

export function chooseRival(job) {
  const title = "Compare with which job?";
  const list = h("div");
  const actions = h("div", { class: "actions" }, h("button", {}, "Cancel"));
  const form = h("form", { method: "dialog" }, h("h2", {}, title), list, actions);
  showDialog(title, form, { class: "wide" });
  // The other is most often the earlier one, and so the one to measure against.
  const addressOf = (other) => comparisonAddress([other, job.id]);
  load(list, "the jobs", () => jobList({ addressOf, except: job.id }));
}
