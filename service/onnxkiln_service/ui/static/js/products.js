// What the server has made of a finished job, each fetched at most once.

import { jobPath, json, request } from "./api.js";
import { Listing } from "./code/listing.js";
import { looksLikeText, SNIFFED_BYTES } from "./format.js";
import { Graph } from "./graph/graph.js";
import { TEXT_STAGES } from "./progress.js";

const MAX_SOURCE_BYTES = 8_000_000;

export class Products {
  #cache = new Map();

  constructor(job) {
    this.job = job;
    this.path = jobPath(job.id);
    this.model = job.files.find(({ role }) => role === "model");
  }

  /** Null for a job that did not get as far as a graph. */
  graph() {
    return this.#once("graph", async () => {
      try {
        return new Graph(await json(`${this.path}/graph`));
      } catch (error) {
        if ([404, 422].includes(error.status)) return null;
        throw error;
      }
    });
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
    return await this.isText(this.model) ? ["source", ...reached] : reached;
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
