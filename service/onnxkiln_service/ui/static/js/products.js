// What the server has made of a finished job, each fetched at most once.

import { jobPath, json, request } from "./api.js";
import { Listing } from "./code/listing.js";
import { Graph } from "./graph/graph.js";
import { TEXT_STAGES } from "./progress.js";

const MAX_SOURCE_BYTES = 8_000_000;
const SNIFFED_BYTES = 1024;

export class Products {
  #cache = new Map();

  constructor(job) {
    this.job = job;
    this.path = jobPath(job.id);
  }

  /** Null for a job that did not get as far as a graph. */
  graph() {
    return this.#once("graph", async () => {
      try {
        return new Graph(await json(`${this.path}/graph`));
      } catch (error) {
        if (error.status === 404) return null;
        throw error;
      }
    });
  }

  /** The upload's size in bytes, and whether it is text that is short enough to show. */
  upload() {
    return this.#once("upload", async () => {
      const headers = { Range: `bytes=0-${SNIFFED_BYTES - 1}` };
      const response = await request(`${this.path}/model`, { headers }).catch((error) => {
        if (error.status !== 416) throw error;
        return new Response(""); // an empty file has no range
      });
      const start = new Uint8Array(await response.arrayBuffer());
      const size = Number(response.headers.get("Content-Range")?.split("/")[1] ?? start.length);
      const isText = start.every((byte) => byte >= 32 || [9, 10, 13].includes(byte));
      return { size, isText: isText && size > 0 && size <= MAX_SOURCE_BYTES };
    });
  }

  /** The texts that can be shown, in order. "source" is the upload itself. */
  async stages() {
    const reached = TEXT_STAGES.filter((stage) => stage in this.job.artifacts);
    return (await this.upload()).isText ? ["source", ...reached] : reached;
  }

  async text(stage, { elide }) {
    const path = stage === "source" ? "model" : `artifacts/${stage}?elide=${elide}`;
    return (await request(`${this.path}/${path}`)).text();
  }

  listing(stage) {
    return this.#once(stage, async () => {
      const text = await this.text(stage, { elide: true });
      if (stage !== "source") return Listing.ofDump(text, stage);
      return Listing.ofSource(text, this.job.name, await this.graph());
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
