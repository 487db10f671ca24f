// A row of a form for one of a job's files, which can be replaced or left out.

import { announce, button, fill, h } from "../dom.js";
import { fileOf } from "../variant.js";

export class FileField {
  #name = h("span");

  /** `pack` makes the one file to send from those that are chosen. */
  constructor(job, role, label, { pack = ([file]) => file, takesMany = false } = {}) {
    Object.assign(this, { role, pack });
    const chooser = (text, what, attributes) => {
      // A file from a folder has its path in it as its name, as one that is dropped does.
      const named = (file) => new File([file], file.webkitRelativePath || file.name);
      const onchange = () => {
        if (input.files.length) this.take([...input.files].map(named));
        input.value = "";
      };
      const input = h("input", { type: "file", hidden: true, onchange, ...attributes });
      const name = `Choose ${what}`;
      return [input, button(text, () => input.click(), { class: "link", "aria-label": name })];
    };
    const noun = label.toLowerCase();
    this.remove = button("Remove", () => this.#set(null), {
      class: "link",
      "aria-label": `Remove the ${noun}`,
    });
    const controls = [
      this.#name,
      chooser(takesMany ? "Files…" : "Choose…", `the ${noun}`, { multiple: takesMany }),
      takesMany && chooser("Folder…", `a folder of ${noun}`, { webkitdirectory: true }),
      this.remove,
    ];
    this.element = h(
      "div",
      { class: "field", role: "group", "aria-label": label },
      label,
      h("div", { class: "row" }, controls),
    );
    this.#set(fileOf(job, role));
  }

  take(files) {
    const packing = async () => this.#set(await this.pack(files));
    this.#name.ariaBusy = "true";
    this.pending = packing().catch((error) => announce(error.message))
      .finally(() => this.#name.ariaBusy = null);
  }

  #set(file) {
    this.file = file;
    fill(this.#name, file?.name ?? h("span", { class: "muted" }, "none"));
    this.remove.hidden = !file;
  }

  /** A field that is hidden sends nothing, and keeps nothing of the job's. */
  get isEmpty() {
    return !this.file || this.element.hidden;
  }

  get parts() {
    return !this.isEmpty && this.file instanceof File ? [[this.role, this.file]] : [];
  }
}
