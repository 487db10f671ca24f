// The bar above a finished job: what it is, and what can be done with it as a whole.

import { jobPath, json, request } from "./api.js";
import { actionButton, announce, button, copy, fill, h } from "./dom.js";
import { chooseRival } from "./compare/chooser.js";
import { discardDrafts } from "./edit/drafts.js";
import { plural } from "./format.js";
import { showFiles } from "./files/list.js";
import { showOptions } from "./options.js";
import { statusChip, timeTaken } from "./progress.js";
import { storedToken } from "./token.js";
import { describe, nameOf, variantOf } from "./variant.js";

export function titleBar(context) {
  const { job } = context;
  const facts = [
    timeTaken(job),
    ...variantOf(job),
    !job.own && `shared with you by ${job.owner}, to read`,
  ];
  const remove = async () => {
    const which = [...describe(job), `started ${new Date(job.created).toLocaleString()}`];
    if (!confirm(`Delete the job for ${nameOf(job)}, with its files?\n\n${which.join("\n")}`)) {
      return;
    }
    await request(jobPath(job.id), { method: "DELETE" });
    await discardDrafts(job.id);
    location.hash = "#/";
  };
  return h(
    "div",
    { class: "title-bar" },
    h("h1", {}, nameOf(job)),
    statusChip(job),
    h("span", { class: "muted facts" }, facts.filter(Boolean).join(" · ")),
    job.own &&
      [editsReminder(context), actionButton("Sizes and target…", () => showOptions(context))],
    button(plural(job.files.length, "file"), () => showFiles(context), { class: "quiet" }),
    button("Compare…", () => chooseRival(job), { class: "quiet" }),
    sharing(job),
    job.own && keeping(job),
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

function keeping(job) {
  const toggle = async () => {
    const method = job.kept ? "DELETE" : "POST";
    ({ kept: job.kept, expires: job.expires } = await json(`${jobPath(job.id)}/keep`, { method }));
    show();
  };
  const control = actionButton("", toggle, { class: "quiet" });
  const show = () => {
    const day = new Date(job.expires).toLocaleDateString([], { month: "short", day: "numeric" });
    fill(control, job.kept ? "Kept" : job.expires ? `Keep past ${day}` : "Keep");
    control.ariaPressed = String(job.kept);
  };
  show();
  return control;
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
      isPrivate
        ? "Address copied. With it, any token can read this job and its files."
        : "Address copied.",
    );
  };
  const stop = actionButton("Stop sharing", () => setShared("DELETE"), {
    class: "quiet",
    hidden: !(isPrivate && job.shared),
  });
  return [actionButton(isPrivate ? "Share" : "Copy address", share, { class: "quiet" }), stop];
}
