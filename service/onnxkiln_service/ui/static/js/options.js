// Compiles a job's files again, with other sizes and options.

import { json } from "./api.js";
import { announce, button, field, fill, h, select, showDialog, withCode } from "./dom.js";
import { FileField } from "./files/field.js";
import { packSamples, samplesAmong } from "./files/samples.js";
import { byRole } from "./files/taking.js";
import { showSize } from "./ports.js";
import { currentRoute } from "./router.js";
import { resubmit } from "./submit.js";
import { hasEntries } from "./variant.js";

/** "a:b:1" gives ["a:b", "1"], as names may hold the separator. */
function splitLast(text, separator) {
  const position = text.lastIndexOf(separator);
  return [text.slice(0, position), text.slice(position + 1)];
}

const MOST_OPEN_FIELDS = 6;

/** It opens with the job's options, and `suggested` in their place. */
export async function showOptions(context, suggested = {}) {
  const { job, products, drafts, tabs } = context;
  const options = { ...job.options, ...suggested };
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
    const ofEntries = Object.values(job.signature?.entries ?? {}).flatMap(({ inputs }) => inputs);
    const inputs = graph?.inputs ?? ofEntries.map(({ name, dims }) => ({ node: name, dims }));
    const sizes = inputs.flatMap(({ dims }) => dims ?? []);
    dims.offer(sizes.filter((size) => !/^(\d+$|\?)/.test(size)).map((name) => [name, "any size"]));
    shapes.offer(inputs.map(({ node, dims }) => [node, dims?.map(showSize).join(",")]));
    waiting.remove();
  }, (error) => fill(waiting, `The model's inputs are not known: ${error.message}`));
  const schema = api.components.schemas.Options.properties;
  const code = codeFields(options, targets, hasEntries(job) ? forEntries(schema) : schema);
  const isAuto = () => code.values().precision === "auto";
  const checks = checkFields(options, isAuto);
  const files = fileFields(job);
  const showWhatApplies = () => {
    files.library.element.hidden = code.values().emit !== "weights";
    files.inputs.element.hidden = hasEntries(job);
  };
  showWhatApplies();
  const onsubmit = async (event) => {
    event.preventDefault(); // the dialog stays, in case the server refuses a value
    const fields = Object.values(files);
    await Promise.all(fields.map(({ pending }) => pending));
    refusal.hidden = !(isAuto() && files.inputs.isEmpty && files.plan.isEmpty);
    if (!refusal.hidden) return;
    const changes = {
      shape: shapes.values(),
      dim: dims.values(),
      ...code.values(),
      ...checks.values(),
      without: fields.filter(({ isEmpty }) => isEmpty).map(({ role }) => role),
    };
    // From Result, the new job chooses its own tab, as it may fail its verification.
    const keepsTab = job.status === "succeeded" && tabs.current !== "result";
    const tab = keepsTab ? tabs.current : isAuto() && !changes.verify ? "precision" : "";
    resubmit(context, changes, fields.flatMap(({ parts }) => parts), tab);
  };
  const refusal = h(
    "p",
    { class: "refusal", role: "alert", hidden: true },
    withCode("`auto` needs samples of the inputs. Choose them, or drop them here."),
  );
  const group = (title, fields) => h("fieldset", {}, h("legend", {}, title), fields);
  const form = h(
    "form",
    { onsubmit, onchange: showWhatApplies },
    h("h2", {}, "Sizes and target"),
    group("Code", [code.fields, files.library.element]),
    group("Accuracy. Files can also be dropped here", [
      code.precision,
      !hasEntries(job) && checks.tolerance,
      files.inputs.element,
      files.plan.element,
    ]),
    waiting,
    dims.element,
    shapes.element,
    !hasEntries(job) && group("Checks, which run the library on the server", checks.fields),
    drafts.names.length > 0 &&
      h("p", { class: "muted" }, `With your edits of ${drafts.names.join(" and ")}.`),
    refusal,
    h(
      "div",
      { class: "actions" },
      button("Cancel", () => dialog.close()),
      h("button", { class: "primary" }, "Compile again"),
    ),
  );
  const onfiles = (event) => {
    event.preventDefault();
    shareOut(event.detail, files);
  };
  const dialog = showDialog("Sizes and target", form, { onfiles });
}

function forEntries(schema) {
  const forOneModel = ["auto", "imported", "inferred", "onnxruntime"];
  const rest = (option) => ({
    ...option,
    enum: option.enum.filter((value) => !forOneModel.includes(value)),
  });
  return { ...schema, precision: rest(schema.precision), emit: rest(schema.emit) };
}

function fileFields(job) {
  const pack = (files) => packSamples(samplesAmong(files));
  return {
    inputs: new FileField(job, "inputs", "Samples", { pack, takesMany: true }),
    plan: new FileField(job, "plan", "Plan"),
    library: new FileField(job, "library", "Library"),
  };
}

async function shareOut(dropped, fields) {
  const having = await byRole(dropped);
  const takers = Object.values(fields).filter(({ role, element }) =>
    !element.hidden && having(role).length
  );
  for (const taker of takers) taker.take(having(taker.role));
  if (!takers.length) announce("This form has no place for those files. Close it to send them.");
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
    precision: [
      field("Precision", precision),
      h("p", { class: "hint" }, withCode(schema.precision.description)),
    ],
    fields: [
      field("Target", target),
      field("Platform", platform),
      note,
      field("Weights", weights),
      field("Symbol tag", tag),
      h("label", { class: "check" }, debug, "Debug: keep source paths and lines in the library"),
      field("Emit", emit),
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

function checkFields(options, isAuto) {
  const [verify, profile] = ["verify", "profile"].map((name) =>
    h("input", { type: "checkbox", checked: options[name] })
  );
  const tolerance = h("input", {
    value: options.tolerance,
    placeholder: "0.001 for f32",
    oninput: () => verify.checked ||= !isAuto(),
  });
  return {
    tolerance: field("Tolerance", tolerance),
    fields: [
      h("label", { class: "check" }, verify, "Verify against ONNX Runtime"),
      h("label", { class: "check" }, profile, "Profile each kernel"),
    ],
    values: () => ({
      verify: verify.checked,
      tolerance: (verify.checked || isAuto()) && tolerance.value.trim(),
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
