// Keeps the selection in the address, as positions among the job's problems and the graph's nodes.

import { currentRoute, remember } from "./router.js";

const MAX_NODES = 200;

/** Selects what the address names, or else the first error, and records each later selection. */
export async function bookmarkSelection({ job, products, selection }) {
  const route = currentRoute();
  const isRecorded = "problem" in route || "nodes" in route;
  const diagnostic = isRecorded
    ? job.diagnostics[route.problem - 1]
    : job.diagnostics.find(({ severity }) => severity === "error");
  if (route.nodes) {
    const nodes = (await products.graph())?.nodes ?? [];
    selection.set(route.nodes.split(",").map((id) => nodes[id]).filter(Boolean), { diagnostic });
  } else if (diagnostic) {
    selection.setProblem(diagnostic, diagnostic.notes[route.note - 1]?.location);
  }

  selection.onChange(async () => {
    const { references, diagnostic } = selection;
    const problem = job.diagnostics.indexOf(diagnostic) + 1 || null;
    const [first] = references;
    const note = diagnostic?.notes.findIndex(({ location }) => location === first) + 1 || null;
    if (diagnostic && (!first || note || first === diagnostic.location)) {
      return remember(job, { problem, note, nodes: null });
    }
    const graph = await products.graph().catch(() => null);
    if (selection.references !== references) return;
    const ids = new Set(references.flatMap((each) => graph?.find(each)?.id ?? []));
    remember(job, { problem, note: null, nodes: [...ids].slice(0, MAX_NODES).join(",") });
  });
}
