// Runs dagre off the page's thread.

import { layout } from "../../vendor/dagre/dagre.js";

self.onmessage = ({ data: { nodes, edges }, ports: [reply] }) => {
  try {
    layout(nodes, edges, { nodesep: 24, edgesep: 14, ranksep: 20 }, {});
    reply.postMessage({ nodes, edges });
  } catch (error) {
    reply.postMessage({ error: error.message });
  }
};
