// The Edit tab: a job's text and its function libraries, compiled as a new job.

import { announce, button, fill, h, select } from "../dom.js";
import { IR_STAGES } from "../progress.js";
import { currentRoute, remember } from "../router.js";
import { resubmit } from "../submit.js";
import { CodeEditor } from "./ace.js";
import { libraryNames, libraryText, stageText } from "./texts.js";

export const isEditable = (stage) => ["source", ...IR_STAGES].includes(stage);

/** Opens on `stage` at `line`, or with the `skeleton` of a function added to the library. */
export async function editorView(context, { stage, line, skeleton } = {}) {
  const { job, products, drafts, selection } = context;
  const stages = (await products.stages()).filter(isEditable);
  const compile = () => resubmit(context);
  const [model, library] = await Promise.all([
    textPane("Model text", "Stage to edit", stages, drafts.stages, stageText),
    textPane(
      "Function library",
      "Library",
      await libraryNames(context),
      drafts.libraries,
      libraryText,
    ),
  ]);

  async function textPane(label, chooserLabel, names, texts, fetchText) {
    const editor = await CodeEditor.create(label, compile);
    const onchange = () => open(chooser.value).then(showSelection, (e) => announce(e.message));
    const chooser = select(names, names[0], { "aria-label": chooserLabel, onchange });
    const revert = button("Revert", () => editor.revert(), { class: "quiet" });
    const pane = { editor, chooser, revert, open };
    async function open(name) {
      chooser.value = name;
      editor.lock();
      const { text, problems, refusal } = await fetchText(context, name);
      if (chooser.value !== name) return;
      const onEdit = !refusal && ((edited) => drafts.set(texts, name, edited));
      editor.open({ text, draft: texts.get(name), problems, onEdit });
      Object.assign(pane, { name, refusal });
      // Of several edited stages, the one that is open is compiled.
      if (texts.has(name)) drafts.set(texts, name, texts.get(name));
      describe();
    }
    return pane;
  }

  const notice = h("p", { class: "notice", role: "status" });
  function describe() {
    for (const [pane, texts] of [[model, drafts.stages], [library, drafts.libraries]]) {
      pane.revert.hidden = !texts.has(pane.name);
      for (const option of pane.chooser.options) {
        fill(option, option.value, texts.has(option.value) && " (edited)");
      }
    }
    const isLate = IR_STAGES.indexOf(drafts.stage) > 1;
    const elsewhere = drafts.stage && drafts.stage !== model.name;
    const text = model.refusal ||
      elsewhere && `Compile takes your edit of ${drafts.stage}, not this text.` ||
      isLate && drafts.libraries.size &&
        `Functions are inlined before ${drafts.stage}, so the library has no effect on it.`;
    notice.hidden = !fill(notice, text || null).textContent;
    if (model.name && view.isConnected) remember(job, { edit: model.name });
  }

  async function showSelection() {
    const [place = selection.diagnostic?.location] = selection.references;
    if (!place) return;
    if (place.file === library.name) library.editor.goTo(place.line);
    const index = model.name && (await products.listing(model.name)).lineOf(place);
    if (index >= 0) model.editor.goTo(index + 1, place.file !== library.name);
  }

  const bar = (...content) => h("div", { class: "toolbar" }, content);
  const run = button("Compile", compile, { class: "primary push", title: "Ctrl+Enter" });
  const libraryBar = bar(h("h2", {}, "Functions"), library.chooser, library.revert);
  const view = h(
    "div",
    { class: "split editor" },
    h(
      "section",
      { class: "pane" },
      bar(stages.length > 0 && model.chooser, model.revert, run),
      notice,
      model.editor.element,
    ),
    h("section", { class: "pane" }, libraryBar, library.editor.element),
  );

  const first = [stage, currentRoute().edit, drafts.stage, ...stages].find((it) =>
    stages.includes(it)
  );
  const faulty = [...library.chooser.options].find(({ value }) =>
    !skeleton && value === selection.diagnostic?.location.file
  );
  await Promise.all([
    first && model.open(first),
    library.open(faulty?.value ?? library.chooser.value),
  ]);
  if (!first) model.editor.open({ text: "" });
  drafts.onChange(() => view.isConnected && describe());
  selection.onChange(() => view.checkVisibility() && showSelection());
  if (skeleton) library.editor.append(skeleton, skeleton.split("\n")[1].trim());
  else if (line) model.editor.goTo(line);
  else await showSelection();
  describe();
  return view;
}
