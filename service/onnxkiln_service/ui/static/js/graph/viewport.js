// Pans and zooms the content of an SVG element, by pointer, wheel and pinch.

import { whenSized } from "../dom.js";

const MIN_SCALE = 0.03;
const MAX_SCALE = 3;
const MARGIN = 24;
const DRAG_THRESHOLD = 4;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  #pointers = new Map();

  constructor(canvas, content) {
    this.canvas = canvas;
    this.content = content;
    let [windowWidth, centre] = [innerWidth, 0];
    // The middle stays put when the window changes, but not when a panel opens under the pointer.
    whenSized(canvas, () => {
      if (innerWidth !== windowWidth) this.pan(this.#centre.x - centre, 0);
      [windowWidth, centre] = [innerWidth, this.#centre.x];
    });
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.#pointers.set(event.pointerId, event));
    canvas.addEventListener("pointermove", (event) => this.#drag(event));
    for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
      canvas.addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
  }

  get #centre() {
    return { x: this.canvas.clientWidth / 2, y: this.canvas.clientHeight / 2 };
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.content.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  zoom(factor, about = this.#centre) {
    const scale = Math.min(MAX_SCALE, Math.max(MIN_SCALE, this.scale * factor));
    const change = 1 - scale / this.scale;
    this.scale = scale;
    this.pan((about.x - this.x) * change, (about.y - this.y) * change);
  }

  /** Shows all of `area` or, if that needs a scale below `least`, the part around `focus`. */
  fit(area, least = MIN_SCALE, focus = area) {
    const room = { x: 2 * (this.#centre.x - MARGIN), y: 2 * (this.#centre.y - MARGIN) };
    this.scale = Math.max(least, Math.min(1.1, room.x / area.width, room.y / area.height));
    for (const [axis, size] of [["x", "width"], ["y", "height"]]) {
      const slack = Math.max(0, (area[size] - room[axis] / this.scale) / 2);
      const middle = area[axis] + Math.max(-slack, Math.min(slack, focus[axis] - area[axis]));
      this[axis] = this.#centre[axis] - middle * this.scale;
    }
    this.pan(0, 0);
  }

  /** Centres `box` unless it is on screen already. */
  reveal(box) {
    const centre = this.#centre;
    const dx = centre.x - (this.x + box.x * this.scale);
    const dy = centre.y - (this.y + box.y * this.scale);
    const outside = Math.abs(dx) + box.width * this.scale / 2 > centre.x ||
      Math.abs(dy) + box.height * this.scale / 2 > centre.y;
    if (outside) this.pan(dx, dy);
  }

  #local({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  #wheel(event) {
    event.preventDefault();
    // Browsers report a trackpad pinch as a wheel turned with Ctrl held.
    if (event.ctrlKey || event.metaKey) {
      this.zoom(2 ** (-Math.max(-30, Math.min(30, event.deltaY)) / 100), this.#local(event));
    } else this.pan(-event.deltaX, -event.deltaY);
  }

  #drag(event) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) return;
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    // Capturing the pointer takes the click away from a node, so a small tremor must not.
    const captured = this.canvas.hasPointerCapture(event.pointerId);
    if (!captured && distance(event, last) < DRAG_THRESHOLD) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, event);
    const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
    if (other) this.zoom(distance(event, other) / distance(last, other) || 1, this.#local(other));
    else this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
  }
}
