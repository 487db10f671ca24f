// Sends files to the server, shows the upload, and goes to the new job.

import { createJob, jobPath, request } from "./api.js";
import { announce, button, failureState, fill, h, showDialog } from "./dom.js";
import { bytes } from "./format.js";
import { jobAddress } from "./router.js";

/** Compiles a job again, with its edits. `parts` are added to its files, or replace namesakes. */
export function resubmit({ job, drafts }, changes = {}, parts = [], tab = "") {
  if (drafts.stages.size > 1) {
    const names = [...drafts.stages.keys()].join(" and ");
    return announce(`You have edited ${names}. Only one can be compiled, so revert the others.`);
  }
  const [edits, emptied] = drafts.request();
  const without = [...emptied, ...changes.without ?? []];
  const gone = [...without, ...parts.map(([, file]) => file.name)];
  const kept = edits.filter(([, file]) => !gone.includes(file.name));
  const options = { ...drafts.options, ...changes, without, from: job.id };
  return submit([...parts, ...kept], options, (id) => jobAddress(id, tab));
}

/** Compiles a job again as it was, without any edits. */
export const repeat = (job, changes, addressOf) =>
  submit([], { ...job.options, ...changes, from: job.id }, addressOf);

/** The upload is shown over the page, which keeps any edits should the server refuse them. */
export async function submit(parts, options = {}, addressOf = jobAddress) {
  const cancelling = new AbortController();
  const bar = h("progress", { "aria-label": "Upload" });
  const amount = h("p", { class: "muted" }, "Starting…");
  const title = parts.length ? `Uploading ${parts[0][1].name}` : "Starting the job";
  const close = () => dialog.close();
  const actions = h("div", { class: "actions" }, button("Cancel", close));
  const dialog = showDialog(title, [h("h2", {}, title), bar, amount, actions], { class: "upload" });
  dialog.addEventListener("close", () => cancelling.abort());

  const form = parts.length ? new FormData() : null;
  for (const [role, file] of parts) form.append(role, file);
  const onProgress = ({ loaded, total }) => {
    bar.value = loaded / total;
    fill(amount, `${bytes(loaded)} of ${bytes(total)}`);
  };
  try {
    const job = await createJob(options, form, onProgress, cancelling.signal);
    if (cancelling.signal.aborted) {
      await request(jobPath(job.id), { method: "DELETE" });
      return announce("The upload was cancelled.");
    }
    location.hash = addressOf(job.id);
    close();
  } catch (error) {
    if (cancelling.signal.aborted) return announce("The upload was cancelled.");
    fill(dialog, failureState("The job was not accepted", error, button("Close", close)));
    dialog.querySelector("button").focus();
  }
}
