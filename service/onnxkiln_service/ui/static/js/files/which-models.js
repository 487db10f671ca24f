// Asks which of several models are to be compiled.

import { button, h, showDialog } from "../dom.js";
import { bytes } from "../format.js";

/** Gives the `chosen`, and the `libraries` of functions. Never resolves if the user cancels. */
export function askForModels(models) {
  return new Promise((resolve) => {
    const areLibraries = h("input", { type: "checkbox" });
    const answer = (chosen) => {
      dialog.close();
      const others = models.filter((model) => !chosen.includes(model));
      resolve({ chosen, libraries: areLibraries.checked ? others : [] });
    };
    const ticked = () => models.filter((_, index) => ticks[index].checked);
    const together = button("Compile the ticked as one library", () => answer(ticked()), {
      class: "primary",
      disabled: true,
    });
    const ticks = models.map(({ name }) =>
      h("input", {
        type: "checkbox",
        "aria-label": `Make an entry of ${name}`,
        onchange: () => together.disabled = !ticked().length,
      })
    );
    const choice = (model, index) => {
      const label = [model.name, h("span", { class: "muted" }, ` ${bytes(model.size)}`)];
      return [ticks[index], button(label, () => answer([model]))];
    };
    const title = "Which model is to be compiled?";
    const dialog = showDialog(
      title,
      h("form", { method: "dialog" }, [
        h("h2", {}, title),
        h(
          "p",
          { class: "muted" },
          "Choose one, or tick several for a library with an entry for each.",
        ),
        h("div", { class: "choices" }, models.map(choice)),
        h("label", { class: "check" }, areLibraries, "The others define its functions"),
        h("div", { class: "actions" }, h("button", {}, "Cancel"), together),
      ]),
    );
  });
}
