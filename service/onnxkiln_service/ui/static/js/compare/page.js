// Two jobs side by side: what they were given, what they made, and where their time goes.

import { jobPath, json } from "../api.js";
import { button, card, emptyState, failureState, fill, h, loadingState, table } from "../dom.js";
import { follow } from "../following.js";
import { bytes, duration, errorSize, tail } from "../format.js";
import { precisionChip, precisionCounts } from "../precision/nodes.js";
import { Products } from "../products.js";
import { isFinished, statusChip, timeTaken } from "../progress.js";
import { CHECKED, describeInputs } from "../reports.js";
import { comparisonAddress, jobAddress, newPage } from "../router.js";
import { repeat } from "../submit.js";
import { hasEntries, nameOf, variantOf } from "../variant.js";
import { timesByNode } from "./node-times.js";

const SIDES = ["A", "B"];
const NONE = "–";

export async function showComparison(ids) {
  const { page, signal } = newPage("comparison", "Comparison");
  fill(page, loadingState("Loading the jobs…"));
  try {
    const jobs = [];
    for (const id of ids) {
      const job = await json(jobPath(id), { signal });
      jobs.push(isFinished(job) ? job : await follow(job, page, signal));
    }
    if (signal.aborted) return;
    const precisions = await Promise.all(jobs.map((job) => new Products(job).precisions()));
    const swap = h("a", { href: comparisonAddress(ids.toReversed()) }, "Swap A and B");
    const facts = [card("Results", results(jobs, precisions)), card("Options", options(jobs))];
    fill(
      page,
      h("div", { class: "title-bar" }, jobs.map(heading), swap),
      h(
        "div",
        { class: "cards" },
        h("div", {}, facts),
        card("Time for each node", nodeTimes(jobs, precisions)),
      ),
    );
  } catch (error) {
    const action = error.status === 404
      ? h("a", { href: "#/" }, "See the recent jobs")
      : button("Try again", () => showComparison(ids));
    fill(page, failureState("Could not compare the jobs", error, action));
  }
}

function heading(job, side) {
  return h(
    "div",
    { class: "row facts" },
    h("h1", {}, `${SIDES[side]}: `, h("a", { href: jobAddress(job.id) }, nameOf(job))),
    statusChip(job),
    h("span", { class: "muted" }, variantOf(job).join(" · ")),
  );
}

/** A row of a figure on both sides, and their ratio. There is none if neither side has it. */
function figures(label, values, show) {
  if (values.every((value) => typeof value !== "number")) return null;
  const [first, second] = values;
  const ratio = first > 0 && typeof second === "number" &&
    `${Number((second / first).toPrecision(3))}×`;
  return [label, ...values.map((value) => typeof value === "number" ? show(value) : NONE), ratio];
}

const union = (lists) => [...new Set(lists.flat())];

function results(jobs, precisions) {
  const row = (label, figure, show) => figures(label, jobs.map(figure), show);
  const words = (label, cells) =>
    cells.some(Boolean) && [label, ...cells.map((cell) => cell || NONE), null];
  const errors = (report, figure, reference) => {
    const outputs = (job) => job.reports[report]?.outputs ?? [];
    const errorOf = (name) => (job) => outputs(job).find((it) => it.name === name)?.[figure];
    const names = union(jobs.map((job) => outputs(job).map(({ name }) => name)));
    return names.map((name) =>
      row(`Error of ${name}, against ${reference}`, errorOf(name), errorSize)
    );
  };
  const firstError = (job) => job.diagnostics.find(({ severity }) => severity === "error")?.message;
  const counts = (nodes) =>
    nodes.size > 0 && h("div", { class: "row" }, precisionCounts([...nodes.values()]));
  const rows = [
    words("Failure", jobs.map(firstError)),
    row("Size of the library", (job) => job.artifacts.so?.size, bytes),
    row("Size of the weights", (job) => job.artifacts.weights?.size, bytes),
    row("Time of a run", (job) => job.reports.profile?.seconds, duration),
    ...errors("verify", "relative_error", "ONNX Runtime"),
    ...errors("precision", "error", "f32"),
    words("Planned nodes", precisions.map(counts)),
    words("Compile time", jobs.map(timeTaken)),
  ];
  return table(["", ...SIDES, "B / A"], rows.filter(Boolean));
}

/** With the files. Those that differ come first, and are marked. */
function options(jobs) {
  const settings = jobs.map((job) => {
    const files = [...Map.groupBy(job.files, ({ role }) => role)].map(([role, all]) => [
      role,
      all.map(({ name, size }) => `${name} (${bytes(size)})`),
    ]);
    const all = [...Object.entries(job.options), ...files, ["compiler", job.compiler]];
    return new Map(all.map(([name, value]) => [name, [value].flat().filter(Boolean).join(" ")]));
  });
  const rows = union(settings.map((each) => [...each.keys()]))
    .map((name) => [name, ...settings.map((each) => each.get(name) || NONE)])
    .filter(([, first, second]) => first !== NONE || second !== NONE);
  const differs = ([, first, second]) => first !== second;
  const marked = (row) => row.map((cell) => h("mark", {}, cell));
  return table(["", ...SIDES], [
    ...rows.filter(differs).map(marked),
    ...rows.filter((row) => !differs(row)),
  ]);
}

function nodeTimes(jobs, precisions) {
  const profiles = jobs.map(({ reports }) => reports.profile);
  if (!profiles.every(Boolean)) return toProfile(jobs);
  const row = ({ nodes, seconds }) => {
    const name = h("span", { title: nodes.join("\n") }, tail(nodes[0], 40));
    const others = nodes.length > 1 && h("span", { class: "muted" }, ` +${nodes.length - 1}`);
    const [, ...cells] = figures("", seconds, duration);
    const chips = (side) =>
      union(nodes.map((node) => precisions[side].get(node)?.precision ?? []))
        .map((precision) => [" ", precisionChip(precision)]);
    return [[name, others], [cells[0], chips(0)], [cells[1], chips(1)], cells[2]];
  };
  const ranOn = profiles.map(({ inputs, shapes }, side) =>
    inputs && describeInputs(inputs, shapes, jobs[side])
  );
  const list = table(["Node", ...SIDES, "B / A"], timesByNode(profiles).map(row));
  list.classList.add("tall");
  return [
    h("p", { class: "muted" }, "The largest change is first. Fused nodes share a row."),
    ranOn[0] === ranOn[1] ? h("p", { class: "muted" }, ranOn[0] && `Both ran on ${ranOn[0]}.`) : h(
      "p",
      { class: "notice" },
      "They did not run on the same inputs.",
      ranOn.map((text, side) => text && h("div", {}, `${SIDES[side]} ran on ${text}.`)),
    ),
    list,
  ];
}

/** One at a time, as two profiles at once would slow each other. */
function toProfile(jobs) {
  const offer = (job, side) => {
    const addressOf = (id) => comparisonAddress(jobs.map((it) => it.id).with(side, id));
    const canRun = job.own && !job.options.profile && !hasEntries(job) &&
      job.status === "succeeded" &&
      job.options.emit !== "weights";
    return canRun &&
      button(`Verify and profile ${SIDES[side]}`, () => repeat(job, CHECKED, addressOf));
  };
  const lacking = SIDES.filter((_, side) => !jobs[side].reports.profile);
  return emptyState(
    `${lacking.join(" and ")} ${lacking.length > 1 ? "have" : "has"} no profile`,
    "A job that is verified and profiled has its error, and a time for each node.",
    h("div", { class: "row" }, jobs.map(offer)),
  );
}
