// The first node at which a library that failed `verify` differs from the reference.

/** As a reference. Nodes may share a name, but not an output. */
export function divergingNode({ reports }) {
  const first = reports.verify?.first_divergence;
  return first && { node: first.node, path: [], op_type: first.op_type, output: first.output };
}

/** Gives the job's error that node as its place, if one was found. */
export function placeDivergence(job) {
  const [place, error] = [divergingNode(job), job.diagnostics.find(isFailedVerify)];
  if (place && error) Object.assign(error.location, place);
  return Boolean(place && error);
}

const isFailedVerify = ({ code }) => code === "verify-failed";

export function describeDivergence({ reports }) {
  const { output, element, problem } = reports.verify.first_divergence;
  return element
    ? `${output}[${element.position}] is ${element.actual}, not ${element.expected}`
    : `${output}: ${problem}`;
}
