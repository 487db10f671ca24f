// Sends files to the server, shows the upload, and goes to the new job.

import { createJob } from "./api.js";
import { announce, button, failureState, fill, h } from "./dom.js";
import { bytes } from "./format.js";
import { jobAddress } from "./router.js";

const MODEL = /\.(onnx|mlir|onnxtxt|onnxtext|json)$/i;
const LIBRARY = /\.(onnx|onnxtxt|onnxtext)$/i;

/** The text of each function library sent from this tab, by job, for editing it later. */
export const libraries = new Map();

/** Guesses what each of several files chosen together is: as [role, file]. */
export function assignRoles(files) {
  const rank = (file) => /\.onnx$/i.test(file.name) ? 2 : Number(MODEL.test(file.name));
  const [model, ...others] = [...files].sort((a, b) => rank(b) - rank(a) || b.size - a.size);
  const role = ({ name }) =>
    /\.npz$/i.test(name) ? "inputs" : LIBRARY.test(name) ? "functions" : "data";
  return [["model", model], ...others.map((file) => [role(file), file])];
}

/** Compiles `job` again. A library replaces all of its libraries; other files are kept. */
export function resubmit(job, changes, parts = [], tab = "") {
  const without = parts.some(([role]) => role === "functions") ? "functions" : "";
  return submit(parts, { ...job.options, ...changes, from: job.id, without }, tab);
}

/** The upload is shown over the page, which keeps any edits should the server refuse them. */
export async function submit(parts, options = {}, tab = "") {
  const cancelling = new AbortController();
  const bar = h("progress", { "aria-label": "Upload" });
  const amount = h("p", { class: "muted" }, "Starting…");
  const title = parts.length ? `Uploading ${parts[0][1].name}` : "Starting the job";
  const close = () => dialog.close();
  const dialog = h("dialog", { class: "upload", "aria-label": title }, [
    h("h2", {}, title),
    bar,
    amount,
    h("div", { class: "actions" }, button("Cancel", close)),
  ]);
  dialog.onclose = () => {
    cancelling.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();

  const form = parts.length ? new FormData() : null;
  for (const [role, file] of parts) form.append(role, file);
  const onProgress = ({ loaded, total }) => {
    bar.value = loaded / total;
    fill(amount, `${bytes(loaded)} of ${bytes(total)}`);
  };
  try {
    const job = await createJob(options, form, onProgress, cancelling.signal);
    const library = parts.find(([role, file]) => role === "functions" && /te?xt$/.test(file.name));
    libraries.set(job.id, await library?.[1].text() ?? libraries.get(options.from));
    location.hash = jobAddress(job.id, tab);
    close();
  } catch (error) {
    if (cancelling.signal.aborted) return announce("The upload was cancelled.");
    fill(dialog, failureState("The job was not accepted", error, button("Close", close)));
    dialog.querySelector("button").focus();
  }
}
