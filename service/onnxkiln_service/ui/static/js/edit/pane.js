// An editor over one of several named texts, whose edits go to the job's drafts.

import { LongLists } from "../code/long-lists.js";
import { announce, button, fill, select } from "../dom.js";
import { inputOf } from "./drafts.js";
import { resizedInputs } from "./inputs.js";

export class EditPane {
  name = null;
  refusal = null;
  onOpen = () => {};
  #shown = null; // the draft in the editor, and the stage that keeps it from being edited

  /** `kind` is the drafts' name for these texts. `fetchText` gives {text, problems, refusal}. */
  constructor(editor, { label, names, drafts, kind, fetchText }) {
    Object.assign(this, { editor, names, drafts, kind, fetchText });
    const reopen = () => this.open(this.chooser.value).catch((error) => announce(error.message));
    this.chooser = select(names, names[0], {
      "aria-label": label,
      hidden: !names.length,
      onchange: reopen,
    });
    this.revert = button("Revert", () => editor.revert(), { class: "quiet", hidden: true });
    drafts.onChange(({ isFromElsewhere }) => {
      this.#showEdits();
      const { draft, rival } = this.#shown ?? {};
      const isStale = draft !== this.#edits.get(this.name) || rival !== this.#rival(this.name);
      if (isFromElsewhere && this.#shown && isStale) reopen();
    });
    editor.lock();
  }

  get #edits() {
    return this.drafts[this.kind];
  }

  /** A compile starts from one text, so only one stage can have edits. */
  #rival(name) {
    return this.kind === "stages" && !this.#edits.has(name) ? this.drafts.stage : undefined;
  }

  async open(name) {
    const { editor, drafts, kind } = this;
    this.chooser.value = name;
    editor.lock();
    const { text, problems, refusal } = await this.fetchText(name);
    if (this.chooser.value !== name) return;
    const [draft, rival, lists] = [this.#edits.get(name), this.#rival(name), new LongLists()];
    this.#shown = { draft, rival };
    this.name = name;
    this.refusal = refusal ??
      (rival &&
        `Compile takes your edit of ${rival}. To edit ${name}, compile or revert that first.`);
    const short = lists.shorten(text);
    const onEdit = (edited) => {
      const sized = drafts.job.options.shape.map(inputOf);
      this.#shown.draft = edited === null ? undefined : lists.restore(edited);
      drafts.set(
        kind,
        name,
        this.#shown.draft ?? null,
        resizedInputs(sized, short, edited ?? short),
      );
    };
    editor.open({
      text: short,
      draft: draft && lists.shorten(draft),
      problems,
      onEdit: !this.refusal && onEdit,
    });
    this.#showEdits();
    this.onOpen();
  }

  #showEdits() {
    this.revert.hidden = !this.#edits.has(this.name);
    for (const option of this.chooser.options) {
      fill(option, option.value, this.#edits.has(option.value) && " (edited)");
    }
  }
}
