// The drawn part of a graph: which nodes are shown, and how the selection marks them.

import { announce, fill, svg, whenSized } from "../dom.js";
import { bounds, draw } from "./drawing.js";
import { Viewport } from "./viewport.js";

const WHOLE_GRAPH = 200; // nodes; a larger graph is shown by neighbourhood
const NEIGHBOURHOOD = 40;
const SURROUNDINGS = 10; // of a trace or a kernel, which more nodes would only obscure
const EXPANSION = 20;
const MAX_SEEDS = 150;
const READABLE_SCALE = 0.8;
const LEGIBLE_SCALE = 0.6;
const PAN_STEP = 80;

export class GraphCanvas {
  graph = 0;
  shown = new Set();
  selected = [];
  #trace = null;
  #diagnostic = null;
  #drawing = null;
  #latest = null;
  #whenVisible = null;
  #content = svg("g");

  /** `onDraw` is called whenever the nodes shown have changed. It starts on `graph`, if any. */
  constructor(model, selection, graph, onDraw) {
    Object.assign(this, { model, selection, onDraw });
    this.element = svg("svg", {
      class: "canvas",
      tabindex: 0,
      role: "application",
      "aria-label": "Graph. The arrow keys move between nodes.",
      onclick: (event) => this.#click(event),
      ondblclick: (event) => this.#nodeAt(event) && this.#enter(this.#nodeAt(event)),
      onkeydown: (event) => this.#key(event),
    }, this.#content);
    this.viewport = new Viewport(this.element, this.#content);
    whenSized(this.element, () => this.#look(this.#whenVisible ?? (() => this.#revealSelected())));
    selection.onChange(() => this.#follow());
    this.#follow();
    if (graph in model.graphs && Number(graph) !== (this.selected[0]?.graph ?? 0)) {
      const isUsedThere = (node) => node.outgoing.some(({ target }) => target.graph === +graph);
      this.open(Number(graph), this.selected.filter(isUsedThere));
    }
  }

  /** Shows `graph`: all of it, or what surrounds `seeds`. */
  open(graph, seeds = []) {
    const members = this.model.members(graph);
    const focus = seeds.slice(0, MAX_SEEDS);
    const start = focus.length ? focus : members.slice(0, 1);
    const shown = members.length <= WHOLE_GRAPH
      ? new Set([
        ...focus,
        ...members,
        ...members.flatMap((node) => this.model.neighbours(node, graph)),
      ])
      : this.model.around(start, graph, start.length > 1 ? SURROUNDINGS : NEIGHBOURHOOD);
    return this.#show(graph, shown, () => this.#frame(start));
  }

  fit() {
    if (this.#drawing) this.viewport.fit(this.#drawing.area);
  }

  /** Adds the neighbours of `node`, which stays where it is on the screen. */
  expand(node) {
    const added = this.model.around([node], this.graph, EXPANSION, this.shown);
    const before = this.#drawing.boxes.get(node);
    this.#show(this.graph, new Set([...this.shown, ...added]), () => {
      const after = this.#drawing.boxes.get(node);
      const { scale } = this.viewport;
      this.viewport.pan((before.x - after.x) * scale, (before.y - after.y) * scale);
    });
  }

  async #show(graph, shown, position) {
    const pending = this.#latest = shown.size ? draw(this.model, graph, shown) : null;
    const drawing = await pending?.catch((error) => announce(error.message));
    if (!drawing || pending !== this.#latest) return;
    Object.assign(this, { graph, shown });
    this.#drawing = drawing;
    fill(this.#content, [...drawing.elements.values()]);
    this.#paint();
    this.onDraw();
    this.#look(position);
  }

  /** Moves the viewport now, or as soon as it has a size. */
  #look(position) {
    this.#whenVisible = this.element.clientHeight ? null : position;
    if (!this.#whenVisible) position();
  }

  /** Shows `nodes` at a size that can be read, and the first of them in any case. */
  #frame(nodes) {
    const boxes = nodes.map((node) => this.#drawing.boxes.get(node)).filter(Boolean);
    this.viewport.fit(this.#drawing.area, READABLE_SCALE, bounds(boxes));
    this.viewport.reveal(boxes[0]);
  }

  #revealSelected() {
    const box = this.#drawing?.boxes.get(this.selected[0]);
    if (box) this.viewport.reveal(box);
  }

  #follow() {
    const { model, selection: { references, diagnostic, origin } } = this;
    const found = [...new Set(references.map((each) => model.find(each)))].filter(Boolean);
    // A kernel names its weights too, but is better shown by its operators.
    const operators = found.filter(({ kind }) => kind !== "constant");
    this.selected = operators.length ? operators : found;
    this.#trace = model.trace(diagnostic);
    const [first] = this.selected;
    const isNewProblem = diagnostic && diagnostic !== this.#diagnostic;
    this.#diagnostic = diagnostic;
    const isDrawn = this.shown.has(first) && (origin === this || first.graph === this.graph);
    if (this.#drawing && (!first || isDrawn && !isNewProblem)) {
      this.#paint();
      // After Fit, a node of a large graph is too small to be seen.
      const needsZoom = first && origin !== this && this.viewport.scale < LEGIBLE_SCALE;
      return this.#look(() => needsZoom ? this.#frame(this.selected) : this.#revealSelected());
    }
    const graph = first?.graph ?? 0;
    const belongs = (node) =>
      node.graph === graph || node.outgoing.some(({ target }) => target.graph === graph);
    const { causes, nodes } = this.#trace;
    const onTrace = !first || model.members(graph).length <= WHOLE_GRAPH || causes.has(first) ||
      first === model.find(diagnostic?.location ?? {});
    const seeds = new Set([...this.selected, ...onTrace ? [...causes, ...nodes] : []]);
    this.open(graph, [...seeds].filter(belongs));
  }

  #paint() {
    const selected = new Set(this.selected);
    const { causes, edges } = this.#trace;
    for (const [item, element] of this.#drawing.elements) {
      element.classList.toggle("selected", selected.has(item));
      element.classList.toggle("traced", causes.has(item) || edges.has(item));
    }
  }

  #select(node) {
    this.selection.move(node ? [node] : [], this);
  }

  #nodeAt({ target }) {
    return this.model.nodes[target.closest(".node")?.dataset.id];
  }

