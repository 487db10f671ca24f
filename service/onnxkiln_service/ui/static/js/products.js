// What the server has made of a finished job, each fetched at most once.

import { jobPath, json, request } from "./api.js";
import { Listing } from "./code/listing.js";
import { describeDivergence, divergingNode } from "./divergence.js";
import { looksLikeText, SNIFFED_BYTES } from "./format.js";
import { Graph } from "./graph/graph.js";
import { nameInPlan, plannedNodes, readPlan } from "./precision/plan.js";
import { TEXT_STAGES } from "./progress.js";
import { fileOf, modelsOf } from "./variant.js";

const MAX_SOURCE_BYTES = 8_000_000;

export class Products {
  #cache = new Map();

  constructor(job) {
    this.job = job;
    this.path = jobPath(job.id);
    this.model = fileOf(job, "model");
  }

  /** Null for a job that did not get as far as a graph. */
  graph() {
    return this.#once("graph", async () => {
      try {
        const [described, precisions] = await Promise.all([
          json(`${this.path}/graph`),
          this.precisions(),
        ]);
        return withFindings(new Graph(described), this.job, precisions);
      } catch (error) {
        if ([404, 422].includes(error.status)) return null;
        throw error;
      }
    });
  }

  /** The plan that the job was given; an empty one if it had none. */
  plan() {
    const file = fileOf(this.job, "plan");
    return this.#once("plan", async () => readPlan(file ? await this.fileText(file) : "{}"));
  }

  /** Each node that `auto` or a plan gave a precision, by its name in plans. */
  async precisions() {
    // The server has said what is wrong with a plan that cannot be read.
    const planned = async () => plannedNodes(await this.plan().catch(() => ({ nodes: {} })));
    const nodes = this.job.reports.precision?.nodes ?? await planned();
    return new Map(nodes.map((node) => [node.name, node]));
  }

  /** Whether one of the job's files is text that is short enough to show. */
  isText(file) {
    return this.#once(file, async () => {
      if (!file.size || file.size > MAX_SOURCE_BYTES) return false;
      const headers = { Range: `bytes=0-${SNIFFED_BYTES - 1}` };
      return looksLikeText(await (await request(`.${file.url}`, { headers })).arrayBuffer());
    });
  }

  /** The texts that can be shown, in order. "source" is the upload itself. */
  async stages() {
    const reached = TEXT_STAGES.filter((stage) => stage in this.job.artifacts);
    // An edit of one model would take the place of all.
    const hasSource = modelsOf(this.job).length === 1 && await this.isText(this.model);
    return hasSource ? ["source", ...reached] : reached;
  }

  async fileText(file) {
    return (await request(`.${file.url}`)).text();
  }

  async text(stage, { elide }) {
    if (stage === "source") return this.fileText(this.model);
    return (await request(`${this.path}/artifacts/${stage}?elide=${elide}`)).text();
  }

  listing(stage) {
    return this.#once(stage, async () => {
      const [text, graph] = await Promise.all([this.text(stage, { elide: true }), this.graph()]);
      if (stage !== "source") return Listing.ofDump(text, stage, graph);
      return Listing.ofSource(text, this.model.name, graph);
    });
  }

  #once(name, produce) {
    if (!this.#cache.has(name)) {
      const product = produce();
      this.#cache.set(name, product);
      product.catch(() => this.#cache.delete(name));
    }
    return this.#cache.get(name);
  }
}

/** The graph is described before the precisions are chosen, and before the library runs. */
function withFindings(graph, job, precisions) {
  for (const node of graph.nodes) {
    if (node.kind === "operator") node.rounding = precisions.get(nameInPlan(node));
  }
  const diverging = divergingNode(job) && graph.find(divergingNode(job));
  if (diverging) Object.assign(diverging, { state: "failed", difference: describeDivergence(job) });
  return graph;
}
