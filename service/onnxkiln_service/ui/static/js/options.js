// Compiles a job's files again, with other sizes or for another target.

import { json } from "./api.js";
import { button, field, h, select } from "./dom.js";
import { showSize } from "./ports.js";
import { resubmit } from "./submit.js";

/** "a:b:1" gives ["a:b", "1"], as names may hold the separator. */
function splitLast(text, separator) {
  const position = text.lastIndexOf(separator);
  return [text.slice(0, position), text.slice(position + 1)];
}

export async function showOptions({ job, products, tabs }) {
  const [targets, graph] = await Promise.all([json("v1/targets"), products.graph()]);
  const inputs = graph?.inputs ?? [];
  const symbols = inputs.flatMap(({ dims }) => dims ?? []).filter((dim) => !/^(\d+$|\?)/.test(dim));
  const dims = textFields(job.options.dim, "=", symbols.map((name) => [name, "any size"]));
  const shapes = textFields(
    job.options.shape,
    ":",
    inputs.map(({ node, dims }) => [node, dims?.map(showSize).join(",")]),
  );
  const names = new Set([...targets.map(({ name }) => name), job.options.target].filter(Boolean));
  const usual = targets.find((each) => each.default)?.name;
  const target = select([...names], job.options.target ?? usual);
  const [verify, profile] = ["verify", "profile"].map((name) =>
    h("input", { type: "checkbox", checked: job.options[name] })
  );
  const onsubmit = (event) => {
    event.preventDefault(); // the dialog stays, in case the server refuses a value
    const changes = {
      target: target.value,
      shape: shapes.values(),
      dim: dims.values(),
      verify: verify.checked,
      profile: profile.checked,
    };
    resubmit(job, changes, [], job.status === "succeeded" ? tabs.current : "");
  };
  const group = (title, fields) =>
    fields.length > 0 && h("fieldset", {}, h("legend", {}, title), fields);
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, "Sizes and target"),
    group("Named dimensions", dims.fields),
    group("Input shapes, as sizes or names between commas", shapes.fields),
    group("Code", [
      field("Target", target),
      h("label", { class: "check" }, verify, "Verify against ONNX Runtime"),
      h("label", { class: "check" }, profile, "Profile each kernel"),
    ]),
    h(
      "div",
      { class: "actions" },
      button("Cancel", () => dialog.close()),
      h("button", { class: "primary" }, "Compile again"),
    ),
  );
  const dialog = h(
    "dialog",
    { "aria-label": "Sizes and target", onclose: () => dialog.remove() },
    form,
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** A field for each name that is in `given` (as NAME, separator, VALUE) or has a placeholder. */
function textFields(given, separator, placeholders) {
  const values = new Map(given.map((text) => splitLast(text, separator)));
  const hints = new Map(placeholders);
  const inputs = [...new Set([...hints.keys(), ...values.keys()])].map((name) => [
    name,
    h("input", { value: values.get(name), placeholder: hints.get(name), spellcheck: "false" }),
  ]);
  return {
    fields: inputs.map(([name, input]) => field(name, input)),
    values: () =>
      inputs
        .filter(([name, input]) => input.value.trim() || values.get(name) === "")
        .map(([name, input]) => name + separator + input.value.trim()),
  };
}
