// The compiler's description of a model, and the questions that drawing it asks.

import { enclosingKeys, keyOf } from "../selection.js";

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
      for (const next of this.neighbours(node, graph)) {
        if (found.size >= limit) return found;
        if (!known.has(next)) found.add(next);
      }
    }
    return found;
  }

  /** The nodes and edges that carried the sizes of a diagnostic's notes to its node. */
  trace({ location, notes }) {
    const [nodes, edges] = [new Set(), new Set()];
    const failing = location.node && this.find(location);
    for (const note of failing ? notes : []) {
      const steps = [...note.trail, note.location].filter((step) => step?.node);
      let from = failing;
      for (const step of steps.map((each) => this.find(each)).filter(Boolean)) {
        const route = this.#routeBack(from, step);
        for (const edge of route) {
          edges.add(edge);
          nodes.add(edge.source);
        }
        if (route.length) from = step;
      }
    }
    return { nodes, edges };
  }

  /** The edges of a shortest path from `source` to `user`; none if there is no path. */
  #routeBack(user, source) {
    const reachedBy = new Map([[user, null]]);
    for (const node of reachedBy.keys()) {
      if (reachedBy.has(source)) break;
      for (const edge of node.incoming) {
        if (!reachedBy.has(edge.source)) reachedBy.set(edge.source, edge);
      }
    }
    const route = [];
    for (let edge = reachedBy.get(source); edge; edge = reachedBy.get(edge.target)) {
      route.push(edge);
    }
    return route;
  }
}
