// The Profile tab: each kernel's time, beside the comparison with ONNX Runtime.

import { describeDivergence, divergingNode } from "./divergence.js";
import { actionButton, button, card, emptyState, fill, h, table } from "./dom.js";
import { duration, errorSize, head, percent, plural } from "./format.js";
import { showInGraph } from "./graph/view.js";
import { showOptions } from "./options.js";
import { bar } from "./result.js";
import { resubmit } from "./submit.js";
import { fileOf } from "./variant.js";

export const CHECKED = { emit: "so", verify: true, profile: true };

const FIRST_KERNELS = 25;
const NOISY = 1.3; // times the sum of the medians

export function reportsView(context) {
  const { job } = context;
  const { profile, verify } = job.reports;
  const run = () => resubmit(context, CHECKED, [], "profile");
  const again = () => resubmit(context, { fresh: true }, [], "profile");
  const ownInputs = actionButton("Run on your own inputs…", () => showOptions(context, CHECKED));
  const randomInputs = inputsFile(job) && button(
    `Run without ${inputsFile(job).name}`,
    () => resubmit(context, { without: ["inputs"] }, [], "profile"),
  );
  const missing = (name, title, about) =>
    job.options[name]
      ? emptyState(`There is no ${name} report`, "A warning of this job says why.")
      : emptyState(
        title,
        about,
        job.own && button("Verify and profile", run, { class: "primary" }),
      );
  return h(
    "div",
    { class: "cards reports" },
    card(
      "Profile",
      profile && job.own && h("div", { class: "row" }, button("Profile again", again)),
      profile ? kernelChart(profile, context) : missing(
        "profile",
        "Not profiled yet",
        "The server can run the library and time each kernel.",
      ),
    ),
    card(
      "Verification",
      verify ? comparison(verify, context) : missing(
        "verify",
        "Not verified yet",
        "The server can compare its outputs with ONNX Runtime's.",
      ),
      job.own && h("div", { class: "row" }, ownInputs, randomInputs),
    ),
  );
}

function kernelName({ label, nodes, sources = [] }) {
  const others = nodes.length > 1 ? ` +${nodes.length - 1}` : "";
  const about = h("span", { class: "muted" }, [label, sources[0]].filter(Boolean).join(" · "));
  return h("span", { title: [...nodes, ...sources].join("\n") }, nodes[0] ?? "", others, about);
}

const range = (spread) => spread && spread.map(duration).join(" – ");

const inputsFile = (job) => fileOf(job, "inputs");

export function describeInputs(kind, shapes, job) {
  const sizes = Object.entries(shapes).map(([name, dims]) => `${name} [${dims.join(", ")}]`);
  const source = kind === "given" ? `the first inputs in ${inputsFile(job).name}` : "random inputs";
  return `${source}: ${head(sizes.join(", "), 400)}`;
}

function kernelChart({ runs, seconds, spread, kernels, inputs, shapes }, context) {
  const row = (kernel) => {
    const rate = kernel.gflops >= 1
      ? `${kernel.gflops.toFixed(0)} GFLOP/s`
      : `${kernel.gbytes_per_second.toFixed(1)} GB/s`;
    const cells = [
      kernelName(kernel),
      bar(kernel.seconds / kernels[0].seconds),
      h("span", {}, duration(kernel.seconds), h("span", { class: "muted" }, range(kernel.spread))),
      h("span", {}, percent(kernel.share), h("span", { class: "muted" }, rate)),
    ];
    const nodes = kernel.nodes.map((node) => ({ node }));
    return button(cells, () => showInGraph(context, nodes), { class: "bar-row quiet" });
  };
  const chart = h("div", { class: "kernels" }, kernels.slice(0, FIRST_KERNELS).map(row));
  if (kernels.length > FIRST_KERNELS) {
    chart.append(
      button(`Show all ${kernels.length}`, () => fill(chart, kernels.map(row)), { class: "link" }),
    );
  }
  const summary = `${duration(seconds)} a run, in ${plural(kernels.length, "kernel")}. `;
  const method = `Each time is the median of ${
    plural(runs, "run")
  }, above the range of their middle half. `;
  const isNoisy = spread?.[1] > NOISY * seconds;
  return [
    h("p", { class: "muted" }, summary, spread && method, "Choose a kernel to see its nodes."),
    inputs &&
    h("p", { class: "muted" }, `It ran on ${describeInputs(inputs, shapes, context.job)}.`),
    isNoisy &&
    h("p", { class: "notice" }, `Whole runs took ${range(spread)}: the server was busy.`),
    chart,
  ];
}

function comparison(
  { passed, problem, tolerance, reference, inputs, samples, outputs, note },
  context,
) {
  const first = divergingNode(context.job);
  const row = (output) => [
    [
      output.name,
      output.sample && h("div", { class: "muted" }, `worst in ${output.sample}`),
      output.problem && h("div", { class: "refusal" }, output.problem),
    ],
    h("span", { class: !output.passed && "refusal" }, errorSize(output.relative_error)),
    errorSize(output.max_abs_error),
    String(output.tolerance ?? tolerance),
  ];
  const verdict = h(
    "span",
    { class: `chip ${passed ? "succeeded" : "failed"}` },
    passed ? "matches" : outputs.length ? "differs" : "failed",
  );
  const culprit = first &&
    button(`${first.op_type} ${first.node}`, () => showInGraph(context, [first]), {
      class: "link",
    });
  return [
    h(
      "p",
      {},
      verdict,
      ` against ${reference} on ${inputs} inputs${samples > 1 ? `, in ${samples} samples` : ""}.`,
    ),
    outputs.length === 0
      ? h("p", { class: "refusal" }, problem)
      : table(["Output", "Relative error", "Largest error", "Tolerance"], outputs.map(row)),
    first &&
    h("p", {}, "The first node to differ is ", culprit, `: ${describeDivergence(context.job)}.`),
    note && h("p", { class: "notice" }, `Note: ${note}.`),
  ];
}
