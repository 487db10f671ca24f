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
  #enclosing = new Set();
  #names = new Set();
  #namesAnywhere = new Set();

  set(references, { diagnostic = null, origin = null } = {}) {
    Object.assign(this, { references, diagnostic, origin });
    this.#keys = new Set(references.map(keyOf));
    this.#enclosing = new Set(references.flatMap(enclosingKeys));
    this.#names = new Set(references.map(({ node }) => node));
    this.#namesAnywhere = new Set(references.filter(({ path }) => !path).map(({ node }) => node));
    for (const listener of this.#listeners) listener();
  }

  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** Whether a selected node lies inside `reference`, a call or a node with subgraphs. */
  isInside(reference) {
    return this.#enclosing.has(keyOf(reference));
  }

  /** Whether `reference` is a selected node, or lies inside one. */
  covers(reference) {
    if (!reference.path) return this.#names.has(reference.node);
    return this.#namesAnywhere.has(reference.node) ||
      enclosingKeys(reference).some((key) => this.#keys.has(key));
  }
}
