// A library of several models. Much that the page shows is about one, so it offers each alone.

import { button, h } from "./dom.js";
import { jobAddress } from "./router.js";
import { repeat } from "./submit.js";
import { modelsOf } from "./variant.js";

export function entriesAlone(job) {
  const open = ({ name }) => button(`Compile ${name} alone`, () => compileAlone(job, name));
  return h(
    "div",
    { class: "toolbar entries" },
    h("span", { class: "muted" }, "The graph and the checks take one model, with its own sizes."),
    job.own && modelsOf(job).map(open),
  );
}

/** Without the job's sizes, as those that are for the other models would be refused. */
function compileAlone(job, file) {
  const without = modelsOf(job).map(({ name }) => name).filter((name) => name !== file);
  return repeat(job, { without, shape: [], dim: [] }, (id) => jobAddress(id, "graph"));
}
