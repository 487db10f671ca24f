// One stage of a job as text, tied to the selection; and two of these side by side.

import { button, emptyState, fill, h, load, select } from "../dom.js";
import { editorView, isEditable } from "../edit/view.js";
import { plural } from "../format.js";
import { currentRoute, remember } from "../router.js";
import { LineView } from "./lines.js";

export async function stagesView(context) {
  const stages = await context.products.stages();
  if (!stages.length) return emptyState("There are no stages", "The file could not be read.");
  const pair = stages.includes("fused") ? ["inferred", "fused"] : [stages[0], stages.at(-1)];
  const panes = [...new Set(pair)].map((stage, side) =>
    new CodePane(context, stages, stage, side ? "right" : "left").element
  );
  return h("div", { class: "split" }, panes);
}

export class CodePane {
  #listing = null;
  #view = null;
  #marked = [];
  #body = h("div", { class: "fill" });
  #count = h("span", { class: "muted count", role: "status" });

  /** The address records the stage under `name`. Where it has none, the pane opens on `usual`. */
  constructor(context, stages, usual, name) {
    this.context = context;
    const recorded = currentRoute()[name];
    this.chooser = select(stages, stages.includes(recorded) ? recorded : usual, {
      "aria-label": "Stage",
      onchange: () => {
        remember(context.job, { [name]: this.chooser.value });
        this.#open();
      },
    });
    this.search = h("input", {
      type: "search",
      placeholder: "Find in text",
      "aria-label": "Find in text",
      oninput: () => this.#update(),
      onkeydown: ({ key, shiftKey }) => key === "Enter" && this.#step(shiftKey ? -1 : 1),
    });
    this.edit = button("Edit", () => this.#edit(), { class: "quiet push" });
    const arrow = (text, label, step) =>
      button(text, () => this.#step(step), { class: "quiet", "aria-label": label, title: label });
    const arrows = [arrow("↑", "Previous mark", -1), arrow("↓", "Next mark", 1)];
    const toolbar = h(
      "div",
      { class: "toolbar" },
      this.chooser,
      this.search,
      arrows,
      this.#count,
      this.edit,
    );
    this.element = h("section", { class: "pane" }, toolbar, this.#body);
    context.selection.onChange(() => {
      this.search.value = "";
      this.#update(context.selection.origin !== this);
    });
    this.#open();
  }

  #open() {
    const stage = this.chooser.value;
    this.edit.hidden = !this.context.job.own || !isEditable(stage);
    this.#view?.mark(new Map(), "");
    this.#view = null;
    fill(this.#count);
    const isStored = ["source", "imported"].includes(stage);
    load(
      this.#body,
      `the ${stage} text${isStored ? "" : ", which is compiled on demand"}`,
      async () => {
        const listing = await this.context.products.listing(stage);
        if (stage !== this.chooser.value) return null;
        const pick = (index) => this.context.selection.move(listing.origins[index] ?? [], this);
        this.#listing = listing;
        this.#view = new LineView(listing, `The ${stage} text`, pick);
        this.#update();
        return this.#view.element;
      },
    );
  }

  #update(scroll = true) {
    if (!this.#view) return;
    const marks = this.search.value ? this.#matches() : this.#selected();
    this.#marked = [...marks.keys()].sort((a, b) => a - b);
    this.#view.mark(marks, this.search.value);
    const isLooking = this.search.value || this.context.selection.references.length || marks.size;
    const lines = plural(this.#listing.lines.length, "line");
    fill(this.#count, isLooking ? `${marks.size.toLocaleString("en")} of ${lines}` : lines);
    const [place] = this.context.selection.references;
    const start = !this.search.value && place?.path && this.#listing.lineOf(place);
    if (scroll && marks.size) this.#view.reveal(marks.has(start) ? start : this.#marked[0]);
  }

  #matches() {
    const wanted = this.search.value.toLowerCase();
    const marks = new Map();
    this.#view.lines.forEach((line, index) => {
      if (line.toLowerCase().includes(wanted)) marks.set(index, "marked");
    });
    return marks;
  }

  #selected() {
    const { selection } = this.context;
    const { location, severity } = selection.diagnostic ?? {};
    // A note's node is selected together with its diagnostic, but is not at fault.
    const isProblem = location && (selection.references[0] ?? location) === location &&
      selection.origin !== this;
    const kind = isProblem && severity === "error" ? "error" : "marked";
    if (isProblem && location.line && location.file === this.#listing.file) {
      return new Map([[location.line - 1, kind]]);
    }
    return new Map(this.#listing.marked(selection).map((index) => [index, kind]));
  }

  /** Goes to the start of the next or previous run of marked lines. */
  #step(direction) {
    const starts = this.#marked.filter((index, n) =>
      this.search.value || this.#marked[n - 1] !== index - 1
    );
    if (!this.#view || !starts.length) return;
    if (direction < 0) starts.reverse();
    this.#view.reveal(
      starts.find((index) => (index - this.#view.cursor) * direction > 0) ?? starts[0],
    );
  }

  #edit() {
    const place = { stage: this.chooser.value, line: this.#view?.cursor + 1 };
    this.context.tabs.show("edit", () => editorView(this.context, place));
  }
}
