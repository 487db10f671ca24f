// The compiler's description of a model, and the questions that drawing it asks.

import { enclosingKeys, keyOf } from "../selection.js";

// A mask or a shape may have hundreds of users, which would leave a neighbourhood no depth.
const MAX_FAN_OUT = 4;

export class Graph {
  #byKey = new Map();
  #byName = new Map();

  constructor({ graphs, nodes, operators }) {
    Object.assign(this, { graphs, nodes, operators });
    const counts = new Map();
    nodes.forEach((node, id) => {
      Object.assign(node, { id, incoming: [], outgoing: [] });
      if (node.op) { // its place among those of its name in its graph
        const name = `${node.graph} ${node.node}`;
        node.ordinal = counts.get(name) ?? 0;
        counts.set(name, node.ordinal + 1);
      }
      // An output often has the name of the node before it.
      if (node.kind === "output" && this.#byKey.has(keyOf(node))) return;
      for (const [index, key] of [[this.#byKey, keyOf(node)], [this.#byName, node.node]]) {
        if (!index.has(key)) index.set(key, []);
        index.get(key).push(node);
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
      if (target === user || !target.incoming.some((edge) => edge.source === source)) {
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

  /** The nodes of that name, in any graph. */
  named(name) {
    return this.#byName.get(name) ?? [];
  }

  /** The node that a reference names or, where that is not described, the call around it. */
  find(reference) {
    if (this.nodes[reference.id] === reference) return reference;
    const named = enclosingKeys(reference).map((key) => this.#byKey.get(key)).find(Boolean);
    if (!named) return reference.path ? undefined : this.named(reference.node)[0];
    const isSingledOut = ({ ordinal, names }) =>
      reference.output ? names?.includes(reference.output) : ordinal === (reference.ordinal ?? -1);
    const singled = named.find(isSingledOut);
    if (singled) return singled;
    const placed = named.filter(({ line }) => line && line === reference.line);
    const likeliest = (placed.length ? placed : named).find(({ state }) => state === "failed") ??
      (placed.length === 1 ? placed[0] : undefined);
    return likeliest ?? named.find(({ kind }) => (kind === "input") === !reference.op_type) ??
      named[0];
  }

  /** What can be drawn next to `node` in `graph`. Weights would double the boxes, so they are not. */
  neighbours(node, graph) {
    const sources = node.graph === graph ? node.incoming.map(({ source }) => source) : [];
    const users = node.outgoing.map(({ target }) => target).filter((user) => user.graph === graph);
    return [...new Set([...sources.filter(({ kind }) => kind !== "constant"), ...users])];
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

  /**
   * The `nodes` and `edges` that carried the conflicting sizes to a diagnostic's node, and the
   * `causes` among those nodes: where a size began, or was changed.
   */
  trace(diagnostic) {
    const trace = { nodes: new Set(), edges: new Set(), causes: new Set() };
    const failed = diagnostic && this.find(diagnostic.location);
    for (const { location, trail, changed_at: changes = [] } of diagnostic?.notes ?? []) {
      const named = location?.node && this.find(location);
      const found = trail.map((step) => this.find(step));
      const steps = new Set(trail.length ? found.filter(Boolean) : this.#path(named, failed));
      for (const step of steps) trace.nodes.add(step);
      for (const user of [failed, ...steps]) {
        for (const edge of user?.incoming ?? []) if (steps.has(edge.source)) trace.edges.add(edge);
      }
      const sources = [...steps].filter(({ kind }) => kind !== "operator");
      const causes = [named, ...sources, ...changes.map((position) => found[position])];
      for (const cause of causes) if (steps.has(cause)) trace.causes.add(cause);
    }
    return trace;
  }

  /** The nodes on a shortest way from `source` to `user`, without that one; none if there is none. */
  #path(source, user) {
    const next = new Map(source && user ? [[user, null]] : []);
    for (const node of next.keys()) {
      if (node === source) break;
      for (const edge of node.incoming) if (!next.has(edge.source)) next.set(edge.source, node);
    }
    const path = [];
    for (let node = source; next.get(node); node = next.get(node)) path.push(node);
    return path;
  }
}
