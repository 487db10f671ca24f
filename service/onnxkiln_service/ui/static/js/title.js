// The bar above a finished job: what it is, and what can be done with it as a whole.

import { jobPath, json, request } from "./api.js";
import { actionButton, announce, button, copy, h } from "./dom.js";
import { discardDrafts } from "./edit/drafts.js";
import { showOptions } from "./options.js";
import { statusChip, timeTaken } from "./progress.js";
import { storedToken } from "./token.js";
import { variantOf } from "./variant.js";

export function titleBar(context) {
  const { job } = context;
  const facts = [timeTaken(job), ...variantOf(job), !job.own && "shared with you, to read"];
  const remove = async () => {
    if (!confirm(`Delete the job for ${job.name}, with its files?`)) return;
    await request(jobPath(job.id), { method: "DELETE" });
    await discardDrafts(job.id);
    location.hash = "#/";
  };
  return h(
    "div",
    { class: "title-bar" },
    h("h1", {}, job.name),
    statusChip(job),
    h("span", { class: "muted facts" }, facts.filter(Boolean).join(" · ")),
    job.own &&
      [editsReminder(context), actionButton("Sizes and target…", () => showOptions(context))],
    sharing(job),
    job.own && actionButton("Delete", remove, { class: "quiet" }),
  );
}

function editsReminder({ drafts, tabs }) {
  const reminder = button("Has edits", () => tabs.show("edit"), {
    class: "chip edited",
    title: "Every compile from this page takes your edits.",
  });
  const update = () => reminder.hidden = !drafts.names.length;
  drafts.onChange(update);
  update();
  return reminder;
}

/** A server without tokens shows every job to everyone, so there the address is enough. */
function sharing(job) {
  const isPrivate = job.own && Boolean(storedToken());
  const setShared = async (method) => {
    ({ shared: job.shared } = await json(`${jobPath(job.id)}/share`, { method }));
    stop.hidden = !job.shared;
  };
  const share = async () => {
    if (isPrivate) await setShared("POST");
    await copy(location.href);
    announce(
      isPrivate ? "Address copied. With it, any token can read this job." : "Address copied.",
    );
  };
  const stop = actionButton("Stop sharing", () => setShared("DELETE"), {
    class: "quiet",
    hidden: !(isPrivate && job.shared),
  });
  return [actionButton(isPrivate ? "Share" : "Copy address", share, { class: "quiet" }), stop];
}
