// The recent jobs, as rows that lead to them.

import { jobPath, json, query } from "./api.js";
import { button, emptyState, fill, h, load } from "./dom.js";
import { ago } from "./format.js";
import { isFinished, statusChip } from "./progress.js";
import { jobAddress } from "./router.js";
import { describe, nameOf } from "./variant.js";

const PAGE_SIZE = 10;
const REFRESH_MS = 1500;

/** A row leads to `addressOf` its ID. The job `except` has none. */
export async function jobList({ addressOf = jobAddress, except, after } = {}) {
  const { jobs, next } = await json(`v1/jobs?${query({ limit: PAGE_SIZE, after })}`);
  const listed = jobs.filter(({ id }) => id !== except);
  if (!listed.length && !after) {
    return emptyState(`No ${except ? "other " : ""}jobs yet`, "What you compile is listed here.");
  }
  const older = h("div");
  const showOlder = () =>
    load(older, "older jobs", () => jobList({ addressOf, except, after: next }));
  fill(older, next && button("Show older jobs", showOlder, { class: "quiet" }));
  return [listed.map((job) => jobRow(job, addressOf(job.id))), older];
}

function jobRow(job, href) {
  const error = job.diagnostics.find(({ severity }) => severity === "error");
  const about = [describe(job).join(" · "), error?.message].filter(Boolean).join(" — ");
  const row = h(
    "a",
    { class: "job-row", href },
    statusChip(job),
    h("span", {}, h("strong", {}, nameOf(job)), h("span", { class: "muted", title: about }, about)),
    h("time", { class: "muted", datetime: job.created }, ago(job.created)),
  );
  if (!isFinished(job)) setTimeout(() => refresh(row, job), REFRESH_MS);
  return row;
}

/** Asks again and again, as a browser has too few connections to wait on one for each row. */
async function refresh(row, job) {
  if (!row.isConnected) return;
  const latest = await json(jobPath(job.id)).catch((error) => error.status === 404 ? null : job);
  if (!latest) row.remove();
  else if (latest.status === job.status) setTimeout(() => refresh(row, job), REFRESH_MS);
  else row.replaceWith(jobRow(latest, row.hash));
}
