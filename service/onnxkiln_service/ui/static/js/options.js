// Compiles a job's files again, with other sizes and options.

import { json } from "./api.js";
import { button, field, fill, h, select, showDialog, withCode } from "./dom.js";
import { showSize } from "./ports.js";
import { resubmit } from "./submit.js";

/** "a:b:1" gives ["a:b", "1"], as names may hold the separator. */
function splitLast(text, separator) {
  const position = text.lastIndexOf(separator);
  return [text.slice(0, position), text.slice(position + 1)];
}

export async function showOptions(context) {
  const { job, products, drafts, tabs } = context;
  const [targets, api, graph] = await Promise.all([
    json("v1/targets"),
    json("openapi.json"),
    products.graph(),
  ]);
  const inputs = graph?.inputs ?? [];
  const symbols = inputs.flatMap(({ dims }) => dims ?? []).filter((dim) => !/^(\d+$|\?)/.test(dim));
  const dims = textFields(job.options.dim, "=", symbols.map((name) => [name, "any size"]));
  const shapes = textFields(
    job.options.shape,
    ":",
    inputs.map(({ node, dims }) => [node, dims?.map(showSize).join(",")]),
  );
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
  const group = (title, fields) =>
    fields.length > 0 && h("fieldset", {}, h("legend", {}, title), fields);
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, "Sizes and target"),
    group("Named dimensions", dims.fields),
    group("Input shapes, as sizes or names between commas", shapes.fields),
    group("Code", code.fields),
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
      field("Emit", emit),
      field("Symbol tag", tag),
      h("label", { class: "check" }, debug, "Debug: keep source paths and lines in the library"),
    ],
    values: () => ({
      target: target.value === usual && !options.target ? null : target.value,
      platform: isDefault() ? null : platform.value,
      precision: precision.value,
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
