// The Edit tab: a job's text and its function libraries, compiled as a new job.

import { button, fill, h } from "../dom.js";
import { IR_STAGES } from "../progress.js";
import { currentRoute, remember } from "../router.js";
import { resubmit } from "../submit.js";
import { CodeEditor } from "./ace.js";
import { EditPane } from "./pane.js";
import { libraryNames, libraryText, stageText } from "./texts.js";

export const isEditable = (stage) => ["source", ...IR_STAGES].includes(stage);

/** Opens on `stage` at `line`, or with the `skeleton` of a function added to the library. */
export async function editorView(context, { stage, line, skeleton } = {}) {
  const { job, products, drafts, selection } = context;
  const compile = () => resubmit(context);
  const model = new EditPane(await CodeEditor.create("Model text", compile), {
    label: "Stage to edit",
    names: (await products.stages()).filter(isEditable),
    drafts,
    kind: "stages",
    fetchText: (name) => stageText(context, name),
  });
  const library = new EditPane(await CodeEditor.create("Function library", compile), {
    label: "Library",
    names: await libraryNames(context),
    drafts,
    kind: "libraries",
    fetchText: (name) => libraryText(context, name),
  });
  const openFirst = (pane, wishes) => {
    const name = [...wishes, ...pane.names].find((each) => pane.names.includes(each));
    return name && pane.open(name);
  };
  await Promise.all([
    openFirst(model, [stage, currentRoute().edit, drafts.stage]),
    openFirst(library, skeleton ? [] : [selection.diagnostic?.location.file]),
  ]);

  const notice = h("p", { class: "notice", role: "status" });
  const showNotice = () => notice.hidden = !fill(notice, noticeFor(context, model)).textContent;
  const showStage = () => {
    showNotice();
    remember(job, { edit: model.name });
  };
  const showSelection = () => goToSelection(context, model, library);
  model.onOpen = () => {
    showStage();
    showSelection();
  };
  drafts.onChange(showNotice);
  selection.onChange(() => model.editor.element.checkVisibility() && showSelection());
  showStage();
  if (skeleton) library.editor.append(skeleton);
  else if (line) model.editor.goTo(line);
  else await showSelection();

  const run = button("Compile", compile, { class: "primary push", title: "Ctrl+Enter" });
  const section = (tools, ...content) =>
    h("section", { class: "pane" }, h("div", { class: "toolbar" }, tools), content);
  return h(
    "div",
    { class: "split editor" },
    section([model.chooser, model.revert, run], notice, model.editor.element),
    section([h("h2", {}, "Functions"), library.chooser, library.revert], library.editor.element),
  );
}

/** Says so whenever a compile would not do what the editor suggests. */
function noticeFor({ job, drafts }, model) {
  if (model.refusal) return model.refusal;
  const upload = IR_STAGES.find((name) => name in job.artifacts);
  const compiled = IR_STAGES.includes(drafts.stage) ? drafts.stage : upload;
  if (IR_STAGES.indexOf(compiled) > 1 && drafts.libraries.size > 0) {
    return `Functions are inlined before ${compiled}, so the library has no effect on it.`;
  }
  if (IR_STAGES.indexOf(model.name) > 0) return null; // it has the options' sizes in it
  const { shape, dim } = drafts.options;
  const dropped = job.options.shape.filter((text) => !shape.includes(text));
  const kept = [...shape, ...dim];
  return [
    dropped.length > 0 && `Your edit takes the place of the option shape ${dropped.join(" ")}. `,
    kept.length > 0 && `The job's options also set these sizes: ${kept.join(" ")}.`,
  ];
}

async function goToSelection({ products, selection }, model, library) {
  const [place = selection.diagnostic?.location] = selection.references;
  if (!place) return;
  const isInLibrary = place.file === library.name;
  if (isInLibrary) library.editor.goTo(place.line);
  const index = model.name ? (await products.listing(model.name)).lineOf(place) : undefined;
  if (index >= 0) model.editor.goTo(index + 1, !isInLibrary);
}
