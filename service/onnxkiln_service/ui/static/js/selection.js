// What is selected in a job, shared by all of its views.
//
// A reference names a node as {node, path}. One without a path, as in a profile or in assembly,
// stands for that name wherever it is.

export const keyOf = ({ node, path = [] }) => [...path, node].join("\0");

/** The keys of a node and of the calls and subgraphs around it, innermost first. */
export function enclosingKeys({ node, path = [] }) {
  const steps = [...path, node];
  return steps.map((_, outward) => steps.slice(0, steps.length - outward).join("\0"));
}

export class Selection {
  references = [];
  diagnostic = null;
  origin = null; // the view that made the selection, and so need not scroll to it
  #listeners = [];
  #keys = new Set();
  #names = new Set();
  #namesAnywhere = new Set();

  set(references, { diagnostic = null, origin = null } = {}) {
    Object.assign(this, { references, diagnostic, origin });
    this.#keys = new Set(references.map(keyOf));
    this.#names = new Set(references.map(({ node }) => node));
    this.#namesAnywhere = new Set(references.filter(({ path }) => !path).map(({ node }) => node));
    for (const listener of this.#listeners) listener();
  }

  /** Selects a diagnostic at its own place, or at that of one of its notes. */
  setProblem(diagnostic, place) {
    const location = place ?? diagnostic.location;
    this.set(location.node ? [location] : [], { diagnostic });
  }

  /** Moves to other nodes. The problem, and so its trace, stays. */
  move(references, origin = null) {
    this.set(references, { diagnostic: this.diagnostic, origin });
  }

  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** Whether `reference` is a selected node, or lies inside one. */
  covers(reference) {
    if (!reference.path) return this.#names.has(reference.node);
    return this.#namesAnywhere.has(reference.node) ||
      enclosingKeys(reference).some((key) => this.#keys.has(key));
  }
}
