// Matches the kernels of two profiles, which may have fused their nodes differently.

const leaderOf = ({ nodes, label }) => nodes[0] ?? label;

/**
 * Rows of `nodes` and their `seconds` in each profile, the largest change first. A kernel's time is
 * its first node's. Where one profile runs in one kernel what the other runs in two, they share a row.
 */
export function timesByNode(profiles) {
  const leaders = profiles.map(({ kernels }) => new Set(kernels.map(leaderOf)));
  const joined = new Map();
  const rowOf = (node) => {
    while (joined.has(node)) node = joined.get(node);
    return node;
  };
  profiles.forEach(({ kernels }, side) => {
    const leadsOnlyThere = (node) => leaders[1 - side].has(node) && !leaders[side].has(node);
    for (const kernel of kernels) {
      for (const node of kernel.nodes.filter(leadsOnlyThere)) {
        const [own, other] = [rowOf(leaderOf(kernel)), rowOf(node)];
        if (own !== other) joined.set(other, own);
      }
    }
  });

  const rows = new Map();
  profiles.forEach(({ kernels }, side) => {
    for (const kernel of kernels) {
      const name = rowOf(leaderOf(kernel));
      if (!rows.has(name)) rows.set(name, { nodes: new Set([name]), seconds: [null, null] });
      const row = rows.get(name);
      for (const node of kernel.nodes) row.nodes.add(node);
      row.seconds[side] += kernel.seconds;
    }
  });
  const change = ({ seconds: [first, second] }) => Math.abs(second - first);
  return [...rows.values()]
    .map(({ nodes, seconds }) => ({ nodes: [...nodes], seconds }))
    .sort((a, b) => change(b) - change(a));
}
