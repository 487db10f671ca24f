// The compiler's description of a model, and the questions that drawing it asks.

import { enclosingKeys, keyOf } from "../selection.js";

// A mask or a shape may have hundreds of users, which would leave a neighbourhood no depth.
const MAX_FAN_OUT = 4;

export class Graph {
  #byKey = new Map();

  constructor({ graphs, nodes, operators }) {
    Object.assign(this, { graphs, nodes, operators });
    nodes.forEach((node, id) => {
      Object.assign(node, { id, incoming: [], outgoing: [] });
      const key = keyOf(node);
      // An output often has the name of the node before it.
      if (node.kind !== "output" || !this.#byKey.has(key)) {
        this.#byKey.set(key, [...this.#byKey.get(key) ?? [], node]);
      }
    });
    for (const node of nodes) {
      for (const [id, port] of node.inputs.filter(Boolean)) this.#connect(nodes[id], port, node);
    }
    this.inputs = nodes.filter(({ kind, graph }) => kind === "input" && graph === 0);
  }

  /** A value that a subgraph takes from outside is also an edge to each owner on the way in. */
  #connect(source, port, user) {
    const type = source.outputs[port];
    for (let target = user; target; target = this.owner(target.graph)) {
      if (!target.incoming.some((edge) => edge.source === source)) {
        const edge = { source, target, type, isCapture: target !== user };
        target.incoming.push(edge);
        source.outgoing.push(edge);
      }
      if (target.graph === source.graph) break;
    }
  }

  owner(graph) {
    return this.nodes[this.graphs[graph].owner];
  }

  /** The node that a reference names or, for one inside a function, the call. */
  find(reference) {
    if (this.nodes[reference.id] === reference) return reference;
    const named = enclosingKeys(reference).map((key) => this.#byKey.get(key)).find(Boolean);
    if (!named) {
      return reference.path ? undefined : this.nodes.find(({ node }) => node === reference.node);
    }
    const likeliest = named.find(({ state }) => state === "failed");
    return likeliest ?? named.find(({ kind }) => (kind === "input") === !reference.op_type) ??
      named[0];
  }

  /** What can be drawn next to `node` in `graph`. Weights would double the boxes, so they are not. */
  neighbours(node, graph) {
    const sources = node.graph === graph ? node.incoming.map(({ source }) => source) : [];
    const users = node.outgoing.map(({ target }) => target).filter((user) => user.graph === graph);
    return [...sources.filter(({ kind }) => kind !== "constant"), ...users];
  }

  members(graph) {
    return this.nodes.filter((node) => node.graph === graph && node.kind !== "constant");
  }

  /** `seeds` and the nearest `count` nodes to them that are not in `known`. */
  around(seeds, graph, count, known = new Set()) {
    const found = new Set(seeds);
    const limit = found.size + count;
    for (const node of found) {
      const fresh = this.neighbours(node, graph).filter((next) =>
        !known.has(next) && !found.has(next)
      );
      for (const next of fresh.slice(0, node === seeds[0] ? MAX_FAN_OUT * 2 : MAX_FAN_OUT)) {
        if (found.size >= limit) return found;
        found.add(next);
      }
    }
    return found;
  }

  /** The nodes and edges that carried the conflicting sizes to a diagnostic's node. */
  trace(diagnostic) {
    const [nodes, edges] = [new Set(), new Set()];
    for (const { trail } of diagnostic?.notes ?? []) {
      const steps = new Set(trail.map((step) => this.find(step)).filter(Boolean));
      for (const step of steps) nodes.add(step);
      for (const user of [this.find(diagnostic.location), ...steps]) {
        for (const edge of user?.incoming ?? []) if (steps.has(edge.source)) edges.add(edge);
      }
    }
    return { nodes, edges };
  }
}