  #click(event) {
    const node = this.#nodeAt(event);
    if (event.target.closest(".more")) this.expand(node);
    else if (node) this.#select(node);
  }

  #enter(node) {
    if (node.graph !== this.graph) this.open(node.graph, [node]);
    else if (node.subgraphs) this.open(node.subgraphs[0]);
    else this.expand(node);
  }

  /** The node that an arrow key leads to: along an edge up or down, or across the same row. */
  #towards(dx, dy) {
    const { boxes } = this.#drawing;
    const [current] = this.selected;
    const here = boxes.get(current);
    if (!here) return [...boxes.keys()][0];
    const edges = dy < 0 ? current.incoming : current.outgoing;
    const linked = edges.map((edge) => dy < 0 ? edge.source : edge.target);
    const beside = (node) => boxes.get(node).y === here.y && (boxes.get(node).x - here.x) * dx > 0;
    const candidates = dy
      ? this.model.neighbours(current, this.graph).filter((node) => linked.includes(node))
      : [...boxes.keys()].filter(beside);
    const distance = (box) => box ? Math.hypot(box.x - here.x, box.y - here.y) : Number.MAX_VALUE;
    return candidates.sort((a, b) => distance(boxes.get(a)) - distance(boxes.get(b)))[0] ?? current;
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.#drawing) return;
    const [current] = this.selected;
    const owner = this.model.owner(this.graph);
    const move = (dx, dy) => () =>
      event.shiftKey
        ? this.viewport.pan(-dx * PAN_STEP, -dy * PAN_STEP)
        : this.#select(this.#towards(dx, dy));
    const action = {
      ArrowUp: move(0, -1),
      ArrowDown: move(0, 1),
      ArrowLeft: move(-1, 0),
      ArrowRight: move(1, 0),
      Enter: () => this.shown.has(current) && this.#enter(current),
      Backspace: () => owner && this.#select(owner),
      Escape: () => this.selection.set([]),
      "+": () => this.viewport.zoom(1.25),
      "-": () => this.viewport.zoom(0.8),
      "0": () => this.fit(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
