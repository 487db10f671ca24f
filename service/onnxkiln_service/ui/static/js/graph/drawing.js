// Lays out a set of nodes and draws them as SVG.

import { svg } from "../dom.js";
import { head, tail } from "../format.js";
import { layOut } from "./layout.js";

const NODE_HEIGHT = 42;
const LABEL_HEIGHT = 14;
const PADDING = 14;
const MAX_LABEL = 36;
const LANE = 14; // between edges of the same two nodes
const FAN = 36; // the most that their ends spread
// Upper bounds for the fonts in graph.css, which spares measuring each text.
const TITLE_CHARACTER = 9;
const LABEL_CHARACTER = 7.3;

/** A box's two lines. */
function captions(node, graph) {
  const name = tail(node.node, 28);
  const isPort = node.kind === "input" || node.kind === "output";
  if (node.graph !== graph) {
    return [isPort ? name : head(node.op, 28), isPort ? "from outside" : `outside: ${name}`];
  }
  return isPort ? [name, node.kind] : [head(node.op, 28), name];
}

/** A type with its long names shortened. A number is never cut: a long formula goes whole. */
function shapeOf(type) {
  const text = (type ?? "").replace(/^f32\[(.+)\]$/, "[$1]");
  if (text.length <= MAX_LABEL) return text;
  const name = /'[^']*'|[A-Za-z_?][\w.?]*/g;
  const short = text.replace(
    name,
    (it) => it.length > 9 ? `${it.slice(0, 5)}…${it.slice(-3)}` : it,
  );
  let depth = 0;
  const sizes = short.replace(/[(),]/g, (mark) => {
    depth += { "(": 1, ")": -1 }[mark] ?? 0;
    return mark === "," && depth === 0 ? "\0" : mark;
  }).split("\0");
  const formula = /^(\s|[^[]*\[)[^\]]{24,}/;
  return sizes.map((size) => size.replace(formula, "$1…")).join(",");
}

/** Gives the drawing's elements, its area, and the box and element of each node and edge. */
export async function draw(model, graph, shown) {
  const nodes = [...shown].sort((a, b) => a.id - b.id);
  const edges = nodes
    .filter((node) => node.graph === graph)
    .flatMap((node) => node.incoming.filter(({ source }) => shown.has(source)));
  // The layout takes one edge between two nodes, so it is given one with room for all of theirs.
  const bundles = [
    ...Map.groupBy(edges, ({ source, target }) => `${source.id} ${target.id}`).values(),
  ];
  const layout = await layOut(
    nodes.map((node) => {
      const [title, subtitle] = captions(node, graph);
      const text = Math.max(title.length * TITLE_CHARACTER, subtitle.length * LABEL_CHARACTER, 64);
      return { v: String(node.id), width: text + 2 * PADDING, height: NODE_HEIGHT };
    }),
    bundles.map((bundle) => ({
      v: String(bundle[0].source.id),
      w: String(bundle[0].target.id),
      width: Math.max(1, ...bundle.map(labelWidth)) + (bundle.length - 1) * LANE,
      height: bundle.length * LABEL_HEIGHT,
      labeloffset: 8,
    })),
  );
  const boxes = new Map(nodes.map((node, index) => [node, layout.nodes[index]]));
  const elements = new Map(
    bundles.flatMap((bundle, index) => drawBundle(bundle, layout.edges[index])),
  );
  for (const [node, box] of boxes) {
    const hidden = model.neighbours(node, graph).filter((next) => !shown.has(next)).length;
    elements.set(node, drawNode(node, graph, box, hidden));
  }
  return { boxes, elements, area: bounds([...layout.nodes, ...layout.edges]) };
}

/** The box around `boxes`. Like them, it is given by its centre and size. */
export function bounds(boxes) {
  const span = (axis, size) => {
    const ends = boxes.flatMap((box) => [box[axis] - box[size] / 2, box[axis] + box[size] / 2]);
    const [low, high] = [Math.min(...ends), Math.max(...ends)];
    return { [axis]: (low + high) / 2, [size]: high - low };
  };
  return { ...span("x", "width"), ...span("y", "height") };
}

function drawNode(node, graph, { x, y, width, height }, hidden) {
  const [title, subtitle] = captions(node, graph);
  const classes = ["node", node.kind, node.state, node.graph !== graph && "outside"];
  const isPort = node.kind === "input" || node.kind === "output";
  const frame = { x: -width / 2, y: -height / 2, width, height, rx: isPort ? height / 2 : 7 };
  const badge = (kind, text, [x, y], hint) =>
    svg("g", { class: `badge ${kind}`, transform: `translate(${x} ${y})` }, [
      svg("title", {}, hint),
      svg("circle", { r: 11 }),
      svg("text", { y: 4 }, text),
    ]);
  return svg(
    "g",
    {
      class: classes.filter(Boolean).join(" "),
      transform: `translate(${x} ${y})`,
      "data-id": node.id,
      "data-precision": node.rounding?.precision,
    },
    svg("title", {}, node.node),
    node.subgraphs && svg("rect", { ...frame, transform: "translate(4 4)" }),
    svg("rect", frame),
    svg("text", { class: "title", y: -2 }, title),
    svg("text", { class: "subtitle", y: 14 }, subtitle),
    node.rounding &&
      svg("text", { class: "precision", x: frame.x + 12, y: frame.y - 4 }, node.rounding.precision),
    node.state === "failed" && badge("fault", "!", [frame.x, frame.y], "This node has an error"),
    hidden > 0 &&
      badge("more", `+${Math.min(hidden, 99)}`, [-frame.x, -frame.y], "Show more neighbours"),
  );
}

const labelWidth = ({ type }) => shapeOf(type).length * LABEL_CHARACTER;

/** Edges between the same two nodes, side by side and with a label each, as [edge, element]. */
function drawBundle(edges, { points, x, y, width, height }) {
  const left = x - width / 2 + (edges.length - 1) * LANE;
  return edges.map((edge, lane) => {
    const isEnd = (index) => index === 0 || index === points.length - 1;
    const shift = (index) => lane * (isEnd(index) ? Math.min(LANE, FAN / edges.length) : LANE);
    const place = {
      points: points.map((point, index) => ({ x: point.x + shift(index), y: point.y })),
      x: left + labelWidth(edge) / 2,
      y: y - height / 2 + (lane + 0.5) * LABEL_HEIGHT,
    };
    return [edge, drawEdge(edge, place)];
  });
}

function drawEdge({ type, target, isCapture }, { points, x, y }) {
  const classes = ["edge", isCapture && "capture", !type && target.state && "blocked"];
  const [before, end] = points.slice(-2);
  const angle = Math.atan2(end.y - before.y, end.x - before.x) * 180 / Math.PI;
  const tip = `translate(${end.x} ${end.y}) rotate(${angle})`;
  return svg(
    "g",
    { class: classes.filter(Boolean).join(" ") },
    svg("path", { class: "wire", d: smooth(points) }),
    svg("path", { class: "arrow", d: "M0 0L-7 3.5V-3.5z", transform: tip }),
    type && [
      svg("title", {}, type),
      svg("text", { x, y: y + 4 }, shapeOf(type)),
    ],
  );
}

/** A line through the middle of each segment, curved at the corners between them. */
function smooth(points) {
  const curves = points.slice(1, -1).map(({ x, y }, index) => {
    const next = points[index + 2];
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return `M${points[0].x} ${points[0].y}${curves.join("")}L${points.at(-1).x} ${points.at(-1).y}`;
}
