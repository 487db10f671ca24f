// The texts that the editor opens: a stage of the job, or one of its function libraries.

import { IR_STAGES } from "../progress.js";

const NEW_LIBRARY = "functions.onnxtxt";
const MAX_WHOLE_ELEMENTS = 250_000;
const ELIDED = /<__elided__> : tensor<((?:\d+x)*)/g;
const LIBRARY_COPY = /^ {2}func\.func .* kiln\.library = "\w+".*\n(?: {3,}.*\n)* {2}\}.*\n/gm;

const plain = (text) => text.replace(/\r\n?/g, "\n");
const problemAt = (line, { severity, message }) => ({ line, severity, message });
const libraries = (job) => job.files.filter(({ role }) => role === "functions");

/** Gives {text, problems, refusal}; with a refusal, the text can be read but not edited. */
export async function stageText({ job, products }, stage) {
  const listing = await products.listing(stage);
  const problems = job.diagnostics.filter(({ severity }) => severity !== "note").flatMap((each) => {
    const index = listing.lineOf(each.location);
    return index === undefined ? [] : [problemAt(index + 1, each)];
  });
  let text = `${listing.lines.join("\n")}\n`;
  // The server gives the first two stages their weights back. A later one must hold its own.
  const elements = IR_STAGES.indexOf(stage) > 1 ? elidedElements(text) : 0;
  if (elements > MAX_WHOLE_ELEMENTS) {
    const refusal = "The weights are too large to edit at this stage. Edit imported or inferred.";
    return { text, problems, refusal };
  }
  if (elements) text = await products.text(stage, { elide: false });
  // A function is edited in its library, so a dump's copy of it would only mislead.
  if (libraries(job).length) text = text.replace(LIBRARY_COPY, "");
  return { text: plain(text), problems };
}

function elidedElements(text) {
  const count = (sizes) => sizes.split("x").reduce((product, size) => product * (size || 1), 1);
  return [...text.matchAll(ELIDED)].reduce((sum, [, sizes]) => sum + count(sizes), 0);
}

/** Those of the job, and one to write in if it has no text among them. */
export async function libraryNames({ job, products }) {
  const files = libraries(job);
  const areText = await Promise.all(files.map((file) => products.isText(file)));
  const names = (isText) => files.filter((_, n) => areText[n] === isText).map(({ name }) => name);
  return [...areText.includes(true) ? names(true) : [NEW_LIBRARY], ...names(false)];
}

export async function libraryText({ job, products }, name) {
  const file = libraries(job).find((each) => each.name === name);
  if (!file) return { text: "", problems: [] };
  if (!await products.isText(file)) {
    return { text: "# This library is not text. Delete this line to compile without it.\n" };
  }
  const problems = job.diagnostics
    .filter(({ location }) => location.file === name && location.line)
    .map((each) => problemAt(each.location.line, each));
  return { text: plain(await products.fileText(file)), problems };
}
