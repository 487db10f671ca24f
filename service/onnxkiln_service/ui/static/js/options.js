// Compiles a job's files again, with other sizes and options.

import { json } from "./api.js";
import { button, field, fill, h, select, showDialog, withCode } from "./dom.js";
import { showSize } from "./ports.js";
import { currentRoute } from "./router.js";
import { resubmit } from "./submit.js";

/** "a:b:1" gives ["a:b", "1"], as names may hold the separator. */
function splitLast(text, separator) {
  const position = text.lastIndexOf(separator);
  return [text.slice(0, position), text.slice(position + 1)];
}

const MOST_OPEN_FIELDS = 6;

export async function showOptions(context) {
  const { job, products, drafts, tabs } = context;
  const [targets, api] = await Promise.all([json("v1/targets"), json("openapi.json")]);
  if (currentRoute().id !== job.id) return;
  const dims = new TextFields("Named dimensions", drafts.options.dim, "=");
  const shapes = new TextFields(
    "Input shapes, as sizes or names between commas",
    drafts.options.shape,
    ":",
  );
  // A cancelled job's graph has yet to be made, and may wait behind the queue.
  const waiting = h("p", { class: "hint", role: "status" }, "Reading the model's inputs…");
  products.graph().then((graph) => {
    const inputs = graph?.inputs ?? [];
    const sizes = inputs.flatMap(({ dims }) => dims ?? []);
    dims.offer(sizes.filter((size) => !/^(\d+$|\?)/.test(size)).map((name) => [name, "any size"]));
    shapes.offer(inputs.map(({ node, dims }) => [node, dims?.map(showSize).join(",")]));
    waiting.remove();
  }, (error) => fill(waiting, `The model's inputs are not known: ${error.message}`));
  const code = codeFields(job.options, targets, api.components.schemas.Options.properties);
  const checks = checkFields(job.options);
  const onsubmit = (event) => {
    event.preventDefault(); // the dialog stays, in case the server refuses a value
    const changes = {
      shape: shapes.values(),
      dim: dims.values(),
      ...code.values(),
      ...checks.values(),
    };
    // From Result, the new job chooses its own tab, as it may fail its verification.
    const keepsTab = job.status === "succeeded" && tabs.current !== "result";
    resubmit(context, changes, [], keepsTab ? tabs.current : "");
  };
  const group = (title, fields) => h("fieldset", {}, h("legend", {}, title), fields);
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, "Sizes and target"),
    group("Code", code.fields),
    waiting,
    dims.element,
    shapes.element,
    group("Checks, which run the library on the server", checks.fields),
    drafts.names.length > 0 &&
      h("p", { class: "muted" }, `With your edits of ${drafts.names.join(" and ")}.`),
    h(
      "div",
      { class: "actions" },
      button("Cancel", () => dialog.close()),
      h("button", { class: "primary" }, "Compile again"),
    ),
  );
  const dialog = showDialog("Sizes and target", form);
}

/** The choices come from the server: its targets, and the `schema` of each option. */
function codeFields(options, targets, schema) {
  const usual = targets.find((each) => each.default).name;
  const names = new Set([...targets.map(({ name }) => name), options.target ?? usual]);
  const target = select([...names], options.target ?? usual, { onchange: offerPlatforms });
  const platform = h("select", { onchange: describePlatform });
  const note = h("p", { class: "hint" });
  const precision = select(schema.precision.enum, options.precision);
  const weights = select(schema.weights.enum, options.weights);
  const emit = select(schema.emit.enum, options.emit);
  const tag = h("input", { value: options.tag, placeholder: "none", spellcheck: "false" });
  const debug = h("input", { type: "checkbox", checked: options.debug });
  const platforms = () => targets.find(({ name }) => name === target.value)?.platforms ?? [];

  function offerPlatforms() {
    const chosen = platform.value || options.platform;
    const option = ({ name }) => h("option", { selected: name === chosen }, name);
    fill(platform, platforms().map(option));
    platform.disabled = !platforms().length;
    describePlatform();
  }

  function describePlatform() {
    const chosen = platforms().find(({ name }) => name === platform.value);
    fill(note, chosen ? !chosen.default && chosen.note : "For a browser or Node.");
  }

  offerPlatforms();
  // A default stays unspoken, so that the request is the same as one that never named it.
  const isDefault = () => platforms().find(({ name }) => name === platform.value)?.default;
  return {
    fields: [
      field("Target", target),
      field("Platform", platform),
      note,
      field("Precision", precision),
      h("p", { class: "hint" }, withCode(schema.precision.description)),
      field("Weights", weights),
      field("Emit", emit),
      field("Symbol tag", tag),
      h("label", { class: "check" }, debug, "Debug: keep source paths and lines in the library"),
    ],
    values: () => ({
      target: target.value === usual && !options.target ? null : target.value,
      platform: isDefault() ? null : platform.value,
      precision: precision.value,
      weights: weights.value,
      emit: emit.value,
      tag: tag.value.trim(),
      debug: debug.checked,
    }),
  };
}

function checkFields(options) {
  const [verify, profile] = ["verify", "profile"].map((name) =>
    h("input", { type: "checkbox", checked: options[name] })
  );
  const tolerance = h("input", {
    value: options.tolerance,
    placeholder: "0.001 for f32",
    oninput: () => verify.checked = true,
  });
  return {
    fields: [
      h("label", { class: "check" }, verify, "Verify against ONNX Runtime"),
      field("Tolerance", tolerance),
      h("label", { class: "check" }, profile, "Profile each kernel"),
    ],
    values: () => ({
      verify: verify.checked,
      tolerance: verify.checked && tolerance.value.trim(),
      profile: profile.checked,
    }),
  };
}

/** A field for each name that is in `given`, as NAME, separator, VALUE, or is offered later. */
class TextFields {
  #inputs = new Map();
  element = h("fieldset");

  constructor(title, given, separator) {
    Object.assign(this, { title, separator });
    this.given = new Map(given.map((text) => splitLast(text, separator)));
    this.offer([...this.given.keys()].map((name) => [name, ""]));
  }

  offer(placeholders) {
    for (const [name, placeholder] of placeholders) {
      if (!this.#inputs.has(name)) {
        this.#inputs.set(name, h("input", { value: this.given.get(name), spellcheck: "false" }));
      }
      this.#inputs.get(name).placeholder = placeholder ?? "";
    }
    const fields = [...this.#inputs].map(([name, input]) => field(name, input));
    const rest = fields.slice(MOST_OPEN_FIELDS);
    const more = rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), rest);
    const focused = document.activeElement;
    fill(this.element, h("legend", {}, this.title), fields.slice(0, MOST_OPEN_FIELDS), more);
    if (this.element.contains(focused)) focused.focus();
    this.element.hidden = !fields.length;
  }

  values() {
    return [...this.#inputs]
      .filter(([name, input]) => input.value.trim() || this.given.get(name) === "")
      .map(([name, input]) => name + this.separator + input.value.trim());
  }
}
