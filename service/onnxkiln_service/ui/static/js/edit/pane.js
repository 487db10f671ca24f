// An editor over one of several named texts, whose edits go to the job's drafts.

import { announce, button, fill, select } from "../dom.js";

export class EditPane {
  name = null;
  refusal = null;
  onOpen = () => {};

  /** `edits` is the drafts' map for these texts. `fetchText` gives {text, problems, refusal}. */
  constructor(editor, { label, names, drafts, edits, fetchText }) {
    Object.assign(this, { editor, names, drafts, edits, fetchText });
    this.chooser = select(names, names[0], {
      "aria-label": label,
      hidden: !names.length,
      onchange: () => this.open(this.chooser.value).catch((error) => announce(error.message)),
    });
    this.revert = button("Revert", () => editor.revert(), { class: "quiet", hidden: true });
    drafts.onChange(() => this.#showEdits());
    editor.lock();
  }

  async open(name) {
    const { editor, drafts, edits } = this;
    this.chooser.value = name;
    editor.lock();
    const { text, problems, refusal } = await this.fetchText(name);
    if (this.chooser.value !== name) return;
    const onEdit = !refusal && ((edited) => drafts.set(edits, name, edited));
    editor.open({ text, draft: edits.get(name), problems, onEdit });
    Object.assign(this, { name, refusal });
    // Of several edited stages, the one that is open is compiled.
    if (edits.has(name)) drafts.set(edits, name, edits.get(name));
    this.#showEdits();
    this.onOpen();
  }

  #showEdits() {
    this.revert.hidden = !this.edits.has(this.name);
    for (const option of this.chooser.options) {
      fill(option, option.value, this.edits.has(option.value) && " (edited)");
    }
  }
}
