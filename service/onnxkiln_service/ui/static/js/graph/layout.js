// Positions for boxes and the edges between them.

const SCRIPT = new URL("layout-worker.js", import.meta.url).href;
const policy = globalThis.trustedTypes?.createPolicy("layout", { createScriptURL: () => SCRIPT });
const worker = new Worker(policy?.createScriptURL("") ?? SCRIPT, { type: "module" });
const failure = new Promise((resolve) => {
  worker.onerror = () => resolve({ error: "The layout engine did not load. Reload the page." });
});

/**
 * Takes nodes as {v, width, height} and edges as {v, w, width, height}, the sizes of an edge
 * being its label's. Gives them back with centres x and y, and each edge with its points.
 */
export async function layOut(nodes, edges) {
  const { port1, port2 } = new MessageChannel();
  const reply = new Promise((resolve) => port1.onmessage = ({ data }) => resolve(data));
  worker.postMessage({ nodes, edges }, [port2]);
  const result = await Promise.race([reply, failure]);
  port1.close();
  if (result.error) throw new Error(result.error);
  return result;
}
